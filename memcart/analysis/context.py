"""Training and inference for the additional models that analyses need.

They use the same jobs as the map's models. Each is stored under a hash of its inputs, so every
command can resume, and commands share the models that they have in common.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from hashlib import sha256
from typing import Self

import polars as pl
import pyarrow as pa

from memcart.analysis.loaded_map import LoadedMap
from memcart.config import Settings
from memcart.ensemble.background import add_background, background_dataset, continue_from_base
from memcart.ensemble.trainer import make_training_job
from memcart.errors import RunError
from memcart.hashing import describe, digest, model_seed
from memcart.inference.models import RunModel
from memcart.jobs.model_folder import ModelFolder
from memcart.jobs.resumable import train_models
from memcart.jobs.runner import Runner, open_runner
from memcart.modelling.dataset import Dataset, Selection
from memcart.modelling.inference import Measurement
from memcart.modelling.training import TrainingJob
from memcart.progress import Display
from memcart.results.findings import Findings
from memcart.results.members import BaseMember
from memcart.results.run_folder import Summary
from memcart.storage.location import Location


@dataclass(frozen=True)
class TrainingSpec:
    """The specification of a model to train."""

    dataset: Dataset
    rows: Selection
    repeat: int = 0
    """The repetition number, which determines a seed that no model of the map has."""
    start_from: Location | None = None
    keeps_epochs: bool = False
    background: Selection | None = None
    """The rows of the background to train on from the start, in place of a half or a base model."""


@dataclass(frozen=True)
class TrainedModel:
    """A trained model, with any checkpoints of its epochs."""

    model: RunModel
    epochs: list[Location]
    """The checkpoint after each epoch, if `keeps_epochs` was set."""


@dataclass(frozen=True)
class AnalysisContext:
    """The means by which an analysis of one map trains models and applies them, with caching."""

    map_: LoadedMap
    settings: Settings
    runner: Runner
    display: Display
    _trained: dict[str, str] = field(default_factory=dict, init=False)
    """The name of each model's folder under `extra/models`, by the model's name."""

    @classmethod
    @contextmanager
    def open(cls, map_: LoadedMap, settings: Settings, display: Display) -> Iterator[Self]:
        """Yield a context with its own runner. Ray starts only with the first job."""
        with open_runner(
            settings.resources, map_.run.location, map_.folder.corpus, display
        ) as runner:
            yield cls(map_, settings, runner, display)

    def publish(self, findings: Findings, signature: str | None = None) -> Summary:
        """Publish the results together with the list of the models that they come from."""
        findings.summary.update(trained_models=self._trained)
        return self.map_.publish(findings, signature)

    def store_rows(self, lines: pl.Series) -> Selection:
        """Store the set of `lines` under its hash, and return it as a selection of rows."""
        return self.store_mask(self.map_.table["line"].is_in(lines.implode()))

    def store_mask(self, mask: pl.Series) -> Selection:
        """Store a boolean for each row of a dataset, and return the selection of the true ones."""
        chosen = mask.cast(pl.Int8).to_frame("chosen")
        name = sha256(chosen.to_numpy().tobytes()).hexdigest()[:16]
        if not (file := self.map_.folder.extra / f"rows/{name}.arrow").holds_table():
            with self.map_.run.location.writing():
                file.write_table(chosen.to_arrow())
        return Selection(file, "chosen", 1)

    def train(self, specs: Mapping[str, TrainingSpec]) -> dict[str, TrainedModel]:
        """Train the models, and return them by name.

        One that diverges is left out with a warning.
        """
        self._train_bases(specs.values())
        jobs = {name: self._make_job(spec) for name, spec in specs.items()}
        records, trained = train_models(self.runner, "Training", jobs), {}
        self._trained.update({name: job.folder.location.name for name, job in jobs.items()})
        for name, job in jobs.items():
            record, dataset = records[name], job.dataset
            if record.checkpoint and not record.diverged:
                last, *epochs = map(job.folder.checkpoint, [record.checkpoint, *record.snapshots])
                model = RunModel(
                    str(self.map_.folder.languages), dataset.backend, dataset.tokeniser, last
                )
                trained[name] = TrainedModel(model, epochs)
            else:
                self.display.warn(f"Left out: {name}, since {record.diverged}.")
        return trained

    def train_one(self, name: str, spec: TrainingSpec) -> TrainedModel:
        """Train one model, and raise an error if it diverges."""
        if (trained := self.train({name: spec}).get(name)) is None:
            raise RunError(
                f"The analysis needs {name}, which has diverged. Lower the learning rate."
            )
        return trained

    def measure(
        self, step: str, measurements: Mapping[str, Measurement]
    ) -> dict[str, pl.DataFrame]:
        """Run the measurements shard by shard, reusing stored shards.

        Return their tables by name.
        """
        folder, files, jobs = self.map_.folder, dict[str, list[Location]](), {}
        for name, measurement in measurements.items():
            key = digest(_key(measurement.dataset, measurement.only), measurement.metric.key)
            place = folder.extra / f"outputs/{measurement.checkpoint.name}"
            files[name] = [place / f"{key}-{n:04}.arrow" for n in range(len(folder.shards))]
            for rows, file in zip(folder.shards, files[name], strict=True):
                jobs[f"{name}, from row {rows.start + 1:,}"] = measurement.make_job(rows, file)
        self.runner.run(step, jobs)
        return {
            name: pl.concat([pl.DataFrame(file.read_table()) for file in shards], how="diagonal")
            for name, shards in files.items()
        }

    def _make_job(self, spec: TrainingSpec) -> TrainingJob:
        seed = model_seed(self.map_.folder.design.seed, -1 - spec.repeat)
        options = spec.start_from and spec.start_from.name, spec.keeps_epochs
        key = digest(_key(spec.dataset, spec.rows), describe(spec.dataset.backend), seed, options)
        if spec.background:
            key = digest(key, spec.background.file.name)
        job = TrainingJob(
            dataset=spec.dataset,
            train_on=spec.rows,
            seed=seed,
            precision=self.map_.identity.precision,
            folder=ModelFolder(self.map_.folder.extra / f"models/{key}"),
            save_every_seconds=self.settings.save_every_seconds,
            start_from=spec.start_from,
            keeps_epochs=spec.keeps_epochs,
        )
        if spec.background:
            background = background_dataset(self.map_.folder, spec.dataset)
            return replace(job, more_pairs=partial(_read_rows, background, spec.background))
        if spec.start_from:
            return job
        if self._continues_from_base(spec):
            return continue_from_base(job, self.map_.folder, spec.repeat % 2)
        return add_background(job, self.map_.folder, spec.repeat % 2)

    def _continues_from_base(self, spec: TrainingSpec) -> bool:
        """Return whether a model has the recipe and direction of a focused map's base models."""
        is_like_map = spec.dataset.backend == self.map_.dataset.backend and not spec.background
        return self.map_.folder.has_bases and is_like_map and not spec.dataset.is_reversed

    def _train_bases(self, specs: Iterable[TrainingSpec]) -> None:
        """Train the base models that these models continue from, unless the run has them."""
        numbers = {o.repeat % 2 for o in specs if not o.start_from and self._continues_from_base(o)}
        bases = [BaseMember(self.map_.folder, number, ()) for number in sorted(numbers)]
        dataset, precision = self.map_.dataset, self.map_.identity.precision
        jobs = {
            str(base): make_training_job(base, dataset, precision, self.settings.save_every_seconds)
            for base in bases
        }
        train_models(self.runner, "Training the base models", jobs)


def _read_rows(dataset: Dataset, rows: Selection) -> pa.Table:
    return dataset.read_tokens().take(rows.rows())


def _key(dataset: Dataset, rows: Selection | None) -> object:
    """Return the data's part of a cache key. File names suffice, as they are content hashes."""
    return dataset.tokens.name, dataset.is_reversed, rows and (rows.file.name, rows.value)
