"""The forward and backward pass over a batch, including the label-smoothed loss.

The logits are the largest tensor of a step. They are computed for one chunk of tokens at a time,
and each chunk's gradient is computed immediately, so that no tensor of their full size is kept.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from memcart.models.native.batches import (
    Indices,
    PackedBatch,
    Sentences,
    Shape,
    cover_sides,
    smallest_shape,
)
from memcart.models.native.operations import Operations, Smoothing
from memcart.models.native.optimiser import Optimiser
from memcart.models.native.transformer import Transformer


class GradientAccumulator:
    """An object that computes each batch's gradient and adds it to those in `optimiser`."""

    def __init__(
        self,
        model: Transformer,
        optimiser: Optimiser,
        source: Sentences,
        target: Sentences,
        smoothing: float,
        ops: Operations,
    ) -> None:
        self.model, self.optimiser, self.ops = model, optimiser, ops
        self._source, self._target = source, target
        self._smoothing = Smoothing.of(smoothing, len(model.embedding))
        others = [p for p in model.parameters() if p is not model.embedding]
        ops_sum_gradients = ops.take_over(
            {p: optimiser.gradient_of(p) for p in others if p.ndim == 2}
        )
        self._autograd_parameters = [p for p in others if not (ops_sum_gradients and p.ndim == 2)]

    def shape(self, rows: Indices) -> Shape:
        """Return the smallest shape that holds `rows` and suits the operations."""
        multiple = self.ops.token_multiple(self.model.embedding.dtype)
        shape = smallest_shape(self._source.lengths[rows], self._target.lengths[rows], multiple)
        if self.model.device.type == "cpu":
            return shape
        # Compiled attention is specialised on whether lengths are multiples of 8, as in graphs.
        return cover_sides([shape[0]]), cover_sides([shape[1]])

    def batch(self, rows: Indices, shape: Shape) -> PackedBatch:
        return PackedBatch.build(self._source, self._target, rows, shape, self.model.device)

    def tokens(self, update: Sequence[Indices]) -> int:
        """Return the number of target tokens in the batches of `update`."""
        return sum(int(self._target.lengths[rows].sum()) for rows in update)

    def accumulate_rows(self, rows: Indices, weight: Tensor) -> Tensor:
        """Build a batch from `rows`, and pass it to `accumulate_batch`."""
        return self.accumulate_batch(self.batch(rows, self.shape(rows)), weight)

    def accumulate_batch(self, batch: PackedBatch, weight: Tensor) -> Tensor:
        """Accumulate the gradient of the summed loss times `weight`.

        Return the summed loss and NLL. The embedding is kept out of autograd, which would create a
        dense gradient for each use of it.
        """
        model, optimiser, is_token = self.model, self.optimiser, batch.previous.is_token
        embedding, embedding_gradient = (
            model.embedding.detach(),
            optimiser.gradient_of(model.embedding),
        )
        tokens = batch.source.tokens, batch.previous.tokens
        words = [embedding.index_select(0, side).requires_grad_() for side in tokens]
        states = model.forward_embedded(words[0], words[1], batch, self.ops)
        weights = is_token * weight
        states_gradient, losses = smoothed_loss(
            states, embedding, batch.target, weights, self._smoothing, embedding_gradient, self.ops
        )
        gradients = torch.autograd.grad(
            states, [*words, *self._autograd_parameters], states_gradient
        )
        for side, gradient in zip(tokens, gradients[:2], strict=True):
            embedding_gradient.index_add_(0, side, gradient.float())
        optimiser.add(self._autograd_parameters, gradients[2:])
        return (losses * is_token).sum(1)


def count_chunks(tokens: int, device: torch.device) -> int:
    """Return the number of equal chunks to compute logits in. On a CPU, a chunk fits the cache."""
    return -(-tokens // (512 if device.type == "cpu" else 4096))


@torch.no_grad()
def smoothed_loss(
    states: Tensor,
    embedding: Tensor,
    target: Tensor,
    weights: Tensor,
    smoothing: Smoothing,
    embedding_gradient: Tensor,
    ops: Operations,
) -> tuple[Tensor, Tensor]:
    """Compute fairseq's label-smoothed loss per token, and the gradient of its weighted sum.

    The embedding's gradient is added to `embedding_gradient`.

    Returns:
        The gradient of `states`, and a [2, tokens] tensor of each token's loss and unsmoothed
        negative log-likelihood.
    """
    states_gradient, target_logits, log_normalisers = [], [], []
    count = count_chunks(len(states), states.device)
    parts = (tensor.tensor_split(count) for tensor in (states, target, weights))
    for part, part_target, weight in zip(*parts, strict=True):
        logits = ops.multiply(part, embedding.T)
        target_logits.append(logits.gather(1, part_target[:, None])[:, 0])
        errors, part_normalisers = ops.smoothed_errors(logits, part_target, weight, smoothing)
        log_normalisers.append(part_normalisers)
        states_gradient.append(ops.multiply(errors, embedding))
        ops.add_product(embedding_gradient, errors.T, part)

    # The sum of -log p over the vocabulary is size * log Z minus the sum of the logits. Neither
    # term needs another pass over the logits.
    log_z = torch.cat(log_normalisers)
    nll = log_z - torch.cat(target_logits)
    all_logits = states.float() @ embedding.sum(0, dtype=torch.float32)
    loss = smoothing.to_target * nll + smoothing.to_each * (len(embedding) * log_z - all_logits)
    return torch.cat(states_gradient), torch.stack([loss, nll])
