"""How often the interval of false alarms an hour holds the true rate, in simulated fleets."""

import argparse
from collections.abc import Callable
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaincinv

from cabinbench.bench.stats.event_rates import event_rate_interval

Spread = Callable[[np.random.Generator, int], NDArray[np.float64]]
SPREADS: dict[str, Spread] = {  # each drive's rate, as a multiple of the fleet's
    "all alike": lambda rng, count: np.ones(count),
    "gamma, shape 1": lambda rng, count: rng.gamma(1, 1, count),
    "gamma, shape 0.3": lambda rng, count: rng.gamma(0.3, 1 / 0.3, count),
    "gamma, shape 0.1": lambda rng, count: rng.gamma(0.1, 10, count),
    "log-normal, sigma 1.5": lambda rng, count: rng.lognormal(-(1.5**2) / 2, 1.5, count),
    "a tenth of drives raise all": lambda rng, count: 10.0 * (rng.random(count) < 0.1),
    "a tenth raise 20 times as many": lambda rng, count: (1 + 19 * (rng.random(count) < 0.1)) / 2.9,
}


def coverage(spread: Spread, drives: int, rate: float, fleets: int) -> tuple[float, float]:
    """The shares of fleets in which our interval holds the rate, and in which Poisson's does."""
    rng, ours, poisson = np.random.default_rng(0), 0, 0
    for _ in range(fleets):
        hours = rng.uniform(0.25, 2, drives)
        counts = rng.poisson(rate * hours * spread(rng, drives))
        low, high = event_rate_interval(counts.tolist(), hours.tolist())
        ours += low <= rate <= high
        total, mean = counts.sum(), rate * hours.sum()
        poisson += gammaincinv(max(total, 1e-9), 0.025) <= mean <= gammaincinv(total + 1, 0.975)
    return ours / fleets, poisson / fleets


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fleets", type=int, default=1000, help="for each case")
    fleets, sizes, rates = parser.parse_args().fleets, (3, 5, 10, 20, 50, 200), (0.2, 2, 20)
    print(f"The lowest coverage over {rates} false alarms an hour: ours (Poisson's)")
    print(f"{'drives':32}" + "".join(f"{size:>14}" for size in sizes))
    for name, spread in SPREADS.items():
        found = [coverage(spread, *case, fleets) for case in product(sizes, rates)]
        lowest = np.reshape(found, (len(sizes), len(rates), 2)).min(axis=1)
        print(f"{name:32}" + "".join(f"{a:8.1%} ({b:3.0%})" for a, b in lowest), flush=True)
