"""Wrappers that expose the CPU kernels as autograd functions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from memcart.models.native.batches import Packed
from memcart.models.native.cpu.library import Library
from memcart.models.native.cpu.structs import Attention, Mask, Matrix, Rows
from memcart.models.native.dropout import Dropout


def _matrix(x: Tensor) -> Matrix:
    return Matrix(x.data_ptr(), *x.shape, *x.stride())


def pack(library: Library, b: Tensor) -> Tensor:
    """Copy the matrix `b` into the memory layout that the multiplication kernel reads."""
    packed = torch.empty(b.shape[0] * (b.shape[1] + 64))
    library.call("pack_whole", _matrix(b), packed)
    return packed


def multiply(library: Library, a: Tensor, b: Tensor, packed: Tensor | None = None) -> Tensor:
    """Return `a @ b`. `packed` is the result of `pack` for `b`, if that is available."""
    result = a.new_empty(a.shape[0], b.shape[1])
    library.call("multiply", _matrix(a), _matrix(b), packed, _matrix(result))
    return result


def add_product(library: Library, total: Tensor, a: Tensor, b: Tensor) -> None:
    """Add `a @ b` to `total` in place."""
    library.call("add_product", _matrix(a), _matrix(b), _matrix(total))


class Project(Function):
    """A linear projection that adds the weight's gradient to `to_weight`, bypassing autograd."""

    @staticmethod
    def forward(ctx: Any, library: Library, x: Tensor, weight: Tensor, to_weight: Tensor) -> Tensor:
        ctx.kept = library, weight, to_weight
        ctx.save_for_backward(x)
        return multiply(library, x, weight.T)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, None, None]:
        (library, weight, to_weight), gradient = ctx.kept, gradient.contiguous()
        add_product(library, to_weight, gradient.T, *ctx.saved_tensors)
        return None, multiply(library, gradient, weight), None, None


class Normalise(Function):
    """Layer normalisation."""

    @staticmethod
    def forward(
        ctx: Any, library: Library, x: Tensor, weight: Tensor, bias: Tensor, epsilon: float
    ) -> Tensor:
        normal, moments = torch.empty_like(x), torch.empty(x.shape[0], 2)
        library.call("normalise", x, weight, bias, epsilon, normal, moments, *x.shape)
        ctx.library = library
        ctx.save_for_backward(x, weight, moments)
        return normal

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        gradient = gradient.contiguous()
        results = torch.empty_like(gradient), *torch.zeros(2, gradient.shape[1])
        inputs = gradient, *ctx.saved_tensors
        ctx.library.call("normalise_backward", *inputs, *results, *gradient.shape)
        return None, *results, None


class Attend(Function):
    """Multi-head attention over packed sentences, fused with the addition of the biases."""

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
        sizes = len(asking.starts) - 1, heads, width // heads, causal, torch.get_num_threads()
        attention = Attention(*_side_by_side(products, biases, width), *starts, *sizes)
        mixed = _for_real_tokens(products[0], width, asking)
        library.call("attend", attention, Rows(mixed.data_ptr(), width))
        ctx.save_for_backward(*products)
        # `attention` holds pointers into the other objects, so they must stay alive.
        ctx.kept = library, attention, biases, (asking, asked)
        return mixed

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        library, attention, biases, sentences = ctx.kept
        gradient, width = gradient.contiguous(), gradient.shape[1]
        to_products = [
            _for_real_tokens(product, product.shape[1], packed)
            for product, packed in zip(ctx.saved_tensors, sentences, strict=False)
        ]
        to_biases = [torch.zeros_like(bias) for bias in biases]
        results = _side_by_side(to_products, to_biases, width)
        library.call("attend_backward", attention, Rows(gradient.data_ptr(), width), *results)
        pairs = zip(to_products, to_biases, strict=True)
        return *[None] * 5, *(tensor for pair in pairs for tensor in pair)


def _side_by_side(products: Sequence[Tensor], biases: Sequence[Tensor], width: int) -> list[Rows]:
    """Return pointers to the queries, keys and values that lie side by side in `products`."""
    return [
        Rows(
            product.data_ptr() + left * product.element_size(),
            product.stride(0),
            bias.data_ptr() + left * bias.element_size(),
        )
        for product, bias in zip(products, biases, strict=True)
        for left in range(0, len(bias), width)
    ]


def _for_real_tokens(like: Tensor, width: int, sentences: Packed) -> Tensor:
    """Allocate a kernel's output, with zeros in the filler rows, which kernels do not write."""
    output = like.new_empty(len(like), width)
    if sentences.count < len(like):
        output[sentences.count :] = 0
    return output


class Rectify(Function):
    """The addition of a bias followed by ReLU, in place."""

    @staticmethod
    def forward(ctx: Any, library: Library, product: Tensor, bias: Tensor) -> Tensor:
        library.call("rectify", product, bias.float(), *product.shape)
        ctx.library = library
        ctx.mark_dirty(product)
        ctx.save_for_backward(product)
        return product

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor]:
        """Compute the gradient in place.

        That is safe because the output's only consumer is a matrix multiplication.
        """
        gradient, to_bias = gradient.contiguous(), torch.zeros(gradient.shape[1])
        ctx.library.call("rectify_backward", gradient, *ctx.saved_tensors, to_bias, *gradient.shape)
        return None, gradient, to_bias


class Join(Function):
    """The addition of a bias, dropout and the residual connection, which overwrites `product`."""

    @staticmethod
    def forward(
        ctx: Any, library: Library, dropout: Dropout, x: Tensor, product: Tensor, bias: Tensor
    ) -> Tensor:
        draws = dropout.draw(x.numel()) if dropout.rate else None
        address = None if draws is None else draws.ctypes.data
        mask = Mask(address, dropout.threshold, 1 / (1 - dropout.rate))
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
