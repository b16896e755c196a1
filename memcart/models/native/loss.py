"""The output projection and label-smoothed cross-entropy, with their backward pass.

Logits are the largest tensor of a step. They exist here for one chunk of tokens at a time, and
each chunk's gradient is taken at once, so that nothing of their size is kept.
"""

import torch
from torch import Tensor

from memcart.models.native.operations import Operations, Smoothing


def chunks(tokens: int, device: torch.device) -> int:
    """In how many equal parts to take the logits: on a CPU, small enough for its cache."""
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
    """Take the gradient of the sum of each token's loss, as fairseq defines it, times its weight.

    The embedding's gradient is added to `to_embedding`.

    Returns:
        The gradient of `states`; and of each token, its loss and plain negative log-likelihood.
    """
    to_states, target_logits, log_normalisers = [], [], []
    count = chunks(len(states), states.device)
    parts = (tensor.tensor_split(count) for tensor in (states, target, weights))
    for part, wanted, weight in zip(*parts, strict=True):
        logits = ops.multiply(part, embedding.T)
        target_logits.append(logits.gather(1, wanted[:, None])[:, 0])
        errors, found = ops.smoothed_errors(logits, wanted, weight, smoothing)
        log_normalisers.append(found)
        to_states.append(ops.multiply(errors, embedding))
        ops.add_product(to_embedding, errors.T, part)

    # Summed over the vocabulary, -log p is size * log Z less the logits' sum, and neither needs
    # a further pass over the logits.
    log_z = torch.cat(log_normalisers)
    nll = log_z - torch.cat(target_logits)
    all_logits = states.float() @ embedding.sum(0, dtype=torch.float32)
    loss = smoothing.to_target * nll + smoothing.to_each * (len(embedding) * log_z - all_logits)
    return torch.cat(to_states), torch.stack([loss, nll])
