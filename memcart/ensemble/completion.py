"""The middle stage: the tasks that train and score whatever the members lack."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from memcart.ensemble.member import Member, Shard
from memcart.ensemble.mirror import Mirror
from memcart.ensemble.progress import progress
from memcart.ensemble.settings import Settings
from memcart.errors import DivergedError
from memcart.execution.dataset import Dataset
from memcart.execution.display import Display
from memcart.execution.record import ModelRecord
from memcart.execution.scheduler import Scheduler
from memcart.execution.scoring import ScoringJob
from memcart.execution.task import Task
from memcart.execution.training import TrainingJob
from memcart.models.backend import Precision
from memcart.storage.bundle import Bundle
from memcart.storage.heartbeat import seconds_between_beats
from memcart.wording import printable


@dataclass
class Completion:
    datasets: Mapping[str, Dataset]
    settings: Settings
    precision: Precision
    scheduler: Scheduler
    mirror: Mirror
    display: Display
    members: Sequence[Member] = ()
    first_error: Exception | None = None
    """It carries a worker's traceback, for a caller in Python."""
    _training: dict[Member, Task] = field(default_factory=dict)
    _passes: dict[str, float] = field(default_factory=dict)
    _next_poll: float = 0.0
    _has_split_batches: bool = False
    _warnings: set[str] = field(default_factory=set)

    def run(self, members: Sequence[Member]) -> None:
        """It may be called again, with more."""
        is_first, self.members = not self.members, members
        for langs, dataset in self.datasets.items():
            tokens = self.scheduler.patiently(dataset.rough_tokens)
            self._passes[langs] = dataset.backend.passes(tokens // 2)
        for member in members:
            self._schedule(member)
        if is_first and (kept := sum(bool(member.checkpoint) for member in members)):
            self.display.say(f"Resuming: {kept} of {len(members)} models are trained already.")
        self.scheduler.finish(self._tick)

    def _schedule(self, member: Member) -> None:
        if member.error:
            member.error = None
            member.folder.note_error(None)
        if member.is_done or member.diverged:
            self._changed(member)
        elif not member.checkpoint:
            self._train(member)
        elif not self.scheduler.patiently(member.has_checkpoint):
            self._train(member, lost=member.checkpoint)
        elif member.record and not member.record.held_out:
            self._train(member)  # The task finds the checkpoint, and only evaluates it.
        else:
            self._score(member)

    def _train(self, member: Member, lost: Bundle | None = None) -> None:
        if lost:
            self.display.say(f"{member}: more scores need its checkpoint, so it is trained again.")
            member.record = None
        own, other = member.halves
        how = member.seed, self.precision, member.folder, self.settings.save_every_seconds, lost
        then, otherwise = partial(self._trained, member), partial(self._failed, member)
        job = TrainingJob(self.datasets[member.pair.langs], own, other, *how)
        self._training[member] = Task(f"{member}: training", job, True, then, otherwise, "training")
        self.scheduler.add(self._training[member])

    def _score(self, member: Member) -> None:
        """Ahead of all training, so that results come early and checkpoints can go."""
        assert member.checkpoint
        dataset = self.datasets[member.pair.langs]
        place = member.folder.checkpoint(member.checkpoint)
        for shard in member.unscored:
            what = shard.rows, shard.measure, shard.file
            job = ScoringJob(dataset, place, *what, member.halves[1], member.seed)
            then, otherwise = partial(self._scored, member, shard), partial(self._failed, member)
            task = Task(f"{member}: {shard.file.name}", job, True, then, otherwise, "scoring")
            self.scheduler.add(task, first=True)
        self._changed(member)

    def _trained(self, member: Member, record: ModelRecord) -> None:
        del self._training[member]
        member.record = record
        member.unscored = member.shards()
        if member.diverged:
            self._report_failure(member)
        else:
            self._score(member)

    def _scored(self, member: Member, shard: Shard, _: None) -> None:
        member.unscored.remove(shard)
        if member.is_done:
            self._changed(member)

    def _failed(self, member: Member, error: Exception) -> None:
        self._training.pop(member, None)
        if member.failure:
            return  # Another of its shards has failed already.
        if isinstance(error, DivergedError) and member.record:
            member.record = replace(member.record, diverged=str(error))
            with suppress(OSError):  # Then the next command finds it out again.
                member.folder.conclude(member.record)
        else:
            member.error, self.first_error = str(error), self.first_error or error
            member.folder.note_error(member.error)
        self._report_failure(member)

    def _report_failure(self, member: Member) -> None:
        self.display.warn(f"{member} {printable(str(member.failure))}. The others go on.")
        self._changed(member)

    def _changed(self, member: Member) -> None:
        self.mirror.model(member)
        for warning in member.record.warnings if member.record else []:
            if warning not in self._warnings:
                self._warnings.add(warning)
                self.display.warn(f"{member}: {printable(warning)}")
        if member.record and member.record.batch_parts > 1 and not self._has_split_batches:
            self._has_split_batches = True
            self.display.say(
                f"{member}: the GPU ran out of memory, so a batch goes through in "
                f"{member.record.batch_parts} parts. The recipe is unchanged."
            )
        if member.is_done and member.checkpoint and not self.settings.keeps(member.number):
            with suppress(OSError):  # Then the next command deletes it.
                member.folder.checkpoint(member.checkpoint).delete()

    def _tick(self) -> None:
        if time.monotonic() >= self._next_poll:
            for member, task in self._training.items():
                if self.scheduler.has_started(task) and not member.checkpoint:
                    self._poll(member)
            place = self.members[0].pair.location
            self._next_poll = time.monotonic() + seconds_between_beats(place)
        self.display.progress(*progress(self.members, self._passes))

    def _poll(self, member: Member) -> None:
        """Catch up with what a worker has written of its training."""
        with suppress(OSError):
            if latest := member.folder.progress():
                earlier, member.record = member.record, latest
                if latest.unsaved and not (earlier and earlier.unsaved):
                    self.display.warn(f"{member} cannot save its state: {latest.unsaved}")
                if earlier is None or len(latest.epochs) != len(earlier.epochs):
                    self._changed(member)
