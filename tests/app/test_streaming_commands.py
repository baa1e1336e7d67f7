"""A causal streaming network through the commands, from a `model.yaml` with no wrapper."""

import numpy as np
import pytest

from cabinbench import workflows
from cabinbench.core.model.probes import make_probes
from cabinbench.core.video.encoding import write_lossless
from tests.export.test_streaming import described, expected
from tests.footage import write_drive
from tests.support import SHAPE, read_run

CLIPS = make_probes(SHAPE)[:8:2]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The clips are labelled as the network's offline form answers."""
    folder = tmp_path_factory.mktemp("causal")
    for index, (clip, logits) in enumerate(zip(CLIPS, expected(CLIPS), strict=True)):
        write_lossless(
            folder / f"data/{('calm', 'fight')[logits.argmax()]}/{index}.mkv", clip, SHAPE
        )
    workflows.export(described(folder), out=folder / "bundle")
    return folder


@pytest.mark.parametrize("model", ["model.yaml", pytest.param("bundle", marks=pytest.mark.large)])
def test_it_reaches_a_report_with_pgd_and_bsc_and_gives_its_own_logits(folder, tmp_path, model):
    attacks = ["pgd:eps=32", "bsc:queries=10,size=6"]
    workflows.evaluate(folder / model, folder / "data", out=tmp_path / "run", attacks=attacks)
    _, conditions, records = read_run(tmp_path / "run")
    clean = {path[-5]: r["logits"] for (name, path), r in records.items() if name == "clean"}
    assert [clean[str(n)] for n in range(4)] == pytest.approx(expected(CLIPS), abs=1e-4)
    assert conditions[attacks[0]]["fooling_rate"] == 1
    assert {r["status"] for (name, _), r in records.items() if name == attacks[1]} <= {
        "held",
        "fooled",
    }
    assert (tmp_path / "run/report.html").is_file()


@pytest.mark.large
def test_bench_watches_a_camera_step_by_step(folder, tmp_path):
    video = write_drive(tmp_path / "drive.mkv", "cf")
    options = {"scenarios": "camera,throughput", "seconds": 2, "video": video}
    result = workflows.bench(folder / "bundle", out=tmp_path / "bench.json", **options)
    windows = result.camera.raw.windows
    assert [window.time for window in windows] == list(np.arange(4, 9) / 4)
    assert result.camera.raw.rate == 4
    assert result.camera.dropped < len(windows)
