"""Training one model on given rows. Attempts may follow each other, or run side by side."""

import socket
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from memcart.errors import DivergedError
from memcart.execution.bleu import corpus_bleu
from memcart.execution.dataset import Dataset, Selection, sample
from memcart.execution.record import ModelFolder, ModelRecord
from memcart.execution.scoring import likelihood, translate
from memcart.execution.states import furthest_state, save_state
from memcart.models.backend import Hardware, Model, Precision, Training
from memcart.storage.bundle import Bundle, opened_bundle
from memcart.storage.heartbeat import heartbeat
from memcart.storage.location import Location

HELD_OUT_SAMPLE = 500


class _OvertakenError(Exception):
    """Another attempt has finished this model."""


@dataclass(frozen=True)
class TrainingJob:
    dataset: Dataset
    train_on: Selection
    held_out: Selection | None
    seed: int
    precision: Precision
    folder: ModelFolder
    save_every_seconds: float
    lost: Bundle | None = None
    """The checkpoint of an earlier result, which is needed and gone."""
    start_from: Location | None = None
    keeps_epochs: bool = False

    def __call__(self, hardware: Hardware) -> ModelRecord:
        """The first attempt to conclude decides the model, and any other returns its result."""
        tokens = self.dataset.read_tokens()
        if not self._standing():
            with suppress(_OvertakenError):
                self._train(tokens.take(self.train_on.rows()), hardware)
        self.folder.tidy()
        if (record := self.folder.result()) is None:
            raise FileNotFoundError(f"the result in {self.folder.location} is gone")
        if self.held_out and record.checkpoint and not record.held_out and not record.diverged:
            rows = sample(self.held_out.rows(), HELD_OUT_SAMPLE, self.seed)
            with opened_bundle(self.folder.checkpoint(record.checkpoint)) as checkpoint:
                model = self.dataset.backend.load(checkpoint, hardware)
            try:
                record.held_out = _evaluate(self.dataset, model, tokens.take(rows))
            except DivergedError as error:
                record.diverged = str(error)
            self.folder.conclude(record)
        return record

    def _standing(self) -> bool:
        """Whether the folder has a result that counts."""
        record = self.folder.result()
        if record and self.lost and record.checkpoint == self.lost:
            return self.lost.is_whole(self.folder.location)
        return record is not None

    def _require_first(self) -> None:
        if self._standing():
            raise _OvertakenError

    def _train(self, pairs: pa.Table, hardware: Hardware) -> None:
        record = ModelRecord(self.dataset.backend.device(hardware).name, socket.gethostname())
        with furthest_state(self.folder.states) as state, tempfile.TemporaryDirectory() as scratch:
            if state:
                record = replace(state.record, device=record.device, host=record.host, warnings=[])
                record.resumed_at.append(state.updates)
            training = self._training(record, hardware, state.files if state else None)
            with heartbeat(self.folder.progress_file, lambda: asdict(record)):
                try:
                    with (
                        opened_bundle(self.start_from) if self.start_from else nullcontext() as old
                    ):
                        begun = replace(training, start_from=old)
                        train_into(self.dataset, pairs, begun, Path(scratch))
                except DivergedError as error:
                    result = replace(record, diverged=str(error))
                else:
                    self._require_first()
                    files = Bundle.publish(Path(scratch), self.folder.location)
                    result = replace(record, checkpoint=files)
        if not self._standing():
            self.folder.conclude(result)  # From here on, nothing can cost the model.

    def _training(self, record: ModelRecord, hardware: Hardware, state: Path | None) -> Training:
        last_save = time.monotonic()

        def on_update(done: int, total: int) -> None:
            record.share_done = done / total

        def offer_state(updates: int, write: Callable[[Path], None]) -> None:
            nonlocal last_save
            if time.monotonic() - last_save >= self.save_every_seconds:
                try:
                    self._require_first()
                    save_state(self.folder.states, updates, write, replace(record, unsaved=None))
                    record.unsaved = None
                except OSError as error:  # Training goes on, and the next save may get through.
                    record.unsaved = str(error)
                last_save = time.monotonic()

        def offer_checkpoint(_: int, write: Callable[[Path], None]) -> None:
            if self.keeps_epochs:
                with tempfile.TemporaryDirectory() as scratch:
                    write(Path(scratch))
                    record.snapshots.append(Bundle.publish(Path(scratch), self.folder.location))

        return Training(
            self.seed,
            self.precision,
            hardware,
            resume_from=state,
            offer_state=offer_state,
            on_update=on_update,
            on_epoch=record.epochs.append,
            warn=record.warnings.append,
            offer_checkpoint=offer_checkpoint,
        )


def try_recipe(dataset: Dataset, precision: Precision, hardware: Hardware) -> None:
    """Train a few updates, save, load, score and decode: all that a model will go through."""
    tokens = dataset.read_tokens()
    usable = pc.indices_nonzero(tokens["target"].is_valid())
    lengths = pc.max_element_wise(*(pc.list_value_length(tokens[s]) for s in ("source", "target")))
    longest = tokens.slice(pc.index(lengths, pc.max(lengths)).as_py(), 1)
    pairs = tokens.take(sample(usable, 20_000, seed=0))  # Enough to fill the largest batches.
    pairs = pa.concat_tables([pairs, longest])
    training = Training(0, precision, hardware, stop_after=4)
    with tempfile.TemporaryDirectory() as scratch:
        train_into(dataset, pairs, training, Path(scratch))
        model = dataset.backend.load(Path(scratch), hardware)
    _evaluate(dataset, model, pairs.slice(0, HELD_OUT_SAMPLE))
    likelihood(model, longest)


def train_into(dataset: Dataset, pairs: pa.Table, training: Training, checkpoint: Path) -> None:
    with opened_bundle(dataset.tokeniser) as tokeniser:
        dataset.backend.train(pairs, tokeniser, training, checkpoint)


def _evaluate(dataset: Dataset, model: Model, pairs: pa.Table) -> dict[str, float]:
    mean_likelihood = float(likelihood(model, pairs).mean())
    outputs, references = translate(model, dataset.load_tokeniser(), pairs)
    bleu = corpus_bleu(outputs, references, dataset.target_language)
    return {"likelihood": mean_likelihood, "bleu": bleu}
