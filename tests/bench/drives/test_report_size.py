import numpy as np
import pytest

from cabinbench.bench.drives.mistakes import MOST_THUMBNAILS, small_jpeg
from cabinbench.bench.drives.plan import plan_drives
from cabinbench.bench.drives.scoring import Watched, blank_result, score_condition
from cabinbench.bench.drives.timelines import steps_for
from cabinbench.bench.report.drive_page import drive_view
from cabinbench.bench.report.page import render_report
from cabinbench.bench.streams.alarm_logs import AlarmLog
from cabinbench.bench.streams.matching import Verdicts
from cabinbench.bench.streams.results import StreamResults, Thumbnail
from tests.bench.drives.made_up import HOUR, fleet_of


@pytest.mark.large
def test_a_hundred_hours_of_noise_under_eleven_conditions_fit_in_10_mb():
    fleet, rng = fleet_of(100), np.random.default_rng(0)
    plan = plan_drives(fleet, {"attacks": ["glare", "low-light"]})
    time, no = np.arange(2.0, HOUR), np.zeros(HOUR - 2, bool)

    def watched(drive):
        chance, faulty = rng.random(len(time)) ** 20, rng.random(len(time)) < 0.05
        verdicts = Verdicts(time, chance > 0.5, faulty, 0 * time, time * np.nan, no, chance)
        return Watched(drive, verdicts, AlarmLog({}, 1), drive.truth("fight", [0, HOUR]))

    steps, scored = steps_for(len(fleet.drives) * len(plan.conditions)), []
    for condition in plan.conditions:
        blank = blank_result(condition, "fight", "engine")
        scored += score_condition(fleet, blank, map(watched, fleet.drives), steps=steps)
    image = small_jpeg(rng.integers(0, 256, (81, 144, 3), np.uint8))
    results = StreamResults(
        title="fleet",
        model=None,
        engine=None,
        window_seconds=2,
        cautions=[],
        scores=[each.score for each in scored],
        conditions=[each.played for each in scored],
        drives=[watched(drive).facts() for drive in fleet.drives],
        thumbnails=[
            Thumbnail(score="clean", source=at.source, time=at.time, image=image)
            for at in scored[0].score.false_at[:MOST_THUMBNAILS]
        ],
    )
    page = render_report(None, [results])
    assert len(page.encode()) < 10_000_000
    assert page.count('aria-label="Timeline"') == 1100
    assert page.count("data:image/jpeg") > 400
    assert 30 < len(drive_view(results, sharing=2).timelines) < 100
