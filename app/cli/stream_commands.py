"""The commands that attack and score streams: their arguments, and what they print."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cabinbench.cli.arguments import (
    Backend,
    Fps,
    Ignore,
    Json,
    Model,
    Pins,
    Precision,
    Profile,
    Rate,
    Seconds,
    SkipMissing,
    Source,
    Track,
)
from cabinbench.cli.messages import INCONCLUSIVE
from cabinbench.cli.options import app
from cabinbench.cli.progress import show_progress
from cabinbench.cli.signals import stop_on_signals

Events = Annotated[Path | None, Option(help="A video's real events, or an earlier replay's log.")]
Split = Annotated[str | None, Option(help="Use only this split of a set of clips.")]
Condition = Annotated[str | None, Option(help="Which of a run's saved clips: clean, or a SPEC.")]
Size = Annotated[str | None, Option(metavar="WxH", help="[default: the first frame's]")]
Alarm = Annotated[str | None, Option(metavar="LABEL", help="The label that counts as an incident.")]


@app.command()
def craft(
    model: Model,
    data: Annotated[Path, Argument(metavar="DATA", help="A clip list or a folder of classes.")],
    attack: Annotated[
        str, Option(metavar="SPEC", help="bsc, universal or flicker, as in flicker:aim=raise.")
    ],
    out: Annotated[Path, Option(help="A new file for the attack.")],
    split: Annotated[str | None, Option(help="The split to craft on.  [default: train]")] = None,
    held_out: Annotated[str | None, Option(help="The split to try it on.  [default: test]")] = None,
    seed: Annotated[int, Option(help="Seeds the attack.")] = 0,
    backend: Backend = None,
    precision: Precision = None,
    profile: Profile = None,
    pins: Pins = None,
    source: Source = None,
    fps: Fps = None,
    track: Track = None,
    skip_missing: SkipMissing = False,
) -> int:
    """Make an attack file that works on any stream."""
    from cabinbench import workflows
    from cabinbench.cli.stream_summary import print_attack

    crafted = workflows.craft(
        model,
        data,
        attack=attack,
        out=out,
        split=split,
        held_out=held_out,
        seed=seed,
        backend=backend,
        precision=precision,
        profile=profile,
        pins=pins or (),
        source=source,
        fps=fps,
        track=track,
        skip_missing=skip_missing,
        progress=show_progress,
    )
    print_attack(crafted, out)
    return 0 if crafted.held_out.success else INCONCLUSIVE


@app.command()
def replay(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A video, a camera, a set of clips or a run.")
    ],
    to: Annotated[
        str,
        Option(
            metavar="SINK",
            help="A new .mkv (lossless) or .mp4 (H.264) file, rtsp://..., udp://HOST:PORT, "
            "/dev/videoN or gst:PIPELINE.",
        ),
    ],
    attack: Annotated[Path | None, Option(help="A file from craft.")] = None,
    during: Annotated[
        list[str] | None,
        Option(metavar="START-END", help="Attack only then, as in 1:30-2:00. May be repeated."),
    ] = None,
    loop: Annotated[bool, Option("--loop", help="Start again at the end.")] = False,
    seconds: Seconds = None,
    log: Annotated[Path | None, Option(help="A new file for a line about each frame.")] = None,
    events: Events = None,
    condition: Condition = None,
    split: Split = None,
    alarm: Alarm = None,
    size: Size = None,
    rate: Annotated[float | None, Option(help="Send this many frames a second.")] = None,
    crf: Annotated[int | None, Option(help="H.264 quality, 1 to 51.  [default: 23]")] = None,
    profile: Profile = None,
    fps: Fps = None,
    track: Track = None,
    skip_missing: SkipMissing = False,
) -> int:
    """Play video, with or without an attack, into a file or a pipeline."""
    with stop_on_signals() as stop:
        from cabinbench import workflows
        from cabinbench.cli.stream_summary import print_replayed

        replayed = workflows.replay(
            source,
            to=to,
            attack=attack,
            during=during or (),
            loop=loop,
            seconds=seconds,
            log=log,
            events=events,
            condition=condition,
            split=split,
            alarm=alarm,
            size=size,
            rate=rate,
            crf=crf,
            profile=profile,
            fps=fps,
            track=track,
            skip_missing=skip_missing,
            stop=stop,
        )
    print_replayed(replayed)
    return INCONCLUSIVE if replayed.unreadable else 0


@app.command()
def score(
    alarms: Annotated[
        Path, Argument(metavar="ALARMS", help="A pipeline's log: CSV, .xlsx or JSON lines.")
    ],
    events: Annotated[Path, Argument(metavar="EVENTS", help="The real events, or replay's log.")],
    out: Annotated[Path | None, Option(help="A run to add it to, or a new folder.")] = None,
    as_json: Json = False,
    hours: Annotated[
        float | None, Option(help="How long it watched, if it logs alarms alone.")
    ] = None,
    window: Annotated[
        float | None, Option(help="The seconds that it looks back.  [default: 2]")
    ] = None,
    offset: Annotated[float, Option(help="Seconds to add to the alarms' times.")] = 0,
    alarm: Alarm = None,
    camera: Annotated[str | None, Option(help="Score only this source of the log.")] = None,
    window_frames: Annotated[
        int | None, Option(help="The frames in its window. They matter at a replay's joins.")
    ] = None,
    hold: Annotated[
        float | None, Option(help="The seconds that it holds an alarm, if its log doesn't.")
    ] = None,
    fps: Annotated[float | None, Option(help="The rate, if times are frame numbers.")] = None,
) -> int:
    """Compare any pipeline's alarms with what really happened."""
    from cabinbench import workflows
    from cabinbench.cli.stream_summary import print_scores

    results = workflows.score(
        alarms,
        events,
        out=out,
        hours=hours,
        window=window,
        offset=offset,
        alarm=alarm,
        camera=camera,
        window_frames=window_frames,
        hold=hold,
        fps=fps,
    )
    if as_json:
        print(results.model_dump_json())
    else:
        print_scores(results, out)
    return INCONCLUSIVE if results.inconclusive else 0


@app.command()
def round_trip(
    model: Model,
    source: Annotated[
        Path, Argument(metavar="SOURCE", help="A set of clips, a run, or a video with --events.")
    ],
    out: Annotated[Path, Option(help="A run to add it to, or a new folder.")],
    attack: Annotated[list[Path] | None, Option(help="A file from craft. May be repeated.")] = None,
    events: Events = None,
    split: Split = None,
    condition: Condition = None,
    rate: Rate = 5,
    size: Size = None,
    crf: Annotated[int, Option(help="H.264 quality, 1 to 51.")] = 23,
    ignore: Ignore = None,
    backend: Backend = None,
    precision: Precision = None,
    profile: Profile = None,
    pins: Pins = None,
    fps: Fps = None,
    track: Track = None,
    skip_missing: SkipMissing = False,
) -> int:
    """Score our own loop on a stream: clean and attacked, lossless and after H.264."""
    from cabinbench import workflows
    from cabinbench.cli.stream_summary import print_scores

    results = workflows.round_trip(
        model,
        source,
        out=out,
        attacks=attack or (),
        events=events,
        split=split,
        condition=condition,
        rate=rate,
        size=size,
        crf=crf,
        ignore=ignore or (),
        backend=backend,
        precision=precision,
        profile=profile,
        pins=pins or (),
        fps=fps,
        track=track,
        skip_missing=skip_missing,
        progress=show_progress,
    )
    print_scores(results, out)
    return INCONCLUSIVE if results.inconclusive else 0
