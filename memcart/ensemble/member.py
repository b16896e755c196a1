"""One model of an ensemble: what the folder holds of it, and the tasks that finish it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from memcart.ensemble.preparation import Prepared
from memcart.ensemble.splits import model_seed
from memcart.errors import DivergedError
from memcart.execution.scheduler import Scheduler, Task
from memcart.execution.scoring import Measure, ScoringJob
from memcart.execution.storage import Bundle, Location
from memcart.execution.training import ModelRecord, Selection, TrainingJob
from memcart.models.backend import Precision

_COST_PER_PAIR = {"training": 3.0, "likelihood": 1.4, "bleu": 3.0}
"""Roughly, in forward passes. Only the estimate of the time left rests on these."""


class Member:
    def __init__(
        self,
        pair: Prepared,
        number: int,
        precision: Precision,
        measures: Sequence[Measure],
        on_change: Callable[["Member"], None],
    ) -> None:
        self.pair, self.number = pair, number
        self.seed = model_seed(pair.folder.design.seed, number)
        self._precision, self._measures, self._on_change = precision, measures, on_change
        self._folder = pair.folder.model(number)
        self.record: ModelRecord | None = None
        self.error: Exception | None = None
        """Why a task failed in this attempt. Unlike divergence, the next attempt tries again."""
        self._is_training = False
        self._unscored: dict[Location, ScoringJob] = {}

    def __str__(self) -> str:
        return f"{self.pair.folder.langs} model {self.number}"

    @property
    def checkpoint(self) -> Bundle | None:
        return self.record.checkpoint if self.record else None

    @property
    def failure(self) -> str | None:
        if self.record and self.record.diverged:
            return f"diverged: {self.record.diverged}"
        return f"failed: {self.error}" if self.error else None

    @property
    def is_trained(self) -> bool:
        return bool(self.record and self.record.checkpoint and not self.record.diverged)

    @property
    def is_scored(self) -> bool:
        """Whether a map can use it. Missing BLEU scores cost only the map's BLEU columns."""
        return self.is_trained and all(job.measure == "bleu" for job in self._unscored.values())

    @property
    def has_ended(self) -> bool:
        return bool(self.failure) or (self.is_trained and not self._unscored)

    def effort(self) -> tuple[float, float]:
        """The work done and the work in all, in units of `_COST_PER_PAIR`."""
        folder, dataset = self.pair.folder, self.pair.dataset
        passes = dataset.backend.passes(dataset.rough_tokens // 2)
        rows = folder.design.corpora[folder.langs].rows
        training = _COST_PER_PAIR["training"] * passes * rows / 2
        total = training + sum(_COST_PER_PAIR[measure] * rows for measure in self._measures)
        if self.failure:
            return total, total
        if not self.is_trained:
            return training * (self.record.share_done if self.record else 0), total
        left = sum(_COST_PER_PAIR[job.measure] * len(job.rows) for job in self._unscored.values())
        return total - left, total

    def schedule(self, scheduler: Scheduler) -> None:
        """Add the tasks for whatever the folder lacks."""
        self.record = self._folder.result()
        if self.failure:
            return
        if self.checkpoint:
            self._find_unscored(self.checkpoint)
            if not self._unscored or self.checkpoint.is_whole(self._folder.location):
                self._score(scheduler)
                return
        self.record, self._is_training = None, True
        self._folder.forget_progress()
        split = self.pair.folder.split(self.number // 2)
        own, other = (Selection(split, "half", (self.number + shift) % 2) for shift in (0, 1))
        job = TrainingJob(self.pair.dataset, own, other, self.seed, self._precision, self._folder)
        then = partial(self._trained, scheduler)
        scheduler.add(Task(f"{self}: train", job, True, then, self._failed))

    def poll(self) -> None:
        """Catch up with what a worker has written of its training."""
        if self._is_training and (latest := self._folder.progress()):
            is_news = self.record is None or len(latest.epochs) != len(self.record.epochs)
            self.record = latest
            if is_news:
                self._on_change(self)

    def _find_unscored(self, checkpoint: Bundle) -> None:
        folder, place = self.pair.folder, self._folder.location / checkpoint.hash
        self._unscored = {
            out: ScoringJob(self.pair.dataset, place, rows, measure, out)
            for measure in self._measures
            for rows, out in zip(
                folder.shards, folder.scores(self.number, checkpoint, measure), strict=True
            )
            if not out.holds_table()
        }

    def _score(self, scheduler: Scheduler) -> None:
        for out, job in self._unscored.items():
            then = partial(self._scored, out)
            scheduler.add(Task(f"{self}: {out.name}", job, True, then, self._failed), first=True)

    def _trained(self, scheduler: Scheduler, record: ModelRecord) -> None:
        self.record, self._is_training = record, False
        if record.checkpoint and not record.diverged:
            self._find_unscored(record.checkpoint)
            self._score(scheduler)
        self._on_change(self)

    def _scored(self, out: Location, _: None) -> None:
        del self._unscored[out]
        if not self.failure:
            self._on_change(self)

    def _failed(self, error: Exception) -> None:
        if self.failure:
            return  # Another of its shards has failed already.
        if self._is_training:
            self.record, self._is_training = None, False
        if isinstance(error, DivergedError) and self.record:
            self.record = replace(self.record, diverged=str(error))
            self._folder.conclude(self.record)
        else:
            self.error = error
        self._on_change(self)
