"""The arguments of `train`, and what it prints."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from cabinbench.cli.messages import printable
from cabinbench.cli.options import CLIP_SET, Data, command, option
from cabinbench.cli.progress import show_progress
from cabinbench.core.model.architectures import ARCHITECTURES


@command(
    alarm=option(str, "The label that raises an alarm.", metavar="LABEL"),
    init=option(str, "Start from a checkpoint file, or from timm/NAME on the hub."),
    init_key=option(str, "Which of that checkpoint's sets of weights.", metavar="KEY"),
    backbone=option(str, "For lrcn.  [default: inception_v3]"),
    freeze=option(int, "Keep this many of the first stages as they are.  [default: 0]"),
    epochs=option(int, "[default: 200]"),
    batch=option(int, "[default: 16]"),
    learning_rate=option(float, "[default: 0.001]"),
    adversarial=option(str, "Train against fgsm or pgd, as in pgd:eps=4,steps=5.", metavar="SPEC"),
    frames=option(int, "[default: the architecture's]"),
    size=option(str, "[default: the architecture's]", metavar="WxH"),
    seconds=option(float, "The time that a clip spans.  [default: the whole video]"),
    fit=option(str, "crop or stretch.  [default: crop]"),
    device=option(str, "cpu or cuda.  [default: cuda if there is one]"),
    seed=option(int, "[default: 0]"),
    **CLIP_SET,
)
def train(
    data: Data,
    arch: Annotated[str, Option(metavar="NAME", help=f"{', '.join(ARCHITECTURES)}.")],
    out: Annotated[Path, Option(help="A new folder, or one to go on training in.")],
    **options: Any,
) -> None:
    """Train one of the papers' architectures, and write its model.yaml."""
    from cabinbench import workflows

    training = workflows.train(data, arch=arch, out=out, progress=show_progress, **options)
    best, clips = training.best, training.clips
    print(
        f"Kept epoch {best.number} of {len(training.epochs)}, for its {training.kept_by} on the "
        f"{clips['val']} val clips (loss {best.val.loss:.3f}, accuracy {best.val.accuracy:.0%})."
    )
    print("That figure chose the epoch, so it flatters the model. To test it on other clips:")
    model, listed = (shlex.quote(str(out / name)) for name in ("model.yaml", "clips.csv"))
    tested = f"{listed} --split test" if "test" in clips else "TEST_CLIPS"
    print(printable(f"  cabinbench evaluate {model} {tested} --attack pgd --out run"))
