"""Means and their differences, with intervals that allow for an idiom's sentences being alike."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from scipy import stats

FEWEST_IDIOMS = 5


@dataclass(frozen=True)
class Estimate:
    """The error is the cluster-robust one, with idioms for clusters."""

    mean: float
    pulls: dict[str, float]
    """How far each idiom moves the mean."""
    idioms: int
    """In the smaller group, for a difference."""

    @classmethod
    def of(cls, rows: pl.DataFrame) -> Self:
        """`rows` has `idiom`, `value` and `weight`."""
        if not len(rows):
            return cls(np.nan, {}, 0)
        values, weights = rows["value"].to_numpy(), rows["weight"].to_numpy()
        mean = float(np.average(values, weights=weights))
        idioms, numbers = np.unique(rows["idiom"].to_list(), return_inverse=True)
        pulls = np.bincount(numbers, (values - mean) * weights / weights.sum())
        return cls(mean, dict(zip(idioms.tolist(), pulls.tolist(), strict=True)), len(idioms))

    def __sub__(self, other: Self) -> Self:
        pulls = {
            idiom: self.pulls.get(idiom, 0) - other.pulls.get(idiom, 0)
            for idiom in self.pulls | other.pulls
        }
        return type(self)(self.mean - other.mean, pulls, min(self.idioms, other.idioms))

    def cells(self, name: str) -> dict[str, float]:
        """With the 95% interval, if there are idioms enough."""
        reach, count = np.nan, self.idioms
        if count >= FEWEST_IDIOMS:
            variance = sum(own**2 for own in self.pulls.values()) * count / (count - 1)
            reach = float(stats.t.ppf(0.975, count - 1) * variance**0.5)
        return {name: self.mean, "low": self.mean - reach, "high": self.mean + reach}
