"""The steps of `doctor --full`. Each uses a command as a user would, on generated inputs."""

from importlib.util import find_spec
from pathlib import Path

from cabinbench.bench.timing.camera_figures import all_waits_in
from cabinbench.core.errors import MissingPartError
from cabinbench.core.model.bundle import save_bundle
from cabinbench.core.model.description import PRECISIONS
from cabinbench.engines.loader import EngineLoader
from cabinbench.runtime.live.health import PICTURE_FAULTS
from cabinbench.runtime.live.queues import Event
from cabinbench.workflows import benchmarking, exporting, running
from cabinbench.workflows.step_process import Finding

CAMERA_SECONDS, BENCH_SECONDS = 6, 4


def export(folder: str, profile: str) -> Finding:
    from cabinbench.export.self_test import write_model_to_export

    if find_spec("onnxruntime") is None:  # not the lite extra, whose OpenCV would hide JetPack's
        raise MissingPartError("exporting needs ONNX Runtime; run: pip install onnxruntime")
    model, clips = write_model_to_export(Path(folder, "source"))
    manifest = exporting.export(
        model,
        out=Path(folder, "exported"),
        precision=PRECISIONS,
        profile=profile,
        calibration=clips,
    )
    errors = {graph.file: graph.on_probes.largest_logit_error for graph in manifest.graphs}
    detail = "A generated model passed export's checks at each precision."
    return Finding(outcome="pass", detail=detail, facts={"largest_logit_error": errors})


def engine(folder: str, profile: str, backend: str, precision: str) -> Finding:
    """Opening an engine builds it and checks it."""
    bundles = {"answers worked out in numpy": _known_bundle(folder)}
    if (exported := Path(folder, "exported")).is_dir():
        bundles["the exported model's"] = exported
    for bundle in bundles.values():
        with EngineLoader.from_options(
            bundle, {"backend": backend, "precision": precision, "profile": profile}
        ).open() as engine:
            info = engine.info
    return Finding(outcome="pass", detail=f"{info.name} gave {' and '.join(bundles)}.")


def camera(folder: str, profile: str, backend: str, source: str) -> Finding:
    """Only counts are kept: even a verdict would tell something of what the camera saw."""
    events: list[Event] = []
    summary = running.run(
        _known_bundle(folder),
        [source],
        on_event=events.append,
        seconds=CAMERA_SECONDS,
        ignore=["jammed", "covered", "frozen"],  # this model's picture is too small to tell
        backend=backend,
        profile=profile,
    )
    faults = {e["fault"]: e["reason"] for e in events if e["event"] == "fault"}
    # A camera may stall while it starts, so a stall that it came out of is let through.
    states = [e.get("status", e["event"]) for e in events if e["event"] in ("verdict", "fault")]
    works = states[-1:] == ["ok"] and not faults.keys() - {"stalled"}
    detail = (
        f"{summary.frames_read} frames gave {summary.windows - summary.windows_blind} verdicts."
    )
    detail += "".join(f" The fault {fault}: {reason}." for fault, reason in faults.items())
    counts = {"frames_read", "frames_dropped", "windows", "windows_blind", "reconnects", "faults"}
    facts = summary.model_dump(include=counts | {"latency_ms"})
    return Finding(outcome="pass" if works else "fail", detail=detail, facts=facts)


def live_loop(folder: str, profile: str, backend: str) -> Finding:
    from cabinbench.export.self_test import CARD, write_drive

    write_drive(drive := Path(folder, "drive.mkv"))
    events: list[Event] = []
    summary = running.run(
        _known_bundle(folder),
        [drive],
        on_event=events.append,
        ignore=list(PICTURE_FAULTS),  # its two scenes are still
        backend=backend,
        profile=profile,
    )
    labels = [event["label"] for event in events if event["event"] == "verdict"]
    right = bool(labels) and (labels[0], labels[-1]) == CARD.labels and summary.alarms > 0
    said = "raised the alarm on" if right else "didn't tell apart the calm scene and"
    return Finding(
        outcome="pass" if right else "fail",
        detail=f"{len(labels)} verdicts in real time {said} the generated incident.",
        facts=summary.model_dump(include={"windows", "windows_dropped", "faults", "latency_ms"}),
    )


def bench(folder: str, profile: str, backend: str) -> Finding:
    """It checks that all that a budget needs can be measured. It is too short to judge one."""
    result = benchmarking.bench(
        _known_bundle(folder),
        out=Path(folder, "bench.json"),
        scenarios=["camera", "throughput"],
        seconds=BENCH_SECONDS,
        backend=backend,
        profile=profile,
    )
    assert result.camera is not None
    figures, raw = result.camera, result.camera.raw
    fastest = min(all_waits_in(figures))
    facts: dict[str, object] = {
        "lowest_latency_ms": fastest if figures.latency else None,
        "peak_memory_mb": raw.peak_memory_mb,
    }
    if result.host.jetson:
        facts |= {"watts": figures.watts and figures.watts.value, "celsius": figures.peak_celsius}
    missing = [name for name, value in facts.items() if value is None]
    return Finding(
        outcome="fail" if missing else "pass",
        detail=f"It couldn't measure {', '.join(missing)}."
        if missing
        else f"{figures.windows} windows were timed, which is too few to judge a budget.",
        facts=facts
        | figures.model_dump(include={"windows", "dropped", "throttled_share"})
        | {
            "unseen_memory_mb": raw.unseen_memory_mb,
            "gpu_mhz": [reading.gpu_mhz for reading in raw.readings if reading.gpu_mhz],
            "clips_per_second": {b.batch: round(b.clips_per_second) for b in result.throughput},
        },
    )


def _known_bundle(folder: str) -> Path:
    """It needs no export, so these steps go on after an export that failed."""
    from cabinbench.export.self_test import known_bundle

    if not (path := Path(folder, "known")).exists():
        save_bundle(known_bundle(), path)
    return path
