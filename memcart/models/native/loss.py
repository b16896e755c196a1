"""The output projection and label-smoothed cross-entropy, fused.

Logits are the largest tensor of a step. They exist here for one chunk of tokens at a time, and
each chunk's gradient is taken at once, so that nothing of their size is kept for a backward pass.
"""

from typing import Any

import torch
from torch import Tensor


def chunk_tokens(device: torch.device) -> int:
    """How many tokens' logits to hold at once: few enough for a CPU's cache."""
    return 512 if device.type == "cpu" else 4096


def smoothed_loss(
    states: Tensor, embedding: Tensor, target: Tensor, smoothing: float
) -> tuple[Tensor, Tensor]:
    """The summed loss as fairseq defines it, and the summed plain negative log-likelihood.

    States beyond the end of `target` are filler, and count for nothing.
    """
    loss, nll = _SmoothedLoss.apply(states, embedding, target, smoothing)  # type: ignore[no-untyped-call]
    return loss, nll


class _SmoothedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, states: Tensor, embedding: Tensor, target: Tensor, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        size = len(embedding)
        to_each = smoothing / (size - 1)
        to_target = 1 - smoothing - to_each
        chunk = chunk_tokens(states.device)
        state_gradients, target_logits, target_probs = [], [], []
        embedding_gradient = torch.zeros_like(embedding, dtype=torch.float32)
        for part, wanted in zip(states.split(chunk), target[:, None].split(chunk), strict=True):
            logits = part @ embedding.T
            probs = logits.softmax(-1)
            target_logits.append(logits.gather(1, wanted))
            target_probs.append(probs.gather(1, wanted))
            errors = probs.scatter_(1, wanted, target_probs[-1] - to_target).sub_(to_each)
            errors[len(wanted) :] = 0
            state_gradients.append(errors @ embedding)
            embedding_gradient += errors.T @ part
        ctx.save_for_backward(torch.cat(state_gradients), embedding_gradient.to(embedding.dtype))

        # Summed over the vocabulary, -log p is size * log Z less the logits' sum, and neither
        # needs a further pass over the logits.
        nll = -torch.cat(target_probs).float().clamp_min(torch.finfo().tiny).log().sum()
        log_z = torch.cat(target_logits).float().sum() + nll
        all_logits = states[: len(target)].float().sum(0) @ embedding.sum(0, dtype=torch.float32)
        ctx.mark_non_differentiable(nll)
        return to_target * nll + to_each * (size * log_z - all_logits), nll

    @staticmethod
    def backward(ctx: Any, scale: Tensor, _: Tensor) -> tuple[Tensor, Tensor, None, None]:
        state_gradient, embedding_gradient = ctx.saved_tensors
        return state_gradient * scale, embedding_gradient * scale, None, None
