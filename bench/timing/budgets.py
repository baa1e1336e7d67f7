"""Holding a bench's figures against the profile's budgets."""

from cabinbench.bench.timing.camera_figures import waits_in
from cabinbench.bench.timing.percentiles import share_over
from cabinbench.bench.timing.results import BenchResult, Gate, Outcome

ALLOWED_MISSES = 0.01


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


def _latency(result: BenchResult, limit: float) -> Gate:
    if result.camera:
        waits, what = waits_in(result.camera), "windows were dropped or"
    elif result.single:
        waits, what = [t for block in result.single.blocks for t in block.calls.total], "calls were"
    else:
        return Gate(name="latency", outcome="inconclusive", detail="It wasn't measured.")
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
    if peak is None:
        return Gate(name="memory", outcome="inconclusive", detail="It wasn't measured.")
    detail = f"The peak was {peak:.0f} MB, of {limit:g}."
    return Gate(
        name="memory", outcome=decide(peak, peak, limit), detail=detail, value=peak, limit=limit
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
        return "Only the camera scenario, which runs the real loop, can pass."
    if camera.peak_celsius is None:
        return (
            "The Jetson told no temperature, so it may still be warming."
            if result.host.jetson
            else None
        )
    if camera.steady_from is None:
        return "The temperature hadn't been steady for a minute; give more --seconds."
    return None
