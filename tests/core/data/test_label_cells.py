"""Clips with none or several labels, as lists and programs give them."""

import numpy as np
import pytest

from cabinbench.core.data.clip_sets import load_clip_set, splits_in
from cabinbench.core.data.in_memory import clips_in_memory
from cabinbench.core.errors import InputError
from cabinbench.core.model.description import ModelCard
from tests.support import SHAPE, grey

LABELS = ("calm", "fight", "fall", "hit and run")
CARD = ModelCard(name="a", labels=LABELS, alarm=["fight", "fall"], output="sigmoid", clip=SHAPE)
BOTH = ("fight", "fall")


@pytest.fixture
def load(tmp_path):
    def entry(header, cells, labels=LABELS, multi_label=True):
        (tmp_path / "a.mkv").touch()
        (tmp_path / "clips.csv").write_text(f"path,{header}\na.mkv,{cells}\n")
        card = CARD if labels else None
        return load_clip_set(tmp_path / "clips.csv", labels, multi_label=multi_label, card=card)[0]

    return entry


def test_a_cell_names_none_or_several(load):
    several = ("fight;fall", '"Fall, fight"', "fight|fall|", "fight + fall", "fight fall")
    several += ("fight/fall", "fight and fall", "\"['fight', 'fall']\"", "fall;fight;fall")
    for cell in several:
        assert load("label", cell).labels == BOTH, cell
    for cell in ("", "none", "None", "-", "[]"):
        assert load("labels", cell).labels == (), cell
    assert load("label", "hit and run;fall").labels == ("fall", "hit and run")


def test_a_column_for_each_label(load):
    assert load("Fight,is_fall,light", "1,TRUE,day").labels == BOTH
    assert load("fight,fall,calm", "0,,x").labels == ("calm",)
    assert load("fight,fall,light", "0,0,day").columns == {"light": "day"}
    assert load("label,fight,fall", "fight,1,0").labels == ("fight",)


def test_such_lists_open_where_labels_do_not_matter(load, tmp_path):
    assert load("fight,fall,split", "0,1,train", labels=None).labels == ("fall",)
    assert splits_in(tmp_path / "clips.csv") == {"train"}


@pytest.mark.parametrize(
    ("header", "cells", "words"),
    [
        ("label", "fight;flal", "no label 'flal'; did you mean 'fall'"),
        ("label", "fight;none", "no label 'none'"),
        ("fight,fall", "1,0.7", "'fall' is '0.7'; write 0 or 1"),
        ("fight,flal", "1,0", "no column 'fall'"),
        ("fight,fall,is_fall", "1,0,1", "both"),
        ("label,fight,fall", "fight,1,1", "'label' and 'fall' disagree"),
    ],
)
def test_what_could_be_misread_is_refused(load, header, cells, words):
    with pytest.raises(InputError, match=words):
        load(header, cells)


@pytest.mark.parametrize("cell", ["", "none", "fight;fall"])
def test_a_model_with_one_verdict_takes_one_label(load, cell):
    with pytest.raises(InputError, match="line 2"):
        load("label", cell, multi_label=False)


def test_a_password_in_another_column_is_not_kept(load):
    assert "s3cret" not in load("label,notes", "calm,rtsp://me:s3cret@cam/1").columns["notes"]


def test_labels_in_memory():
    def labels(given):
        return clips_in_memory([(grey(0), given)], CARD, multi_label=True)[0].labels

    for given in (["fall", "fight"], {"fall", "fight"}, "fight;fall", np.array([0.0, 1, 1, 0])):
        assert labels(given) == BOTH
    assert (labels(None), labels([]), labels(np.int64(2))) == ((), (), ("fall",))
    for given in ([1, 2], [0, 0.5, 1, 0]):
        with pytest.raises(InputError, match="a 0 or 1 for each of the model's 4"):
            labels(given)


def test_an_empty_cell_among_zeros_is_not_a_zero(load):
    with pytest.raises(InputError, match="line 3: 'fall' is ''"):
        load("fight,fall", "1,0\nb.mkv,1,")


def test_a_second_column_of_labels_is_never_dropped(load):
    for column in ("label2", "labels", "Secondary Label"):
        with pytest.raises(InputError, match=f"'{column}' has fall, but 'label' doesn't"):
            load(f"label,{column}", "fight,fall")
    assert load("label,label2", "fight;fall,fall").labels == BOTH
    assert load("label,predicted_label", "fight,fall").labels == ("fight",)


def test_an_empty_cell_of_a_data_frame_is_empty():
    clip = np.zeros(SHAPE.dims, np.uint8)
    (entry,) = clips_in_memory([(clip, "fight", {"light": np.nan})], CARD)
    assert entry.columns == {"light": ""}
