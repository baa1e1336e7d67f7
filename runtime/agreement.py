"""Checking that a back end gives known answers before it is trusted."""

from collections.abc import Callable

import numpy as np

from cabinbench.core.errors import EngineError
from cabinbench.core.model.bundle import Agreement, Expectation
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.model.source_section import Precision
from cabinbench.core.protocols import Backend, Clips, Logits

# For each precision: a floor in logits, and a share of the largest logit.
_TOLERANCE: dict[Precision, tuple[float, float]] = {
    "fp32": (1e-4, 0.001),
    "fp16": (1e-2, 0.05),
    "int8": (1e-2, 0.1),
}
_FEEDING_FAULTS: dict[str, Callable[[Clips], Clips]] = {
    "swapped colour channels": lambda clips: clips[..., ::-1],
    "reversed frames": lambda clips: clips[:, ::-1],
}
_CONSTANT = "a buffer that never changes"
_LEAST_NOISE = 0.003  # of the largest logit: half precision keeps about 3 digits
_NOTICEABLE = 0.01  # logits
_BATCH = 3


def run_singly(backend: Backend, clips: Clips) -> Logits:
    """Run one clip a call, as a camera feeds them."""
    return np.concatenate([backend.run(clip[None]) for clip in clips])


def expect(
    logits: Logits, precision: Precision = "fp32", *, within: float | None = None
) -> Expectation:
    """Expect these logits within the precision's tolerance. `within` clips them to that size."""
    floor, share = _TOLERANCE[precision]
    # By class, so that one masked at -10000 doesn't excuse any error in the others.
    sizes = np.abs(_clipped(logits, within)).max(axis=0)
    tolerance = floor + share * np.maximum(sizes, np.median(sizes))
    return Expectation(
        probe_logits=logits.tolist(), tolerance=tolerance.tolist(), compared_within=within
    )


def record_expectation(
    reference: Backend, probes: Clips, precision: Precision, *, within: float | None = None
) -> Expectation:
    """Record what engines of this precision must answer, from one that is known to be right."""
    logits = run_singly(reference, probes)
    expectation = expect(logits, precision, within=within)
    # One last bit in a thousand sets off the rounding that differs between two right engines.
    nudge = np.random.default_rng(0).integers(0, 1000, probes.shape[1:]) == 0
    jitter = run_singly(reference, probes ^ nudge.astype(np.uint8)) - logits
    if precision == "int8":
        expectation.tolerance = np.maximum(expectation.tolerance, 4 * abs(jitter).max()).tolist()
    size = np.median(np.abs(logits).max(axis=0))
    noise = max(float(np.linalg.norm(jitter)) / len(probes) ** 0.5, _LEAST_NOISE * float(size))
    faults = {name: run_singly(reference, feed(probes)) for name, feed in _FEEDING_FAULTS.items()}
    faults["a stale buffer"] = np.roll(logits, 1, axis=0)
    faults[_CONSTANT] = np.tile(logits.mean(axis=0), (len(logits), 1))
    for name, answers in faults.items():
        # The line is drawn halfway to the fault, which must be 3 standard deviations away.
        if np.linalg.norm(answers - logits) > 6 * noise:
            expectation.fault_logits[name] = answers.tolist()
        # FP32's tolerance is narrow enough by itself, and `disagreement` always sees a constant.
        elif precision != "fp32" and name != _CONSTANT:
            expectation.blind_to.append(name)
    return expectation


def expect_of_another_build(
    source: Expectation, logits: Logits, precision: Precision, *, within: float | None
) -> Expectation:
    """What to expect of an engine that gave `logits`, and was built from `source`'s model in an
    unknown way.

    FP32 gets FP16's tolerance, since TensorRT's default of TF32 keeps no more digits. Someone
    else's INT8 may be far off and still right, so it only has to be nearer than any fault is.
    """
    expected = source.expected_logits
    expectation = expect(expected, "fp16", within=within)
    error = np.linalg.norm(_clipped(logits, within) - _clipped(expected, within))
    if precision == "int8":
        expectation.tolerance = (np.ptp(expected, axis=0) + expectation.tolerance).tolist()
    for name, answers in source.fault_logits.items():
        fault = _clipped(np.array(answers, np.float32), within)
        stands_out = np.linalg.norm(fault - _clipped(expected, within)) > 2 * error
        explains_it = np.linalg.norm(fault - _clipped(logits, within)) < error / 2
        if stands_out or explains_it or name not in _FEEDING_FAULTS:
            expectation.fault_logits[name] = answers
    expectation.blind_to = [
        name for name in _FEEDING_FAULTS if name not in expectation.fault_logits
    ]
    return expectation


def check_agreement(
    backend: Backend, probes: Clips, expectation: Expectation, *, against: str, batch: int = _BATCH
) -> None:
    """Run the probes singly and in batches, and raise unless the answers are as expected."""
    for size in sorted({1, batch}):
        how = "one clip at a time" if size == 1 else f"in a batch of {size}"
        starts = range(0, len(probes), size)
        logits = np.concatenate([backend.run(probes[start : start + size]) for start in starts])
        if fault := disagreement(logits, expectation):
            raise EngineError(f"{backend.info.name} disagrees with {against} {how}: {fault}")


def check_briefly(
    backend: Backend, probes: Clips, expectation: Expectation, *, against: str
) -> None:
    """For an engine that has just passed its whole check in another process.

    It runs two batches, since ONNX Runtime's memory peaks in the second. So few answers can't tell
    a fault from rounding, so only the tolerance counts.
    """
    count = 2 * _BATCH
    few = {"probe_logits": expectation.probe_logits[:count], "fault_logits": {}}
    check_agreement(backend, probes[:count], expectation.model_copy(update=few), against=against)


def disagreement(logits: Logits, expectation: Expectation) -> str | None:
    """Say how an engine's logits on the probes differ from those expected, if they do."""
    within, allowed = expectation.compared_within, np.array(expectation.tolerance)
    expected, found = _clipped(expectation.expected_logits, within), _clipped(logits, within)
    misses = {
        name: np.linalg.norm(found - _clipped(np.array(answers), within))
        for name, answers in expectation.fault_logits.items()
    }
    nearest = min(misses, key=misses.__getitem__, default=None)
    if nearest and misses[nearest] < np.linalg.norm(found - expected):
        return f"its logits are nearer to those of {nearest}"
    errors = np.abs(found - expected).max(axis=0)
    worst = np.argmax(errors - allowed)
    if errors[worst] > allowed[worst]:
        return f"logits differ by {errors[worst]:.3g}, past {allowed[worst]:.3g}"
    # A tolerance can be wider than all that the logits vary by, and must not excuse this.
    if np.ptp(expected, axis=0).max() > _NOTICEABLE and not np.ptp(logits, axis=0).any():
        return "it gives the same answer to every clip"
    return None


def measure_agreement(logits: Logits, expected: Logits, rule: DecisionRule) -> Agreement:
    pairs = zip(logits, expected, strict=True)
    return Agreement(
        clips=len(logits),
        same_verdict=sum(rule.answer(ours) == rule.answer(theirs) for ours, theirs in pairs),
        largest_logit_error=float(np.abs(logits - expected).max()),
    )


def check_consistency(backend: Backend, probes: Clips, precision: Precision, *, batch: int) -> None:
    """Check an engine that has no known answers. It must agree with itself in another order and
    in batches, and its answer must depend on the clip.
    """
    backwards = run_singly(backend, probes[::-1])[::-1]
    if not np.ptp(backwards, axis=0).any():
        raise EngineError(f"{backend.info.name} gives the same answer to every clip")
    expectation = expect(backwards, precision)
    check_agreement(backend, probes, expectation, against="its own earlier answers", batch=batch)


def _clipped(logits: Logits, within: float | None) -> Logits:
    return logits if within is None else np.clip(logits, -within, within)
