"""The loop under faults, with cameras and engines that the tests hold and release."""

import threading
import time
from contextlib import contextmanager, nullcontext
from fractions import Fraction
from functools import partial

import pytest

from cabinbench.core.errors import EngineError, StreamError
from cabinbench.core.video.playback import Frame
from cabinbench.engines.engine import Engine
from cabinbench.runtime.live import queues
from cabinbench.runtime.live.loop import LiveLoop
from cabinbench.runtime.live.settings import LoopSettings
from cabinbench.runtime.sources.base import Source
from cabinbench.runtime.threads import SupervisedThread
from tests.footage import only, picture
from tests.rtsp_server import wait_until
from tests.support import CARD, FunctionEngine


def frames(indices, level=100):
    """They come at once, as from a camera's buffer."""
    for index in indices:
        yield Frame(
            Fraction(index, 25), partial(picture, level, index), 1.25, arrived=time.monotonic()
        )


@pytest.fixture
def never():
    released = threading.Event()
    yield released.wait
    released.set()


@contextmanager
def looping(connect, lead=lambda clip: clip.mean() - 128, on_event=None, **settings):
    """Yields the loop and its events, and stops it."""
    events, stop, engine = (
        [],
        threading.Event(),
        FunctionEngine(lambda clip: lead(clip) if clip.any() else 0),
    )
    opener = partial(nullcontext, Engine(engine, CARD))
    source, patient = Source("camera", connect, live=True), {"stalled_after": 60, "hung_after": 60}
    loop = LiveLoop(
        opener, [source], LoopSettings(CARD, **patient | settings), on_event or events.append
    )
    worker = SupervisedThread(loop.run, stop, lambda summary: None)
    try:
        yield loop, events
    finally:
        stop.set()
        worker.join(30)
    assert not worker.is_alive()
    worker.raise_failure()


def test_with_a_slow_engine_the_newest_window_wins_and_each_drop_is_counted(never):
    began, go_on = threading.Event(), threading.Event()

    def camera():
        yield from frames(range(22))  # the first window's last instant is at 0.875 s
        began.wait()
        yield from frames(range(22, 151))  # capture doesn't wait
        go_on.set()
        never()

    with looping(camera, lambda clip: began.set() or go_on.wait()) as (loop, events):
        wait_until(lambda: len(only(events, "verdict")) == 2)
    assert only(events, "verdict", "time") == [(1,), (6,)]
    assert loop.summary().windows_dropped == 24 <= loop.summary().deadline_misses


def test_frames_lost_upstream_are_counted_by_their_timestamps(never):
    def camera():
        yield from frames(index for index in range(100) if index not in (10, 40, 41, 42))
        never()

    with looping(camera) as (loop, _):
        wait_until(lambda: loop.summary().frames_read == 96)
    assert (loop.summary().frames_dropped, loop.summary().faults) == (4, {})


@pytest.mark.parametrize("gap", ["reconnect", "timestamps jump", "timestamps go back"])
def test_no_window_spans_a_gap(never, gap):
    seen, attempts = [], []

    def camera():
        attempts.append(time.monotonic())
        if len(attempts) == 1:
            yield from frames(range(100, 140), level=60)
            wait_until(lambda: seen)
        if gap == "reconnect" and len(attempts) < 4:
            raise StreamError("unplugged")
        first = 0 if gap == "timestamps go back" else 160
        yield from frames(range(first, first + 26), level=200)
        never()

    with looping(camera, lambda clip: seen.append(clip) or 0) as (loop, events):
        wait_until(lambda: only(events, "recovered"))
    assert {tuple(clip.mean((1, 2, 3)).round(-1)) for clip in seen} == {(60,) * 4, (200,) * 4}
    assert only(events, "fault", "fault") == [("lost" if gap == "reconnect" else "stalled",)]
    times = only(events, "verdict", "time")
    assert times == sorted(set(times))
    if gap == "reconnect":
        assert loop.summary().reconnects == 3
        assert attempts[3] - attempts[2] >= 0.4  # backing off


def test_a_reader_that_hangs_is_reported_and_replaced(never):
    attempts = []

    def camera():
        attempts.append(None)
        yield from frames(range(5 if len(attempts) == 1 else 30))
        never()

    with looping(camera, stalled_after=0.05, hung_after=0.1) as (_, events):
        wait_until(lambda: only(events, "verdict"))
    assert only(events, "fault", "fault")[:2] == [("stalled",), ("lost",)]


def test_a_backlog_is_thrown_away(never):
    def camera():
        yield from frames(range(3))
        yield Frame(Fraction(3, 25), partial(picture, 100, 3), 1.25, arrived=time.monotonic() + 3)
        never()

    with looping(camera) as (_, events):
        assert "late" in wait_until(lambda: only(events, "fault"))[0]["reason"]


def test_a_hung_engine_is_an_event_and_does_not_keep_the_loop_from_stopping(never):
    def camera():
        yield from frames(range(26))
        never()

    with looping(camera, lambda clip: never(), hung_after=0.5) as (loop, events):
        wait_until(lambda: ("engine_hung",) in only(events, "fault", "fault"))
    assert (only(events, "verdict"), loop.summary().inconclusive) == ([], True)
    assert loop.summary().deadline_misses > 0


def test_an_engine_error_is_no_verdict_of_calm(never):
    def camera():
        yield from frames(range(26))
        never()

    def fail(clip):
        raise EngineError("NaN")

    with looping(camera, fail) as (_, events):
        wait_until(lambda: only(events, "verdict"))
    assert only(events, "verdict", "status", "label", "alarm") == [("engine_failed", None, None)]
    assert only(events, "fault", "fault", "reason") == [("engine_failed", "NaN")]


def test_a_stalled_reader_loses_verdicts_but_no_alarm_and_stalls_nothing(never, monkeypatch):
    monkeypatch.setattr(queues, "MAX_LINES", 5)
    read, resume, judged = [], threading.Event(), threading.Semaphore(0)

    def camera():
        for index in range(151):
            yield from frames([index], 100 if index < 100 else 200)
            if index >= 21 and index % 5 == 1:
                judged.acquire()
        never()

    def lead(clip):
        judged.release()
        return clip.mean() - 128

    with looping(camera, lead, lambda event: resume.wait() and read.append(event)) as (loop, _):
        wait_until(lambda: loop.summary().windows == 26)
        resume.set()
        wait_until(lambda: only(read, "alarm_start"))
    assert (len(only(read, "verdict")), loop.summary().lines_dropped) == (4, 22)
