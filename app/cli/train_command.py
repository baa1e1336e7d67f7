"""The arguments of `train`, and what it prints."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cabinbench.cli.arguments import Fps, SkipMissing, Track
from cabinbench.cli.messages import printable
from cabinbench.cli.options import app
from cabinbench.cli.progress import show_progress
from cabinbench.core.model.architectures import ARCHITECTURES


@app.command()
def train(
    data: Annotated[Path, Argument(metavar="DATA", help="A clip list or a folder of classes.")],
    arch: Annotated[str, Option(metavar="NAME", help=f"{', '.join(ARCHITECTURES)}.")],
    out: Annotated[Path, Option(help="A new folder, or one to go on training in.")],
    alarm: Annotated[
        str | None, Option(metavar="LABEL", help="The label that raises an alarm.")
    ] = None,
    init: Annotated[
        str | None, Option(help="Start from a checkpoint file, or from timm/NAME on the hub.")
    ] = None,
    init_key: Annotated[
        str | None, Option(metavar="KEY", help="Which of that checkpoint's sets of weights.")
    ] = None,
    backbone: Annotated[str | None, Option(help="For lrcn.  [default: inception_v3]")] = None,
    freeze: Annotated[int, Option(help="Keep this many of the first stages as they are.")] = 0,
    epochs: int = 200,
    batch: int = 16,
    learning_rate: float = 1e-3,
    adversarial: Annotated[
        str | None,
        Option(metavar="SPEC", help="Train against fgsm or pgd, as in pgd:eps=4,steps=5."),
    ] = None,
    frames: Annotated[int | None, Option(help="[default: the architecture's]")] = None,
    size: Annotated[str | None, Option(metavar="WxH", help="[default: the architecture's]")] = None,
    seconds: Annotated[
        float | None, Option(help="The time that a clip spans.  [default: the whole video]")
    ] = None,
    fit: Annotated[str, Option(help="crop or stretch.")] = "crop",
    device: Annotated[
        str | None, Option(help="cpu or cuda.  [default: cuda if there is one]")
    ] = None,
    seed: int = 0,
    fps: Fps = None,
    track: Track = None,
    skip_missing: SkipMissing = False,
) -> None:
    """Train one of the papers' architectures, and write its model.yaml."""
    from cabinbench import workflows

    training = workflows.train(
        data,
        arch=arch,
        out=out,
        alarm=alarm,
        init=init,
        init_key=init_key,
        backbone=backbone,
        freeze=freeze,
        epochs=epochs,
        batch=batch,
        learning_rate=learning_rate,
        adversarial=adversarial,
        frames=frames,
        size=size,
        seconds=seconds,
        fit=fit,
        device=device,
        seed=seed,
        fps=fps,
        track=track,
        skip_missing=skip_missing,
        progress=show_progress,
    )
    best, clips = training.best, training.clips
    print(
        f"Kept epoch {best.number} of {len(training.epochs)}, for its {training.kept_by} on the "
        f"{clips['val']} val clips (loss {best.val.loss:.3f}, accuracy {best.val.accuracy:.0%})."
    )
    print("That figure chose the epoch, so it flatters the model. To test it on other clips:")
    model, listed = (shlex.quote(str(out / name)) for name in ("model.yaml", "clips.csv"))
    tested = f"{listed} --split test" if "test" in clips else "TEST_CLIPS"
    print(printable(f"  cabinbench evaluate {model} {tested} --attack pgd --out run"))
