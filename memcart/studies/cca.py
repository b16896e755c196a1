"""Canonical correlation, fitted once so that groups of any size can be compared under it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Vectors = NDArray[np.float64]

_RIDGE = 1e-7
_LEAST_VARIANCE = 1e-10
"""Relative to the largest. Below it lies rounding error, which whitening would blow up."""


@dataclass(frozen=True)
class Cca:
    """scikit-learn's is iterative, and takes minutes for all directions of a wide model."""

    means: tuple[Vectors, Vectors]
    projections: tuple[Vectors, Vectors]

    @classmethod
    def fit(cls, first: ArrayLike, second: ArrayLike) -> Self:
        """On paired rows, of which it needs many more than there are dimensions."""
        x, y = np.asarray(first, np.float64), np.asarray(second, np.float64)
        means = x.mean(0), y.mean(0)
        x, y = x - means[0], y - means[1]
        white_x, white_y = _whitening(x), _whitening(y)
        u, _, v = np.linalg.svd(white_x.T @ (x.T @ y / len(x)) @ white_y, full_matrices=False)
        return cls(means, (white_x @ u, white_y @ v.T))

    def similarities(self, first: ArrayLike, second: ArrayLike) -> Vectors:
        """Each pair's cosine. It is 0 where a side does not vary."""
        x, y = (
            (np.asarray(own, np.float64) - mean) @ projection
            for own, mean, projection in zip(
                (first, second), self.means, self.projections, strict=True
            )
        )
        lengths = np.linalg.norm(x, axis=1) * np.linalg.norm(y, axis=1)
        return np.asarray((x * y).sum(1) / np.where(lengths, lengths, 1))


def _whitening(centred: Vectors) -> Vectors:
    variances, directions = np.linalg.eigh(centred.T @ centred / len(centred))
    kept = variances > _LEAST_VARIANCE * variances.max()
    return np.asarray(directions[:, kept] / np.sqrt(variances[kept] + _RIDGE))
