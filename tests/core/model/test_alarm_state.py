import numpy as np
import pytest

from cabinbench.core.model.alarm_state import AlarmState, alarm_spans


def shown(script: str, state: AlarmState) -> str:
    """A window every 0.2 s: `F` raises the alarm, `c` doesn't, and `?` couldn't see."""
    states = ""
    for number, letter in enumerate(script):
        state.update(number * 0.2, {"F": True, "c": False, "?": None}[letter])
        states += "#" if state.is_on else "."
    return states


@pytest.mark.parametrize(
    ("in_a_row", "hold", "script", "expected"),
    [
        (1, 0, "cFcFFc", ".#.##."),
        (1, 0.6, "FccccF", "###..#"),
        (1, 0, "F??c", "###."),
        (3, 0, "FFcFFFFcF", ".....##.."),
        (2, 0, "F?FF?F", "...###"),
        (2, 0.4, "FFcFcccF", ".####..."),
    ],
)
def test_the_rule(in_a_row: int, hold: float, script: str, expected: str) -> None:
    assert shown(script, AlarmState(in_a_row, hold)) == expected


@pytest.mark.parametrize("seed", range(40))
def test_stored_windows_give_the_alarms_of_the_live_loop(seed: int) -> None:
    rng = np.random.default_rng(seed)
    letters = np.repeat(rng.choice(list("Fcc?"), seed), rng.integers(1, 5, seed))
    rule = int(rng.integers(1, 5)), float(rng.choice([0, 0.4, 1.1]))
    faulty = (letters == "?") | ((letters == "F") & (rng.random(len(letters)) < 0.2))
    on = np.full(len(letters), ".")
    times = np.arange(len(letters)) * 0.2
    for start, end in alarm_spans(AlarmState(*rule), times, letters == "F", faulty):
        on[start:end] = "#"
    assert "".join(on) == shown("".join(letters), AlarmState(*rule))
