"""Token-based batches, packed so that no matrix multiply is spent on padding."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from memcart.models.vocabulary import EOS

Indices = NDArray[np.int64]

_TOKEN_MULTIPLE = 32


class Sentences:
    """A column of token lists, as one flat array."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        lists = column.combine_chunks()
        self._tokens = lists.flatten().to_numpy()
        self.lengths: Indices = lists.value_lengths().to_numpy().astype(np.int64)
        self.offsets: Indices = np.concatenate([[0], self.lengths.cumsum()])

    def places(self, rows: Indices) -> Indices:
        """Where the tokens of `rows` lie in the flat array."""
        lengths = self.lengths[rows]
        shifts = self.offsets[rows] - (lengths.cumsum() - lengths)
        places: Indices = np.repeat(shifts, lengths) + np.arange(lengths.sum())
        return places

    def tokens(self, rows: Indices) -> Indices:
        return np.asarray(self._tokens[self.places(rows)], dtype=np.int64)


@dataclass(frozen=True)
class Packed:
    """Sentences end to end, with the indices that lay them out as a padded grid for attention.

    Filler after the last sentence rounds the length up, because bf16 kernels are compiled anew for
    every shape. Nothing attends to the filler, and it gets no gradient.
    """

    count: int  # of real tokens
    tokens: Tensor  # [tokens]
    positions: Tensor  # [tokens], from 0 in each sentence
    cell_of_token: Tensor  # [tokens]
    token_of_cell: Tensor  # [sentences * longest]; padding points at token 0
    is_real: Tensor  # [sentences, longest]

    @classmethod
    def build(cls, tokens: Indices, lengths: Indices, device: torch.device) -> Self:
        is_real = np.arange(lengths.max()) < lengths[:, None]
        cell_of_token = np.flatnonzero(is_real)
        token_of_cell = np.zeros(is_real.size, np.int64)
        token_of_cell[cell_of_token] = np.arange(len(tokens))
        positions = cell_of_token % is_real.shape[1]
        filler = np.zeros(-len(tokens) % _TOKEN_MULTIPLE, np.int64)
        filled = [np.concatenate([array, filler]) for array in (tokens, positions, cell_of_token)]
        return cls(len(tokens), *(_send(a, device) for a in (*filled, token_of_cell, is_real)))

    @property
    def longest(self) -> int:
        return self.is_real.shape[1]

    def to_grid(self, packed: Tensor) -> Tensor:
        """[tokens, width] to [sentences, longest, width]. Padding must be masked or dropped."""
        grid: Tensor = _ToGrid.apply(packed, self)  # type: ignore[no-untyped-call]
        return grid.view(*self.is_real.shape, -1)

    def from_grid(self, grid: Tensor) -> Tensor:
        return grid.flatten(0, 1).index_select(0, self.cell_of_token)


class _ToGrid(torch.autograd.Function):
    """A gather whose backward pass is a gather too, since padding receives no gradient."""

    @staticmethod
    def forward(ctx: Any, packed: Tensor, sentences: Packed) -> Tensor:
        ctx.sentences = sentences
        return packed.index_select(0, sentences.token_of_cell)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        packed = gradient.index_select(0, ctx.sentences.cell_of_token)
        packed[ctx.sentences.count :] = 0
        return packed, None


@dataclass(frozen=True)
class Batch:
    source: Packed
    previous: Packed
    """The decoder's input: EOS, then the target without its own last token."""
    target: Tensor
    """Real tokens only, so a little shorter than `previous`."""

    @classmethod
    def build(
        cls, source: Sentences, target: Sentences, rows: Indices, device: torch.device
    ) -> Self:
        tokens, lengths = target.tokens(rows), target.lengths[rows]
        previous = np.roll(tokens, 1)
        previous[lengths.cumsum() - lengths] = EOS
        return cls(
            Packed.build(source.tokens(rows), source.lengths[rows], device),
            Packed.build(previous, lengths, device),
            _send(tokens, device),
        )


def plan_batches(
    source_lengths: Indices, target_lengths: Indices, batch_tokens: int, seed: int = 0
) -> list[Indices]:
    """Group rows of like length by fairseq's rule, so that a recipe means the same in both.

    A batch grows while its sentences times its longest side stay within `batch_tokens`, and is
    then cut to a multiple of 8 sentences. A pair longer than that is a batch of its own.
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


def _send(array: NDArray[Any], device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        tensor = tensor.pin_memory()  # Only a copy from pinned memory lets the host run ahead.
    return tensor.to(device, non_blocking=True)
