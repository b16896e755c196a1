"""The encoder-decoder transformer: tied embeddings, sinusoidal positions, ReLU.

Positions, initialisation and the places of dropout follow fairseq's `transformer` with
`--share-all-embeddings`. Activations are packed, [tokens, width], everywhere but in attention.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from math import log, sqrt

import torch
from torch import Tensor, nn

from memcart.models.native.attention import (
    CrossAttention,
    KeysAndValues,
    SelfAttention,
    padding_mask,
)
from memcart.models.native.batches import Batch, Packed
from memcart.models.native.dropout import NO_DROPOUT, Dropout
from memcart.models.recipe import ModelRecipe

_FIRST_POSITION = 2  # fairseq counts from one past its padding id.


@lru_cache(maxsize=16)
def _sinusoids(length: int, width: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    half = width // 2
    rates = torch.exp(torch.arange(half) * -(log(10_000) / (half - 1)))
    angles = torch.arange(_FIRST_POSITION, _FIRST_POSITION + length)[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], dim=1).to(device, dtype)


class _Residual(nn.LayerNorm):
    """The skip connection around a sublayer, normalised before it or after."""

    def __init__(self, recipe: ModelRecipe) -> None:
        super().__init__(recipe.width)
        self._before = recipe.norm == "pre"

    def around(self, sublayer: Callable[[Tensor], Tensor], x: Tensor, dropout: Dropout) -> Tensor:
        if self._before:
            return x + dropout(sublayer(self.forward(x)))
        return self.forward(x + dropout(sublayer(x)))


def _feed_forward(recipe: ModelRecipe) -> nn.Module:
    return nn.Sequential(
        nn.Linear(recipe.width, recipe.feed_forward),
        nn.ReLU(inplace=True),
        nn.Linear(recipe.feed_forward, recipe.width),
    )


class _EncoderLayer(nn.Module):
    def __init__(self, recipe: ModelRecipe) -> None:
        super().__init__()
        self.attention = SelfAttention(recipe.width, recipe.heads)
        self.attention_norm = _Residual(recipe)
        self.feed_forward = _feed_forward(recipe)
        self.feed_forward_norm = _Residual(recipe)

    def forward(self, x: Tensor, source: Packed, mask: Tensor, dropout: Dropout) -> Tensor:
        x = self.attention_norm.around(lambda h: self.attention(h, source, mask), x, dropout)
        return self.feed_forward_norm.around(self.feed_forward, x, dropout)


class _DecoderLayer(nn.Module):
    def __init__(self, recipe: ModelRecipe) -> None:
        super().__init__()
        self.attention = SelfAttention(recipe.width, recipe.heads)
        self.attention_norm = _Residual(recipe)
        self.cross = CrossAttention(recipe.width, recipe.heads)
        self.cross_norm = _Residual(recipe)
        self.feed_forward = _feed_forward(recipe)
        self.feed_forward_norm = _Residual(recipe)

    def forward(
        self, x: Tensor, previous: Packed, memory: KeysAndValues, mask: Tensor, dropout: Dropout
    ) -> Tensor:
        x = self.attention_norm.around(lambda h: self.attention(h, previous, None), x, dropout)
        x = self.cross_norm.around(lambda h: self.cross(h, previous, memory, mask), x, dropout)
        return self.feed_forward_norm.around(self.feed_forward, x, dropout)

    def step(self, x: Tensor, past: KeysAndValues, memory: KeysAndValues, mask: Tensor) -> Tensor:
        x = self.attention_norm.around(lambda h: self.attention.step(h, past), x, NO_DROPOUT)
        x = self.cross_norm.around(lambda h: self.cross.step(h, memory, mask), x, NO_DROPOUT)
        return self.feed_forward_norm.around(self.feed_forward, x, NO_DROPOUT)


@dataclass
class Cache:
    """What decoding keeps between steps, a list entry per decoder layer."""

    memory: list[KeysAndValues]  # a row per sentence
    mask: Tensor  # a row per sentence
    past: list[KeysAndValues]  # a row per hypothesis

    def keep_sentences(self, rows: Tensor) -> None:
        self.memory = [layer.select(rows) for layer in self.memory]
        self.mask = self.mask.index_select(0, rows)

    def keep_hypotheses(self, rows: Tensor) -> None:
        self.past = [layer.select(rows) for layer in self.past]


class Transformer(nn.Module):
    def __init__(self, recipe: ModelRecipe, vocabulary_size: int) -> None:
        super().__init__()
        self.recipe = recipe
        self.embedding = nn.Parameter(
            torch.randn(vocabulary_size, recipe.width) / sqrt(recipe.width)
        )
        self._encoder = [_EncoderLayer(recipe) for _ in range(recipe.encoder_layers)]
        self._decoder = [_DecoderLayer(recipe) for _ in range(recipe.decoder_layers)]
        self.encoder, self.decoder = nn.ModuleList(self._encoder), nn.ModuleList(self._decoder)
        closing_norm = nn.LayerNorm if recipe.norm == "pre" else nn.Identity
        self.encoder_norm: nn.Module = closing_norm(recipe.width)
        self.decoder_norm: nn.Module = closing_norm(recipe.width)

    @property
    def device(self) -> torch.device:
        return self.embedding.device

    def forward(self, batch: Batch, dropout: Dropout = NO_DROPOUT) -> Tensor:
        """The decoder's state before each target token; times `embedding.T`, its logits."""
        memories, mask = self._encode(batch.source, dropout)
        previous = batch.previous
        x = dropout(self._embed(previous.tokens, previous.positions, previous.longest))
        for layer, memory in zip(self._decoder, memories, strict=True):
            x = layer(x, previous, memory, mask, dropout)
        states: Tensor = self.decoder_norm(x)
        return states

    def start(self, source: Packed, beam: int) -> Cache:
        """Encode `source`, ready to decode `beam` hypotheses per sentence."""
        memories, mask = self._encode(source, NO_DROPOUT)
        sentences, heads, _, head_width = memories[0].keys.shape
        empty = self.embedding.new_empty(sentences * beam, heads, 0, head_width)
        return Cache(memories, mask, [KeysAndValues(empty, empty) for _ in memories])

    def step(self, tokens: Tensor, cache: Cache) -> Tensor:
        """Feed one token per hypothesis; return the next one's log-probabilities."""
        position = cache.past[0].keys.shape[2]
        x = self._embed(tokens, position, position + 1)
        for layer, past, memory in zip(self._decoder, cache.past, cache.memory, strict=True):
            x = layer.step(x, past, memory, cache.mask)
        return self.log_probs(self.decoder_norm(x))

    def log_probs(self, states: Tensor) -> Tensor:
        return (states @ self.embedding.T).log_softmax(-1, dtype=torch.float32)

    def _encode(self, source: Packed, dropout: Dropout) -> tuple[list[KeysAndValues], Tensor]:
        mask = padding_mask(source)
        x = dropout(self._embed(source.tokens, source.positions, source.longest))
        for layer in self._encoder:
            x = layer(x, source, mask, dropout)
        x = self.encoder_norm(x)
        return [layer.cross.remember(x, source) for layer in self._decoder], mask

    def _embed(self, tokens: Tensor, positions: Tensor | int, longest: int) -> Tensor:
        width = self.recipe.width
        table = _sinusoids(1 << longest.bit_length(), width, self.device, self.embedding.dtype)
        words = nn.functional.embedding(tokens, self.embedding)
        return table[positions].add(words, alpha=sqrt(width))
