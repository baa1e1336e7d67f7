"""Holding a bench's figures against the profile's budgets."""

from cabinbench.bench.timing.camera_figures import all_latencies, steady_latencies
from cabinbench.bench.timing.percentiles import share_over
from cabinbench.bench.timing.results import BenchResult, Gate, GateOutcome

ALLOWED_MISSES = 0.01
_AS_ROOT = " On an Orin, run bench as root, which can read the GPU's share."


def decide(low: float, high: float, limit: float) -> GateOutcome:
    return "fail" if low > limit else "pass" if high <= limit else "inconclusive"


def gate_on(
    name: str, value: float, bounds: tuple[float, float], limit: float, detail: str
) -> Gate:
    """It passes if both bounds are within the limit, and fails if both are over it."""
    outcome = decide(*bounds, limit)
    return Gate(
        name=name, outcome=outcome, detail=detail, value=value, interval=bounds, limit=limit
    )


def judge_budgets(result: BenchResult) -> list[Gate]:
    budgets = result.profile.budgets
    limits = {_latency: budgets.latency_ms, _memory: budgets.memory_mb, _power: budgets.power_w}
    gates = [judge(result, limit) for judge, limit in limits.items() if limit is not None]
    elsewhere, unproven = _why_not_its_device(result), _why_no_pass(result)
    for gate in gates:
        if reason := elsewhere or (unproven if gate.outcome != "fail" else None):
            gate.make_inconclusive(reason)
    return gates


def leave_unjudged(result: BenchResult) -> None:
    """Mark the budgets of a bench that was asked to leave the camera out. It can't pass one, so
    only those that it was seen to exceed keep an outcome.
    """
    exceeded = [g for g in result.budgets if g.value and g.limit and g.value > g.limit]
    result.not_judged = [gate.name for gate in result.budgets if gate not in exceeded]
    result.budgets = exceeded


def _latency(result: BenchResult, limit: float) -> Gate:
    if camera := result.camera:
        # A cool start mustn't hide late windows after it, and a late start is no pass either.
        gates = [
            _misses(latencies, "windows were dropped or", limit)
            for latencies in (steady_latencies(camera), all_latencies(camera))
        ]
        return min(gates, key=lambda gate: ("fail", "inconclusive", "pass").index(gate.outcome))
    if result.single:
        calls = [time for block in result.single.blocks for time in block.calls.total]
        return _misses(calls, "calls were", limit)
    return Gate(name="latency", outcome="inconclusive", detail="It wasn't measured.")


def _misses(latencies: list[float], what: str, limit: float) -> Gate:
    share, low, high = share_over(latencies, limit)
    detail = (
        f"{round(share * len(latencies))} of {len(latencies)} {what} later than {limit:g} ms, "
        f"which is {low:.1%} to {high:.1%} in the long run; p99 allows 1%."
    )
    gate = gate_on("latency", share, (low, high), ALLOWED_MISSES, detail)
    if gate.outcome == "inconclusive":
        gate.detail += " More --seconds would narrow that."
    return gate


def _memory(result: BenchResult, limit: float) -> Gate:
    peaks = [block.peak_memory_mb for block in result.single.blocks] if result.single else []
    peaks += [result.camera.raw.peak_memory_mb] if result.camera else []
    peak = max((peak for peak in peaks if peak is not None), default=None)
    if peak is None or (result.camera and result.camera.raw.peak_memory_mb is None):
        detail = "It wasn't measured." + (_AS_ROOT if result.host.jetson else "")
        return Gate(name="memory", outcome="inconclusive", detail=detail)
    unseen = result.camera.raw.unseen_memory_mb if result.camera else 0
    detail = f"The peak was {peak:.0f} MB, of {limit:g}."
    gate = gate_on("memory", peak, (peak, peak + unseen), limit, detail)
    if gate.outcome == "inconclusive":
        gate.detail += f" The GPU's driver may hide up to {unseen:.0f} MB more.{_AS_ROOT}"
    return gate


def _power(result: BenchResult, limit: float) -> Gate:
    watts = result.camera.watts if result.camera else None
    if watts is None:
        return Gate(name="power", outcome="inconclusive", detail="The device told no power.")
    detail = f"The device drew {watts.low:.1f} to {watts.high:.1f} W on average, of {limit:g}."
    return gate_on("power", watts.value, (watts.low, watts.high), limit, detail)


def _why_not_its_device(result: BenchResult) -> str | None:
    hardware, jetson = result.profile.hardware, result.host.jetson
    if hardware.part_numbers:
        suits = jetson is not None and jetson.part_number in hardware.part_numbers
    elif hardware.module:
        suits = jetson is not None and hardware.module.casefold() == jetson.module.casefold()
    elif hardware.kind == "gpu":
        suits = jetson is None and result.engine.device != result.host.cpu_name
    else:
        suits = hardware.kind == "any" or jetson is not None
    here = jetson.module if jetson else result.engine.device
    wanted = hardware.module or f"the device of the profile {result.profile.name}"
    return None if suits else f"This is {here}, not {wanted}, so it can't pass or fail for that."


def _why_no_pass(result: BenchResult) -> str | None:
    camera = result.camera
    if camera is None:
        mend = (
            ""
            if result.model.clip.has_length
            else " It needs clip.seconds or clip.stride in model.yaml."
        )
        return f"Only the camera scenario, which runs the real loop, can pass.{mend}"
    if camera.peak_celsius is None and result.host.jetson:
        return "The Jetson told no temperature, so it may still be warming."
    if camera.peak_celsius is not None and camera.steady_from is None:
        return "The temperature hadn't been steady for a minute; give more --seconds."
    return None
