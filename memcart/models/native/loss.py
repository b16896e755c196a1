"""The output projection and label-smoothed cross-entropy, with their backward pass.

The logits are the largest tensor of a step. They are computed for one chunk of tokens at a time,
and each chunk's gradient is computed immediately, so that no tensor of their full size is kept.
"""

import torch
from torch import Tensor

from memcart.models.native.operations import Operations, Smoothing


def chunks(tokens: int, device: torch.device) -> int:
    """Return the number of equal chunks to compute logits in. On a CPU, a chunk fits the cache."""
    return -(-tokens // (512 if device.type == "cpu" else 4096))


@torch.no_grad()
def smoothed_loss(
    states: Tensor,
    embedding: Tensor,
    target: Tensor,
    weights: Tensor,
    smoothing: Smoothing,
    to_embedding: Tensor,
    ops: Operations,
) -> tuple[Tensor, Tensor]:
    """Compute fairseq's label-smoothed loss per token, and the gradient of its weighted sum.

    The embedding's gradient is added to `to_embedding`.

    Returns:
        The gradient of `states`, and a [2, tokens] tensor of each token's loss and unsmoothed
        negative log-likelihood.
    """
    to_states, target_logits, log_normalisers = [], [], []
    count = chunks(len(states), states.device)
    parts = (tensor.tensor_split(count) for tensor in (states, target, weights))
    for part, wanted, weight in zip(*parts, strict=True):
        logits = ops.multiply(part, embedding.T)
        target_logits.append(logits.gather(1, wanted[:, None])[:, 0])
        errors, part_normalisers = ops.smoothed_errors(logits, wanted, weight, smoothing)
        log_normalisers.append(part_normalisers)
        to_states.append(ops.multiply(errors, embedding))
        ops.add_product(to_embedding, errors.T, part)

    # The sum of -log p over the vocabulary is size * log Z minus the sum of the logits. Neither
    # term needs another pass over the logits.
    log_z = torch.cat(log_normalisers)
    nll = log_z - torch.cat(target_logits)
    all_logits = states.float() @ embedding.sum(0, dtype=torch.float32)
    loss = smoothing.to_target * nll + smoothing.to_each * (len(embedding) * log_z - all_logits)
    return torch.cat(to_states), torch.stack([loss, nll])
