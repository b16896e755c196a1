"""Token-based batches and their shapes, packed so that no multiplication is spent on padding."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, log
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from memcart.models.vocabulary import EOS

Indices = NDArray[np.int64]

_TOKEN_STEPS = 8
_LENGTH_RATIO = 1.3


class Sentences:
    """A column of token lists, stored as one flat array."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        lists = column.combine_chunks()
        self._tokens = lists.flatten().to_numpy()
        self.lengths: Indices = lists.value_lengths().to_numpy().astype(np.int64)
        self.offsets: Indices = np.concatenate([[0], self.lengths.cumsum()])

    def token_indices(self, rows: Indices) -> Indices:
        """Return the indices in the flat array of the tokens of `rows`."""
        lengths = self.lengths[rows]
        shifts = self.offsets[rows] - (lengths.cumsum() - lengths)
        indices: Indices = np.repeat(shifts, lengths) + np.arange(lengths.sum())
        return indices

    def tokens(self, rows: Indices) -> Indices:
        """Return the tokens of `rows`, concatenated."""
        return np.asarray(self._tokens[self.token_indices(rows)], dtype=np.int64)


class SideShape(NamedTuple):
    """The padded size of one side of a batch."""

    sentences: int
    longest: int
    tokens: int

    @classmethod
    def fit(cls, lengths: NDArray[np.int64], multiple: int) -> Self:
        """Return the smallest size for `lengths`, with the tokens rounded up to a `multiple`."""
        return cls(len(lengths), int(lengths.max()), _round_up(int(lengths.sum()), multiple))


Shape = tuple[SideShape, SideShape]
"""The padded sizes of a batch's source side and target side."""


def smallest_shape(source: NDArray[np.int64], target: NDArray[np.int64], multiple: int) -> Shape:
    """Return the smallest shape for these lengths, with the tokens rounded up to a `multiple`."""
    return SideShape.fit(source, multiple), SideShape.fit(target, multiple)


def bucket_shapes(shapes: Sequence[Shape]) -> dict[Shape, Shape]:
    """Map each shape to a padded shape that many share, so that a few CUDA graphs serve them all.

    The cost of matrix multiplications grows with the number of tokens, so shapes are grouped only
    if those numbers are close. Sentence lengths affect only the attention grid, which costs far
    less.
    """
    step = max(side.tokens for shape in shapes for side in shape) / _TOKEN_STEPS
    buckets = defaultdict(list)
    for shape in shapes:
        length = ceil(log(max(8, *(side.longest for side in shape)), _LENGTH_RATIO))
        buckets[length, *(ceil(side.tokens / step) for side in shape)].append(shape)
    shared: dict[Shape, Shape] = {}
    for group in buckets.values():
        source, target = (cover_sides(sides) for sides in zip(*group, strict=True))
        shared |= dict.fromkeys(group, (source, target))
    return shared


def cover_sides(sides: Sequence[SideShape]) -> SideShape:
    """Return a size that holds all `sides`, rounded up to the multiples that suit GPU kernels."""
    sentences, longest, tokens = map(max, zip(*sides, strict=True))
    return SideShape(sentences, _round_up(longest, 8), _round_up(tokens, 8))


def _round_up(count: int, multiple: int) -> int:
    return count + -count % multiple


@dataclass(frozen=True)
class Packed:
    """Concatenated sentences, with the indices that lay them out as a padded grid for attention.

    Filler tokens after the last sentence pad the batch to the requested shape. Nothing attends to
    them, and they get no gradient.
    """

    count: int  # The number of real tokens, without the filler.
    tokens: Tensor  # [tokens]
    positions: Tensor  # [tokens], from 0 in each sentence
    is_token: Tensor  # [tokens]
    cell_of_token: Tensor  # [tokens]
    starts: Tensor  # [sentences + 1]
    is_real: Tensor  # [sentences, longest]
    token_of_cell: Tensor  # [sentences * longest]; padding points at token 0

    @classmethod
    def build(
        cls, tokens: Indices, lengths: Indices, side: SideShape, device: torch.device
    ) -> Self:
        """Pack the concatenated `tokens` of sentences of these `lengths` into the size `side`."""
        lengths = _pad(lengths, side.sentences)
        is_real = np.arange(side.longest) < lengths[:, None]
        cell_of_token = np.flatnonzero(is_real)
        token_of_cell = np.zeros(is_real.size, np.int64)
        token_of_cell[cell_of_token] = np.arange(len(tokens))
        per_token = tokens, cell_of_token % side.longest, np.ones(len(tokens), bool), cell_of_token
        arrays = [_pad(array, side.tokens) for array in per_token]
        arrays += [np.append(0, lengths.cumsum()), is_real, token_of_cell]
        return cls(len(tokens), *(_to_device(array, device) for array in arrays))

    @property
    def longest(self) -> int:
        return self.is_real.shape[1]

    @property
    def lengths(self) -> Tensor:
        return self.starts.diff()

    @property
    def visible(self) -> Tensor:
        """The mask of the grid cells that may be attended to.

        The first cell of a filler sentence is visible, because its softmax would otherwise be NaN.
        """
        return self.is_real | (torch.arange(self.longest, device=self.is_real.device) == 0)

    def to_grid(self, packed: Tensor) -> Tensor:
        """Convert [tokens, width] to [sentences, longest, width].

        The padding holds arbitrary values, so the caller must mask or drop it.
        """
        grid: Tensor = _Gather.apply(packed, self.token_of_cell, self.cell_of_token, self.is_token)
        return grid.view(*self.is_real.shape, -1)

    def from_grid(self, grid: Tensor) -> Tensor:
        """Convert [sentences, longest, width] back to [tokens, width]."""
        cells, is_real = grid.flatten(0, 1), self.is_real.flatten()
        packed: Tensor = _Gather.apply(cells, self.cell_of_token, self.token_of_cell, is_real)
        return packed


class _Gather(torch.autograd.Function):
    """A gather whose backward pass is a gather too, since padding receives no gradient."""

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, indices: Tensor, inverse: Tensor, is_real: Tensor
    ) -> Tensor:
        ctx.save_for_backward(inverse, is_real)
        return rows.index_select(0, indices)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        inverse, is_real = ctx.saved_tensors
        return gradient.index_select(0, inverse).mul_(is_real[:, None]), None, None, None


@dataclass(frozen=True)
class PackedBatch:
    """The packed inputs of the encoder and the decoder, and the target tokens to predict."""

    source: Packed
    previous: Packed
    """The decoder's input, which is EOS followed by the target without its last token."""
    target: Tensor

    @classmethod
    def build(
        cls, source: Sentences, target: Sentences, rows: Indices, shape: Shape, device: torch.device
    ) -> Self:
        tokens, lengths = target.tokens(rows), target.lengths[rows]
        previous = np.roll(tokens, 1)
        previous[lengths.cumsum() - lengths] = EOS
        return cls(
            Packed.build(source.tokens(rows), source.lengths[rows], shape[0], device),
            Packed.build(previous, lengths, shape[1], device),
            _to_device(_pad(tokens, shape[1].tokens), device),
        )

    def tensors(self) -> list[Tensor]:
        values = *vars(self.source).values(), *vars(self.previous).values(), self.target
        return [value for value in values if isinstance(value, Tensor)]


def plan_batches(
    source_lengths: Indices, target_lengths: Indices, batch_tokens: int, seed: int = 0
) -> list[Indices]:
    """Group rows of similar length into batches by fairseq's rule.

    A recipe therefore means the same in both backends. A batch grows while its number of sentences
    times its longest length stays within `batch_tokens`, and is then cut to a multiple of 8
    sentences. A pair that is longer than `batch_tokens` forms a batch by itself.
    """
    shuffled = np.random.RandomState(seed).permutation(len(source_lengths))
    order = shuffled[np.lexsort((target_lengths[shuffled], source_lengths[shuffled]))]
    sizes = np.maximum(source_lengths, target_lengths)[order]
    batches = []
    start = 0
    while start < len(order):
        longest = np.maximum.accumulate(sizes[start : start + batch_tokens])
        count = max(1, int((longest * np.arange(1, len(longest) + 1) <= batch_tokens).sum()))
        if count > 8 and start + count < len(order):
            count -= count % 8
        batches.append(order[start : start + count])
        start += count
    return batches


def _pad(array: NDArray[Any], length: int) -> NDArray[Any]:
    """Pad `array` with zeros to `length`."""
    return np.append(array, np.zeros(length - len(array), array.dtype))


def _to_device(array: NDArray[Any], device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        tensor = tensor.pin_memory()  # Only a copy from pinned memory is asynchronous.
    return tensor.to(device, non_blocking=True)
