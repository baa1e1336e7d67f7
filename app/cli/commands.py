"""Each command's arguments, and what it prints."""

import json
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from cabinbench import __version__
from cabinbench.cli.arguments import (
    Backend,
    Calibration,
    CalibrationSplit,
    Fps,
    Json,
    Model,
    NoFrames,
    Pins,
    Precision,
    Precisions,
    Profile,
    SkipMissing,
    Source,
    Track,
    Videos,
)
from cabinbench.cli.messages import BAD_INPUT, FAILED, INCONCLUSIVE, complain, printable
from cabinbench.cli.progress import show_progress
from cabinbench.core.errors import CabinbenchError, InputError

_ATTACK_HELP = (
    "fgsm, pgd, apgd, cw, square, noise, erase, bsc, patch, or a cabin condition such as "
    "low-light; with settings as in pgd:eps=8. May be repeated."
)
_SUITE_HELP = (
    "Attacks and requirements: clean, quick, standard, cabin, in-vehicle-paper, bsc-paper or a "
    "YAML file.  [default: quick, if no attack is named]"
)

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"cabinbench {__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Export, attack and time a video classifier, as the engine that will ship."""


@app.command()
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


@app.command()
def inspect(videos: Videos, as_json: Json = False, fps: Fps = None, track: Track = None) -> int:
    """Decode videos, and show their frames, size and length."""
    from cabinbench import workflows

    status = 0
    for video in videos:
        try:
            facts = workflows.inspect(video, fps=fps, track=track)
        except InputError as error:
            complain(error)
            status = BAD_INPUT
            continue
        length = "no timestamps" if facts.seconds is None else f"{facts.seconds:.3f} s"
        line = f"{video}: {facts.frames} frames, {facts.width}x{facts.height}, {length}"
        print(json.dumps(asdict(facts)) if as_json else printable(line), flush=True)
    return status


@app.command()
def export(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model.yaml.")],
    out: Annotated[Path, Option(help="A new folder for the bundle.")],
    precision: Precisions = None,
    profile: Profile = None,
    calibration: Calibration = None,
    calibration_split: CalibrationSplit = None,
    fps: Fps = None,
    track: Track = None,
    skip_missing: SkipMissing = False,
) -> None:
    """Export a model to a bundle, checked against the model."""
    from cabinbench import workflows
    from cabinbench.cli.export_summary import print_manifest

    manifest = workflows.export(
        model,
        out=out,
        precision=precision,
        profile=profile,
        calibration=calibration,
        calibration_split=calibration_split,
        fps=fps,
        track=track,
        skip_missing=skip_missing,
        progress=show_progress,
    )
    print_manifest(manifest, out)


@app.command()
def build(
    bundle: Annotated[Path, Argument(metavar="BUNDLE", help="A bundle folder.")],
    precision: Precisions = None,
    profile: Profile = None,
) -> None:
    """Build and check TensorRT engines for this machine's GPU."""
    from cabinbench import workflows

    engines = workflows.build(bundle, precision=precision, profile=profile, progress=show_progress)
    for engine in engines:
        print(printable(f"{engine.precision}  {engine.hash}  {engine.path}"))


@app.command()
def predict(
    model: Model,
    videos: Videos,
    as_json: Json = False,
    backend: Backend = None,
    precision: Precision = None,
    profile: Profile = None,
    pins: Pins = None,
    source: Source = None,
    fps: Fps = None,
    track: Track = None,
) -> int:
    """Give the engine's verdict on each video."""
    from cabinbench import workflows

    failures: list[CabinbenchError] = []
    for prediction in workflows.predict(
        model,
        videos,
        backend=backend,
        precision=precision,
        profile=profile,
        pins=pins or (),
        source=source,
        fps=fps,
        track=track,
        on_error=failures.append,
        progress=show_progress,
    ):
        line = f"{prediction.path}: {prediction.label}"
        if prediction.alarm_probability is not None:
            line += f" (alarm probability {prediction.alarm_probability:.3f})"
        if prediction.start is not None:
            line += f", by the window from {prediction.start:g} s of {prediction.windows} windows"
        print(json.dumps(asdict(prediction)) if as_json else printable(line), flush=True)
    for failure in failures:
        complain(failure)
    return BAD_INPUT if failures else 0


@app.command()
def evaluate(
    model: Model,
    out: Annotated[
        Path, Option(help="A new folder for the run, or one to carry on or add attacks to.")
    ],
    data: Annotated[
        Path | None, Argument(metavar="[DATA]", help="A clip list or a folder of classes.")
    ] = None,
    from_run: Annotated[
        Path | None, Option(metavar="RUN", help="Judge this run's saved clips, in place of DATA.")
    ] = None,
    attack: Annotated[
        list[str] | None,
        Option(metavar="SPEC", help=_ATTACK_HELP),
    ] = None,
    suite: Annotated[str | None, Option(metavar="NAME|FILE", help=_SUITE_HELP)] = None,
    defence: Annotated[
        list[str] | None,
        Option(
            metavar="SPEC", help="Also judge behind lgs, h264 or text-removal. May be repeated."
        ),
    ] = None,
    split: Annotated[str | None, Option(help="Use only this split.")] = None,
    backend: Backend = None,
    precision: Precisions = None,
    profile: Profile = None,
    pins: Pins = None,
    source: Source = None,
    calibration: Calibration = None,
    calibration_split: CalibrationSplit = None,
    limit: Annotated[int | None, Option(help="Use this many clips, from every class.")] = None,
    seed: Annotated[int, Option(help="Seeds the attacks and --limit.")] = 0,
    fps: Fps = None,
    track: Track = None,
    skip_missing: SkipMissing = False,
    save_clips: Annotated[
        bool, Option("--save-clips", help="Keep each attacked clip as lossless video.")
    ] = False,
    no_frames: NoFrames = False,
    workers: Annotated[int, Option(help="Judge clips in this many processes.")] = 1,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Judge clips on this Dask cluster.")
    ] = None,
) -> int:
    """Measure accuracy and latency, clean and under attack."""
    from cabinbench import workflows
    from cabinbench.cli.summary import print_results

    results = workflows.evaluate(
        model,
        data,
        out=out,
        attacks=attack or None,
        suite=suite,
        defences=defence or (),
        split=split,
        backend=backend,
        precision=precision,
        profile=profile,
        pins=pins or (),
        source=source,
        from_run=from_run,
        calibration=calibration,
        calibration_split=calibration_split,
        limit=limit,
        seed=seed,
        fps=fps,
        track=track,
        skip_missing=skip_missing,
        save_clips=save_clips,
        frames=not no_frames,
        workers=workers,
        scheduler=scheduler,
        progress=show_progress,
    )
    print_results(results, out)
    return FAILED if results.failed else INCONCLUSIVE if results.inconclusive else 0


@app.command()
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
