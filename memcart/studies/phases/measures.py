"""Phases, events and noise, from the record of a training. Epochs are numbered from 1."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.floating]
Flags = NDArray[np.bool_]

_NEAR_BEST, _MEMORISING_RISE = 0.01, 0.1
_FOLDS = 10


class Phases(NamedTuple):
    """The study read them off plots; this rule is memcart's. Settling lies between the two."""

    fitting_ends: int
    memorising_starts: int | None

    @classmethod
    def of(cls, validation: Values, noisy_accuracy: Values | None) -> "Phases":
        end = int(np.argmax(validation >= validation.max() - _NEAR_BEST))
        if noisy_accuracy is None:
            return cls(end + 1, None)
        risen = np.flatnonzero(noisy_accuracy[end:] >= noisy_accuracy[end] + _MEMORISING_RISE)
        return cls(end + 1, end + int(risen[0]) + 1 if len(risen) else None)


def first_learnt(right: Flags) -> NDArray[np.int64]:
    """`right` has a row for each epoch. 0 stands for never."""
    return np.asarray((right.argmax(0) + 1) * right.any(0))


def forgetting_events(right: Flags) -> NDArray[np.int64]:
    return np.asarray((right[:-1] & ~right[1:]).sum(0))


def two_means_threshold(losses: Values) -> float:
    """The cut with the least squared distance to the two groups' means."""
    ordered = np.sort(losses).astype(np.float64)
    below, sums = np.arange(1, len(ordered)), ordered.cumsum()[:-1]
    cut = np.argmax(sums**2 / below + (ordered.sum() - sums) ** 2 / below[::-1])
    return float(ordered[cut : cut + 2].mean())


def flagged_by_loss(losses: Values) -> Flags:
    """Each tenth, by a threshold that is fitted on the other nine."""
    folds = np.random.default_rng(0).permutation(len(losses)) % _FOLDS
    thresholds = np.array([two_means_threshold(losses[folds != n]) for n in range(_FOLDS)])
    return np.asarray(losses > thresholds[folds])
