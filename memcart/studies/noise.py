"""Label noise, which makes some labels wrong on purpose."""

from math import floor

import numpy as np
from numpy.typing import NDArray

Labels = NDArray[np.int64]


def flip_labels_by_class(
    labels: Labels, classes: int, share: float, random: np.random.Generator
) -> Labels:
    """Return a copy of the labels in which `share` of each class, rounded down, is flipped.

    A flipped example gets one of the other labels, at random.
    """
    noisy = labels.copy()
    for label in range(classes):
        members = np.flatnonzero(labels == label)
        chosen = random.choice(members, floor(round(share * len(members), 9)), replace=False)
        noisy[chosen] = (label + random.integers(1, classes, len(chosen))) % classes
    return noisy


def redraw_labels(
    labels: Labels, classes: int, share: float, random: np.random.Generator
) -> Labels:
    """Return a copy of the labels in which each is redrawn with probability `share`.

    A redrawn label can come out the same as before.
    """
    is_chosen = random.random(len(labels)) < share
    return np.where(is_chosen, random.integers(classes, size=len(labels)), labels)
