"""Canonical correlation analysis (CCA), fitted once and then applied to groups of any size."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Vectors = NDArray[np.float64]

_RIDGE = 1e-7
_LEAST_VARIANCE = 1e-10
"""The variance, relative to the largest, below which a direction is dropped.

Smaller variances are rounding error, which whitening would amplify.
"""


@dataclass(frozen=True)
class Cca:
    """A fitted CCA: the mean and the projection matrix of each of two sets of vectors.

    It is solved in closed form, because scikit-learn's CCA is iterative and takes minutes for all
    the directions of a wide model.
    """

    means: tuple[Vectors, Vectors]
    projections: tuple[Vectors, Vectors]

    @classmethod
    def fit(cls, first: ArrayLike, second: ArrayLike) -> Self:
        """Fit the CCA on paired rows. It needs many more rows than there are dimensions."""
        x, y = np.asarray(first, np.float64), np.asarray(second, np.float64)
        means = x.mean(0), y.mean(0)
        x, y = x - means[0], y - means[1]
        white_x, white_y = _compute_whitening_matrix(x), _compute_whitening_matrix(y)
        u, _, v = np.linalg.svd(white_x.T @ (x.T @ y / len(x)) @ white_y, full_matrices=False)
        return cls(means, (white_x @ u, white_y @ v.T))

    def similarities(self, first: ArrayLike, second: ArrayLike) -> Vectors:
        """Return the cosine similarity of each pair of rows after projection.

        The similarity is 0 where either side projects to zero, as it does if it does not vary.
        """
        x, y = (
            (np.asarray(vectors, np.float64) - mean) @ projection
            for vectors, mean, projection in zip(
                (first, second), self.means, self.projections, strict=True
            )
        )
        lengths = np.linalg.norm(x, axis=1) * np.linalg.norm(y, axis=1)
        return np.asarray((x * y).sum(1) / np.where(lengths, lengths, 1))


def _compute_whitening_matrix(centred: Vectors) -> Vectors:
    """Return the matrix that whitens centred rows, without directions of negligible variance."""
    variances, directions = np.linalg.eigh(centred.T @ centred / len(centred))
    kept = variances > _LEAST_VARIANCE * variances.max()
    return np.asarray(directions[:, kept] / np.sqrt(variances[kept] + _RIDGE))
