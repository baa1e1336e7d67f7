"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Model = Annotated[Path, Argument(metavar="MODEL", help="A model.yaml or a bundle folder.")]
Videos = Annotated[list[str], Argument(metavar="VIDEO...", help="Files, or folders of frames.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Fps = Annotated[float | None, Option(help="Frame rate of raw streams and folders of frames.")]
Backend = Annotated[
    str | None,
    Option(
        help="onnxruntime, onnxruntime-cuda, tensorrt, torch or torch-cuda.  "
        "[default: tensorrt on a Jetson, else onnxruntime]"
    ),
]
Source = Annotated[
    Path | None, Option(help="The model.yaml behind a bundle, an ONNX file or an engine.")
]
Precisions = Annotated[str | None, Option(help="One or more of fp32,fp16,int8.")]
Precision = Annotated[str | None, Option(help="fp32, fp16 or int8.")]
Profile = Annotated[
    str | None, Option(help="A device profile's name or file.  [default: this machine's]")
]
Pins = Annotated[
    list[str] | None,
    Option("--pin", metavar="HASH", help="Run only an engine with this hash. May be repeated."),
]
Calibration = Annotated[Path | None, Option(metavar="DATA", help="Clips to calibrate int8 on.")]
CalibrationSplit = Annotated[str | None, Option(help="Their split.  [default: train]")]
Defence = Annotated[
    str | None, Option(metavar="SPEC", help="Put lgs, h264 or text-removal before the engine.")
]
NoFrames = Annotated[
    bool, Option("--no-frames", help="Keep no footage in the run, and remove any that it has.")
]
Seconds = Annotated[float | None, Option(help="Stop after this long.")]
Rate = Annotated[float, Option(help="Verdicts a second.")]
Ignore = Annotated[
    list[str] | None,
    Option(
        metavar="FAULT", help="Don't check for frozen, black, covered or jammed. May be repeated."
    ),
]
Track = Annotated[
    int | None,
    Option(metavar="N", help="The video track to read from files that have several, from 0."),
]
SkipMissing = Annotated[
    bool, Option("--skip-missing", help="Go on without the listed videos that are missing.")
]
