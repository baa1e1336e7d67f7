import numpy as np
import pytest

from cabinbench.core.errors import EngineError
from cabinbench.core.model.state_format import StateFormat
from cabinbench.runtime.live.carried_state import CarriedState
from tests.support import CARD


class Recorder:
    """A streaming back end whose frames are numbers. It notes what it is fed, and each reset."""

    step_frames = 1

    def __init__(self):
        self.fed = []

    def open_stream(self):
        return self

    def reset(self):
        self.fed.append("reset")

    def feed(self, clip, start=0):
        if 99 in clip[start:]:
            raise EngineError("NaN")
        self.fed += clip[start:].tolist()
        return clip[start:, None].astype(np.float32)


def fed_by(numbers):
    engine, state = Recorder(), CarriedState(CARD.model_copy(update={"state": StateFormat()}), 1)
    for number in numbers:
        clip = np.arange(number, number + 4)
        if number == 96:
            with pytest.raises(EngineError):
                state.logits(engine, clip, number)
        else:
            assert state.logits(engine, clip, number) == [clip.mean()]
    return engine.fed


def test_only_new_frames_are_run_and_those_of_dropped_windows_are_caught_up():
    assert fed_by([0, 1, 4, 8]) == ["reset", *range(12)]


def test_frames_that_went_by_unseen_start_it_from_zeros():
    assert fed_by([0, 5]) == ["reset", 0, 1, 2, 3, "reset", 5, 6, 7, 8]


def test_so_does_an_error():
    assert fed_by([94, 96, 95]) == ["reset", 94, 95, 96, 97, "reset", 95, 96, 97, 98]
