import csv
import shutil
from collections import Counter

import pytest

from cabinbench.core.data.clip_sets import load_clip_set, sample
from cabinbench.core.errors import InputError
from cabinbench.core.model.description import read_label_names

LABELS = ("noFight", "fight")
CLEAN = "path,label,split,group\nv/é 1.mp4,fight,test,a\nv/2.mp4,noFight,train,\n"


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.fixture
def load(tmp_path):
    touch(tmp_path, "v/é 1.mp4", "v/2.mp4")

    def load(text, **options):
        (tmp_path / "clips.csv").write_bytes(text.encode())
        entries = load_clip_set(tmp_path / "clips.csv", LABELS, **options)
        return [(entry.id, entry.label, entry.group) for entry in entries]

    return load


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        "Our clips, June\n\n" + CLEAN + ",,,\n\n",
        CLEAN.replace(",", " , ").replace("path", "Path").replace("noFight", "NOFIGHT"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("group", "group,start,end"),
        CLEAN.replace("v/2.mp4", '"./v/2.mp4"'),
    ],
)
def test_a_list_as_people_save_it(load, text):
    assert load(text) == [("v/é 1.mp4", 1, "a"), ("v/2.mp4", 0, "v/2.mp4")]
    assert load(text, split="Test") == [("v/é 1.mp4", 1, "a")]


@pytest.mark.parametrize(
    ("text", "split", "message"),
    [
        (CLEAN.replace(",fight", ",figth"), None, "line 2: .*'figth'; did you mean 'fight'"),
        (CLEAN + "x.mp4,fight\ny.mp4,fight\n", None, "2 of 4 files are missing.*x.mp4, y.mp4"),
        (CLEAN + "v/2.mp4,fight\n", None, "line 4: v/2.mp4 is listed twice"),
        (CLEAN + "v/3.mp4,\n", None, "line 4: the label is empty"),
        (CLEAN + "v/a,b.mp4,fight,test,a\n", None, "line 4: more cells"),
        (CLEAN + '"v/3.mp4,fight\n', None, "quotation marks"),
        (CLEAN.replace("train", "test."), "test", "line 3: is the split 'test.' meant"),
        (CLEAN, "tset", "no split 'tset'; did you mean 'test'"),
        ("path,label\nv/2.mp4,fight\n", "test", "no 'split' column"),
        ("path,label,start,end\nv/2.mp4,fight,2,1\n", None, "the end, 1, isn't after the start"),
        ("path,label,start\nv/2.mp4,fight,-1\n", None, "line 2: the time '-1' isn't clear"),
        ("path,label\nrtsp://127.0.0.1/2.mp4,fight\n", None, "line 2: the path is a URL"),
        ("v/2.mp4 1\nv/é 1.mp4 0\n", None, "labels as numbers; write their names"),
        ("v/2.mp4 fight\n3.mp4\n", None, "line 2: the label is empty"),
        pytest.param("\n" * 1_000_001, None, "limit of 1,000,000 lines", id="long"),
        ("v/2.mp4,fight\n", None, "no header"),
        ("path,label\n", None, "holds no clips"),
    ],
)
def test_a_bad_list_is_refused_with_the_cause(load, text, split, message):
    with pytest.raises(InputError, match=message):
        load(text, split=split)


def test_a_folder_is_matched_by_name_and_not_by_order(tmp_path):
    touch(tmp_path, "fight/a.mp4", "fight/day2/b.avi", "noFight/c/1.jpg", "README.md")
    touch(tmp_path, "fight/.DS_Store", "fight/._a.mp4", "fight/Thumbs.db", ".cache/x.mp4")
    found = {entry.path: entry.label for entry in load_clip_set(tmp_path, LABELS)}
    assert found == {"fight/a.mp4": 1, "fight/day2/b.avi": 1, "noFight/c": 0}


@pytest.mark.parametrize(
    ("stray", "message"), [("b.mp4", "no class folder"), ("fight/thumbs/1.jpg", "also pictures")]
)
def test_a_folder_that_could_be_read_two_ways_is_refused(tmp_path, stray, message):
    touch(tmp_path, "fight/a.mp4", stray)
    with pytest.raises(InputError, match=message):
        load_clip_set(tmp_path, LABELS)


def test_a_split_of_a_folder_is_a_folder(tmp_path):
    touch(tmp_path, "train/fight/a.mp4", "val/Fight/b.mp4")
    assert [e.path for e in load_clip_set(tmp_path, LABELS, split="val")] == ["val/Fight/b.mp4"]


def test_a_limit_is_a_seeded_sample_of_every_class(tmp_path):
    touch(tmp_path, *(f"fight/{n}.mp4" for n in range(30)), "noFight/a.mp4", "noFight/b.mp4")
    entries = load_clip_set(tmp_path, LABELS)
    chosen = sample(entries, 6, seed=0)
    assert Counter(entry.label for entry in chosen) == {0: 2, 1: 4}
    assert set(sample(entries[::-1], 6, seed=0)) == set(chosen)
    assert sample(entries, 6, seed=1) != chosen
    assert sample(entries, 99, seed=0) == entries


@pytest.mark.parametrize(
    "text",
    [
        "v/é 1.mp4 fight\nv/2.mp4 noFight",
        "\ufeffv\\é 1.mp4\tFIGHT \r\n\r\n v\\2.mp4   noFight\r\n",
        'Our clips\n"v/é 1.mp4" fight\nv/2.mp4 noFight\n',
    ],
)
def test_lines_of_path_and_label(load, text):
    assert load(text) == [("v/é 1.mp4", 1, "v/é 1.mp4"), ("v/2.mp4", 0, "v/2.mp4")]


def test_an_accent_is_found_however_it_is_stored(load):
    assert [label for _, label, _ in load(CLEAN.replace("é", "e\u0301"))] == [1, 0]


def test_numbers_stand_for_names_and_never_for_the_models_order(tmp_path):
    touch(tmp_path, "fight/a.mp4", "noFight/b.mp4", "c.mp4")
    listed = tmp_path / "list.txt"

    def labels_in(text):
        listed.write_text(text)
        return [entry.label_name for entry in load_clip_set(listed, LABELS)]

    assert labels_in("fight/a.mp4 0\nnoFight/b.mp4 1") == ["fight", "noFight"]
    (tmp_path / "classInd.txt").write_text("1 fight\n2 noFight\n")
    assert labels_in("c.mp4 1\nnoFight/b.mp4 2") == ["fight", "noFight"]
    with pytest.raises(InputError, match=r"line 1: the folder is 'fight', but .* 'noFight'"):
        labels_in("fight/a.mp4 2")
    with pytest.raises(InputError, match="has no class 0"):
        labels_in("c.mp4 0")


def test_clips_of_one_file_have_their_own_ids_and_share_a_group(load):
    text = "path;label;start;end\nv/2.mp4;fight;0,5;2\nv/2.mp4;noFight;1:00:02.5;\n"
    assert load(text) == [("v/2.mp4@0.5-2", 1, "v/2.mp4"), ("v/2.mp4@3602.5-", 0, "v/2.mp4")]


def test_missing_files_are_counted_and_left_out_when_asked(load):
    absent = [f"{number}.mp4" for number in range(300)]
    text = CLEAN + "".join(f"{name},fight\n" for name in absent)
    with pytest.raises(InputError, match=r"300 of 302 .* 4.mp4 and 295 more; add --skip-missing"):
        load(text)
    missing = []
    assert load(text, options={"skip_missing": True}, on_missing=missing.extend) == load(CLEAN)
    assert missing == absent
    with pytest.raises(InputError, match="1 of 1 files are missing"):
        load("path,label\nx.mp4,fight\n", options={"skip_missing": True})


@pytest.mark.parametrize(("split", "count"), [("train", 9537), ("test", 3783)])
def test_the_lists_of_ucf_101(shared, tmp_path, split, count):
    lists = shutil.copytree(shared / "data/splits/ucf101", tmp_path / "ucfTrainTestlist")
    paths = [line.split()[0] for line in (lists / f"{split}list01.txt").read_text().splitlines()]
    touch(tmp_path / "UCF-101", *paths)
    labels = tuple(read_label_names(lists / "classInd.txt").values())[::-1]
    entries = load_clip_set(lists / f"{split}list01.txt", labels, split=split)
    assert (len(labels), len(entries)) == (101, count)
    assert [labels[entry.label] for entry in entries] == [path.split("/")[0] for path in paths]
    assert entries[0].group == entries[1].group != entries[-1].group


def test_the_lists_of_hmdb_51(shared, tmp_path):
    lists = shutil.copytree(shared / "data/splits/hmdb51", tmp_path / "lists")
    for file in lists.glob("*_test_split1.txt"):
        names = [line.split()[0] for line in file.read_text().splitlines()]
        touch(tmp_path / file.name.removesuffix("_test_split1.txt"), *names)
    train, test = (load_clip_set(lists, None, split=split) for split in ("train", "test"))
    assert list(Counter(entry.label_name for entry in train).values()) == [70] * 51
    assert list(Counter(entry.label_name for entry in test).values()) == [30] * 51
    assert not {entry.group for entry in train} & {entry.group for entry in test}
    assert len(load_clip_set(lists / "dive_test_split1.txt", ("run", "dive"))) == 100


@pytest.mark.parametrize("inside", ["", "val/{label}/"])
def test_the_list_of_kinetics(shared, tmp_path, inside):
    folder = shared / "data/splits/kinetics400"
    lines = (folder / "kinetics-400_val.csv").read_text().splitlines()[::20]
    (tmp_path / "val.csv").write_text("\n".join(lines))
    rows = list(csv.DictReader(lines))
    touch(
        tmp_path,
        *(
            (inside + "{youtube_id}_{time_start:0>6}_{time_end:0>6}.mp4").format(**row)
            for row in rows
        ),
    )
    labels = tuple(read_label_names(folder / "label_map_k400.txt").values())
    entries = load_clip_set(tmp_path / "val.csv", labels, split="val")
    assert [labels[entry.label] for entry in entries] == [row["label"] for row in rows]
