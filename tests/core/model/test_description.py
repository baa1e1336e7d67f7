import pytest

from cabinbench.core.errors import InputError
from cabinbench.core.model.description import load_description

GOOD = """\
name: cabin
labels: [no, 001]
alarm: 001
clip: {frames: 8, seconds: 2.0, height: 112, width: 96}
input: {layout: NCTHW, mean: [0.4, 0.5, 0.6], std: [0.2, 0.2, 0.2]}
source:
  onnx: weights/model.onnx
"""


@pytest.fixture
def load(tmp_path):
    (tmp_path / "weights").mkdir()
    (tmp_path / "weights/model.onnx").touch()

    def load(text):
        (tmp_path / "model.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_description(tmp_path / "model.yaml")

    return load


def test_values_and_defaults(load, tmp_path):
    model = load(GOOD)
    assert (model.labels, model.alarm, model.threshold) == (("no", "001"), "001", None)
    assert (model.clip.dims, model.clip.fit, model.clip.resize) == ((8, 112, 96, 3), "crop", "area")
    assert model.source.onnx == tmp_path / "weights/model.onnx"


def test_a_file_saved_on_windows_reads_the_same(load):
    saved = GOOD.replace("\n", "\r\n").replace("/", "\\").replace("NCTHW", "ncthw")
    assert load("\ufeff" + saved.replace("name:", "Name:")) == load(GOOD)


def test_labels_from_a_text_file(load, tmp_path):
    (tmp_path / "labels.txt").write_text("\ufeffno \r\n001\r\n\r\n")
    assert load(GOOD.replace("[no, 001]", "labels.txt")).labels == ("no", "001")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("frames:", "frame:", ["clip.frame", "did you mean 'frames'"]),
        ("alarm:", "alram:", ["alram", "did you mean 'alarm'"]),
        ("onnx: ", "onx: ", ["source.onx", "did you mean 'onnx'"]),
        ("frames: 8, ", "", ["clip.frames is missing", "give the frames"]),
        ("frames: 8", "frames: eight", ["clip.frames", "'eight'"]),
        ("frames: 8", "frames: 0", ["clip.frames", "from 1"]),
        ("height: 112, width: 96", "height: 4096, width: 4096", ["clip", "limit"]),
        ("seconds: 2.0", "seconds: .nan", ["clip.seconds"]),
        ("NCTHW", "NCHW", ["input.layout", "NCTHW, NTCHW or NTHWC"]),
        ("[0.4, 0.5, 0.6]", "[123, 116, 103]", ["input.mean", "divide the numbers by 255"]),
        ("[0.4, 0.5, 0.6]", "[0,4, 0,5, 0,6]", ["input.mean", "6 numbers"]),
        ("[0.2, 0.2, 0.2]", "[0.2, 0, 0.2]", ["input.std", "above 0"]),
        ("alarm: 001", "alarm: fight", ["alarm", "'fight' isn't one of the labels"]),
        ("alarm: 001", "threshold: 0.8", ["threshold needs 'alarm'"]),
        ("alarm: 001", "alarm: 001\nthreshold: 80", ["threshold", "between 0 and 1"]),
        ("alarm: 001", "alarm: 001\nalarm: no", ["line 4", "'alarm' is given twice"]),
        ("[no, 001]", "[001, 001]", ["labels", "twice"]),
        ("[no, 001]", "[001]", ["labels", "at least two"]),
        ("[no, 001]", "calm, fight", ["labels", "give a list"]),
        ("weights/model.onnx", "gone.onnx", ["source.onnx", "no such file", "gone.onnx"]),
        ("onnx: weights/model.onnx", "factory: net.py", ["source.factory", "file.py:function"]),
        ("onnx:", "weights:", ["source", "'factory'"]),
        ("name: cabin", "name: [cabin", ["line", "not valid YAML"]),
        (GOOD, "", ["expected keys"]),
        (GOOD, "#" * 2_000_000, ["limit of 1 MB"]),
    ],
    ids=lambda value: str(value)[:24],
)
def test_an_error_names_the_file_the_key_and_the_mend(load, old, new, words):
    with pytest.raises(InputError) as error:
        load(GOOD.replace(old, new))
    assert "\n" not in str(error.value)
    for word in ["model.yaml", *words]:
        assert word in str(error.value)


def test_another_encoding_is_refused(load):
    with pytest.raises(InputError, match="save it as UTF-8"):
        load(GOOD.replace("cabin", "café").encode("cp1252"))


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
        "labels: &itself [*itself]",
    ],
    ids=["doubling", "endless"],
)
def test_aliases_cannot_blow_a_file_up(tmp_path, text):
    (tmp_path / "model.yaml").write_text(text)
    with pytest.raises(InputError, match="over the limit of 50,000 values"):
        load_description(tmp_path / "model.yaml")
