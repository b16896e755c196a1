"""The jobs that train one model on some rows of a dataset, and evaluate or score it on others."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import eq
from pathlib import Path
from statistics import fmean

import pyarrow as pa
import pyarrow.compute as pc

from memcart.errors import DivergedError
from memcart.jobs.job import Job
from memcart.jobs.model_folder import ModelRecord
from memcart.jobs.resumable import ResumableJob
from memcart.modelling.bleu import corpus_bleu
from memcart.modelling.dataset import Dataset, Selection, sample
from memcart.modelling.scoring import Measure, ScoringJob, likelihood, score_file, translate
from memcart.models.backend import (
    Backend,
    Device,
    Hardware,
    Model,
    Precision,
    Pretrained,
    Training,
    labels_of,
)
from memcart.storage.location import Location, open_bundle

HELD_OUT_SAMPLE = 500
_PRETRAINED_SAMPLE = 64
"""The held-out sample size for pretrained models.

They are large relative to their corpora, so decoding more pairs would take longer than training.
"""


@dataclass(frozen=True, kw_only=True)
class TrainingJob(ResumableJob):
    """A job that trains one model, and then evaluates it on a sample of `held_out`."""

    dataset: Dataset
    train_on: Selection | None
    held_out: Selection | None = None
    more_pairs: Callable[[], pa.Table] | None = None
    """A function that reads additional training pairs from outside the dataset."""

    def describe_device(self, hardware: Hardware) -> Device:
        return self.dataset.backend.device(hardware)

    def train(self, training: Training, checkpoint: Path) -> None:
        parts = [self.dataset.read_tokens().take(self.train_on.rows())] if self.train_on else []
        if self.more_pairs:
            parts.append(self.more_pairs())
        train_into(self.dataset, pa.concat_tables(parts), training, checkpoint)

    def run(self, hardware: Hardware) -> ModelRecord:
        record = super().run(hardware)
        if self.held_out and record.checkpoint and not record.held_out and not record.diverged:
            rows = sample(self.held_out.rows(), held_out_sample(self.dataset.backend), self.seed)
            model = self.dataset.load_model(self.folder.checkpoint(record.checkpoint), hardware)
            try:
                pairs = self.dataset.read_tokens().take(rows)
                record.held_out = _evaluate(self.dataset, model, pairs)
            except DivergedError as error:
                record.diverged = str(error)
            self.folder.write_result(record)
        return record


def try_recipe(dataset: Dataset, precision: Precision | None, hardware: Hardware) -> Device:
    """Smoke-test a recipe: train for a few updates, then save, load, score and decode.

    Return the device that it ran on. The precision defaults to that device's fastest.
    """
    tokens, device = dataset.read_tokens(), dataset.backend.device(hardware)
    usable = pc.indices_nonzero(tokens["target"].is_valid())
    lengths = pc.max_element_wise(*(pc.list_value_length(tokens[s]) for s in ("source", "target")))
    longest = tokens.slice(pc.index(lengths, pc.max(lengths)).as_py(), 1)
    # This is enough to fill the largest batches.
    pairs = tokens.take(sample(usable, 20_000, seed=0))
    pairs = pa.concat_tables([pairs, longest])
    training = Training(0, precision or device.fastest_precision, hardware, stop_after=4)
    with tempfile.TemporaryDirectory() as scratch:
        train_into(dataset, pairs, training, Path(scratch))
        model = dataset.backend.load(Path(scratch), hardware)
    _evaluate(dataset, model, pairs.slice(0, held_out_sample(dataset.backend)))
    likelihood(model, longest)
    return device


def train_into(dataset: Dataset, pairs: pa.Table, training: Training, checkpoint: Path) -> None:
    """Train a model on `pairs`, and write it to the folder `checkpoint`."""
    with open_bundle(dataset.tokeniser) as tokeniser:
        dataset.backend.train(pairs, tokeniser, training, checkpoint)


def held_out_sample(backend: Backend) -> int:
    """Return the number of held-out pairs on which to evaluate a model."""
    return _PRETRAINED_SAMPLE if isinstance(backend, Pretrained) else HELD_OUT_SAMPLE


def _evaluate(dataset: Dataset, model: Model, pairs: pa.Table) -> dict[str, float]:
    mean_likelihood = float(likelihood(model, pairs).mean())
    tokeniser = dataset.load_tokeniser()
    outputs, references = translate(model, tokeniser, pairs)
    if labels_of(tokeniser):
        return {"likelihood": mean_likelihood, "accuracy": fmean(map(eq, outputs, references))}
    bleu = corpus_bleu(outputs, references, dataset.target_language)
    return {"likelihood": mean_likelihood, "bleu": bleu}


@dataclass(frozen=True)
class TrainAndScoreJob(Job):
    """A job that runs `training`, and then scores every shard with its checkpoint.

    A process on a GPU takes seconds to start, which is longer than a small model takes to score.
    """

    training: TrainingJob
    held_out: Selection
    shards: Sequence[range]
    measures: Sequence[Measure]
    scores: Location
    """The folder of this model's scores."""

    def run(self, hardware: Hardware) -> ModelRecord:
        job = self.training
        record = job.run(hardware)
        if record.checkpoint and not record.diverged:
            checkpoint = job.folder.checkpoint(record.checkpoint)
            for shard, rows in enumerate(self.shards):
                files = {
                    measure: score_file(self.scores, record.checkpoint, measure, shard)
                    for measure in self.measures
                }
                scoring = ScoringJob(job.dataset, checkpoint, rows, files, self.held_out, job.seed)
                # A shard that fails gets a task of its own, which is retried and reports the error.
                with suppress(Exception):
                    scoring.run(hardware)
        return record
