"""Multi-head attention over packed sentences, and its cached form for decoding."""

from dataclasses import dataclass
from math import sqrt
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from memcart.models.native.batches import Packed


def padding_mask(sentences: Packed) -> Tensor:
    """What to add to attention logits to hide padding: [sentences, 1, 1, longest]."""
    return torch.where(sentences.is_real, 0.0, -torch.inf)[:, None, None, :]


@dataclass
class KeysAndValues:
    """Two tensors of [sentences, heads, length, head width]."""

    keys: Tensor
    values: Tensor

    def select(self, rows: Tensor) -> Self:
        return type(self)(self.keys.index_select(0, rows), self.values.index_select(0, rows))

    def append(self, keys: Tensor, values: Tensor) -> None:
        self.keys = torch.cat([self.keys, keys], dim=2)
        self.values = torch.cat([self.values, values], dim=2)


class _Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self._width, self._heads = width, heads
        self.out = nn.Linear(width, width)
        nn.init.xavier_uniform_(self.out.weight)
        nn.init.zeros_(self.out.bias)

    def _projection(self, parts: int) -> nn.Linear:
        """Several of query, key and value as one multiply, each initialised as on its own."""
        linear = nn.Linear(self._width, parts * self._width)
        for weight in linear.weight.detach().chunk(parts):
            nn.init.xavier_uniform_(weight, gain=1 / sqrt(2))
        return linear

    def _split(self, grid: Tensor) -> list[Tensor]:
        """[sentences, length, parts * width] to parts of [sentences, heads, length, head width]."""
        parts = grid.unflatten(-1, (-1, self._heads, self._width // self._heads)).unbind(2)
        return [part.transpose(1, 2) for part in parts]


def _attend(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, causal: bool = False
) -> Tensor:
    dtype = queries.dtype
    if queries.device.type == "cpu":
        # On sentence-sized matrices the CPU's bf16 backward pass is several times slower.
        queries, keys, values = queries.float(), keys.float(), values.float()
    mask = None if mask is None else mask.to(queries.dtype)
    mixed = F.scaled_dot_product_attention(queries, keys, values, mask, is_causal=causal)
    return mixed.transpose(1, 2).flatten(2).to(dtype)


class SelfAttention(_Attention):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads)
        self.query_key_value = self._projection(3)

    def forward(self, x: Tensor, sentences: Packed, mask: Tensor | None) -> Tensor:
        """Without a mask, attention is causal, which hides the padding on the right as well."""
        queries, keys, values = self._split(sentences.to_grid(self.query_key_value(x)))
        mixed = _attend(queries, keys, values, mask, causal=mask is None)
        out: Tensor = self.out(sentences.from_grid(mixed))
        return out

    def step(self, x: Tensor, past: KeysAndValues) -> Tensor:
        """Attend from one new token per hypothesis, and add it to `past`."""
        queries, keys, values = self._split(self.query_key_value(x)[:, None])
        past.append(keys, values)
        out: Tensor = self.out(_attend(queries, past.keys, past.values, None)[:, 0])
        return out


class CrossAttention(_Attention):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads)
        self.query = self._projection(1)
        self.key_value = self._projection(2)

    def remember(self, encoded: Tensor, source: Packed) -> KeysAndValues:
        return KeysAndValues(*self._split(source.to_grid(self.key_value(encoded))))

    def forward(self, x: Tensor, sentences: Packed, memory: KeysAndValues, mask: Tensor) -> Tensor:
        (queries,) = self._split(sentences.to_grid(self.query(x)))
        out: Tensor = self.out(
            sentences.from_grid(_attend(queries, memory.keys, memory.values, mask))
        )
        return out

    def step(self, x: Tensor, memory: KeysAndValues, mask: Tensor) -> Tensor:
        """A sentence's hypotheses are adjacent in `x`, and share its one copy of `memory`."""
        (queries,) = self._split(self.query(x).unflatten(0, (len(mask), -1)))
        out: Tensor = self.out(_attend(queries, memory.keys, memory.values, mask).flatten(0, 1))
        return out
