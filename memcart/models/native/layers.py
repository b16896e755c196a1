"""The layers of a transformer, initialised as fairseq's are. Activations are [tokens, width]."""

from collections.abc import Callable
from math import sqrt

from torch import Tensor, nn

from memcart.models.native.batches import Packed
from memcart.models.native.cache import KeysAndValues
from memcart.models.native.operations import Operations, Projected
from memcart.models.recipe import ModelRecipe


class _Attention(nn.Module):
    def __init__(self, recipe: ModelRecipe) -> None:
        super().__init__()
        self._width, self._heads = recipe.width, recipe.heads
        self.out = nn.Linear(recipe.width, recipe.width)
        nn.init.xavier_uniform_(self.out.weight)
        nn.init.zeros_(self.out.bias)

    def _projection(self, parts: int) -> nn.Linear:
        """Create one linear layer for `parts` of query, key and value, initialised separately."""
        linear = nn.Linear(self._width, parts * self._width)
        for weight in linear.weight.detach().chunk(parts):
            nn.init.xavier_uniform_(weight, gain=1 / sqrt(2))
        return linear


class _SelfAttention(_Attention):
    def __init__(self, recipe: ModelRecipe, causal: bool) -> None:
        super().__init__(recipe)
        self._causal = causal
        self.query_key_value = self._projection(3)

    def forward(self, x: Tensor, sentences: Packed, ops: Operations) -> Projected:
        parts = [ops.project(self.query_key_value, x)]
        mixed = ops.attend(parts, sentences, sentences, self._heads, self._causal)
        return ops.project(self.out, mixed)

    def step(self, x: Tensor, past: KeysAndValues, ops: Operations) -> Projected:
        """Attend from one new token per hypothesis, and add it to `past`."""
        projected = ops.project(self.query_key_value, x).whole()
        past.append(projected[:, self._width :])
        mixed = ops.attend_cached(projected[:, : self._width], past, self._heads)
        return ops.project(self.out, mixed)


class _CrossAttention(_Attention):
    def __init__(self, recipe: ModelRecipe) -> None:
        super().__init__(recipe)
        self.query = self._projection(1)
        self.key_value = self._projection(2)

    def forward(
        self, x: Tensor, target: Packed, encoded: Tensor, source: Packed, ops: Operations
    ) -> Projected:
        parts = [ops.project(self.query, x), ops.project(self.key_value, encoded)]
        return ops.project(self.out, ops.attend(parts, target, source, self._heads, False))

    def step(self, x: Tensor, memory: KeysAndValues, ops: Operations) -> Projected:
        queries = ops.project(self.query, x).whole()
        return ops.project(self.out, ops.attend_cached(queries, memory, self._heads))


class _FeedForward(nn.Module):
    def __init__(self, recipe: ModelRecipe) -> None:
        super().__init__()
        # Checkpoints name the two layers by their positions around the ReLU.
        self.add_module("0", nn.Linear(recipe.width, recipe.feed_forward))
        self.add_module("2", nn.Linear(recipe.feed_forward, recipe.width))

    def forward(self, x: Tensor, ops: Operations) -> Projected:
        widen, narrow = getattr(self, "0"), getattr(self, "2")
        return ops.project(narrow, ops.rectify(ops.project(widen, x)))


class _Residual(nn.LayerNorm):
    """A residual connection around a sublayer, with layer normalisation before or after it."""

    def __init__(self, recipe: ModelRecipe) -> None:
        super().__init__(recipe.width)
        self._before = recipe.norm == "pre"

    def wrap(self, sublayer: Callable[[Tensor], Projected], x: Tensor, ops: Operations) -> Tensor:
        if self._before:
            return ops.join(x, sublayer(ops.normalise(self, x)))
        return ops.normalise(self, ops.join(x, sublayer(x)))


class EncoderLayer(nn.Module):
    def __init__(self, recipe: ModelRecipe) -> None:
        super().__init__()
        self.attention = _SelfAttention(recipe, causal=False)
        self.attention_norm = _Residual(recipe)
        self.feed_forward = _FeedForward(recipe)
        self.feed_forward_norm = _Residual(recipe)

    def forward(self, x: Tensor, source: Packed, ops: Operations) -> Tensor:
        x = self.attention_norm.wrap(lambda h: self.attention(h, source, ops), x, ops)
        return self.feed_forward_norm.wrap(lambda h: self.feed_forward(h, ops), x, ops)


class DecoderLayer(nn.Module):
    def __init__(self, recipe: ModelRecipe) -> None:
        super().__init__()
        self.attention = _SelfAttention(recipe, causal=True)
        self.attention_norm = _Residual(recipe)
        self.cross = _CrossAttention(recipe)
        self.cross_norm = _Residual(recipe)
        self.feed_forward = _FeedForward(recipe)
        self.feed_forward_norm = _Residual(recipe)

    def forward(
        self, x: Tensor, target: Packed, encoded: Tensor, source: Packed, ops: Operations
    ) -> Tensor:
        x = self.attention_norm.wrap(lambda h: self.attention(h, target, ops), x, ops)
        x = self.cross_norm.wrap(lambda h: self.cross(h, target, encoded, source, ops), x, ops)
        return self.feed_forward_norm.wrap(lambda h: self.feed_forward(h, ops), x, ops)

    def step(
        self, x: Tensor, past: KeysAndValues, memory: KeysAndValues, ops: Operations
    ) -> Tensor:
        x = self.attention_norm.wrap(lambda h: self.attention.step(h, past, ops), x, ops)
        x = self.cross_norm.wrap(lambda h: self.cross.step(h, memory, ops), x, ops)
        return self.feed_forward_norm.wrap(lambda h: self.feed_forward(h, ops), x, ops)
