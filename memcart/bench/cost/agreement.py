"""How agreement grows with an ensemble, as a mean over many ways to choose its rounds."""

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


@dataclass(frozen=True)
class Curve:
    name: str
    ensemble: Ensemble
    correlations: list[float]
    """With one round, two, and so on."""
    growing: int = 2
    """How many of the two maps grow: 1 against a fixed reference."""

    def rounds_for(self, level: float) -> float:
        """Where it reaches `level`, by the nearest two points. It may never.

        Noise falls with 1 / rounds, which makes 1 / r a straight line in that if both maps grow,
        and 1 / r^2 if one does.
        """
        power = -2 / self.growing
        points = [(1 / n, max(r, 1e-9) ** power) for n, r in enumerate(self.correlations, 1)]
        lines = [*pairwise(points)] or [(points[0], (0, 1))]
        reaching = (line for line in lines if line[1][1] <= level**power)
        (x0, y0), (x1, y1) = next(reaching, lines[-1])
        inverse = x0 + (level**power - y0) * (x1 - x0) / (y1 - y0) if y1 < y0 else 0
        return 1 / inverse if inverse > 0 else inf

    def seconds_for(self, level: float) -> float:
        return self.ensemble.seconds(self.rounds_for(level))


def within(ensemble: Ensemble, sizes: Sequence[tuple[int, int]]) -> Curve:
    """Between two maps of these `sizes` in rounds, which share none."""
    deals = _deals(ensemble)

    def agreement(first: int, second: int) -> float:
        hands = ((deal[:first], deal[-second:]) for deal in deals)
        return fmean(_pearson(*(ensemble.map_of(hand)["cm"] for hand in two)) for two in hands)

    growing = 2 if all(first == second for first, second in sizes) else 1
    return Curve(ensemble.name, ensemble, [agreement(*size) for size in sizes], growing)


def with_reference(ensemble: Ensemble, reference: Ensemble, rounds: int, smooth: bool) -> Curve:
    """With the raw CM of `rounds` of the `reference`."""
    references = [reference.map_of(deal[-rounds:])["cm"] for deal in _deals(reference)]
    estimate: Callable[[Sequence[int]], pl.Series] = (
        ensemble.smoothed_cm if smooth else lambda some: ensemble.map_of(some)["cm"]
    )
    every, correlations = range(len(ensemble.rounds)), []
    for size in every:
        estimates = map(estimate, combinations(every, size + 1))
        correlations.append(fmean(_pearson(cm, other) for cm in estimates for other in references))
    return Curve(ensemble.name + ", smoothed" * smooth, ensemble, correlations, growing=1)


def likeness(ensemble: Ensemble, baseline: Ensemble) -> dict[str, float]:
    """Without noise: `gs` and `tm_spread` as shares of the baseline's, `cm` as a correlation."""
    own, theirs = ensemble.map_of(), baseline.map_of()

    def signal(scores: pl.DataFrame, name: str) -> float:
        return max(1e-9, scores.select(reliability(pl.col(name), pl.col(f"{name}_se"))).item() or 0)

    spreads = [np.std(m["tm"].to_numpy()) * sqrt(signal(m, "tm")) for m in (own, theirs)]
    return {
        "gs": float(own["gs"].sum()) / float(theirs["gs"].sum()),
        "tm_spread": float(spreads[0] / spreads[1]),
        "cm": _pearson(own["cm"], theirs["cm"]) / sqrt(signal(own, "cm") * signal(theirs, "cm")),
    }


def _deals(ensemble: Ensemble) -> list[list[int]]:
    rng = np.random.default_rng(0)
    return [rng.permutation(len(ensemble.rounds)).tolist() for _ in range(_DEALS)]


def _pearson(first: pl.Series, second: pl.Series) -> float:
    return float(pl.select(pl.corr(pl.lit(first), pl.lit(second))).item())
