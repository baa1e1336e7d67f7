"""The commands that judge a model on clips: their arguments, and what they print."""

import json
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from cabinbench.cli.messages import BAD_INPUT, FAILED, INCONCLUSIVE, complain, printable
from cabinbench.cli.options import (
    CALIBRATION,
    CLIP_SET,
    ENGINE,
    PRECISIONS,
    SOURCE,
    SPLIT,
    VIDEO,
    Json,
    Model,
    NoFrames,
    Videos,
    command,
    option,
)
from cabinbench.cli.progress import show_progress
from cabinbench.core.errors import CabinbenchError, InputError

_ATTACK_HELP = (
    "fgsm, pgd, apgd, cw, square, noise, erase, bsc, patch, or a cabin condition such as "
    "low-light; with settings as in pgd:eps=8, or your own as FILE.py:FUNCTION. May be repeated."
)
_DEFENCE_HELP = "Also judge behind lgs, h264, text-removal or FILE.py:FUNCTION. May be repeated."
_BY_HELP = "Also give the figures for each value in this column of the clip list. May be repeated."
_SUITE_HELP = (
    "Attacks and requirements: clean, quick, standard, cabin, in-vehicle-paper, bsc-paper or a "
    "YAML file.  [default: quick, if no attack is named]"
)


@command()
def demo(
    out: Annotated[Path | None, Option(help="A new folder.  [default: cabinbench-demo]")] = None,
) -> None:
    """Run the whole job on generated clips and a small model."""
    from cabinbench.cli.summary import print_results
    from cabinbench.workflows import demonstration

    out = out or demonstration.free_demo_folder()
    print_results(demonstration.demo(out, progress=show_progress), out / "run")
    attacks = " ".join(f"--attack {spec}" for spec in demonstration.ATTACKS)
    template = shlex.quote(str(out / "model" / "model.yaml"))
    print(printable(f"For your own model, copy {template}, edit it, and run:"))
    print(f"  cabinbench evaluate model.yaml clips.csv {attacks} --out run")


@command(**VIDEO)
def inspect(videos: Videos, as_json: Json = False, **options: Any) -> int:
    """Show the frames, size and length of videos, and of each camera in a bag."""
    from cabinbench import workflows
    from cabinbench.workflows.inspection import cameras_in

    status = 0
    for video in (camera for given in videos for camera in cameras_in(given, options.get("track"))):
        try:
            facts = workflows.inspect(video, **options)
        except InputError as error:
            complain(error)
            status = BAD_INPUT
            continue
        print(json.dumps(asdict(facts)) if as_json else printable(facts), flush=True)
    return status


@command(**ENGINE, source=SOURCE, **VIDEO)
def predict(model: Model, videos: Videos, as_json: Json = False, **options: Any) -> int:
    """Give the engine's verdict on each video."""
    from cabinbench import workflows

    failures: list[CabinbenchError] = []
    options |= {"on_error": failures.append, "progress": show_progress}
    for prediction in workflows.predict(model, videos, **options):
        line = f"{prediction.path}: {' + '.join(prediction.raised) or prediction.label}"
        if len(chances := prediction.alarm_probabilities) > 1:
            line += f" ({', '.join(f'{alarm} {chance:.3f}' for alarm, chance in chances.items())})"
        elif prediction.alarm_probability is not None:
            line += f" (alarm probability {prediction.alarm_probability:.3f})"
        if prediction.start is not None:
            line += f", by the window from {prediction.start:g} s of {prediction.windows} windows"
        print(json.dumps(asdict(prediction)) if as_json else printable(line), flush=True)
    for failure in failures:
        complain(failure)
    return BAD_INPUT if failures else 0


@command(
    attacks=option(list[str], _ATTACK_HELP, "--attack", metavar="SPEC"),
    suite=option(str, _SUITE_HELP, metavar="NAME|FILE"),
    defences=option(list[str], _DEFENCE_HELP, "--defence", metavar="SPEC"),
    from_run=option(Path, "Judge this run's saved clips, in place of DATA.", metavar="RUN"),
    split=SPLIT,
    by=option(list[str], _BY_HELP, "--by", metavar="COLUMN"),
    limit=option(int, "Use this many clips, from every class."),
    seed=option(int, "Seeds the attacks and --limit.  [default: 0]"),
    save_clips=option(bool, "Keep each attacked clip as lossless video.", "--save-clips"),
    workers=option(int, "Judge clips in this many processes.  [default: as many as help]"),
    scheduler=option(str, "Judge clips on this Dask cluster.", metavar="ADDRESS"),
    **ENGINE | {"precision": PRECISIONS},
    source=SOURCE,
    **CALIBRATION,
    **CLIP_SET,
)
def evaluate(
    model: Model,
    out: Annotated[
        Path, Option(help="A new folder for the run, or one to carry on or add attacks to.")
    ],
    data: Annotated[
        Path | None, Argument(metavar="[DATA]", help="A clip list or a folder of classes.")
    ] = None,
    no_frames: NoFrames = False,
    **options: Any,
) -> int:
    """Measure accuracy and latency, clean and under attack."""
    from cabinbench import workflows
    from cabinbench.cli.summary import print_results

    results = workflows.evaluate(
        model, data, out=out, frames=not no_frames, progress=show_progress, **options
    )
    print_results(results, out)
    return FAILED if results.failed else INCONCLUSIVE if results.inconclusive else 0


@command()
def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Folders that evaluate wrote.")],
    out: Annotated[
        Path | None, Option(help="[default: one run's own report.html, or else comparison.html]")
    ] = None,
    no_frames: NoFrames = False,
) -> None:
    """Put runs side by side in the papers' tables, or write one run's report again."""
    from cabinbench import workflows
    from cabinbench.cli.summary import print_comparison

    print_comparison(*workflows.report(runs, out=out, frames=not no_frames))
