"""The key-value cache that decoding keeps between steps."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from memcart.models.native.batches import Packed


@dataclass
class KeysAndValues:
    """The cached keys and values of one attention sublayer.

    Each unfinished row points to a slot of `stored`. When a row finishes, its slot is dropped and
    no data is moved.
    """

    stored: Tensor  # [positions, slots, 2 * width]
    slots: Tensor  # The slot of each unfinished row.
    lengths: Tensor  # The number of cached positions of each unfinished row.
    longest: int

    @classmethod
    def of_source(cls, packed: Tensor, source: Packed) -> Self:
        """Create a cross-attention cache from the packed keys and values of `source`."""
        slots = torch.arange(len(source.lengths), device=packed.device)
        return cls(source.to_grid(packed).transpose(0, 1), slots, source.lengths, source.longest)

    @classmethod
    def empty(cls, like: Tensor, rows: int, positions: int) -> Self:
        """Create an empty cache with the width, type and device of `like`."""
        slots = torch.arange(rows, device=like.device)
        return cls(like.new_empty(positions, rows, like.shape[-1]), slots, 0 * slots, 0)

    def append(self, keys_and_values: Tensor) -> None:
        self.stored[self.longest].index_copy_(0, self.slots, keys_and_values)
        self.lengths, self.longest = self.lengths + 1, self.longest + 1

    def keep(self, rows: Tensor) -> None:
        """Keep only `rows`, which must not contain duplicates."""
        self.slots, self.lengths = self.slots[rows], self.lengths[rows]

    def fork(self, parents: Tensor) -> None:
        """Replace the rows by copies of `parents`, each in a separate slot. Parents may repeat."""
        self.keep(parents)
        past = self.stored[: self.longest]
        past[:, : len(parents)] = past[:, self.slots]
        self.slots = torch.arange(len(parents), device=parents.device)


@dataclass
class DecoderCache:
    """The decoder's key-value caches, with one list entry per layer."""

    memory: list[KeysAndValues]  # For cross-attention, with one row per sentence.
    past: list[KeysAndValues]  # For self-attention, with one row per hypothesis.
