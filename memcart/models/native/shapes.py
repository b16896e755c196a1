"""The sizes to which a batch is padded."""

from collections import defaultdict
from collections.abc import Sequence
from math import ceil, log
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

_TOKEN_STEPS = 8
_LENGTH_RATIO = 1.3


class Side(NamedTuple):
    """The padded size of one side of a batch."""

    sentences: int
    longest: int
    tokens: int

    @classmethod
    def snug(cls, lengths: NDArray[np.int64], multiple: int) -> Self:
        """Return the smallest size for `lengths`, with the tokens rounded up to a `multiple`."""
        return cls(len(lengths), int(lengths.max()), _round_up(int(lengths.sum()), multiple))


Shape = tuple[Side, Side]
"""The padded sizes of a batch's source side and target side."""


def snug(source: NDArray[np.int64], target: NDArray[np.int64], multiple: int) -> Shape:
    """Return the smallest shape for these lengths, with the tokens rounded up to a `multiple`."""
    return Side.snug(source, multiple), Side.snug(target, multiple)


def few_shapes(shapes: Sequence[Shape]) -> dict[Shape, Shape]:
    """Map each shape to a padded shape that many share, so that a few CUDA graphs serve them all.

    The cost of matrix multiplications grows with the number of tokens, so shapes are grouped only
    if those numbers are close. Sentence lengths affect only the attention grid, which costs far
    less.
    """
    step = max(side.tokens for shape in shapes for side in shape) / _TOKEN_STEPS
    alike = defaultdict(list)
    for shape in shapes:
        length = ceil(log(max(8, *(side.longest for side in shape)), _LENGTH_RATIO))
        alike[length, *(ceil(side.tokens / step) for side in shape)].append(shape)
    shared: dict[Shape, Shape] = {}
    for group in alike.values():
        source, target = (_covering(sides) for sides in zip(*group, strict=True))
        shared |= dict.fromkeys(group, (source, target))
    return shared


def _covering(sides: Sequence[Side]) -> Side:
    """Return a size that holds all `sides`, rounded up to the multiples that suit GPU kernels."""
    sentences, longest, tokens = map(max, zip(*sides, strict=True))
    return Side(sentences, _round_up(longest, 8), _round_up(tokens, 8))


def _round_up(count: int, multiple: int) -> int:
    return count + -count % multiple
