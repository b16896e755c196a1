"""The middle stage of a run, which trains and scores the models that are not finished."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from math import ceil

from memcart.config import Settings
from memcart.ensemble.background import add_background, choose_backend, continue_from_base
from memcart.ensemble.mapping import Rounds
from memcart.errors import DivergedError, RunError
from memcart.formatting import join_some, pluralise, printable
from memcart.jobs.job import Job
from memcart.jobs.model_folder import ModelRecord
from memcart.jobs.runner import Runner, Task
from memcart.maps.advice import ScoreLevel, explain_unusable
from memcart.modelling.dataset import Dataset
from memcart.modelling.scoring import SCORING_PASSES, TRAINING_PASS, ScoringJob
from memcart.modelling.training import TrainAndScoreJob, TrainingJob
from memcart.models.backend import Precision
from memcart.progress import Display
from memcart.results.members import (
    BaseMember,
    Member,
    base_of_round,
    load_bases,
    whole_rounds,
)
from memcart.results.run_folder import MapFolder
from memcart.storage.heartbeat import seconds_between_beats
from memcart.storage.location import Bundle
from memcart.tracking.mirror import RunMirror


@dataclass
class EnsembleTrainer:
    """The coordinator that schedules training and scoring tasks, and handles their results.

    A member is one model of the ensemble, and a round is two members with complementary halves. In
    a focused run, members may continue from a base model that was trained on the background.
    """

    datasets: dict[str, Dataset]
    settings: Settings
    precision: Precision
    runner: Runner
    mirror: RunMirror
    display: Display
    members: Sequence[Member] = ()
    first_error: Exception | None = None
    """The first failure, which carries the worker's traceback for callers of the Python API."""
    _training: dict[Member, Task] = field(default_factory=dict)
    _passes: dict[str, float] = field(default_factory=dict)
    _next_poll: float = 0.0
    _has_split_batches: bool = False
    _checked: set[str] = field(default_factory=set)
    _warnings: set[str] = field(default_factory=set)

    def run(self, members: Sequence[Member]) -> None:
        """Train and score these models as far as needed.

        It can be called again with other models.
        """
        self.members = members
        self.display.restart_estimate()
        for langs, member in {member.pair.langs: member for member in members}.items():
            dataset, rows = self.datasets[langs], member.pair.design.corpora[langs].rows
            tokens = self.runner.with_retries(dataset.rough_tokens) * member.training_pairs / rows
            self._passes[langs] = choose_backend(member, dataset.backend).passes(ceil(tokens))
        for member in members:
            self._schedule(member)
        self.runner.wait(self._tick)

    def run_bases(self, members: Sequence[Member]) -> None:
        """Train the base models that these members still need.

        If a base diverges, the rounds that would continue from it are left out of the map.
        """
        waiting = [member for member in members if not member.is_done and not member.diverged]
        if bases := self.runner.with_retries(partial(load_bases, waiting)):
            self.run(bases)
            self.require_no_errors()
        diverged = {(base.pair.langs, base.number): base for base in bases if base.diverged}
        for member in waiting:
            if base := diverged.get((member.pair.langs, base_of_round(member.number // 2))):
                member.record = ModelRecord("none", diverged=f"{base} {base.failure}")
                self.runner.with_retries(partial(member.folder.write_result, member.record))

    def require_no_errors(self) -> None:
        """Raise an error if a model failed. Divergence is not an error: it only drops its round."""
        by_cause = defaultdict(list)
        for member in self.members:
            if member.error:
                by_cause[member.failure].append(str(member))
        if by_cause:
            causes = [f"{join_some(names)} {cause}" for cause, names in by_cause.items()]
            raise RunError(
                f"{pluralise(sum(map(len, by_cause.values())), 'model')} could not be finished; "
                f"{join_some(causes, '; ')}. All else is kept in "
                f"{self.members[0].pair.location.parent}, with a map of the whole rounds if there "
                "are any. `memcart status` lists the failures, and the same command again tries "
                "only those."
            ) from self.first_error

    def _schedule(self, member: Member) -> None:
        """Forget a model's earlier error, and queue the training or scoring that it still needs."""
        if member.error:
            member.error = None
            member.folder.write_error(None)
        if member.diverged or (member.is_done and not isinstance(member, BaseMember)):
            self._on_change(member)
        elif not member.checkpoint:
            self._train(member)
        elif not self.runner.with_retries(member.has_checkpoint):
            self._train(member, lost=member.checkpoint)
        elif member.record and not member.record.held_out:
            self._train(member)  # The task finds the checkpoint, and only evaluates it.
        else:
            self._score(member)

    def _train(self, member: Member, lost: Bundle | None = None) -> None:
        """Queue the model's training. `lost` is an earlier checkpoint whose files are gone."""
        if lost:
            self.display.say(
                f"{member}: its checkpoint is needed and gone, so it is trained again."
            )
            member.record = None
        dataset, every = self.datasets[member.pair.langs], self.settings.save_every_seconds
        training = self.runner.with_retries(
            partial(make_training_job, member, dataset, self.precision, every)
        )
        training = replace(training, lost=lost)
        job: Job = training
        if member.measures and self.runner.per_model.gpus:
            pair, scores = member.pair, member.pair.scores_folder(member.number)
            job = TrainAndScoreJob(training, member.halves[1], pair.shards, member.measures, scores)
        self._training[member] = Task(
            f"{member}: training",
            job,
            "training",
            on_result=partial(self._on_trained, member),
            on_error=partial(self._on_failure, member),
        )
        self.runner.submit(self._training[member])

    def _score(self, member: Member) -> None:
        """Queue the model's scoring ahead of all training.

        This gives results early, and lets checkpoints be deleted sooner.
        """
        assert member.checkpoint
        dataset = self.datasets[member.pair.langs]
        place = member.folder.checkpoint(member.checkpoint)
        for rows in dict.fromkeys(shard.rows for shard in member.unscored):
            files = {shard.measure: shard.file for shard in member.unscored if shard.rows == rows}
            task = Task(
                f"{member}: scoring from row {rows.start + 1:,}",
                ScoringJob(dataset, place, rows, files, member.halves[1], member.seed),
                "scoring",
                on_result=partial(self._on_scored, member, rows),
                on_error=partial(self._on_failure, member),
            )
            self.runner.submit(task, first=True)
        self._on_change(member)

    def _on_trained(self, member: Member, record: ModelRecord) -> None:
        del self._training[member]
        member.record = record
        member.unscored = member.shards()
        if self.runner.per_model.gpus:
            with suppress(OSError):  # If this fails, the scoring tasks find their files stored.
                member.unscored = [s for s in member.unscored if not s.file.holds_table(False)]
        if member.diverged:
            self._report_failure(member)
        else:
            self._score(member)

    def _on_scored(self, member: Member, rows: range, _: None) -> None:
        member.unscored = [shard for shard in member.unscored if shard.rows != rows]
        if member.is_done:
            self._on_change(member)

    def _on_failure(self, member: Member, error: Exception) -> None:
        self._training.pop(member, None)
        with suppress(OSError):  # The job may have stored other measures before it failed.
            member.unscored = [s for s in member.unscored if not s.file.holds_table()]
        if member.failure:
            return  # Another of its shards has failed already.
        if isinstance(error, DivergedError) and member.record:
            member.record = replace(member.record, diverged=str(error))
            with suppress(OSError):  # If this fails, the next command detects the divergence again.
                member.folder.write_result(member.record)
        else:
            member.error, self.first_error = str(error), self.first_error or error
            member.folder.write_error(member.error)
        self._report_failure(member)

    def _report_failure(self, member: Member) -> None:
        self.display.warn(f"{member} {printable(str(member.failure))}. The others continue.")
        self._on_change(member)

    def _on_change(self, member: Member) -> None:
        """Log a model's new state, show its warnings, and delete its checkpoint if unwanted."""
        self.mirror.log_model(member)
        for warning in member.record.warnings if member.record else []:
            if warning not in self._warnings:
                self._warnings.add(warning)
                self.display.warn(f"{member}: {printable(warning)}")
        if member.record and member.record.batch_parts > 1 and not self._has_split_batches:
            self._has_split_batches = True
            self.display.say(
                f"{member}: the GPU ran out of memory, so each batch is split into "
                f"{member.record.batch_parts} parts. The recipe is unchanged."
            )
        if member.is_done and member.checkpoint and not isinstance(member, BaseMember):
            self._check_first_round(member)
            if not self.settings.keeps(member.number):
                with suppress(OSError):  # If this fails, the next command deletes it.
                    member.folder.checkpoint(member.checkpoint).delete()

    def _check_first_round(self, member: Member) -> None:
        """Warn as soon as one finished round shows that the map will be unusable."""
        pair = member.pair
        if pair.langs in self._checked or pair.is_piloting:
            return
        members = [other for other in self.members if other.pair is pair]
        round_ = [other for other in members if other.number // 2 == member.number // 2]
        if all(other.is_done for other in round_) and not all(other.is_done for other in members):
            with suppress(OSError):  # If this fails, the finished map still reports the problem.
                rounds = Rounds(pair, whole_rounds(round_))
                self.warn_if_unusable(pair, rounds.measure_level(self.datasets[pair.langs]))

    def warn_if_unusable(self, pair: MapFolder, level: ScoreLevel) -> None:
        """Warn if the first round's scores show an unusable map. Check each language pair once."""
        if pair.langs not in self._checked and (reason := explain_unusable(level, pair.run_facts)):
            self.display.warn(
                f"{pair.langs}: the first round shows that this map will not be usable. "
                f"{reason} The run continues unless you stop it."
            )
        self._checked.add(pair.langs)

    def _tick(self) -> None:
        """Update the progress display, and poll the models in training when that is due."""
        if time.monotonic() >= self._next_poll:
            for member, task in self._training.items():
                if self.runner.has_started(task) and not member.checkpoint:
                    self._poll(member)
            place = self.members[0].pair.location
            self._next_poll = time.monotonic() + seconds_between_beats(place)
        self.display.progress(*_measure_progress(self.members, self._passes))

    def _poll(self, member: Member) -> None:
        """Read the training progress that a worker has written, and report any change."""
        with suppress(OSError):
            if latest := member.folder.progress():
                earlier, member.record = member.record, latest
                if latest.unsaved and not (earlier and earlier.unsaved):
                    self.display.warn(f"{member} cannot save its state: {latest.unsaved}")
                if earlier is None or len(latest.epochs) != len(earlier.epochs):
                    self._on_change(member)


def _measure_progress(members: Sequence[Member], passes: Mapping[str, float]) -> tuple[float, str]:
    """Return the share of the work that is done, and a text with the counts of models.

    `passes` holds the number of passes over the training data, by language pair.
    """
    efforts = [_measure_work(member, passes[member.pair.langs]) for member in members]
    done, total = map(sum, zip(*efforts, strict=True))
    trained = sum(bool(member.checkpoint) for member in members)
    counts = f"{trained}/{len(members)} models trained, {sum(m.is_done for m in members)} scored"
    if isinstance(members[0], BaseMember):
        counts = f"{trained}/{len(members)} base models trained"
    failed = sum(bool(member.failure) for member in members)
    return done / total, counts + (f", {failed} failed" if failed else "")


def _measure_work(member: Member, passes: float) -> tuple[float, float]:
    """Return a model's finished work and its total work, in forward passes over one pair."""
    rows = member.pair.design.corpora[member.pair.langs].rows
    training = TRAINING_PASS * passes * member.training_pairs
    total = training + sum(SCORING_PASSES[measure] * rows for measure in member.measures)
    if member.failure:
        return total, total
    if not member.checkpoint:
        return training * (member.record.share_done if member.record else 0), total
    return total - sum(SCORING_PASSES[s.measure] * len(s.rows) for s in member.unscored), total


def make_training_job(
    member: Member, dataset: Dataset, precision: Precision, save_every_seconds: float
) -> TrainingJob:
    """Return the job that trains a model of the ensemble or a base model, with any background."""
    is_base = isinstance(member, BaseMember)
    train_on, held_out = (None, dataset.usable) if is_base else member.halves
    job = TrainingJob(
        dataset=dataset,
        train_on=train_on,
        held_out=held_out,
        seed=member.seed,
        precision=precision,
        folder=member.folder,
        save_every_seconds=save_every_seconds,
        needs_checkpoint=is_base,
    )
    if is_base:
        return add_background(job, member.pair, member.number)
    extend = continue_from_base if member.pair.has_bases else add_background
    return extend(job, member.pair, member.number // 2)
