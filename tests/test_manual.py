"""The commands, files and links that the manual shows."""

import pathlib
import re
import shlex
import shutil

import pytest

from cabinbench import workflows
from cabinbench.bench.timing import scenarios
from tests import footage
from tests.support import ROOT, write_model

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
# Later options win, so these make a long job short and change nothing else.
BRIEF = {
    "train": "--frames 4 --size 32x32 --epochs 1 --batch 4",
    "evaluate": "--limit 2",
    "bench": "--seconds 2",
    "compare": "--seconds 1",
    "run": "--fast",
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands_in(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    shown = (line.partition(" > ")[0] for line in lines if line.startswith("cabinbench "))
    return [shlex.split(line, comments=True)[1:] for line in shown]


def expected_statuses(words):
    """0, unless the outcome rests on this machine's timing or on the few clips of these tests."""
    if words[0] in ("bench", "compare"):
        return {0, 1, 3}
    return {3} if "gate.yaml" in words else {0}


def without_hardware(words):
    """A file stands for each camera and server, and this process for a cluster."""
    for index, word in enumerate(words):
        if words[index - 1] == "--to" and "://" in word:
            yield "sent.mp4"
        elif word == "--scheduler":
            yield "--workers"
        elif word.startswith("tls://"):
            yield "1"
        elif "://" in word:
            yield shutil.copy("drive.mp4", f"camera-{index}.mp4")
        else:
            yield word


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The files that the manual takes for granted."""
    folder, rows = tmp_path_factory.mktemp("project"), ["path,label,split"]
    for number in range(12):
        label, split = ("calm", "fight")[number % 2], ("train", "val", "test")[number // 4]
        levels = {"c": 127 - number // 2 - 1, "f": 130 + number // 2}
        footage.write_drive(folder / f"{number}.mkv", label[0] * 2, levels)
        rows.append(f"{number}.mkv,{label},{split}")
    (folder / "clips.csv").write_text("\n".join(rows))
    h264 = {"codec": "libx264", "pixel_format": "yuv420p"}
    footage.write_frames(folder / "drive.mp4", footage.pictures("cfc"), **h264)
    (folder / "events.csv").write_text("start,end\n1,2\n")
    (folder / "car-alarms.csv").write_text("start,end\n1.5,2\n")
    (folder / "gate.yaml").write_text(blocks(ROOT / "docs/suites.md", "yaml")[0])
    workflows.export(write_model(folder, "brightness"), out=folder / "exported")
    return folder


@pytest.mark.large
@pytest.mark.parametrize(
    "page", [p for p in PAGES if commands_in(p) and p.name != "figures.md"], ids=lambda p: p.name
)
def test_every_command_runs(page, project, tmp_path, cli, monkeypatch, request):
    monkeypatch.chdir(shutil.copytree(project, tmp_path / "project"))
    monkeypatch.setattr(scenarios, "PROCESSES", 1)
    commands = commands_in(page)
    for block in blocks(page, "python"):  # one that starts with a file's name is that file
        if named := re.match(r"# (\w+\.py)\n", block):
            pathlib.Path(named[1]).write_text(block)
    if "int8" in str(commands):  # it needs a layer to quantise
        write_model(pathlib.Path(), "conv")
    made = {words[words.index("--out") + 1] for words in commands if "--out" in words}
    for name in {word for words in commands for word in words} - made:
        if name.endswith("bundle"):
            shutil.copytree("exported", name)
        elif name.endswith("-run") and name[0] != "-":
            workflows.evaluate("exported", "clips.csv", out=name, attacks=["noise"], limit=4)
    for words in commands:
        if words[0] in ("doctor", "build"):  # from here on, the page is on a board
            request.getfixturevalue("trt")
            request.getfixturevalue("board")
        for option in ("--log", "--to"):  # the page shows other ways to make the same file
            if option in words:
                pathlib.Path(
                    "sent.mp4" if option == "--to" else words[words.index(option) + 1]
                ).unlink(missing_ok=True)
        done = cli(*without_hardware(words), *BRIEF.get(words[0], "").split())
        assert done.status in expected_statuses(words), f"{words}: {done.out}{done.err}"


@pytest.mark.large
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_python_examples_run(page, project, tmp_path, monkeypatch):
    """A page's blocks share their names, as a notebook's cells do."""
    monkeypatch.chdir(shutil.copytree(project, tmp_path / "project"))
    monkeypatch.setattr(scenarios, "PROCESSES", 1)
    names = {"__name__": "manual"}
    for block in blocks(page, "python"):
        exec(block, names)
    if "results" in names:
        assert names["results"].conditions[0].accuracy == 1
    if "Lamp" in names:
        lamp = workflows.evaluate("model.yaml", "clips.csv", attacks=[names["Lamp"]]).attacks[0]
        assert (lamp.fooling_rate, names["summary"].windows > 0) == (1, True)


def test_the_python_page_covers_every_public_name():
    page = (ROOT / "docs/python.md").read_text()
    assert [
        name for name in workflows.__all__ if not re.search(rf"`(workflows.)?{name}\b", page)
    ] == []


def test_every_link_leads_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                titles = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
                slugs = {
                    re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
                }
                assert anchor in slugs, f"{page.name}: {path}#{anchor}"
