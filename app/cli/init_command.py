"""`cabinbench init`: its arguments, and what it prints."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from cabinbench.cli.messages import printable
from cabinbench.cli.options import CLIP_SET, ENGINE, SPLIT, command, option
from cabinbench.cli.progress import show_progress

if TYPE_CHECKING:
    from cabinbench.bench.fitting.ranking import Ranking
    from cabinbench.workflows.describing import Described

_ROWS_SHOWN = 8


@command(
    data=option(Path, "Labelled clips, to rank the usual preprocessing on.", metavar="DATA"),
    split=SPLIT,
    limit=option(int, "Rank on at most this many clips.  [default: 256]"),
    backend=ENGINE["backend"],
    **CLIP_SET,
)
def init(
    file: Annotated[
        Path,
        Argument(metavar="FILE", help="An ONNX file, an engine, a checkpoint or a model.yaml."),
    ],
    out: Annotated[Path, Option(help="A new file, such as model.yaml.")],
    **options: Any,
) -> None:
    """Write a model.yaml for a model's file."""
    from cabinbench.workflows.describing import init as describe

    described = describe(file, out=out, progress=show_progress, **options)
    if described.ranking:
        _print_ranking(described.ranking)
    _print_keys(described, has_data="data" in options)


def _print_ranking(ranking: "Ranking") -> None:
    from cabinbench.bench.fitting.from_data import verdict_on
    from cabinbench.bench.fitting.ranking import CHOICES
    from cabinbench.cli.summary import print_table
    from cabinbench.core.text import counted

    tried = [choice for choice in CHOICES if ranking.was_tried(choice)]
    rows = [[*tried, "right", "AUC", "against the first"]]
    for place, candidate in enumerate(ranking.candidates[:_ROWS_SHOWN]):
        against = "clearly worse" if candidate.clearly_worse else "can't tell" if place else ""
        figures = f"{candidate.right}/{ranking.clips}", f"{candidate.auc:.3f}", against
        rows.append([*(candidate.choice(choice)[:40] for choice in tried), *figures])
    clips, groups = counted(ranking.clips, "clip"), counted(ranking.groups, "group")
    print(f"The best of {len(ranking.candidates)} candidates, on {clips} from {groups}:")
    print_table(rows)
    print()
    for choice in tried:
        print(printable(f"{choice}: {ranking.best.choice(choice)}; {verdict_on(choice, ranking)}."))
    if any(map(ranking.rivals, tried)):
        print("Where the data can't tell, go by your training code, or name it in source.loader.")


def _print_keys(described: "Described", *, has_data: bool) -> None:
    draft = described.draft
    print(printable(f"Wrote {described.path}."))
    for title, keys in (
        (f"Read from {draft.file.name}", draft.keys_that_are("read")),
        ("Guessed, so check them", draft.keys_that_are("guessed")),
    ):
        if keys:
            print(printable(f"{title}: {', '.join(keys)}."))
    if missing := draft.keys_that_are("fill in"):
        print("The file holds no architecture that cabinbench knows, so fill in:")
        for key in missing:
            print(f"  {key}: {draft.entries[key].note}")
        if has_data:
            print("Nothing was ranked. When it is filled in, give it to init in the place of FILE.")
