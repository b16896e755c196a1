"""How the agreement between maps grows with ensemble size, averaged over choices of rounds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from math import inf, sqrt
from statistics import fmean

import numpy as np
import polars as pl

from memcart.bench.cost.ensembles import Ensemble
from memcart.maps.uncertainty import reliability

_DEALS = 40
"""The number of random orders of the rounds over which agreement is averaged."""


@dataclass(frozen=True)
class Curve:
    """The correlation between two maps as a function of the number of rounds."""

    name: str
    ensemble: Ensemble
    correlations: list[float]
    """The correlation with one round, with two rounds, and so on."""
    growing: int = 2
    """How many of the two maps grow along the curve. It is 1 against a fixed reference."""

    def rounds_for(self, level: float) -> float:
        """Estimate the rounds needed to reach the correlation `level`, or infinity if none do.

        The estimate uses a line through the nearest two points. Noise falls as 1 / rounds, so 1 / r
        is linear in 1 / rounds if both maps grow, and 1 / r^2 is if only one does.
        """
        power = -2 / self.growing
        points = [(1 / n, max(r, 1e-9) ** power) for n, r in enumerate(self.correlations, 1)]
        lines = [*pairwise(points)] or [(points[0], (0, 1))]
        reaching = (line for line in lines if line[1][1] <= level**power)
        (x0, y0), (x1, y1) = next(reaching, lines[-1])
        inverse = x0 + (level**power - y0) * (x1 - x0) / (y1 - y0) if y1 < y0 else 0
        return 1 / inverse if inverse > 0 else inf

    def seconds_for(self, level: float) -> float:
        """Estimate the CPU seconds needed to reach the correlation `level`."""
        return self.ensemble.seconds(self.rounds_for(level))


def within(ensemble: Ensemble, sizes: Sequence[tuple[int, int]]) -> Curve:
    """Return the agreement between two maps made from disjoint rounds of `ensemble`.

    Each item of `sizes` gives the numbers of rounds in the two maps.
    """
    orders = _deals(ensemble)

    def agreement(first: int, second: int) -> float:
        splits = ((order[:first], order[-second:]) for order in orders)
        return fmean(
            _pearson(*(ensemble.map_of(rounds)["cm"] for rounds in split)) for split in splits
        )

    growing = 2 if all(first == second for first, second in sizes) else 1
    return Curve(ensemble.name, ensemble, [agreement(*size) for size in sizes], growing)


def with_reference(ensemble: Ensemble, reference: Ensemble, rounds: int, smooth: bool) -> Curve:
    """Return the agreement of `ensemble` with the raw CM from `rounds` rounds of `reference`."""
    references = [reference.map_of(order[-rounds:])["cm"] for order in _deals(reference)]
    estimate: Callable[[Sequence[int]], pl.Series] = (
        ensemble.smoothed_cm if smooth else lambda chosen: ensemble.map_of(chosen)["cm"]
    )
    every, correlations = range(len(ensemble.rounds)), []
    for size in every:
        estimates = map(estimate, combinations(every, size + 1))
        correlations.append(fmean(_pearson(cm, other) for cm in estimates for other in references))
    return Curve(
        ensemble.name + (", smoothed" if smooth else ""), ensemble, correlations, growing=1
    )


def likeness(ensemble: Ensemble, baseline: Ensemble) -> dict[str, float]:
    """Compare the map of `ensemble` with that of `baseline`, correcting for noise.

    `gs` and `tm_spread` are ratios to the baseline's values, and `cm` is a correlation.
    """
    candidate, reference = ensemble.map_of(), baseline.map_of()

    def signal(scores: pl.DataFrame, name: str) -> float:
        return max(1e-9, scores.select(reliability(pl.col(name), pl.col(f"{name}_se"))).item() or 0)

    spreads = [np.std(m["tm"].to_numpy()) * sqrt(signal(m, "tm")) for m in (candidate, reference)]
    return {
        "gs": float(candidate["gs"].sum()) / float(reference["gs"].sum()),
        "tm_spread": float(spreads[0] / spreads[1]),
        "cm": _pearson(candidate["cm"], reference["cm"])
        / sqrt(signal(candidate, "cm") * signal(reference, "cm")),
    }


def _deals(ensemble: Ensemble) -> list[list[int]]:
    """Return reproducible random permutations of the ensemble's round indices."""
    rng = np.random.default_rng(0)
    return [rng.permutation(len(ensemble.rounds)).tolist() for _ in range(_DEALS)]


def _pearson(first: pl.Series, second: pl.Series) -> float:
    return float(pl.select(pl.corr(pl.lit(first), pl.lit(second))).item())
