"""The operations of a transformer, in plain torch.

These are the reference implementations. A GPU runs them directly or compiled. A CPU replaces them
with the kernels in `cpu/` if it can build those.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from memcart.models.native.batches import Packed
from memcart.models.native.cache import KeysAndValues
from memcart.models.native.dropout import NO_DROPOUT, Dropout


class Projected(NamedTuple):
    """A linear layer's output without its bias, which the next operation adds."""

    product: Tensor
    bias: Tensor

    def whole(self) -> Tensor:
        """Add the bias to the product in place, and return the result."""
        return self.product.add_(self.bias)


class Smoothing(NamedTuple):
    """fairseq's smoothed label distribution.

    Every token gets the probability `to_each`, and the target gets `to_target` in addition.
    """

    to_each: float
    to_target: float

    @classmethod
    def of(cls, smoothing: float, size: int) -> Self:
        """Return the smoothed label for a `smoothing` rate and a vocabulary of `size` tokens."""
        to_each = smoothing / (size - 1)
        return cls(to_each, 1 - smoothing - to_each)


class Operations:
    """The operations that the layers are built from. Subclasses provide faster kernels."""

    def __init__(self, dropout: Dropout = NO_DROPOUT) -> None:
        self.dropout = dropout

    def take_over(self, sums: Mapping[Tensor, Tensor]) -> bool:
        """Return whether `project` will add each weight's gradient to `sums`, bypassing autograd.

        If so, this object can be used only for that training run from now on.
        """
        return False

    def token_multiple(self, dtype: torch.dtype) -> int:
        """Return the multiple to which a batch's number of tokens should be padded.

        A CPU recompiles its half-precision matrix multiplications for every new shape.
        """
        return 1 if dtype == torch.float32 else 32

    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        """Return `a @ b`, where `b` is one of the model's weight matrices or its transpose."""
        return _multiply(a, b)

    def add_product(self, total: Tensor, a: Tensor, b: Tensor) -> None:
        """Add `a @ b` to the fp32 tensor `total` in place."""
        if a.dtype == total.dtype:
            total.addmm_(a, b)
        else:
            total += _multiply(a, b)

    def project(self, linear: nn.Linear, x: Tensor) -> Projected:
        return Projected(self.multiply(x, linear.weight.T), linear.bias)

    def attend(
        self, parts: Sequence[Projected], asking: Packed, asked: Packed, heads: int, causal: bool
    ) -> Tensor:
        """Compute multi-head attention from the sentences `asking` to the sentences `asked`.

        `parts` holds either one projection with the queries, keys and values side by side, or one
        with the queries and another with the keys and values.
        """
        first = asking.to_grid(parts[0].whole())
        if len(parts) == 1:
            queries, keys, values = first.chunk(3, -1)
        else:
            queries, (keys, values) = first, asked.to_grid(parts[1].whole()).chunk(2, -1)
        visible = None if causal else asked.visible  # The causal mask also hides the padding.
        return asking.from_grid(_attend(queries, keys, values, heads, visible))

    def attend_cached(self, queries: Tensor, cache: KeysAndValues, heads: int) -> Tensor:
        """Attend from one token per hypothesis. Adjacent hypotheses may share a row of `cache`."""
        keys, values = cache.stored[: cache.longest, cache.slots].transpose(0, 1).chunk(2, -1)
        visible = torch.arange(cache.longest, device=keys.device) < cache.lengths[:, None]
        grid = queries.unflatten(0, (len(keys), -1))
        return _attend(grid, keys, values, heads, visible).flatten(0, 1)

    def rectify(self, projected: Projected) -> Tensor:
        """Add the bias and apply ReLU."""
        return projected.whole().relu_()

    def join(self, x: Tensor, projected: Projected) -> Tensor:
        """Add a sublayer's output, after dropout, to the residual stream `x`."""
        return x + self.dropout(projected.whole())

    def normalise(self, norm: nn.LayerNorm, x: Tensor) -> Tensor:
        return norm.forward(x)

    def log_normalisers(self, logits: Tensor) -> Tensor:
        """Return the fp32 log-sum-exp of each row, which turns logits into log-probabilities."""
        return logits.float().logsumexp(1)

    def argmax(self, logits: Tensor) -> Tensor:
        return logits.argmax(1)

    def smoothed_errors(
        self, logits: Tensor, target: Tensor, weights: Tensor, smoothing: Smoothing
    ) -> tuple[Tensor, Tensor]:
        """Return the gradient of the weighted loss at the logits, and their log-normalisers."""
        target, weights = target[:, None], weights[:, None]
        log_probs = logits.log_softmax(1, dtype=torch.float32)
        wanted = log_probs.gather(1, target)
        errors = log_probs.exp_().sub_(smoothing.to_each).mul_(weights).to(logits.dtype)
        at_target = (wanted.exp() - smoothing.to_each - smoothing.to_target) * weights
        errors.scatter_(1, target, at_target.to(logits.dtype))
        return errors, (logits.gather(1, target) - wanted)[:, 0]


def _multiply(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype == torch.float16 and a.is_cpu:  # torch's own product is many times slower there.
        return (a.float() @ b.float()).half()
    return a @ b


def _attend(
    queries: Tensor, keys: Tensor, values: Tensor, heads: int, visible: Tensor | None
) -> Tensor:
    """Compute attention on [sentences, length, width] grids, causally if `visible` is None."""
    # On sentence-sized matrices a CPU's half-precision backward pass is several times slower.
    dtype = torch.float32 if queries.device.type == "cpu" else queries.dtype
    q, k, v = (
        x.to(dtype).unflatten(-1, (heads, -1)).transpose(1, 2) for x in (queries, keys, values)
    )
    mask = None if visible is None else visible[:, None, None, :]
    mixed = F.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None)
    return mixed.transpose(1, 2).flatten(2).to(queries.dtype)
