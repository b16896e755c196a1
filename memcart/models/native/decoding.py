"""Greedy and beam decoding with a key-value cache. Finished sentences leave the batch."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import torch
from torch import Tensor

from memcart.models.lengths import Limit
from memcart.models.native.batches import Packed, Sentences, SideShape, plan_batches
from memcart.models.native.operations import Operations
from memcart.models.native.transformer import Transformer
from memcart.models.vocabulary import EOS, PAD


class _Hypothesis(NamedTuple):
    ids: list[int]
    log_probs: list[float]


@torch.inference_mode()
def generate(
    model: Transformer, pairs: pa.Table, beam: int, batch_tokens: int, limit: Limit, ops: Operations
) -> pa.Table:
    """Translate each source into the columns `ids` and `log_probs`.

    `ids` end in EOS. `log_probs` are the model's log-probabilities before any token is masked.
    """
    source = Sentences(pairs["source"])
    best: dict[int, _Hypothesis] = {}
    for rows in plan_batches(source.lengths, source.lengths, max(1, batch_tokens // beam)):
        lengths = source.lengths[rows]
        side = SideShape.fit(lengths, ops.token_multiple(model.embedding.dtype))
        packed = Packed.build(source.tokens(rows), lengths, side, model.device)
        hypotheses = search_batch(model, packed, beam, limit, ops)
        best |= {int(rows[sentence]): hypothesis for sentence, hypothesis in hypotheses.items()}
    ordered = [best[row] for row in range(len(pairs))]
    return pa.table(
        {
            "ids": pa.array([h.ids for h in ordered], pa.list_(pa.int32())),
            "log_probs": pa.array([h.log_probs for h in ordered], pa.list_(pa.float32())),
        }
    )


def search_batch(
    model: Transformer, source: Packed, beam: int, limit: Limit, ops: Operations
) -> dict[int, _Hypothesis]:
    """Decode one batch, and return each sentence's best hypothesis by its index in the batch."""
    search = _Search(model, source, beam, limit, ops)
    return _search_greedily(search) if beam == 1 else _search_beam(search)


class _Search:
    """The unfinished hypotheses of one batch, in `beam` adjacent rows per unfinished sentence."""

    def __init__(
        self, model: Transformer, source: Packed, beam: int, limit: Limit, ops: Operations
    ) -> None:
        self._model, self.ops, self.beam = model, ops, beam
        self._cache = model.start(source, beam, limit.factor * source.longest + limit.slack, ops)
        self._limits = limit.factor * source.lengths + limit.slack
        self.sentences = torch.arange(len(self._limits), device=model.device)
        self.ids = self.sentences.new_full((len(self.sentences) * beam, 1), EOS)
        self.log_probs = torch.zeros_like(self.ids, dtype=torch.float32)

    def next_logits(self) -> tuple[Tensor, Tensor]:
        """Return the next logits as [hypotheses, vocabulary], and a column of log-normalisers.

        The logits are masked so that an output is never empty and ends at its length limit.
        """
        logits = self._model.step(self.ids[:, -1], self._cache, self.ops)
        normalisers, ending = self.ops.log_normalisers(logits)[:, None], logits[:, EOS].clone()
        logits[self.at_limit().repeat_interleave(self.beam).nonzero().flatten()] = -torch.inf
        logits[:, PAD] = -torch.inf
        logits[:, EOS] = ending if self.ids.shape[1] > 1 else -torch.inf
        return logits, normalisers

    def at_limit(self) -> Tensor:
        return self._limits[self.sentences] <= self.ids.shape[1]

    def end(self, rows: Tensor, eos_log_probs: Tensor) -> Iterator[tuple[int, _Hypothesis]]:
        """Yield the sentence index and the hypothesis for each of `rows`, with EOS appended."""
        sentences, ids = self.sentences[rows // self.beam].tolist(), self.ids[rows, 1:].tolist()
        log_probs = torch.cat([self.log_probs[rows, 1:], eos_log_probs[:, None]], 1).tolist()
        for sentence, tokens, scores in zip(sentences, ids, log_probs, strict=True):
            yield sentence, _Hypothesis([*tokens, EOS], scores)

    def advance(self, is_open: Tensor, parents: Tensor, ids: Tensor, log_probs: Tensor) -> None:
        """Extend the hypotheses by one token, and drop the sentences that are not `is_open`.

        `parents`, `ids` and `log_probs` have the shape [sentences, beam].
        """
        kept = is_open.nonzero().flatten()
        parents = parents[kept].flatten()
        if len(kept) < len(is_open):
            self.sentences = self.sentences[kept]
            for layer in self._cache.memory + (self._cache.past if self.beam == 1 else []):
                layer.keep(kept)
        if self.beam > 1:
            for layer in self._cache.past:
                layer.fork(parents)
        self.ids = torch.cat([self.ids[parents], ids[kept].view(-1, 1)], 1)
        self.log_probs = torch.cat([self.log_probs[parents], log_probs[kept].view(-1, 1)], 1)


def _search_greedily(search: _Search) -> dict[int, _Hypothesis]:
    finished: dict[int, _Hypothesis] = {}
    while len(search.sentences):
        logits, normalisers = search.next_logits()
        ids = search.ops.argmax(logits)[:, None]
        log_probs = logits.gather(1, ids) - normalisers
        ends = (ids[:, 0] == EOS) | search.at_limit()
        finished.update(search.end(ends.nonzero().flatten(), log_probs[ends, 0]))
        search.advance(~ends, torch.arange(len(ids), device=ids.device)[:, None], ids, log_probs)
    return finished


def _search_beam(search: _Search) -> dict[int, _Hypothesis]:
    """Run beam search as fairseq does.

    A sentence is finished once `beam` of its hypotheses have ended. They are ranked by mean
    log-probability per token.
    """
    beam = search.beam
    ended: dict[int, list[_Hypothesis]] = defaultdict(list)
    while count := len(search.sentences):
        log_probs = torch.sub(*search.next_logits())
        size = log_probs.shape[1]
        totals = (log_probs + search.log_probs.sum(1, keepdim=True)).view(count, beam, size)
        if search.ids.shape[1] == 1:
            totals[:, 1:] = -torch.inf  # All hypotheses of a sentence start out identical.
        # At most `beam` candidates are EOS, so twice as many leave enough to continue with.
        totals, cells = totals.flatten(1).topk(2 * beam)
        log_probs = log_probs.view(count, -1).gather(1, cells)
        first_rows = beam * torch.arange(count, device=cells.device)[:, None]
        parents, ids = first_rows + cells // size, cells % size

        sentences = search.sentences.tolist()
        ends = (ids == EOS) & (totals != -torch.inf)
        among_best = ends[:, :beam].nonzero(as_tuple=True)
        for sentence, hypothesis in search.end(parents[among_best], log_probs[among_best]):
            ended[sentence].append(hypothesis)

        wants_more = torch.tensor([len(ended[s]) < beam for s in sentences], device=ids.device)
        continuing = ends.int().argsort(dim=1, stable=True)[:, :beam]
        chosen = (part.gather(1, continuing) for part in (parents, ids, log_probs))
        search.advance(wants_more & ~search.at_limit(), *chosen)
    return {
        sentence: max(hypotheses[:beam], key=lambda h: sum(h.log_probs) / len(h.ids))
        for sentence, hypotheses in ended.items()
    }
