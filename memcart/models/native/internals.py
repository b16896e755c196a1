"""Access to the internals of a native transformer, including an imported fairseq checkpoint."""

from collections.abc import Sequence
from math import sqrt

import numpy as np
import torch
from torch import Tensor

from memcart.models.internals import Edit, Ids, Internals, SourceSpan
from memcart.models.native.batches import Packed, PackedBatch, SideShape
from memcart.models.native.decoding import search_batch
from memcart.models.native.model import NativeModel
from memcart.models.native.operations import Operations, Projected
from memcart.models.vocabulary import EOS


class NativeInternals(Internals):
    max_positions = 1024

    def __init__(self, model: NativeModel) -> None:
        self._transformer, self._limit = model.transformer, model.limit
        self.layers, self.device = model.transformer.encoder, model.transformer.device
        self.width = model.transformer.recipe.width

    def locate_source(self, source: Sequence[int]) -> SourceSpan:
        return SourceSpan(0, len(source) - 1, len(source))

    def self_attention(self, sources: Ids, edit: Edit, hidden: Sequence[int] = ()) -> Tensor:
        source, ops = self._pack(sources), _AttentionRecorder(hidden)
        with self._editing(_adapt_to_packed(edit, source)):
            self._transformer.start(source, 1, 0, ops)
        return torch.stack(ops.weights, 1)

    def cross_attention(self, sources: Ids, targets: Ids, edit: Edit) -> Tensor:
        source, ops = self._pack(sources), _AttentionRecorder()
        previous = self._pack([[EOS, *target[:-1]] for target in targets])
        with self._editing(_adapt_to_packed(edit, source)):
            self._transformer(PackedBatch(source, previous, torch.empty(0)), ops)
        return torch.stack(ops.weights[len(self.layers) :], 1)

    def translate(self, sources: Ids, beam: int, edit: Edit) -> list[list[int]]:
        source = self._pack(sources)
        with self._editing(_adapt_to_packed(edit, source)):
            hypotheses = search_batch(self._transformer, source, beam, self._limit, Operations())
        return [hypotheses[row].ids for row in range(len(sources))]

    def _pack(self, ids: Ids) -> Packed:
        lengths = np.array([len(sentence) for sentence in ids])
        return Packed.build(np.concatenate(ids), lengths, SideShape.fit(lengths, 1), self.device)


class _AttentionRecorder(Operations):
    """Operations that record the attention weights over the source.

    A fused attention kernel never forms those weights.
    """

    def __init__(self, hidden: Sequence[int] = ()) -> None:
        super().__init__()
        self._hidden = list(hidden)
        self.weights: list[Tensor] = []

    def attend(
        self, parts: Sequence[Projected], asking: Packed, asked: Packed, heads: int, causal: bool
    ) -> Tensor:
        if causal:
            return super().attend(parts, asking, asked, heads, causal)
        first = asking.to_grid(parts[0].whole())
        if len(parts) == 1:
            grids = first.chunk(3, -1)
        else:
            grids = first, *asked.to_grid(parts[1].whole()).chunk(2, -1)
        queries, keys, values = (grid.unflatten(-1, (heads, -1)).transpose(1, 2) for grid in grids)
        visible = asked.is_real.clone()
        visible[list(range(len(self._hidden))), self._hidden] = False
        logits = queries @ keys.mT / sqrt(keys.shape[-1])
        weights = logits.masked_fill(~visible[:, None, None], -torch.inf).softmax(-1)
        self.weights.append(weights.mean(1))
        return asking.from_grid((weights @ values).transpose(1, 2).flatten(2))


def _adapt_to_packed(edit: Edit, source: Packed) -> Edit:
    """Adapt `edit`, which takes a padded grid, to packed states."""
    return lambda number, states: source.from_grid(edit(number, source.to_grid(states)))
