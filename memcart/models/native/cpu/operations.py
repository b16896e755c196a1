"""The operations of a transformer as fused kernels."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from memcart.models.native.batches import Packed
from memcart.models.native.cache import KeysAndValues
from memcart.models.native.cpu.functions import (
    Attend,
    Join,
    Normalise,
    Project,
    Rectify,
    add_product,
    multiply,
    pack,
)
from memcart.models.native.cpu.library import Library
from memcart.models.native.cpu.structs import Cached
from memcart.models.native.dropout import Dropout
from memcart.models.native.operations import Operations, Projected, Smoothing


class FusedOperations(Operations):
    """Operations that run as fused CPU kernels.

    An operation overwrites the product that it is given if that saves a pass over memory.
    """

    def __init__(self, library: Library, dropout: Dropout) -> None:
        super().__init__(dropout)
        self._library, self._threads = library, torch.get_num_threads()

    def attend(
        self, parts: Sequence[Projected], asking: Packed, asked: Packed, heads: int, causal: bool
    ) -> Tensor:
        tensors = (tensor for part in parts for tensor in part)
        mixed: Tensor = Attend.apply(self._library, asking, asked, heads, causal, *tensors)
        return mixed

    def attend_cached(self, queries: Tensor, cache: KeysAndValues, heads: int) -> Tensor:
        (count, width), stored, rows = queries.shape, cache.stored, len(cache.slots)
        lists = cache.slots.data_ptr(), cache.lengths.data_ptr()
        cached = Cached(
            stored.data_ptr(), *stored.stride()[:2], *lists, rows, heads, width // heads
        )
        mixed, layout = queries.new_empty(count, width), (queries.stride(0), count // rows)
        self._library.call("attend_cached", queries, *layout, cached, mixed, self._threads)
        return mixed

    def rectify(self, projected: Projected) -> Tensor:
        rectified: Tensor = Rectify.apply(self._library, *projected)
        return rectified

    def join(self, x: Tensor, projected: Projected) -> Tensor:
        joined: Tensor = Join.apply(self._library, self.dropout, x.contiguous(), *projected)
        return joined

    def normalise(self, norm: nn.LayerNorm, x: Tensor) -> Tensor:
        normal: Tensor = Normalise.apply(self._library, x, norm.weight, norm.bias, norm.eps)
        return normal

    def log_normalisers(self, logits: Tensor) -> Tensor:
        normalisers = torch.empty(len(logits))
        self._library.call("log_normalisers", logits, *logits.shape, normalisers, self._threads)
        return normalisers

    def argmax(self, logits: Tensor) -> Tensor:
        # torch's argmax is not vectorised.
        return torch.from_numpy(logits.float().numpy().argmax(1))

    def smoothed_errors(
        self, logits: Tensor, target: Tensor, weights: Tensor, smoothing: Smoothing
    ) -> tuple[Tensor, Tensor]:
        normalisers, shares = torch.empty(len(logits)), map(float, smoothing)
        self._library.call(
            "smoothed_errors",
            logits,
            *logits.shape,
            target,
            weights,
            *shares,
            normalisers,
            self._threads,
        )
        return logits, normalisers


class OneThreadOperations(FusedOperations):
    """Fused operations that also use memcart's single-threaded matrix multiplication."""

    def __init__(self, library: Library, dropout: Dropout) -> None:
        super().__init__(library, dropout)
        self._packed: dict[int, Tensor] = {}
        self._sums: Mapping[Tensor, Tensor] = {}

    def take_over(self, sums: Mapping[Tensor, Tensor]) -> bool:
        self._sums = sums
        return True

    def token_multiple(self, dtype: torch.dtype) -> int:
        return 1

    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        packed = None
        if not self._sums and (packed := self._packed.get(b.data_ptr())) is None:
            # Outside training the weights do not change, so their packed copies can be cached.
            packed = self._packed[b.data_ptr()] = pack(self._library, b)
        return multiply(self._library, a, b, packed)

    def project(self, linear: nn.Linear, x: Tensor) -> Projected:
        if not self._sums:
            return super().project(linear, x)
        weight = linear.weight
        product = Project.apply(self._library, x, weight.detach(), self._sums[weight])
        return Projected(product, linear.bias)

    def add_product(self, total: Tensor, a: Tensor, b: Tensor) -> None:
        add_product(self._library, total, a, b)
