"""Declaring commands, and the options that several of them share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

app = Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def option(kind: Any, help: str, *flags: str, metavar: str | None = None) -> Any:
    """An option that the command passes on. Its default is that of the Python API."""
    return Annotated[kind | None, Option(*flags, help=help, metavar=metavar, show_default=False)]


def command(**options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Add a command. Its `**options` get those of these `option`s that the user gave."""

    def add(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def given_only(**values: Any) -> Any:
            absent = {key for key in options if values[key] is None}
            return function(**{key: value for key, value in values.items() if key not in absent})

        own = inspect.signature(function).parameters.values()
        parameters = [p for p in own if p.kind != p.VAR_KEYWORD] + [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in options.items()
        ]
        given_only.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        given_only.__annotations__ = {p.name: p.annotation for p in parameters}
        return app.command()(given_only)

    return add


Model = Annotated[Path, Argument(metavar="MODEL", help="A model.yaml or a bundle folder.")]
Data = Annotated[Path, Argument(metavar="DATA", help="A clip list or a folder of classes.")]
Videos = Annotated[list[str], Argument(metavar="VIDEO...", help="Files, or folders of frames.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
NoFrames = Annotated[
    bool, Option("--no-frames", help="Keep no footage in the run, and remove any that it has.")
]

PROFILE = option(str, "A device profile's name or file.  [default: this machine's]")
PRECISIONS = option(str, "One or more of fp32,fp16,int8.")
SOURCE = option(Path, "The model.yaml behind a bundle, an ONNX file or an engine.")
SPLIT = option(str, "Use only this split of the clips.")
DEFENCE = option(
    str, "Put lgs, h264, text-removal or FILE.py:FUNCTION before the engine.", metavar="SPEC"
)
SECONDS = option(float, "Stop after this long.")
RATE = option(float, "Verdicts a second.  [default: 5]")
IGNORE = option(
    list[str], "Don't check for frozen, black, covered or jammed. May be repeated.", metavar="FAULT"
)

ENGINE = {
    "backend": option(
        str,
        "onnxruntime, onnxruntime-cuda, tensorrt, torch, torch-cuda or an installed package's.  "
        "[default: tensorrt on a Jetson, else onnxruntime]",
    ),
    "precision": option(str, "fp32, fp16 or int8."),
    "profile": PROFILE,
    "pins": option(
        list[str], "Run only an engine with this hash. May be repeated.", "--pin", metavar="HASH"
    ),
}
VIDEO = {
    "fps": option(float, "Frame rate of raw streams and folders of frames."),
    "track": option(int, "The track to read from videos that have several, from 0.", metavar="N"),
}
CLIP_SET = VIDEO | {
    "skip_missing": option(bool, "Leave out listed videos that are missing.", "--skip-missing")
}
CALIBRATION = {
    "calibration": option(Path, "Clips to calibrate int8 on.", metavar="DATA"),
    "calibration_split": option(str, "Their split.  [default: train]"),
}
