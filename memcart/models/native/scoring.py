"""Teacher-forced scoring: every point on a map rests on this."""

import numpy as np
import pyarrow as pa
import torch

from memcart.models.native.batches import Batch, Sentences, plan_batches
from memcart.models.native.loss import chunk_tokens
from memcart.models.native.transformer import Transformer


@torch.inference_mode()
def score(model: Transformer, pairs: pa.Table, batch_tokens: int) -> pa.Array:
    """The natural log-probability of each target token, EOS included, as a list per pair."""
    source, target = Sentences(pairs["source"]), Sentences(pairs["target"])
    log_probs = np.empty(target.offsets[-1], np.float32)
    chunk = chunk_tokens(model.device)
    for rows in plan_batches(source.lengths, target.lengths, batch_tokens):
        batch = Batch.build(source, target, rows, model.device)
        chunks = zip(model(batch).split(chunk), batch.target[:, None].split(chunk), strict=True)
        found = [model.log_probs(states).gather(1, wanted) for states, wanted in chunks]
        log_probs[target.places(rows)] = torch.cat(found).flatten().cpu().numpy()
    return pa.LargeListArray.from_arrays(target.offsets, log_probs)
