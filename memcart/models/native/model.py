"""A loaded native model, and teacher-forced scoring."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from memcart.models.backend import Hardware, Precision
from memcart.models.device import DTYPES, claim, retry_in_parts
from memcart.models.lengths import USUAL_LIMIT, Limit
from memcart.models.native.batches import PackedBatch, Sentences, plan_batches, smallest_shape
from memcart.models.native.decoding import generate
from memcart.models.native.gradients import count_chunks
from memcart.models.native.operations import Operations
from memcart.models.native.speed import operations_for
from memcart.models.native.transformer import Transformer

T = TypeVar("T")


_MAX_PARTS = 256


@dataclass(frozen=True)
class NativeModel:
    """A loaded native transformer that implements the `Model` protocol."""

    transformer: Transformer
    batch_tokens: int
    limit: Limit = USUAL_LIMIT

    @classmethod
    def on(cls, hardware: Hardware, transformer: Transformer) -> Self:
        """Move `transformer` to `hardware`, and choose a batch size for that device."""
        device = claim(hardware)
        return cls(transformer.to(device), 2048 if device.type == "cpu" else 16_384)

    def in_precision(self, precision: Precision) -> Self:
        """Convert the transformer to `precision` in place, and return a model that uses it.

        Maps are scored in fp32, because in a lower precision a score depends on its batch.
        """
        return replace(self, transformer=self.transformer.to(DTYPES[precision]))

    def score(self, pairs: pa.Table) -> pa.Array:
        model, ops = self.transformer, operations_for(self.transformer)
        return self._run_within_memory(lambda tokens: score(model, pairs, tokens, ops))

    def generate(self, pairs: pa.Table, beam: int = 1) -> pa.Table:
        model, ops = self.transformer, operations_for(self.transformer)
        return self._run_within_memory(
            lambda n: generate(model, pairs, beam, 2 * n, self.limit, ops)
        )

    def _run_within_memory(self, work: Callable[[int], T]) -> T:
        """Call `work` with a batch size in tokens, halving it until the batches fit in memory."""
        return retry_in_parts(lambda parts: work(self.batch_tokens // parts), 1, _MAX_PARTS)[0]


@torch.inference_mode()
def score(model: Transformer, pairs: pa.Table, batch_tokens: int, ops: Operations) -> pa.Array:
    """Return the natural log-probability of each target token and of EOS, as a list per pair."""
    source, target = Sentences(pairs["source"]), Sentences(pairs["target"])
    log_probs = np.empty(target.offsets[-1], np.float32)
    multiple = ops.token_multiple(model.embedding.dtype)
    for rows in plan_batches(source.lengths, target.lengths, batch_tokens):
        shape = smallest_shape(source.lengths[rows], target.lengths[rows], multiple)
        batch = PackedBatch.build(source, target, rows, shape, model.device)
        count = count_chunks(len(batch.target), model.device)
        parts = model(batch, ops).tensor_split(count), batch.target.tensor_split(count)
        per_chunk = [
            _log_probs(model.logits(states, ops), targets, ops)
            for states, targets in zip(*parts, strict=True)
        ]
        log_probs[target.token_indices(rows)] = (
            torch.cat(per_chunk)[: batch.previous.count].cpu().numpy()
        )
    return pa.LargeListArray.from_arrays(target.offsets, log_probs)


def _log_probs(logits: Tensor, targets: Tensor, ops: Operations) -> Tensor:
    return logits.gather(1, targets[:, None])[:, 0] - ops.log_normalisers(logits)
