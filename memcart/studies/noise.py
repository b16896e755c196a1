"""Making labels wrong on purpose."""

from math import floor

import numpy as np
from numpy.typing import NDArray

Labels = NDArray[np.int64]


def flipped_by_class(
    labels: Labels, classes: int, share: float, random: np.random.Generator
) -> Labels:
    """In each class, `share` of the examples, rounded down, get one of the other labels."""
    noisy = labels.copy()
    for label in range(classes):
        own = np.flatnonzero(labels == label)
        chosen = random.choice(own, floor(round(share * len(own), 9)), replace=False)
        noisy[chosen] = (label + random.integers(1, classes, len(chosen))) % classes
    return noisy


def redrawn(labels: Labels, classes: int, share: float, random: np.random.Generator) -> Labels:
    """Each label is drawn anew with the probability `share`, and may come out the same."""
    is_chosen = random.random(len(labels)) < share
    return np.where(is_chosen, random.integers(classes, size=len(labels)), labels)
