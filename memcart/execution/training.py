"""Training one model on given rows, and the record that it leaves."""

import tempfile
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import TypeAdapter, ValidationError

from memcart.errors import DivergedError
from memcart.execution.bleu import corpus_bleu
from memcart.execution.dataset import Dataset
from memcart.execution.scoring import likelihood, translate
from memcart.execution.storage import Bundle, Location, opened_bundle
from memcart.models.backend import Epoch, Hardware, Model, Precision, Training

_HELD_OUT_SAMPLE = 500
_SECONDS_BETWEEN_REPORTS = 1.0


@dataclass
class ModelRecord:
    """What is known of a model so far. It has ended once it has a checkpoint or has diverged."""

    device: str
    share_done: float = 0.0
    epochs: list[Epoch] = field(default_factory=list)
    held_out: dict[str, float] = field(default_factory=dict)
    checkpoint: Bundle | None = None
    diverged: str | None = None

    @property
    def tokens_per_second(self) -> float:
        return sum(e.tokens for e in self.epochs) / sum(e.seconds for e in self.epochs)


_RECORD = TypeAdapter(ModelRecord)


@dataclass(frozen=True)
class ModelFolder:
    """`progress.json` while a model trains; then its checkpoint, and last of all `model.json`."""

    location: Location

    def progress(self) -> ModelRecord | None:
        return self._read("progress.json")

    def result(self) -> ModelRecord | None:
        return self._read("model.json")

    def report(self, record: ModelRecord) -> None:
        with suppress(OSError):  # Progress is never worth a model.
            (self.location / "progress.json").write_json(asdict(record))

    def conclude(self, record: ModelRecord) -> None:
        (self.location / "model.json").write_json(asdict(record))
        self.forget_progress()

    def forget_progress(self) -> None:
        with suppress(OSError):
            (self.location / "progress.json").delete()

    def _read(self, name: str) -> ModelRecord | None:
        try:
            return _RECORD.validate_python((self.location / name).read_json())
        except ValidationError:  # It is missing or damaged.
            return None


@dataclass(frozen=True)
class Selection:
    """The rows of a dataset at which `column` of the Arrow file `file` equals `value`."""

    file: Location
    column: str
    value: int

    def rows(self) -> pa.Array:
        return pc.indices_nonzero(pc.equal(self.file.read_table()[self.column], self.value))


@dataclass(frozen=True)
class TrainingJob:
    dataset: Dataset
    train_on: Selection
    held_out: Selection
    seed: int
    precision: Precision
    folder: ModelFolder

    def __call__(self, hardware: Hardware) -> ModelRecord:
        record = ModelRecord(self.dataset.backend.device(hardware).name)
        self.folder.report(record)
        last_report = time.monotonic()

        def on_update(done: int, total: int) -> None:
            nonlocal last_report
            record.share_done = done / total
            if time.monotonic() - last_report > _SECONDS_BETWEEN_REPORTS:
                self.folder.report(record)
                last_report = time.monotonic()

        tokens = self.dataset.tokens.read_table()
        pairs = tokens.take(self.train_on.rows())
        held_out = tokens.take(sample(self.held_out.rows(), _HELD_OUT_SAMPLE, self.seed))
        training = Training(
            self.seed, self.precision, hardware, on_update=on_update, on_epoch=record.epochs.append
        )
        with tempfile.TemporaryDirectory() as scratch:
            try:
                _train(self.dataset, pairs, training, Path(scratch))
                record.checkpoint = Bundle.publish(Path(scratch), self.folder.location)
                self.folder.conclude(record)  # From here on, nothing can cost the model.
                model = self.dataset.backend.load(Path(scratch), hardware)
                record.held_out = _evaluate(self.dataset, model, held_out)
            except DivergedError as error:
                record.diverged = str(error)
        self.folder.conclude(record)
        return record


def try_recipe(dataset: Dataset, precision: Precision, hardware: Hardware) -> None:
    """Train a few updates, save, load, score and decode: all that a model will go through."""
    tokens = dataset.tokens.read_table()
    usable = pc.indices_nonzero(tokens["target"].is_valid())
    lengths = pc.max_element_wise(*(pc.list_value_length(tokens[s]) for s in ("source", "target")))
    longest = tokens.slice(pc.index(lengths, pc.max(lengths)).as_py(), 1)
    pairs = tokens.take(sample(usable, 20_000, seed=0))  # Enough to fill the largest batches.
    training = Training(0, precision, hardware, stop_after=4)
    with tempfile.TemporaryDirectory() as scratch:
        _train(dataset, pairs, training, Path(scratch))
        model = dataset.backend.load(Path(scratch), hardware)
    _evaluate(dataset, model, pairs.slice(0, _HELD_OUT_SAMPLE))
    likelihood(model, longest)


def sample(rows: pa.Array, most: int, seed: int) -> pa.Array:
    chosen = np.random.default_rng(seed).choice(len(rows), min(most, len(rows)), replace=False)
    return rows.take(np.sort(chosen))


def _train(dataset: Dataset, pairs: pa.Table, training: Training, checkpoint: Path) -> None:
    with opened_bundle(dataset.tokeniser) as tokeniser:
        dataset.backend.train(pairs, tokeniser, training, checkpoint)


def _evaluate(dataset: Dataset, model: Model, pairs: pa.Table) -> dict[str, float]:
    mean_likelihood = float(likelihood(model, pairs).mean())
    outputs, references = translate(model, dataset.load_tokeniser(), pairs)
    bleu = corpus_bleu(outputs, references, dataset.target_language)
    return {"likelihood": mean_likelihood, "bleu": bleu}
