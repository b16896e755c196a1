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

    def rounds_for(self, level: float) -> float:
        """Where it reaches `level`, between or beyond its points.

        The line is drawn through the odds r / (1 - r), which grow in step with the rounds.
        """
        odds, wanted = [r / (1 - r) for r in [0, *self.correlations]], level / (1 - level)
        for rounds, (before, after) in enumerate(pairwise(odds)):
            if after >= wanted:
                return rounds + (wanted - before) / (after - before)
        return len(self.correlations) * wanted / odds[-1] if odds[-1] > 0 else inf

    def seconds_for(self, level: float) -> float:
        return self.ensemble.seconds(self.rounds_for(level))


def within(ensemble: Ensemble, sizes: Sequence[tuple[int, int]]) -> Curve:
    """Between two maps of these `sizes` in rounds, which share none."""
    deals = _deals(ensemble)

    def agreement(first: int, second: int) -> float:
        hands = ((deal[:first], deal[-second:]) for deal in deals)
        return fmean(_pearson(*(ensemble.map_of(hand)["cm"] for hand in two)) for two in hands)

    return Curve(ensemble.name, ensemble, [agreement(*size) for size in sizes])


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
    return Curve(ensemble.name + ", smoothed" * smooth, ensemble, correlations)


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
