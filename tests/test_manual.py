"""The commands, files and links that the manual shows."""

import pathlib
import re
import shlex
import shutil
import subprocess

import pytest

from cabinbench import workflows
from cabinbench.bench.timing import scenarios
from tests import footage
from tests.support import ROOT, write_model

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
# Later options win, so these make a long job short and change nothing else.
BRIEF = {
    "train": "--frames 4 --size 32x32 --epochs 1 --batch 4",
    "train --from": "--epochs 1 --batch 4",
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


def expected_status(words):
    """0, except where these tests give too little evidence for a pass or a fail."""
    not_the_device = words[0] == "bench" and "--profile" in words
    too_brief = words[0] in ("compare", "history")
    too_few_clips = "gate.yaml" in words
    return 3 if not_the_device or too_brief or too_few_clips else 0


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
    for name, seconds in (("monday", "cfcccc"), ("tuesday", "ccfcccc")):
        footage.write_frames(folder / f"{name}.mp4", footage.pictures(seconds), **h264)
    (folder / "drives.csv").write_text("video,start,end\nmonday.mp4,1,2\ntuesday.mp4,2,3\n")
    (folder / "events.csv").write_text("start,end\n1,2\n")
    (folder / "car-alarms.csv").write_text("start,end\n1.5,2\n")
    (folder / "gate.yaml").write_text(blocks(ROOT / "docs/suites.md", "yaml")[0])
    footage.write_onnx_model(folder)
    (folder / "model.onnx").rename(folder / "detector.onnx")
    workflows.export(write_model(folder, "brightness"), out=folder / "exported")
    return folder


@pytest.mark.large
@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if commands_in(p) and p.name not in ("figures.md", TUTORIAL.name)],
    ids=lambda p: p.name,
)
def test_every_command_runs(page, project, tmp_path, cli, monkeypatch, request):
    monkeypatch.chdir(shutil.copytree(project, tmp_path / "project"))
    monkeypatch.setattr(scenarios, "PROCESSES", 1)
    commands = commands_in(page)
    for block in blocks(page, "python"):  # one that starts with a file's name is that file
        if named := re.match(r"# (\w+\.py)\n", block):
            pathlib.Path(named[1]).write_text(block)
    if "int8" in str(commands) or "'--from'" in str(commands):  # it needs a layer to work on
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
        brief = BRIEF.get("train --from" if "--from" in words else words[0], "")
        done = cli(*without_hardware(words), *brief.split())
        assert done.status == expected_status(words), f"{words}: {done.out}{done.err}"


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
        own = workflows.evaluate("model.yaml", "clips.csv", attacks=[names["Lamp"], names["Steps"]])
        assert [attack.fooling_rate for attack in own.attacks] == [1, 1]
        assert names["summary"].windows > 0


@pytest.fixture
def demo(tmp_path_factory):
    """The demo trains a network, so the one that its own test made is used if that has run."""
    for results in tmp_path_factory.getbasetemp().glob("*/cabinbench-demo*/run/results.json"):
        return results.parents[1]
    folder = tmp_path_factory.mktemp("demo") / "demo"
    workflows.demo(folder)
    return folder


def without_figures(output):
    """The lines of some output, less what differs between machines: figures and lists of clips."""
    output = re.sub(r"(got worse):.*| on CPU .*", r"\1", output)
    return [" ".join(re.sub(r"\d[\d.]*", "N", line).split()) for line in output.splitlines()]


@pytest.mark.large
def test_the_tutorial_gives_what_it_shows(demo, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    statuses, printed = [], ""

    def run(line):
        done = cli(*shlex.split(line, comments=True)[1:])
        assert done.status == int(line.partition("# exits ")[2] or 0), line + done.out + done.err
        statuses.append(done.status)
        return done.out

    for language, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", TUTORIAL.read_text()):
        if language == "text":
            remaining = iter(without_figures(printed))  # so the lines must come in order
            assert all(line in remaining for line in without_figures(block)), printed
        elif named := re.match(r"# (\w+\.yaml)\n", block):
            pathlib.Path(named[1]).write_text(block)
        else:
            script = re.sub(r"(?m)^- run: ", "", block)
            for part in re.split(r"(?m)^(cabinbench .*)\n", script):
                if part == "cabinbench demo --out demo":
                    shutil.copytree(demo, "demo")
                elif part.startswith("cabinbench "):
                    printed = run(part)
                else:
                    subprocess.run(["sh", "-ec", part], check=True)

    assert statuses == [0, 0, 1, 0, 0, 0, 1, 0, 0, 0]
    first = workflows.open_run("first").results
    clean, noise, pgd = (condition.accuracy for condition in first.conditions)
    assert (first.data.clips, first.data.groups) == (40, 10)
    assert min(clean, noise) >= 0.9
    assert pgd < 0.5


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
