"""The operations of a layer as fused kernels, with their backward passes."""

from collections.abc import Sequence
from ctypes import Structure, c_float, c_int64, c_void_p
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from memcart.models.native.batches import Packed
from memcart.models.native.cache import KeysAndValues
from memcart.models.native.cpu.library import Library
from memcart.models.native.dropout import Dropout
from memcart.models.native.operations import Operations, Projected, Smoothing


class _Rows(Structure):
    _fields_ = (("data", c_void_p), ("stride", c_int64), ("bias", c_void_p))


class _Attention(Structure):
    _fields_ = (
        *((name, _Rows) for name in ("queries", "keys", "values")),
        *((name, c_void_p) for name in ("query_starts", "key_starts")),
        *((name, c_int64) for name in ("sentences", "heads", "head_width", "causal", "threads")),
    )


class _Mask(Structure):
    _fields_ = (("draws", c_void_p), ("threshold", c_int64), ("scale", c_float))


class FusedOperations(Operations):
    """Each overwrites the product that it is given, where that saves a pass over memory."""

    def __init__(self, library: Library, dropout: Dropout) -> None:
        super().__init__(dropout)
        self._library = library

    def attend(
        self, parts: Sequence[Projected], asking: Packed, asked: Packed, heads: int, causal: bool
    ) -> Tensor:
        tensors = (tensor for part in parts for tensor in part)
        mixed: Tensor = _Attend.apply(self._library, asking, asked, heads, causal, *tensors)
        return mixed

    def attend_cached(self, queries: Tensor, cache: KeysAndValues, heads: int) -> Tensor:
        count, width = queries.shape
        mixed, stored = queries.new_empty(count, width), cache.stored
        where = stored, *stored.stride()[:2], cache.slots, cache.lengths
        sizes = count, count // len(cache.slots), heads, width // heads
        self._library.call(
            "attend_cached", queries, queries.stride(0), *where, *sizes, mixed, _threads()
        )
        return mixed

    def rectify(self, projected: Projected) -> Tensor:
        rectified: Tensor = _Rectify.apply(self._library, *projected)
        return rectified

    def join(self, x: Tensor, projected: Projected) -> Tensor:
        joined: Tensor = _Join.apply(self._library, self.dropout, x.contiguous(), *projected)
        return joined

    def log_normalisers(self, logits: Tensor) -> Tensor:
        found = torch.empty(len(logits))
        self._library.call("log_normalisers", logits, *logits.shape, found, _threads())
        return found

    def argmax(self, logits: Tensor) -> Tensor:
        return torch.from_numpy(logits.float().numpy().argmax(1))  # torch's is not vectorised.

    def smoothed_errors(
        self, logits: Tensor, target: Tensor, weights: Tensor, smoothing: Smoothing
    ) -> tuple[Tensor, Tensor]:
        found, shares = torch.empty(len(logits)), map(float, smoothing)
        self._library.call(
            "smoothed_errors", logits, *logits.shape, target, weights, *shares, found, _threads()
        )
        return logits, found


def _threads() -> int:
    return torch.get_num_threads()


def _side_by_side(products: Sequence[Tensor], biases: Sequence[Tensor], width: int) -> list[_Rows]:
    """The queries, keys and values that lie in `products`."""
    return [
        _Rows(
            product.data_ptr() + left * product.element_size(),
            product.stride(0),
            bias.data_ptr() + left * bias.element_size(),
        )
        for product, bias in zip(products, biases, strict=True)
        for left in range(0, len(bias), width)
    ]


def _for_real_tokens(like: Tensor, width: int, sentences: Packed) -> Tensor:
    """To be written by a kernel, which leaves the filler alone."""
    made = like.new_empty(len(like), width)
    if sentences.count < len(like):
        made[sentences.count :] = 0
    return made


class _Attend(Function):
    @staticmethod
    def forward(
        ctx: Any,
        library: Library,
        asking: Packed,
        asked: Packed,
        heads: int,
        causal: bool,
        *parts: Tensor,
    ) -> Tensor:
        products, biases = parts[::2], [bias.float() for bias in parts[1::2]]
        width = sum(map(len, biases)) // 3
        starts = asking.starts.data_ptr(), asked.starts.data_ptr()
        sizes = len(asking.starts) - 1, heads, width // heads, causal, _threads()
        attention = _Attention(*_side_by_side(products, biases, width), *starts, *sizes)
        mixed = _for_real_tokens(products[0], width, asking)
        library.call("attend", attention, _Rows(mixed.data_ptr(), width))
        ctx.save_for_backward(*products)
        ctx.kept = library, attention, biases, (asking, asked)  # `attention` points into the rest.
        return mixed

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        library, attention, biases, sentences = ctx.kept
        gradient, width = gradient.contiguous(), gradient.shape[1]
        to_products = [
            _for_real_tokens(product, product.shape[1], own)
            for product, own in zip(ctx.saved_tensors, sentences, strict=False)
        ]
        to_biases = [torch.zeros_like(bias) for bias in biases]
        results = _side_by_side(to_products, to_biases, width)
        library.call("attend_backward", attention, _Rows(gradient.data_ptr(), width), *results)
        pairs = zip(to_products, to_biases, strict=True)
        return *[None] * 5, *(tensor for pair in pairs for tensor in pair)


class _Rectify(Function):
    @staticmethod
    def forward(ctx: Any, library: Library, product: Tensor, bias: Tensor) -> Tensor:
        library.call("rectify", product, bias.float(), *product.shape)
        ctx.library = library
        ctx.mark_dirty(product)
        ctx.save_for_backward(product)
        return product

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor]:
        """The result has one user, a matrix multiply, so its gradient is ours to overwrite."""
        gradient, to_bias = gradient.contiguous(), torch.zeros(gradient.shape[1])
        ctx.library.call("rectify_backward", gradient, *ctx.saved_tensors, to_bias, *gradient.shape)
        return None, gradient, to_bias


class _Join(Function):
    @staticmethod
    def forward(
        ctx: Any, library: Library, dropout: Dropout, x: Tensor, product: Tensor, bias: Tensor
    ) -> Tensor:
        draws = dropout.draw(x.numel()) if dropout.rate else None
        address = None if draws is None else draws.ctypes.data
        mask = _Mask(address, dropout.threshold, 1 / (1 - dropout.rate))
        library.call("join", x, product, bias.float(), mask, *x.shape)
        ctx.kept = library, mask, draws
        ctx.mark_dirty(product)
        return product

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, Tensor, Tensor, Tensor]:
        library, mask, _ = ctx.kept
        gradient = gradient.contiguous()
        to_product, to_bias = torch.empty_like(gradient), torch.zeros(gradient.shape[1])
        library.call("join_backward", gradient, to_product, to_bias, mask, *gradient.shape)
        return None, None, gradient, to_product, to_bias
