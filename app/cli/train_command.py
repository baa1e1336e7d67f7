"""The arguments of `train`, and what it prints."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from cabinbench.cli.messages import printable
from cabinbench.cli.options import CLIP_SET, Data, command, option
from cabinbench.cli.progress import show_progress
from cabinbench.core.model.architectures import ARCHITECTURES
from cabinbench.core.text import span

if TYPE_CHECKING:
    from cabinbench.models.training.folder import HeldOutScore, HeldOutTest


@command(
    arch=option(str, f"{', '.join(ARCHITECTURES)}.", metavar="NAME"),
    from_model=option(Path, "Fine-tune this PyTorch model instead.", "--from", metavar="MODEL"),
    alarm=option(str, "The label that raises an alarm.", metavar="LABEL"),
    init=option(str, "Start from a checkpoint file, or from timm/NAME on the hub."),
    init_key=option(str, "Which of that checkpoint's sets of weights.", metavar="KEY"),
    backbone=option(str, "For lrcn.  [default: inception_v3]"),
    freeze=option(int, "Keep this many of the first stages as they are.  [default: 0]"),
    epochs=option(int, "[default: 200, or 10 with --from]"),
    batch=option(int, "[default: 16]"),
    learning_rate=option(float, "[default: 0.001, or 0.0001 with --from]"),
    adversarial=option(
        list[str],
        "Train against fgsm, pgd, bsc or a cabin condition, as in pgd:eps=4,steps=5. "
        "May be repeated.",
        metavar="SPEC",
    ),
    frames=option(int, "[default: the architecture's]"),
    size=option(str, "[default: the architecture's]", metavar="WxH"),
    seconds=option(float, "The time that a clip spans.  [default: the whole video]"),
    fit=option(str, "crop or stretch.  [default: crop]"),
    device=option(str, "cpu or cuda.  [default: cuda if there is one]"),
    backend=option(str, "The back end of the test.  [default: onnxruntime, or torch-cuda]"),
    seed=option(int, "[default: 0]"),
    **CLIP_SET,
)
def train(
    data: Data,
    out: Annotated[Path, Option(help="A new folder, or one to go on training in.")],
    **options: Any,
) -> None:
    """Train an architecture or fine-tune your own model, and write its model.yaml."""
    from cabinbench import workflows

    training = workflows.train(data, out=out, progress=show_progress, **options)
    best, clips = training.best, training.clips
    print(
        f"Kept epoch {best.number} of {len(training.epochs)}, for its {training.kept_by} on the "
        f"val clips (loss {best.val.loss:.3f}, accuracy {best.val.accuracy:.0%})."
    )
    attacks = ["pgd"]
    if training.test:
        _print_test(training.test, clips["test"], is_fine_tuned="from_model" in options)
        attacks = [score.condition for score in training.test.after if score.condition != "clean"]
        print("For a whole report on the new model:")
    else:
        print("That figure chose the epoch, so it flatters the model. To test it on other clips:")
    words = ["cabinbench", "evaluate", str(out / "model.yaml")]
    words += [str(out / "clips.csv"), "--split", "test"] if "test" in clips else ["TEST_CLIPS"]
    words += [word for attack in dict.fromkeys(attacks) for word in ("--attack", attack)]
    print(printable(f"  {shlex.join(words)} --out run"))


def _print_test(test: "HeldOutTest", clips: int, *, is_fine_tuned: bool) -> None:
    from cabinbench.cli.summary import print_table

    before = "the model it started from" if is_fine_tuned else "the same training with no attack"
    print(f"On {clips} test clips, which it neither trained on nor chose the epoch by.")
    print(f"'Before' is {before}. Any attack was run afresh on each model.")
    rows = [["condition", "alarm", "model", "right", "95% interval", "missed", "false", "change"]]
    for old, new in zip(test.before, test.after, strict=True):
        rows.append([old.condition, old.alarm or "", "before", *_figures(old), ""])
        rows.append(["", "", "after", *_figures(new), f"{new.correct - old.correct:+d}"])
    print_table(rows)
    for caution in [*_one_sided_gains(test), *test.cautions]:
        print(printable(f"Note: {caution}"))


def _one_sided_gains(test: "HeldOutTest") -> Iterator[str]:
    """A model that leans further to one answer holds more often there, without being any better."""
    was_attacked = any(score.condition != "clean" for score in test.after)
    for old, new in zip(test.before, test.after, strict=True) if was_attacked else ():
        for key, words in (("missed_alarms", "misses"), ("false_alarms", "false alarms")):
            was, now = getattr(old, key), getattr(new, key)
            if old.condition == "clean" and was and now and now[0] > was[0]:
                of = f" of {old.alarm}" if old.alarm else ""
                yield (
                    f"On clean clips, {words}{of} rose from {was[0]} to {now[0]}. A model can "
                    "gain under attack just by leaning to one answer."
                )


def _figures(score: "HeldOutScore") -> list[str]:
    counts = (score.correct, score.clips), score.missed_alarms, score.false_alarms
    right, missed, false = (f"{count[0]}/{count[1]}" if count else "" for count in counts)
    return [right, span(score.interval), missed, false]
