"""The commands that attack and score streams: their arguments, and what they print."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from cabinbench.cli import options as shared
from cabinbench.cli.messages import FAILED, INCONCLUSIVE
from cabinbench.cli.options import Data, Json, Model, NoFrames, command, option
from cabinbench.cli.progress import show_progress
from cabinbench.cli.signals import stop_on_signals

_ATTACKS = "bsc, universal or flicker, as in flicker:aim=raise."
_REPLAYED = "A video, a bag, a camera, a set of clips or a run."
_SCORED = "A set of clips, a run, or one video. Without it, --events lists the drives."
_ON_DRIVES = (
    "A file from craft, a cabin condition such as glare, or FILE.py:FUNCTION. May be repeated."
)
_DEFENCES = "Also score behind lgs, h264, text-removal or FILE.py:FUNCTION. May be repeated."
_OPERATING_POINT = "Choose the threshold for N an hour on some drives, and try it on the others."
_HEARD_ON = "Where its alarms come out: ros2:/TOPIC, mqtt://HOST/TOPIC or a log that grows."
_MODEL = "A model.yaml or a bundle folder. Leave it out with --to."
_H264 = "Also play through H.264.  [default: yes with SOURCE, --crf or a file from craft]"
_SINKS = (
    "A new .mkv (lossless), .mp4 (H.264) or .mcap (a bag) file, ros2:/TOPIC, rtsp://..., "
    "udp://HOST:PORT, /dev/videoN or gst:PIPELINE."
)
_LOGS = "A pipeline's log: CSV, .xlsx or JSON lines."
_OUT = "A run to add it to, or a new folder."

ALARM = option(str, "The label that counts as an incident.", metavar="LABEL")
FIELDS = option(
    list[str],
    "Where a message has its time, source or alarm, as in alarm=event.type; or the preset "
    "deepstream. May be repeated.",
    "--field",
    metavar="NAME=PATH",
)
PIPELINE = {
    "alarm": ALARM,
    "camera": option(str, "Score only this source of the pipeline's."),
    "fields": FIELDS,
    "window": option(float, "The seconds that the pipeline looks back.  [default: 2]"),
    "window_frames": option(int, "The frames in its window. They matter at a replay's joins."),
    "hold": option(float, "The seconds that it holds an alarm, if its log doesn't."),
}
PLAYBACK = {
    "events": option(Path, "A video's real events, or an earlier replay's log."),
    "split": shared.SPLIT,
    "condition": option(str, "Which of a run's saved clips: clean, or a SPEC."),
    "size": option(str, "[default: the first frame's]", metavar="WxH"),
    "crf": option(int, "H.264 quality, 1 to 51.  [default: 23]"),
    **shared.CLIP_SET,
}


@command(
    split=option(str, "The split to craft on.  [default: train]"),
    held_out=option(str, "The split to try it on.  [default: test]"),
    seed=option(int, "Seeds the attack.  [default: 0]"),
    **shared.ENGINE,
    source=shared.SOURCE,
    **shared.CLIP_SET,
)
def craft(
    model: Model,
    data: Data,
    attack: Annotated[str, Option(metavar="SPEC", help=_ATTACKS)],
    out: Annotated[Path, Option(help="A new file for the attack.")],
    **options: Any,
) -> int:
    """Make an attack file that works on any stream."""
    from cabinbench import workflows
    from cabinbench.cli.stream_summary import print_attack

    made = workflows.craft(model, data, attack=attack, out=out, progress=show_progress, **options)
    print_attack(made, out)
    return 0 if made.held_out.success else INCONCLUSIVE


@command(
    attack=option(Path, "A file from craft."),
    during=option(
        list[str], "Attack only then, as in 1:30-2:00. May be repeated.", metavar="START-END"
    ),
    loop=option(bool, "Start again at the end.", "--loop"),
    seconds=shared.SECONDS,
    log=option(Path, "A new file for a line about each frame."),
    alarm=ALARM,
    rate=option(float, "Send this many frames a second."),
    **PLAYBACK,
    profile=shared.PROFILE,
)
def replay(
    source: Annotated[str, Argument(metavar="SOURCE", help=_REPLAYED)],
    to: Annotated[str, Option(metavar="SINK", help=_SINKS)],
    **options: Any,
) -> int:
    """Play video, with or without an attack, into a file or a pipeline."""
    with stop_on_signals() as stop:
        from cabinbench import workflows
        from cabinbench.cli.stream_summary import print_replayed

        replayed = workflows.replay(source, to=to, stop=stop, **options)
    print_replayed(replayed)
    return INCONCLUSIVE if replayed.unreadable else 0


@command(
    out=option(Path, _OUT),
    hours=option(float, "How long it watched, if it logs alarms alone."),
    offset=option(float, "Seconds to add to the alarms' times.  [default: 0]"),
    **PIPELINE,
    threshold=option(
        float, "Score again, with an alarm wherever the probability reaches P.", metavar="P"
    ),
    windows_in_a_row=option(
        int, "Score again, with N windows needed to start an alarm.", metavar="N"
    ),
    fps=option(float, "The rate, if times are frame numbers."),
)
def score(
    alarms: Annotated[Path, Argument(metavar="ALARMS", help=_LOGS)],
    events: Annotated[Path, Argument(metavar="EVENTS", help="The real events, or replay's log.")],
    as_json: Json = False,
    **options: Any,
) -> int:
    """Compare any pipeline's alarms with what really happened."""
    from cabinbench import workflows
    from cabinbench.cli.stream_summary import print_scores

    results = workflows.score(alarms, events, **options)
    if as_json:
        print(results.model_dump_json())
    else:
        print_scores(results, options.get("out"))
    return INCONCLUSIVE if results.inconclusive else 0


@command(
    attacks=option(list[str], _ON_DRIVES, "--attack", metavar="FILE|SPEC"),
    suite=option(str, "Conditions and requirements: cabin, or a YAML file.", metavar="NAME|FILE"),
    defences=option(list[str], _DEFENCES, "--defence", metavar="SPEC"),
    max_false_alarms=option(float, _OPERATING_POINT, metavar="N"),
    export_mistakes=option(Path, "A new folder for a clip of each mistake.", metavar="DIR"),
    h264=option(bool, _H264, "--h264/--no-h264"),
    seed=option(int, "Seeds the conditions, and which drives choose the threshold.  [default: 0]"),
    workers=option(int, "Play drives in this many processes.  [default: as many as help]"),
    scheduler=option(str, "Play drives on this Dask cluster.", metavar="ADDRESS"),
    rate=shared.RATE,
    ignore=shared.IGNORE,
    **PLAYBACK | {"events": option(Path, "A list of drives and their incidents, or SOURCE's.")},
    **shared.ENGINE | {"precision": shared.PRECISIONS},
    **shared.CALIBRATION,
    mcap=option(Path, "Also write the verdicts to this new bag, to view in Foxglove."),
    to=option(str, "In place of MODEL: play the drives into this pipeline.", metavar="SINK"),
    alarms=option(str, _HEARD_ON, metavar="SOURCE"),
    wait=option(float, "The seconds to wait for the pipeline.  [default: 10]"),
    fit=option(str, "How its clips are fitted to the first's shape: crop, stretch or letterbox."),
    **PIPELINE,
)
def round_trip(
    out: Annotated[Path, Option(help="A new folder, or a run to carry on or add to.")],
    model: Annotated[Path | None, Argument(metavar="[MODEL]", help=_MODEL)] = None,
    source: Annotated[Path | None, Argument(metavar="[SOURCE]", help=_SCORED)] = None,
    no_frames: NoFrames = False,
    **options: Any,
) -> int:
    """Count missed and false alarms on whole drives, clean and attacked."""
    from cabinbench import workflows
    from cabinbench.cli.stream_summary import print_scores

    options |= {"frames": not no_frames, "progress": show_progress}
    if "to" in options and source is None and not _is_a_model(model):
        model, source = None, model
    with stop_on_signals() if "to" in options else nullcontext() as stop:
        results = workflows.round_trip(model, source, out=out, stop=stop, **options)
    print_scores(results, out)
    return FAILED if results.failed else INCONCLUSIVE if results.inconclusive else 0


def _is_a_model(path: Path | None) -> bool:
    from cabinbench.core.model.bundle import MANIFEST

    return path is not None and (path.suffix in (".yaml", ".yml") or (path / MANIFEST).is_file())
