"""A resumable job that produces one model's files. Its attempts may run in turn or concurrently."""

import socket
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from memcart.errors import DiskFullError, DivergedError, naming_full_folder
from memcart.execution.record import ModelFolder, ModelRecord
from memcart.execution.states import furthest_state, save_state
from memcart.models.backend import Device, Hardware, Precision, Training
from memcart.storage.bundle import Bundle, open_bundle
from memcart.storage.heartbeat import heartbeat
from memcart.storage.location import Location


class _OvertakenError(Exception):
    """Another attempt has finished this model."""


def describe_emulation(precision: Precision) -> str:
    """Return the warning for a precision that the hardware does not support natively."""
    return f"This hardware only emulates {precision}, several times slower than fp32."


@dataclass(frozen=True)
class Fitting:
    """A job that runs `work` with a heartbeat and saved states, and stores the model's result."""

    work: Callable[[Training, Path], None]
    """The function that trains. It writes its result into the folder that it is given."""
    device: Callable[[Hardware], Device]
    seed: int
    precision: Precision
    folder: ModelFolder
    save_every_seconds: float
    lost: Bundle | None = None
    """The checkpoint of an earlier result that is still needed, but is missing or damaged."""
    start_from: Location | None = None
    """A checkpoint to continue training from."""
    keeps_epochs: bool = False
    """Whether to store a checkpoint after each epoch."""

    def __call__(self, hardware: Hardware) -> ModelRecord:
        """Train the model unless it has a result, and return the stored record.

        The first attempt to finish decides the model, and every other attempt returns that result.
        """
        if not self._standing():
            with suppress(_OvertakenError):
                self._train(hardware)
        self.folder.tidy()
        if (record := self.folder.result()) is None:
            raise FileNotFoundError(f"the result in {self.folder.location} is gone")
        return record

    def _standing(self) -> bool:
        """Return whether the folder has a result, other than one whose checkpoint is lost."""
        record = self.folder.result()
        if record and self.lost and record.checkpoint == self.lost:
            return self.lost.is_whole(self.folder.location)
        return record is not None

    def _require_first(self) -> None:
        if self._standing():
            raise _OvertakenError

    def _train(self, hardware: Hardware) -> None:
        device = self.device(hardware)
        record = ModelRecord(device.name, socket.gethostname())
        with furthest_state(self.folder.states) as state, tempfile.TemporaryDirectory() as scratch:
            if state:
                record = replace(state.record, device=record.device, host=record.host, warnings=[])
                record.resumed_at.append(state.updates)
            if self.precision not in device.precisions:
                record.warnings.append(describe_emulation(self.precision))
            training = self._training(record, hardware, state.files if state else None)
            with heartbeat(self.folder.progress_file, lambda: asdict(record)):
                try:
                    with (
                        open_bundle(self.start_from)
                        if self.start_from
                        else nullcontext() as initial_checkpoint
                    ):
                        self.work(replace(training, start_from=initial_checkpoint), Path(scratch))
                except DivergedError as error:
                    result = replace(record, diverged=str(error))
                else:
                    self._require_first()
                    files = Bundle.publish(Path(scratch), self.folder.location)
                    result = replace(record, checkpoint=files)
        if not self._standing():
            self.folder.conclude(result)  # After this write, no failure loses the model.

    def _training(self, record: ModelRecord, hardware: Hardware, state: Path | None) -> Training:
        """Build the backend's training arguments, with callbacks that record and save progress."""
        last_save = time.monotonic()

        def on_update(done: int, total: int) -> None:
            record.share_done = done / total

        def offer_state(updates: int, write: Callable[[Path], None]) -> None:
            nonlocal last_save
            if time.monotonic() - last_save >= self.save_every_seconds:
                try:
                    self._require_first()
                    with naming_full_folder():
                        states = self.folder.states
                        save_state(states, updates, write, replace(record, unsaved=None))
                    record.unsaved = None
                except DiskFullError:
                    raise
                except OSError as error:  # Training continues, and the next save may succeed.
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
