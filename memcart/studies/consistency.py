"""How often two answers that ought to agree do, and how often unrelated ones would."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from math import nan
from typing import NamedTuple, TypeVar

import numpy as np

T = TypeVar("T", bound=Hashable)

_MOST_PARTNERS = 50


class Consistency(NamedTuple):
    """Both are NaN without any pair."""

    share: float
    chance: float
    """With the second answers in a random order. A constant output has 1 here too."""


def consistency(
    first: Sequence[T], second: Sequence[T], agree: Callable[[T, T], bool] | None = None
) -> Consistency:
    """By equality, unless `agree` is given; then chance is estimated from a sample of pairs."""
    if not (size := len(first)):
        return Consistency(nan, nan)
    pairs = list(zip(first, second, strict=True))
    if agree is None:
        counts = Counter(second)
        chance = sum(counts[answer] for answer in first) / size**2
        return Consistency(sum(a == b for a, b in pairs) / size, chance)
    shifts = np.random.default_rng(0).permutation(size)[:_MOST_PARTNERS]
    others = [agree(a, second[(n + shift) % size]) for shift in shifts for n, a in enumerate(first)]
    return Consistency(sum(agree(a, b) for a, b in pairs) / size, float(np.mean(others)))
