"""Means and differences of means, with confidence intervals that are clustered by idiom.

The sentences of one idiom resemble each other, so they are not independent samples.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from scipy import stats

FEWEST_IDIOMS = 5


@dataclass(frozen=True)
class Estimate:
    """A weighted mean, with the terms of its cluster-robust standard error. Idioms are clusters."""

    mean: float
    influences: dict[str, float]
    """Each idiom's influence on the mean: the weighted sum of its residuals."""
    idioms: int
    """The number of idioms. For a difference, it is the number in the group that has fewer."""

    @classmethod
    def of(cls, rows: pl.DataFrame) -> Self:
        """Estimate the mean of a table with the columns `idiom`, `value` and `weight`."""
        if not len(rows):
            return cls(np.nan, {}, 0)
        values, weights = rows["value"].to_numpy(), rows["weight"].to_numpy()
        mean = float(np.average(values, weights=weights))
        idioms, numbers = np.unique(rows["idiom"].to_list(), return_inverse=True)
        influences = np.bincount(numbers, (values - mean) * weights / weights.sum())
        return cls(mean, dict(zip(idioms.tolist(), influences.tolist(), strict=True)), len(idioms))

    def __sub__(self, other: Self) -> Self:
        influences = {
            idiom: self.influences.get(idiom, 0) - other.influences.get(idiom, 0)
            for idiom in self.influences | other.influences
        }
        return type(self)(self.mean - other.mean, influences, min(self.idioms, other.idioms))

    def cells(self, name: str) -> dict[str, float]:
        """Return the mean under `name`, and its 95% interval under `low` and `high`.

        The bounds are NaN if there are fewer than `FEWEST_IDIOMS` idioms.
        """
        margin, count = np.nan, self.idioms
        if count >= FEWEST_IDIOMS:
            variance = sum(pull**2 for pull in self.influences.values()) * count / (count - 1)
            margin = float(stats.t.ppf(0.975, count - 1) * variance**0.5)
        return {name: self.mean, "low": self.mean - margin, "high": self.mean + margin}
