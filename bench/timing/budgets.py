"""Holding a bench's figures against the profile's budgets."""

from cabinbench.bench.timing.camera_figures import all_waits_in, waits_in
from cabinbench.bench.timing.percentiles import share_over
from cabinbench.bench.timing.results import BenchResult, Gate, Outcome

ALLOWED_MISSES = 0.01
_AS_ROOT = " On an Orin, run bench as root, which can read the GPU's share."


def decide(low: float, high: float, limit: float) -> Outcome:
    return "fail" if low > limit else "pass" if high <= limit else "inconclusive"


def judge_budgets(result: BenchResult) -> list[Gate]:
    budgets = result.profile.budgets
    gates = [
        judge(result, limit)
        for judge, limit in (
            (_latency, budgets.latency_ms),
            (_memory, budgets.memory_mb),
            (_power, budgets.power_w),
        )
        if limit is not None
    ]
    elsewhere, unproven = _why_not_its_device(result), _why_no_pass(result)
    for gate in gates:
        if reason := elsewhere or (unproven if gate.outcome != "fail" else None):
            gate.outcome, gate.detail = "inconclusive", f"{gate.detail} {reason}"
    return gates


def leave_unjudged(result: BenchResult) -> None:
    """For a bench that was asked to leave the camera out. It can't pass a budget, so only those
    that it was seen to exceed keep an outcome.
    """
    exceeded = [g for g in result.budgets if g.value and g.limit and g.value > g.limit]
    result.not_judged = [gate.name for gate in result.budgets if gate not in exceeded]
    result.budgets = exceeded


def _latency(result: BenchResult, limit: float) -> Gate:
    if camera := result.camera:
        # A cool start mustn't hide late windows after it, and a late start is no pass either.
        gates = [
            _misses(waits, "windows were dropped or", limit)
            for waits in (waits_in(camera), all_waits_in(camera))
        ]
        return min(gates, key=lambda gate: ("fail", "inconclusive", "pass").index(gate.outcome))
    if result.single:
        calls = [time for block in result.single.blocks for time in block.calls.total]
        return _misses(calls, "calls were", limit)
    return Gate(name="latency", outcome="inconclusive", detail="It wasn't measured.")


def _misses(waits: list[float], what: str, limit: float) -> Gate:
    share, low, high = share_over(waits, limit)
    outcome = decide(low, high, ALLOWED_MISSES)
    detail = (
        f"{round(share * len(waits))} of {len(waits)} {what} later than {limit:g} ms, which is "
        f"{low:.1%} to {high:.1%} in the long run; p99 allows 1%."
    )
    if outcome == "inconclusive":
        detail += " More --seconds would narrow that."
    return Gate(
        name="latency",
        outcome=outcome,
        detail=detail,
        value=share,
        interval=(low, high),
        limit=ALLOWED_MISSES,
    )


def _memory(result: BenchResult, limit: float) -> Gate:
    peaks = [block.peak_memory_mb for block in result.single.blocks] if result.single else []
    peaks += [result.camera.raw.peak_memory_mb] if result.camera else []
    peak = max((peak for peak in peaks if peak is not None), default=None)
    if peak is None or (result.camera and result.camera.raw.peak_memory_mb is None):
        detail = "It wasn't measured." + _AS_ROOT * bool(result.host.jetson)
        return Gate(name="memory", outcome="inconclusive", detail=detail)
    unseen = result.camera.raw.unseen_memory_mb if result.camera else 0
    outcome, detail = (
        decide(peak, peak + unseen, limit),
        f"The peak was {peak:.0f} MB, of {limit:g}.",
    )
    if outcome == "inconclusive":
        detail += f" The GPU's driver may hide up to {unseen:.0f} MB more.{_AS_ROOT}"
    return Gate(
        name="memory",
        outcome=outcome,
        detail=detail,
        value=peak,
        interval=(peak, peak + unseen),
        limit=limit,
    )


def _power(result: BenchResult, limit: float) -> Gate:
    watts = result.camera.watts if result.camera else None
    if watts is None:
        return Gate(name="power", outcome="inconclusive", detail="The device told no power.")
    return Gate(
        name="power",
        outcome=decide(watts.low, watts.high, limit),
        detail=f"The device drew {watts.low:.1f} to {watts.high:.1f} W on average, of {limit:g}.",
        value=watts.value,
        interval=(watts.low, watts.high),
        limit=limit,
    )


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
        mend = "" if result.model.clip.seconds else " It needs clip.seconds in model.yaml."
        return f"Only the camera scenario, which runs the real loop, can pass.{mend}"
    if camera.peak_celsius is None:
        return (
            "The Jetson told no temperature, so it may still be warming."
            if result.host.jetson
            else None
        )
    if camera.steady_from is None:
        return "The temperature hadn't been steady for a minute; give more --seconds."
    return None
