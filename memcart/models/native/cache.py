"""The keys and values that decoding keeps between steps."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from memcart.models.native.batches import Packed


@dataclass
class KeysAndValues:
    """Of one attention. A row that ends gives up its slot, and nothing is moved."""

    stored: Tensor  # [positions, slots, 2 * width]
    slots: Tensor  # of each open row
    lengths: Tensor  # of each open row
    longest: int

    @classmethod
    def of_source(cls, packed: Tensor, source: Packed) -> Self:
        slots = torch.arange(len(source.lengths), device=packed.device)
        return cls(source.to_grid(packed).transpose(0, 1), slots, source.lengths, source.longest)

    @classmethod
    def empty(cls, like: Tensor, rows: int, positions: int) -> Self:
        slots = torch.arange(rows, device=like.device)
        return cls(like.new_empty(positions, rows, like.shape[-1]), slots, 0 * slots, 0)

    def append(self, keys_and_values: Tensor) -> None:
        self.stored[self.longest].index_copy_(0, self.slots, keys_and_values)
        self.lengths, self.longest = self.lengths + 1, self.longest + 1

    def keep(self, rows: Tensor) -> None:
        """No row may be named twice."""
        self.slots, self.lengths = self.slots[rows], self.lengths[rows]

    def fork(self, parents: Tensor) -> None:
        """Each of `parents` gets a slot of its own, with a copy of its past."""
        self.keep(parents)
        past = self.stored[: self.longest]
        past[:, : len(parents)] = past[:, self.slots]
        self.slots = torch.arange(len(parents), device=parents.device)


@dataclass
class Cache:
    """An entry per decoder layer."""

    memory: list[KeysAndValues]  # a row per sentence
    past: list[KeysAndValues]  # a row per hypothesis
