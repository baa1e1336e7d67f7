"""`cabinbench replay`."""

import threading
from pathlib import Path

from typing_extensions import Unpack

from cabinbench.bench.streams.replaying import ReplayOptions, replay_into
from cabinbench.engines.loader import choose_profile
from cabinbench.runtime.replay.player import ReplaySummary
from cabinbench.workflows.options import workflow


@workflow
def replay(
    source: str | Path,
    *,
    to: str | Path,
    profile: str | Path | None = None,
    stop: threading.Event | None = None,
    **options: Unpack[ReplayOptions],
) -> ReplaySummary:
    """Play the source into `to`, until it ends, `seconds` have been played or `stop` is set."""
    camera = choose_profile(profile, for_tensorrt=False).camera
    return replay_into(str(source), str(to), camera, options, stop or threading.Event())
