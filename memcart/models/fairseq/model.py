"""Scoring and decoding with fairseq's own scorer and generator."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from memcart.models.fairseq.configuration import SOURCE, TARGET, FairseqSetup
from memcart.models.fairseq.data import require_within_limits, sentences
from memcart.models.fairseq.stock import import_fairseq
from memcart.models.lengths import USUAL_LIMIT, Limit
from memcart.models.vocabulary import EOS


@dataclass(frozen=True)
class FairseqModel:
    """A loaded fairseq model that implements the `Model` protocol."""

    setup: FairseqSetup
    batch_tokens: int
    limit: Limit = USUAL_LIMIT

    def score(self, pairs: pa.Table) -> pa.Array:
        task = self.setup.task
        source, target = sentences(pairs[SOURCE]), sentences(pairs[TARGET])
        require_within_limits(pairs, self._limits())
        dataset = import_fairseq().data.LanguagePairDataset(
            source,
            _lengths(source),
            task.source_dictionary,
            target,
            _lengths(target),
            task.target_dictionary,
            left_pad_source=task.cfg.left_pad_source,
            shuffle=False,
        )
        scorer = import_fairseq().sequence_scorer.SequenceScorer(task.target_dictionary)
        return _to_list_array(
            self._find_best(scorer, dataset, self.batch_tokens), "positional_scores"
        )

    def generate(self, pairs: pa.Table, beam: int = 1) -> pa.Table:
        task, source = self.setup.task, sentences(pairs[SOURCE])
        dataset = task.build_dataset_for_inference(source, _lengths(source))
        dataset.shuffle, dataset.left_pad_source = False, task.cfg.left_pad_source
        settings = import_fairseq().dataclass.configs.GenerationConfig(
            beam=beam, max_len_a=self.limit.factor, max_len_b=self.limit.slack - 1
        )
        generator = task.build_generator([self.setup.model], settings)
        if hasattr(generator, "search"):
            limits = self.limit.factor * torch.from_numpy(_lengths(source)) + self.limit.slack
            generator.search.step = partial(_step_within_limits, limits, generator.search.step)
        best = self._find_best(generator, dataset, 2 * self.batch_tokens // beam)
        ids = _to_list_array(best, "tokens").cast(pa.list_(pa.int32()))
        return pa.table({"ids": ids, "log_probs": _to_list_array(best, "positional_scores")})

    def _limits(self) -> Any:
        resolve = import_fairseq().utils.resolve_max_positions
        return resolve(self.setup.task.max_positions(), self.setup.model.max_positions())

    @torch.inference_mode()
    def _find_best(
        self, generator: Any, dataset: Any, batch_tokens: int
    ) -> list[dict[str, Tensor]]:
        """Run `generator` over `dataset` in batches, and return each row's best hypothesis."""
        if not len(dataset):
            return []
        task, model = self.setup.task, self.setup.model
        device = next(model.parameters()).device
        order = dataset.ordered_indices()
        max_tokens = max(batch_tokens, dataset.num_tokens_vec(order).max())
        best = {}
        for rows in dataset.batch_by_size(order, max_tokens, required_batch_size_multiple=8):
            sample = dataset.collater([dataset[row] for row in rows])
            sample = import_fairseq().utils.apply_to_sample(lambda t: t.to(device), sample)
            hypotheses = task.inference_step(generator, [model], sample)
            for row, (first, *_) in zip(sample["id"].tolist(), hypotheses, strict=True):
                best[row] = {key: first[key] for key in ("tokens", "positional_scores")}
        return [best[row] for row in range(len(dataset))]


def _step_within_limits(
    limits: Tensor,
    step: Any,
    done: int,
    log_probs: Tensor,
    scores: Tensor,
    ids: Tensor,
    rows: Tensor,
) -> Any:
    """Run one search step, forcing EOS in each output that has reached its length limit.

    fairseq has one limit for a whole batch, which would make an output depend on its batch.
    """
    at_limit = (limits[rows.cpu()] <= done + 1).nonzero().flatten()
    log_probs[at_limit, :, :EOS] = log_probs[at_limit, :, EOS + 1 :] = -torch.inf
    return step(done, log_probs, scores, ids, rows)


def _lengths(rows: list[Tensor]) -> Any:
    return np.array([len(row) for row in rows], np.int64)


def _to_list_array(hypotheses: list[dict[str, Tensor]], key: str) -> pa.Array:
    rows = [hypothesis[key] for hypothesis in hypotheses]
    values = torch.cat([*rows] or [torch.empty(0)]).float().cpu().numpy()
    return pa.LargeListArray.from_arrays(np.append(0, _lengths(rows).cumsum()), values)
