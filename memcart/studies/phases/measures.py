"""Training phases, learning events and noise detection, computed from a training's record.

Epochs are numbered from 1.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.floating]
Flags = NDArray[np.bool_]

_NEAR_BEST, _MEMORISING_RISE = 0.01, 0.1
_FOLDS = 10


class Phases(NamedTuple):
    """The epochs at which fitting ends and memorising starts. Settling lies between the two.

    The original study read the phases off plots, so the rule in `find` is memcart's own.
    """

    fitting_ends: int
    memorising_starts: int | None

    @classmethod
    def find(cls, validation: Values, noisy_accuracy: Values | None) -> "Phases":
        """Find the phases from the validation F1 and the accuracy on noisy labels, by epoch.

        Fitting ends at the first epoch within 0.01 of the best F1. Memorising starts once the
        accuracy on noisy labels is 0.1 higher than it was then.
        """
        end = int(np.argmax(validation >= validation.max() - _NEAR_BEST))
        if noisy_accuracy is None:
            return cls(end + 1, None)
        risen = np.flatnonzero(noisy_accuracy[end:] >= noisy_accuracy[end] + _MEMORISING_RISE)
        return cls(end + 1, end + int(risen[0]) + 1 if len(risen) else None)


def find_first_learnt(right: Flags) -> NDArray[np.int64]:
    """Return the first epoch in which each unit was right, or 0 if it never was.

    `right` has a row for each epoch.
    """
    return np.where(right.any(0), right.argmax(0) + 1, 0)


def count_forgetting_events(right: Flags) -> NDArray[np.int64]:
    """Count how often each unit went from right in one epoch to wrong in the next."""
    return np.asarray((right[:-1] & ~right[1:]).sum(0))


def two_means_threshold(losses: Values) -> float:
    """Return the threshold that splits the losses into two groups as two-means does.

    It minimises the sum of the squared distances from the losses to their group's mean.
    """
    ordered = np.sort(losses).astype(np.float64)
    below, sums = np.arange(1, len(ordered)), ordered.cumsum()[:-1]
    cut = np.argmax(sums**2 / below + (ordered.sum() - sums) ** 2 / below[::-1])
    return float(ordered[cut : cut + 2].mean())


def flag_by_loss(losses: Values) -> Flags:
    """Flag the units whose loss is high, by ten-fold cross-validation.

    Each fold is compared with a two-means threshold that is fitted on the other nine.
    """
    folds = np.random.default_rng(0).permutation(len(losses)) % _FOLDS
    thresholds = np.array([two_means_threshold(losses[folds != n]) for n in range(_FOLDS)])
    return np.asarray(losses > thresholds[folds])
