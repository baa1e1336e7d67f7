"""Users' own attacks and defences: from a file, from a package, and in memory."""

import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest

from cabinbench import workflows
from cabinbench.attacks.specs import parse_attack
from cabinbench.plugins import Attack, BudgetedAttack, Defence, margin_gradient, register
from tests import networks
from tests.support import ROOT, SHAPE, grey, read_records, read_run, snapshot, write_model

EXAMPLES = ROOT / "examples"
FOG, SEARCHES = f"{EXAMPLES}/attack/fog.py:fog", f"{EXAMPLES}/attack/searches.py"
ROUNDING = f"{EXAMPLES}/defence/rounding.py:fewer_levels"
BRIGHTEN = """
import numpy as np
def brighten(clip, rng, by=1):
    print("noise")
    return np.clip(clip.astype(int) + by, 0, 255).astype(np.uint8)
def same(clip):
    return clip
def no_rng(clip, by=1):
    return clip + by
"""


def statuses(folder, condition, defence=None):
    """For the clips at 60, 124, 132, 200 and 100. The line is at 128, and the last is wrong."""
    own = (
        r for r in read_records(folder) if (r["condition"], r["defence"]) == (condition, defence)
    )
    return "".join(record["status"][0] for record in own)


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "mine.py").write_text(BRIGHTEN)
    return tmp_path / "mine.py"


def test_the_examples_run_and_workers_give_the_same(tmp_path, brightness, grey_clips):
    attacks = [f"{FOG}:density=0.2", f"{SEARCHES}:Lamp", f"{SEARCHES}:SmallSteps:eps=6"]
    options = {"attacks": attacks, "defences": [f"{ROUNDING}:bits=7"]}
    results = workflows.evaluate(brightness, grey_clips, out=tmp_path / "one", **options)
    workflows.evaluate(brightness, grey_clips, out=tmp_path / "two", workers=2, **options)
    assert [statuses(tmp_path / "one", spec) for spec in attacks] == ["hfhha", "hffha", "hffha"]
    assert read_records(tmp_path / "one") == read_records(tmp_path / "two")
    fog, lamp, _ = results.attacks[:3]
    assert (fog.settings, fog.description[:19]) == ({"density": 0.2}, "Mists the lens over")
    assert 1 <= lamp.mean_queries_when_fooled < lamp.mean_queries < 50
    assert {check.outcome for check in results.self_checks} <= {"passed", "not_needed"}
    assert next(c for c in results.self_checks if c.name == "settled").outcome == "passed"


def test_the_example_of_a_model_in_memory_passes():
    runpy.run_path(str(EXAMPLES / "in_memory/test_detector.py"))[
        "test_small_changes_hide_no_fight"
    ]()


def test_a_package_adds_a_condition(tmp_path, monkeypatch, cli, watcher, grey_clips):
    source = shutil.copytree(EXAMPLES / "package", tmp_path / "source")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    subprocess.run(build, cwd=source, check=True, capture_output=True)
    shutil.unpack_archive(next(source.glob("dist/*.whl")), tmp_path / "site", "zip")
    monkeypatch.syspath_prepend(tmp_path / "site")
    command = ["evaluate", watcher, grey_clips, "--out", tmp_path / "run", "--attack"]
    cli(*command, "sun-blinds").refused("did you mean 'sun-blind'")
    assert cli(*command, "sun-blind").status == 0
    assert statuses(tmp_path / "run", "sun-blind") == "hhfha"


def test_a_suite_finds_its_files_and_a_changed_one_is_noticed(cli, mine, watcher, grey_clips):
    suite, out = mine.with_name("gate.yaml"), mine.with_name("run")
    suite.write_text(
        "independent: true\ndefences: ['mine.py:same']\n"
        "requirements: ['false alarms under mine.py:brighten:by=99 are at most 0.1']"
    )
    command = ["evaluate", watcher, grey_clips, "--out", out]
    first = cli(*command, "--suite", suite)
    assert (first.status, "noise" in first.out) == (1, False)
    assert "has 5 of the 5 clips already" in cli(*command, "--suite", suite).err
    assert (
        cli(*command, "--attack", "low-light:strength=1", "--defence", "mine.py:same").status == 2
    )
    before = snapshot(out)
    mine.write_text(BRIGHTEN.replace("+ by", "- by"))
    cli(*command, "--suite", suite).refused("settings or files for mine.py:brighten:by=99")
    assert snapshot(out) == before


@pytest.mark.parametrize("edited", ["amounts/__init__.py", "amounts/light.py", "units.py"])
def test_a_change_to_a_file_that_it_imports_is_noticed(cli, mine, watcher, grey_clips, edited):
    files = {
        "mine.py": BRIGHTEN + "def later():\n    from amounts import light\n",
        "amounts/__init__.py": "",
        "amounts/light.py": "from . import light\nimport units, json\n",
        "units.py": "",
        "unrelated.py": "",
    }
    mine.with_name("amounts").mkdir()
    for name, text in files.items():
        (mine.parent / name).write_text(text)
    out = mine.with_name("run")
    command = ["evaluate", watcher, grey_clips, "--out", out, "--attack", f"{mine}:brighten"]
    cli(*command)
    assert read_run(out)[0]["user_code"][f"{mine}:brighten"]["file"] == "mine.py"
    mine.with_name("unrelated.py").write_text("STEP = 2")
    assert "has 5 of the 5 clips already" in cli(*command).err
    (mine.parent / edited).write_text("STEP = 2")
    cli(*command).refused("settings or files for")


def test_instances_carry_their_settings_and_a_lone_spec_is_a_list(watcher, grey_clips):
    class Lift(Attack):
        by: int = 1

        def perturb(self, sample):
            return sample.clip + np.uint8(self.by)

    results = workflows.evaluate(watcher, grey_clips, attacks=[Lift(), Lift(by=9)])
    assert {attack.name: attack.fooled for attack in results.attacks} == {"Lift": 0, "Lift:by=9": 1}
    assert workflows.evaluate(watcher, grey_clips, attacks="noise").attacks[0].name == "noise"


def test_a_step_the_wrong_way_fires_a_check(brightness, grey_clips):
    class Uphill(BudgetedAttack):
        access = "white-box"

        def perturb(self, sample):
            step = self.levels * np.sign(margin_gradient(sample, sample.clip))
            return (sample.clip + step).astype(np.uint8)

    (fired,) = workflows.evaluate(brightness, grey_clips, attacks=[Uphill]).fired_checks
    assert "FGSM went further" in fired.detail


def test_a_stored_run_never_has_its_file_run_unless_it_is_named_again(mine, watcher, grey_clips):
    def add(*specs):
        return workflows.evaluate(watcher, grey_clips, out=mine.with_name("run"), attacks=specs)

    spec = f"{mine}:brighten:by=9"
    add(spec)
    assert [condition.fooled for condition in add(spec, "noise").attacks] == [1, 0]
    mine.write_text(BRIGHTEN + f"open({str(mine.with_name('ran'))!r}, 'w')")
    with pytest.raises(workflows.CabinbenchError, match="name it in this command too"):
        add("noise:eps=4")
    assert not mine.with_name("ran").exists()


def brightening(by):
    def brighten(clip, rng=None):
        return clip + np.uint8(by)

    return brighten


def test_closures_are_told_apart(tmp_path, watcher, grey_clips):
    def evaluate(**options):
        return workflows.evaluate(watcher, grey_clips, **options)

    register("attack", "mild")(brightening(1))
    register("attack", "harsh")(brightening(9))
    (tmp_path / "suite.yaml").write_text("attacks: [mild, harsh]")
    assert [attack.fooled for attack in evaluate(suite=tmp_path / "suite.yaml").attacks] == [0, 1]
    for kind in ("attacks", "defences"):
        with pytest.raises(workflows.CabinbenchError, match=f"two different {kind}"):
            evaluate(**{kind: [brightening(1), brightening(9)]})
    for name, by in (("a", 1), ("a", 1), ("b", 9)):
        evaluate(attacks=[brightening(by)], out=tmp_path / name)
    with pytest.raises(workflows.CabinbenchError, match="another run"):
        evaluate(attacks=[brightening(9)], out=tmp_path / "a")
    with pytest.raises(workflows.CabinbenchError, match="code of brighten differs"):
        workflows.compare(tmp_path / "a", tmp_path / "b")


def test_a_suites_file_is_not_replaced_by_one_of_the_same_name(cli, mine, watcher, monkeypatch):
    monkeypatch.chdir(mine.parent)
    (inner := mine.with_name("inner")).mkdir()
    (inner / "mine.py").write_text(BRIGHTEN + "# another")
    (inner / "suite.yaml").write_text("attacks: ['mine.py:brighten']")
    options = ["--suite", "inner/suite.yaml", "--attack", "mine.py:brighten", "--out", "run"]
    cli("evaluate", watcher, "unread.csv", *options).refused("two different files")


def test_a_changed_module_or_rate_in_memory_is_another_run(tmp_path):
    module = networks.brightness()
    described = {"labels": ["calm", "fight"], "clip": SHAPE.model_dump()}
    model = workflows.Model(module, **described, input={"layout": "NCTHW"})

    def evaluate(fps=4):
        options = {"attacks": [], "backend": "torch", "fps": fps, "out": tmp_path}
        return workflows.evaluate(model, [(grey(60), "calm")], **options)

    assert evaluate().conditions == evaluate().conditions
    with pytest.raises(workflows.CabinbenchError, match="different settings"):
        evaluate(fps=2)
    module.function = lambda x: -networks.brightness()(x)
    with pytest.raises(workflows.CabinbenchError, match="different model"):
        evaluate()


def test_a_class_with_no_budget_must_make_a_real_attempt(tmp_path, brightness, grey_clips):
    @register("attack", "one-try")
    class OneTry(Attack):
        access = "black-box"
        queries: int = 1

        def perturb(self, sample):
            return sample.clip + np.uint8(1)

    class Uphill(Attack):
        access = "white-box"

        def perturb(self, sample):
            return (sample.clip + np.sign(margin_gradient(sample, sample.clip))).astype(np.uint8)

    (tmp_path / "gate.yaml").write_text(
        "independent: true\nrequirements: [accuracy under one-try is at least 0.1]"
    )
    gated = workflows.evaluate(brightness, grey_clips, suite=tmp_path / "gate.yaml")
    assert "too few queries" in gated.requirements[0].reason
    (fired,) = workflows.evaluate(brightness, grey_clips, attacks=[Uphill]).fired_checks
    assert "no nearer to being fooled" in fired.detail


def test_saved_clips_are_judged_again_without_the_code(mine, watcher, grey_clips, tmp_path):
    spec = f"{mine}:brighten:by=9"
    workflows.evaluate(watcher, grey_clips, out=tmp_path / "a", attacks=[spec], save_clips=True)
    mine.unlink()
    workflows.evaluate(watcher, from_run=tmp_path / "a", out=tmp_path / "b", workers=2)
    assert statuses(tmp_path / "b", spec) == statuses(tmp_path / "a", spec) == "hfhha"


def test_one_that_changes_nothing_cannot_pass(mine, watcher, grey_clips):
    mine.with_name("gate.yaml").write_text(
        "independent: true\nrequirements: ['accuracy under mine.py:brighten:by=0 is at least 0.1']"
    )
    results = workflows.evaluate(watcher, grey_clips, suite=mine.with_name("gate.yaml"))
    assert "changed almost nothing" in results.requirements[0].reason


@pytest.mark.parametrize(
    ("body", "status", "reason"),
    [
        ("return clip / 255", "rejected", "it is float64"),
        ("clip[:] = 0", "rejected", "it gave NoneType"),
        ("return clip[9]", "attack_failed", "the attack raised IndexError"),
        ("return clip.foo", "attack_failed", "'foo' (mine.py, line 2)"),
    ],
)
def test_a_broken_one_is_never_robustness(cli, mine, watcher, grey_clips, body, status, reason):
    mine.write_text(f"def broken(clip, rng):\n    {body}\n")
    out = mine.with_name("run")
    done = cli("evaluate", watcher, grey_clips, "--attack", f"{mine}:broken", "--out", out)
    assert (done.status, done.err.count(reason)) == (3, 1)
    assert read_run(out)[1][f"{mine}:broken"]["unscored"] == {status: 4}


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("mine.py", "name the function too"),
        ("mine.py:brightn", "did you mean 'brighten'"),
        ("mine.py:brighten:bye=2", "did you mean 'by'"),
        ("mine.py:same", "must take (clip, rng) first"),
        ("mine.py:no_rng", "must take (clip, rng) first"),
        ("mine.py:brighten:by=much", "like its default, 1"),
        ("mine.py:brighten,by=2", "then a colon before any settings"),
        ("other.py:brighten", "no such file"),
        (f"{FOG}:density=thick", "density has a wrong value"),
    ],
)
def test_a_bad_spec_gets_one_line(cli, mine, monkeypatch, watcher, spec, words):
    monkeypatch.chdir(mine.parent)
    cli("evaluate", watcher, "unread.csv", "--attack", spec, "--out", "run").refused(words)


def test_settings_get_the_types_that_the_signature_suggests(mine):
    mine.write_text(
        "def f(clip, rng, n, Size=1, name='a', on=False, share: float = 0, **more): ..."
    )
    found = parse_attack(f"{mine}:f:n=2,size=1.5,name=3,on=true,share=1,word=hi").model_dump()
    expected = {"n": 2, "Size": 1.5, "name": "3", "on": True, "share": 1.0, "word": "hi"}
    assert (found, list(map(type, map(found.get, expected)))) == (
        expected,
        [*map(type, expected.values())],
    )


def test_any_white_box_attack_gets_the_self_checks(tmp_path, grey_clips):
    class Lazy(BudgetedAttack):
        access = "white-box"
        steps: int = 5

        def perturb(self, sample):
            return sample.clip

    results = workflows.evaluate(write_model(tmp_path, "brightness"), grey_clips, attacks=[Lazy])
    assert {"one_step"} <= {check.name for check in results.fired_checks}


def test_a_notebooks_model_clips_and_code_reach_the_workers(tmp_path):
    shift = 9

    @register("attack", "batch-of-lamps")
    class Lamps(Attack):
        def propose(self, batch):
            return [sample.clip + np.uint8(shift) for sample in batch.samples]

    class Dim(Defence):
        def __call__(self, clip):
            return clip - np.uint8(6)

    described = {"labels": ["calm", "fight"], "clip": SHAPE.model_dump()}
    model = workflows.Model(networks.brightness(), **described, input={"layout": "NCTHW"})
    clips = ((grey(level), "calm") for level in (60, 122, 127))
    options = {"attacks": ["batch-of-lamps"], "defences": [Dim], "workers": 2}
    results = workflows.evaluate(model, clips, out=tmp_path, **options)
    assert [statuses(tmp_path, "batch-of-lamps", name) for name in (None, "Dim")] == ["hff", "hhf"]
    stored = workflows.open_run(str(tmp_path))
    assert stored.results.conditions == results.conditions
    assert [record.id for record in stored.records_of(results.attacks[0])][:1] == ["clip-0"]
    assert "<td>batch-of-lamps</td><td>33%</td>" in stored._repr_html_()


def test_one_of_our_names_cannot_be_taken():
    with pytest.raises(workflows.CabinbenchError, match="'pgd' is registered already"):
        register("attack", "pgd")(lambda clip, rng: clip)


def test_a_misspelt_option_is_not_ignored(watcher, grey_clips):
    with pytest.raises(TypeError, match="'backnd'"):
        workflows.evaluate(watcher, grey_clips, backnd="torch")
