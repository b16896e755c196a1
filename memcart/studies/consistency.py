"""The consistency of paired answers that ought to agree, and its chance level."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from math import nan
from typing import NamedTuple, TypeVar

import numpy as np

T = TypeVar("T", bound=Hashable)

_MAX_SHIFTS = 50


class Consistency(NamedTuple):
    """An observed rate of agreement and its chance level. Both are NaN if there are no pairs."""

    share: float
    """The share of the pairs that agree."""
    chance: float
    """The expected share if the second answers were shuffled.

    For a system with a constant output, this is 1, as `share` is.
    """


def consistency(
    first: Sequence[T], second: Sequence[T], agree: Callable[[T, T], bool] | None = None
) -> Consistency:
    """Measure how often the answers in `first` agree with those in `second`.

    Answers agree if they are equal, unless `agree` is given. In that case, the chance level is
    estimated from a sample of pairs.
    """
    if not (size := len(first)):
        return Consistency(nan, nan)
    pairs = list(zip(first, second, strict=True))
    if agree is None:
        counts = Counter(second)
        chance = sum(counts[answer] for answer in first) / size**2
        return Consistency(sum(a == b for a, b in pairs) / size, chance)
    shifts = np.random.default_rng(0).permutation(size)[:_MAX_SHIFTS]
    others = [agree(a, second[(n + shift) % size]) for shift in shifts for n, a in enumerate(first)]
    return Consistency(sum(agree(a, b) for a, b in pairs) / size, float(np.mean(others)))
