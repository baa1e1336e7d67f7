"""Through the real loading code, on a tiny BLIP with random weights."""

import pytest

from cabinbench import workflows
from tests.support import read_run

WORDS = ["two", "people", "room", "car", "seat"]


@pytest.fixture(scope="module")
def captioner(tmp_path_factory):
    import torch
    import transformers

    folder = tmp_path_factory.mktemp("blip")
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    small = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "initializer_range": 1.0,
    }
    tokens = {
        "vocab_size": len(vocabulary),
        "bos_token_id": 2,
        "sep_token_id": 3,
        "eos_token_id": 3,
    }
    config = transformers.BlipConfig(
        text_config=small | tokens, vision_config=small | {"image_size": 16, "patch_size": 8}
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = transformers.BlipForConditionalGeneration(config)
    model.text_decoder.cls.predictions.bias.data[:5] = -99  # only words
    model.save_pretrained(folder)
    transformers.BlipProcessor(
        transformers.BlipImageProcessor(size={"height": 16, "width": 16}),
        transformers.BertTokenizer({word: index for index, word in enumerate(vocabulary)}),
    ).save_pretrained(folder)
    return folder


def test_each_clip_gets_its_own_caption_and_can_be_judged_again(
    tmp_path, captioner, brightness, grey_clips
):
    spec = f"bsc:captioner={captioner},size=6,queries=20"
    workflows.evaluate(brightness, grey_clips, out=tmp_path / "a", attacks=[spec], save_clips=True)
    workflows.evaluate(brightness, from_run=tmp_path / "a", out=tmp_path / "b")
    first, again = (
        [r for r in read_run(tmp_path / name)[2].values() if r["layout"]] for name in "ab"
    )
    assert len(first) == 4
    assert len({record["text"] for record in first}) > 1
    assert all(set(record["text"].split()) <= set(WORDS) for record in first)
    assert [(r["text"], r["status"]) for r in again] == [(r["text"], r["status"]) for r in first]


def test_a_folder_that_holds_no_model_is_refused_before_any_work(tmp_path, cli, brightness):
    done = cli(
        "evaluate",
        brightness,
        "unread.csv",
        "--attack",
        f"bsc:captioner={tmp_path}",
        "--out",
        tmp_path / "run",
    )
    done.refused("captioner", "can't be loaded")
