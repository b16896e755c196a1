"""Training and inference for the additional models that analyses need.

They use the same jobs as the map's models. Each is stored under a hash of its inputs, so every
command can resume, and commands share the models that they have in common.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from typing import Self

import polars as pl

from memcart.analysis.subject import Subject
from memcart.ensemble.background import add_background, continue_from_base
from memcart.ensemble.member import Base
from memcart.ensemble.settings import Settings
from memcart.ensemble.splits import model_seed
from memcart.errors import RunError
from memcart.execution.access import Access
from memcart.execution.dataset import Dataset, Selection
from memcart.execution.display import Display
from memcart.execution.reading import Reading
from memcart.execution.record import ModelFolder
from memcart.execution.scheduler import Scheduler
from memcart.execution.together import train_all
from memcart.execution.training import TrainingJob
from memcart.hashing import describe, digest
from memcart.inference.trained import RunModel
from memcart.storage.location import Location


@dataclass(frozen=True)
class Order:
    """The specification of a model to train."""

    dataset: Dataset
    rows: Selection
    repeat: int = 0
    """The repetition number, which determines a seed that no model of the map has."""
    start_from: Location | None = None
    keeps_epochs: bool = False


@dataclass(frozen=True)
class Made:
    """A trained model, with any checkpoints of its epochs."""

    model: RunModel
    epochs: list[Location]
    """The checkpoint after each epoch, if `keeps_epochs` was set."""


@dataclass(frozen=True)
class Workshop:
    """A runner that trains models and applies them for one map, and caches the results."""

    subject: Subject
    settings: Settings
    scheduler: Scheduler
    display: Display

    @classmethod
    @contextmanager
    def opened(cls, subject: Subject, settings: Settings, display: Display) -> Iterator[Self]:
        """Yield a runner with its own scheduler. Ray starts only with the first task."""
        access = Access(subject.run.location, subject.folder.corpus)
        with Scheduler(settings.share, access, display) as scheduler:
            yield cls(subject, settings, scheduler, display)

    def rows(self, lines: pl.Series) -> Selection:
        """Store the set of `lines` under its hash, and return it as a selection of rows."""
        chosen = self.subject.whole.select(
            chosen=pl.col("line").is_in(lines.implode()).cast(pl.Int8)
        )
        name = sha256(chosen.to_numpy().tobytes()).hexdigest()[:16]
        if not (file := self.subject.folder.extra / f"rows/{name}.arrow").holds_table():
            with self.subject.run.writing():
                file.write_table(chosen.to_arrow())
        return Selection(file, "chosen", 1)

    def train(self, orders: Mapping[str, Order]) -> dict[str, Made]:
        """Train the models, and return them by name.

        One that diverges is left out with a warning.
        """
        self._train_bases(orders.values())
        jobs = {name: self._job(order) for name, order in orders.items()}
        records, trained = (
            train_all({k: job.fitting for k, job in jobs.items()}, self.scheduler),
            {},
        )
        for name, job in jobs.items():
            record, dataset = records[name], job.dataset
            if record.checkpoint and not record.diverged:
                last, *epochs = map(job.folder.checkpoint, [record.checkpoint, *record.snapshots])
                model = RunModel(
                    str(self.subject.folder.languages), dataset.backend, dataset.tokeniser, last
                )
                trained[name] = Made(model, epochs)
            else:
                self.display.warn(f"Left out: {name}, since {record.diverged}.")
        return trained

    def train_one(self, name: str, order: Order) -> Made:
        """Train one model, and raise an error if it diverges."""
        if (trained := self.train({name: order}).get(name)) is None:
            raise RunError(f"Nothing can go on without {name}. Its recipe needs a lower rate.")
        return trained

    def read(self, step: str, readings: Mapping[str, Reading]) -> dict[str, pl.DataFrame]:
        """Run the measurements shard by shard, reusing stored shards.

        Return their tables by name.
        """
        folder, files, works = self.subject.folder, dict[str, list[Location]](), {}
        for name, reading in readings.items():
            key = digest(_key(reading.dataset, reading.only), describe(reading.instrument))
            place = folder.extra / f"outputs/{reading.checkpoint.name}"
            files[name] = [place / f"{key}-{n:04}.arrow" for n in range(len(folder.shards))]
            for rows, file in zip(folder.shards, files[name], strict=True):
                if not file.holds_table():
                    works[f"{name}, from row {rows.start + 1:,}"] = partial(
                        reading.take, rows, file
                    )
        self.scheduler.gather(step, works, uses_model=True)
        return {
            name: pl.concat([pl.DataFrame(file.read_table()) for file in shards], how="diagonal")
            for name, shards in files.items()
        }

    def _job(self, order: Order) -> TrainingJob:
        seed = model_seed(self.subject.folder.design.seed, -1 - order.repeat)
        options = order.start_from and order.start_from.name, order.keeps_epochs
        key = digest(
            _key(order.dataset, order.rows), describe(order.dataset.backend), seed, options
        )
        job = TrainingJob(
            order.dataset,
            order.rows,
            None,
            seed,
            self.subject.identity.precision,
            ModelFolder(self.subject.folder.extra / f"models/{key}"),
            self.settings.save_every_seconds,
            start_from=order.start_from,
            keeps_epochs=order.keeps_epochs,
        )
        if order.start_from:
            return job
        if self._continues_from_base(order):
            return continue_from_base(job, self.subject.folder, order.repeat % 2)
        return add_background(job, self.subject.folder, order.repeat % 2)

    def _continues_from_base(self, order: Order) -> bool:
        """Return whether a model has the recipe and direction of a focused map's base models."""
        is_like_map = order.dataset.backend == self.subject.dataset.backend
        return self.subject.folder.has_bases and is_like_map and not order.dataset.is_reversed

    def _train_bases(self, orders: Iterable[Order]) -> None:
        """Train the base models that these models continue from, unless the run has them."""
        numbers = {
            o.repeat % 2 for o in orders if not o.start_from and self._continues_from_base(o)
        }
        bases = [Base(self.subject.folder, number, ()) for number in sorted(numbers)]
        job_args = (
            self.subject.dataset,
            self.subject.identity.precision,
            self.settings.save_every_seconds,
        )
        jobs = {str(base): base.training_job(*job_args).fitting for base in bases}
        train_all(jobs, self.scheduler, "Training the base models")


def _key(dataset: Dataset, rows: Selection | None) -> object:
    """Return the data's part of a cache key. File names suffice, as they are content hashes."""
    return dataset.tokens.name, dataset.is_reversed, rows and (rows.file.name, rows.value)
