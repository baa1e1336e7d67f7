"""The steps of `doctor --full`. Each uses a command as a user would, on generated inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cabinbench.bench.doctor.diagnosis import check_install
from cabinbench.bench.doctor.step_process import StepResult
from cabinbench.bench.timing.camera_figures import all_latencies
from cabinbench.bench.timing.results import BenchResult
from cabinbench.core.errors import MissingPartError
from cabinbench.core.model.bundle import Manifest, save_bundle
from cabinbench.core.model.source_section import PRECISIONS
from cabinbench.core.options import EngineOptions
from cabinbench.core.progress import no_progress
from cabinbench.engines.loader import EngineLoader
from cabinbench.runtime.live.health import PICTURE_FAULTS
from cabinbench.runtime.live.statistics import RunSummary

CAMERA_SECONDS, BENCH_SECONDS = 6, 4


@dataclass
class DoctorSteps:
    """`export`, `run` and `bench` are the functions of the Python API that the steps try."""

    export: Callable[..., Manifest]
    run: Callable[..., RunSummary]
    bench: Callable[..., BenchResult]
    folder: Path
    profile: str | Path | None
    backend: str | None = None

    def try_install(self) -> StepResult:
        found = check_install(self.profile, no_progress)
        facts = found.model_dump(mode="json")
        if found.problems:
            return StepResult(outcome="fail", detail="It found the problems above.", facts=facts)
        return StepResult(outcome="pass", detail="No wrong install was found.", facts=facts)

    def try_export(self) -> StepResult:
        from cabinbench.export.self_test import write_model_to_export

        if find_spec("onnxruntime") is None:  # not the lite extra, whose OpenCV hides JetPack's
            raise MissingPartError("exporting needs ONNX Runtime; run: pip install onnxruntime")
        model, clips = write_model_to_export(self.folder / "source")
        out = self.folder / "exported"
        # No layer is kept in float32, so that the board is tried on an INT8 skip connection.
        manifest = self.export(
            model, out=out, precision=PRECISIONS, profile=self.profile, calibration=clips, keep=()
        )
        errors = {graph.file: graph.on_probes.largest_logit_error for graph in manifest.graphs}
        detail = "A generated model passed export's checks at each precision."
        return StepResult(outcome="pass", detail=detail, facts={"largest_logit_error": errors})

    def try_engine(self, precision: str) -> StepResult:
        """Opening an engine builds it and checks it."""
        bundles = {"answers worked out in numpy": self._known_bundle()}
        if (exported := self.folder / "exported").is_dir():
            bundles["the exported model's"] = exported
        options: EngineOptions = {**self._options, "precision": precision}
        for bundle in bundles.values():
            with EngineLoader.from_options(bundle, options).open() as engine:
                name = engine.info.name
        return StepResult(outcome="pass", detail=f"{name} gave {' and '.join(bundles)}.")

    def try_camera(self, source: str) -> StepResult:
        """Only counts are kept: even a verdict would tell something of what the camera saw."""
        ignore = ["jammed", "covered", "frozen"]  # this model's picture is too small to tell
        summary, events = self._run_on(source, seconds=CAMERA_SECONDS, ignore=ignore)
        faults = {e["fault"]: e["reason"] for e in events if e["event"] == "fault"}
        # A camera may stall while it starts, so a stall that it came out of is let through.
        states = [e.get("status", e["event"]) for e in events if e["event"] in ("verdict", "fault")]
        works = states[-1:] == ["ok"] and not faults.keys() - {"stalled"}
        verdicts = summary.windows - summary.windows_blind
        detail = f"{summary.frames_read} frames gave {verdicts} verdicts."
        detail += "".join(f" The fault {fault}: {reason}." for fault, reason in faults.items())
        counts = {"frames_read", "frames_dropped", "windows", "windows_blind", "reconnects"}
        facts = summary.model_dump(include=counts | {"faults", "latency_ms"})
        return StepResult(outcome="pass" if works else "fail", detail=detail, facts=facts)

    def try_live_loop(self) -> StepResult:
        from cabinbench.export.self_test import CARD, write_drive

        drive = self.folder / "drive.mkv"
        write_drive(drive)
        summary, events = self._run_on(drive, ignore=list(PICTURE_FAULTS))  # its scenes are still
        labels = [event["label"] for event in events if event["event"] == "verdict"]
        right = bool(labels) and (labels[0], labels[-1]) == CARD.labels and summary.alarms > 0
        said = "raised the alarm on" if right else "didn't tell apart the calm scene and"
        detail = f"{len(labels)} verdicts in real time {said} the generated incident."
        facts = summary.model_dump(include={"windows", "windows_dropped", "faults", "latency_ms"})
        return StepResult(outcome="pass" if right else "fail", detail=detail, facts=facts)

    def try_bench(self) -> StepResult:
        """Check that all that a budget needs can be measured. It is too short to judge one."""
        result = self.bench(
            self._known_bundle(),
            out=self.folder / "bench.json",
            scenarios=["camera", "throughput"],
            seconds=BENCH_SECONDS,
            **self._options,
        )
        assert result.camera is not None
        camera, raw = result.camera, result.camera.raw
        fastest = min(all_latencies(camera)) if camera.latency else None
        facts: dict[str, Any] = {"lowest_latency_ms": fastest, "peak_memory_mb": raw.peak_memory_mb}
        if result.host.jetson:
            facts |= {"watts": camera.watts and camera.watts.value, "celsius": camera.peak_celsius}
        missing = ", ".join(name for name, value in facts.items() if value is None)
        facts |= camera.model_dump(include={"windows", "dropped", "throttled_share"})
        facts["unseen_memory_mb"] = raw.unseen_memory_mb
        facts["gpu_mhz"] = [reading.gpu_mhz for reading in raw.readings if reading.gpu_mhz]
        facts["clips_per_second"] = {b.batch: round(b.clips_per_second) for b in result.throughput}
        if missing:
            return StepResult(outcome="fail", detail=f"It couldn't measure {missing}.", facts=facts)
        detail = f"{camera.windows} windows were timed, which is too few to judge a budget."
        return StepResult(outcome="pass", detail=detail, facts=facts)

    @property
    def _options(self) -> EngineOptions:
        return {"backend": self.backend, "profile": self.profile}

    def _run_on(
        self, source: str | Path, **more: object
    ) -> tuple[RunSummary, list[dict[str, Any]]]:
        events: list[dict[str, Any]] = []
        bundle = self._known_bundle()
        return self.run(bundle, [source], on_event=events.append, **self._options, **more), events

    def _known_bundle(self) -> Path:
        """This bundle needs no export, so the later steps go on after an export that failed."""
        from cabinbench.export.self_test import known_bundle

        path = self.folder / "known"
        if not path.exists():
            save_bundle(known_bundle(), path)
        return path
