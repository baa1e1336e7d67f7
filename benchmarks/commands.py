"""Each command's time through the CLI and the Python API, on a small and a large input.

python -m benchmarks.commands model.yaml clips.csv [COMMAND]...

The model is a PyTorch one with an alarm, and the clip list has train and test splits. Live streams
take the time that they are given, `build` needs TensorRT, and `gate.py` times `compare` on models.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Any

from benchmarks.drives import write_drive
from benchmarks.speed.timing import seconds_of
from cabinbench import workflows
from cabinbench.core.data.clip_sets import load_clip_set

_FLAGS = {"attacks": "--attack", "from_model": "--from", "scenarios": "--scenario"}


@dataclass
class Case:
    command: str
    what: str
    arguments: list[Any]
    options: dict[str, Any] = field(default_factory=dict)
    writes: tuple[str, str] | None = ("out", "")
    """The option that names its output, and the output's suffix."""

    def through_the_api(self, out: Path) -> None:
        listening = {"on_event": lambda event: None} if self.command == "run" else {}
        function = getattr(workflows, self.command.replace("-", "_"))
        result = function(*self.arguments, **self._options(out), **listening)
        if isinstance(result, Iterator):
            list(result)

    def through_the_cli(self, out: Path, said: Any = subprocess.DEVNULL) -> None:
        words = [Path(sys.executable).with_name("cabinbench"), self.command]
        words += chain.from_iterable(map(_as_list, self.arguments))
        for key, values in self._options(out).items():
            flag = _FLAGS.get(key, f"--{key.replace('_', '-')}")
            for value in _as_list(values):
                words += [flag] if value is True else [flag, value]
        ended = subprocess.run(list(map(str, words)), stdout=said, stderr=subprocess.PIPE)
        if ended.returncode not in (0, 3):
            raise SystemExit(ended.stderr.decode())

    def _options(self, out: Path) -> dict[str, Any]:
        if not self.writes:
            return self.options
        return self.options | {self.writes[0]: out.with_suffix(self.writes[1])}


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def cases(model: Path, data: Path, scratch: Path, drives: Path) -> Iterator[Case]:
    bundle, run, log = scratch / "bundle", scratch / "run", scratch / "log.jsonl"
    workflows.export(model, out=bundle)
    graph, drive = bundle / "model-fp32.onnx", write_drive(drives, 1)
    clip, events = load_clip_set(data, None, {})[0].file, drive.with_suffix(".csv")
    yield Case("doctor", "this machine", [], writes=None)
    yield Case("init", "an ONNX file", [graph], writes=("out", ".yaml"))
    yield Case("export", "the model", [model])
    yield Case("layers", "the bundle", [bundle], writes=("out", ".json"))
    for what, video in (("a clip", clip), ("a minute of 720p", drive)):
        yield Case("inspect", what, [video], writes=None)
        yield Case("predict", what, [bundle, [video]], writes=None)
        yield Case("run", what, [bundle, [video]], {"fast": True}, writes=None)
        yield Case("replay", what, [video], writes=("to", ".mp4"))
    yield Case("round-trip", "a minute of 720p", [bundle], {"events": events})
    yield Case("round-trip", "the test clips", [bundle, data], {"split": "test"})
    with log.open("w") as said:
        Case("run", "", [bundle, drive], {"fast": True}, None).through_the_cli(log, said)
    yield Case("score", "a minute's log", [log, events])
    yield Case("evaluate", "8 clips, clean", [bundle, data], {"limit": 8, "suite": "clean"})
    yield Case("evaluate", "all clips, clean", [bundle, data], {"suite": "clean"})
    attacked = {"split": "test", "attacks": ["pgd:stop=fooled", "bsc"]}
    yield Case("evaluate", "the test clips, pgd and bsc", [model, data], attacked)
    workflows.evaluate(bundle, data, out=run, attacks=["noise"])
    yield Case("report", "all clips", [[run]], writes=("out", ".html"))
    yield Case("compare", "two such runs", [run, run], writes=None)
    crafted = {"attack": "bsc:queries=400"}
    yield Case("craft", "400 queries", [bundle, data], crafted, ("out", ".json"))
    yield Case("train", "an epoch", [data], {"from_model": model, "epochs": 1})
    yield Case("demo", "generated clips", [])
    yield Case("bench", "one scenario", [bundle], {"scenarios": "single"}, ("out", ".json"))
    workflows.bench(bundle, out=(timed := scratch / "timed.json"), scenarios="single")
    for length in (30, 300):
        (folder := scratch / f"history-{length}").mkdir()
        for number in range(length):
            shutil.copy(timed, folder / f"{number}.json")
        yield Case("history", f"{length} copies of a result", [[folder]], writes=("out", ".html"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("commands", nargs="*", help="the default is all of them")
    parser.add_argument("--keep", type=Path, help="a folder for the generated minute, to reuse it")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        outputs = (scratch / str(number) for number in count())
        for case in cases(chosen.model, chosen.data, scratch, chosen.keep or scratch):
            if case.command in (chosen.commands or [case.command]):
                ways = case.through_the_cli, case.through_the_api
                cli, api = (seconds_of(partial(way, next(outputs))) for way in ways)
                print(f"{case.command:11}{case.what:28}{cli:6.1f} s, API {api:6.1f} s", flush=True)


if __name__ == "__main__":
    main()
