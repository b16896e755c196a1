"""Teacher-forced scoring, from which every point on a map is computed."""

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from memcart.models.native.batches import Batch, Sentences, plan_batches
from memcart.models.native.loss import chunks
from memcart.models.native.operations import Operations
from memcart.models.native.shapes import snug
from memcart.models.native.transformer import Transformer


@torch.inference_mode()
def score(model: Transformer, pairs: pa.Table, batch_tokens: int, ops: Operations) -> pa.Array:
    """Return the natural log-probability of each target token and of EOS, as a list per pair."""
    source, target = Sentences(pairs["source"]), Sentences(pairs["target"])
    log_probs = np.empty(target.offsets[-1], np.float32)
    multiple = ops.token_multiple(model.embedding.dtype)
    for rows in plan_batches(source.lengths, target.lengths, batch_tokens):
        shape = snug(source.lengths[rows], target.lengths[rows], multiple)
        batch = Batch.build(source, target, rows, shape, model.device)
        count = chunks(len(batch.target), model.device)
        parts = model(batch, ops).tensor_split(count), batch.target.tensor_split(count)
        per_chunk = [
            _log_probs(model.logits(states, ops), wanted, ops)
            for states, wanted in zip(*parts, strict=True)
        ]
        log_probs[target.places(rows)] = torch.cat(per_chunk)[: batch.previous.count].cpu().numpy()
    return pa.LargeListArray.from_arrays(target.offsets, log_probs)


def _log_probs(logits: Tensor, wanted: Tensor, ops: Operations) -> Tensor:
    return logits.gather(1, wanted[:, None])[:, 0] - ops.log_normalisers(logits)
