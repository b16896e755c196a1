"""The base of all jobs that train, which resume from a saved state and store a model's files.

A state is a bundle stored under `UPDATES/HASH`, so its name verifies its content and there is no
pointer that could go stale. All attempts at a model use the same recipe and seed, so the most
advanced state is the best one, whichever attempt wrote it.
"""

import json
import socket
import tempfile
import time
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from memcart.errors import DiskFullError, DivergedError, RunError, naming_full_folder
from memcart.formatting import printable
from memcart.jobs.job import Job
from memcart.jobs.model_folder import ModelFolder, ModelRecord
from memcart.jobs.runner import Runner
from memcart.models.backend import Device, Hardware, Precision, Training
from memcart.storage.heartbeat import heartbeat
from memcart.storage.location import Bundle, Location, open_bundle

_RECORD = "memcart-record.json"
_LARGE_STATE_BYTES = 10**7


class _OvertakenError(Exception):
    """Another attempt has finished this model."""


class _PausedError(Exception):
    """Training has run for as long as it was allowed, and its state is stored."""


@dataclass
class Pace:
    """The speed of one attempt at training, measured from its first update to its last."""

    device: str = ""
    host: str = ""
    resumed_at: int | None = None
    warnings: list[str] = field(default_factory=list)
    start_up_seconds: float = 0.0
    """The time up to the first update, which includes any compilation."""
    seconds: float = 0.0
    share: float = 0.0
    """The share of the whole training that was done in `seconds`."""

    @property
    def share_per_second(self) -> float:
        return self.share / self.seconds


def describe_emulation(precision: Precision) -> str:
    """Return the warning for a precision that the hardware does not support natively."""
    return f"This hardware only emulates {precision}, several times slower than fp32."


@dataclass(frozen=True, kw_only=True)
class ResumableJob(Job):
    """A job that calls `train` with a heartbeat and saved states, and stores the model's result.

    Its attempts may run in turn or concurrently.
    """

    seed: int
    precision: Precision
    folder: ModelFolder
    save_every_seconds: float
    needs_checkpoint: bool = True
    """Whether a result counts only with its checkpoint. A map may delete those once scored."""
    lost: Bundle | None = None
    """A checkpoint that is needed although `needs_checkpoint` is off, but is missing or damaged."""
    start_from: Location | None = None
    """A checkpoint to continue training from."""
    keeps_epochs: bool = False
    """Whether to store a checkpoint after each epoch."""

    @abstractmethod
    def train(self, training: Training, checkpoint: Path) -> None:
        """Train the model, and write its files into the folder `checkpoint`."""

    @abstractmethod
    def describe_device(self, hardware: Hardware) -> Device: ...

    @property
    def key(self) -> Hashable:
        return self.folder

    def is_done(self) -> bool:
        # A remote checkpoint's content is checked when it is loaded.
        return self._has_result(checks_content=self.folder.location.local is not None)

    def read_progress(self) -> float | None:
        record = self.folder.progress()
        return record.share_done if record else None

    def run(self, hardware: Hardware) -> ModelRecord:
        """Train the model unless it has a result, and return the stored record.

        The first attempt to finish decides the model, and every other attempt returns that result.
        """
        if not self._has_result():
            with suppress(_OvertakenError):
                self._attempt(hardware)
        self.folder.delete_progress()
        if (record := self.folder.result()) is None:
            raise FileNotFoundError(f"the result in {self.folder.location} is gone")
        return record

    def run_for(self, seconds: float, hardware: Hardware) -> Pace | None:
        """Train for about `seconds`, store the state, and return the pace if it could be measured.

        It stops sooner after a third of the training, so that there is a state to resume.
        """
        pace, began = Pace(), time.monotonic()

        def limit(training: Training, record: ModelRecord, saver: StateSaver) -> Training:
            pace.device, pace.host, pace.warnings = record.device, record.host, record.warnings
            pace.resumed_at = record.resumed_at[-1] if training.resume_from else None
            first_share = None

            def on_update(done: int, total: int) -> None:
                nonlocal first_share
                training.on_update(done, total)
                if first_share is None:
                    first_share, pace.start_up_seconds = done / total, time.monotonic() - began
                pace.share = done / total - first_share
                pace.seconds = time.monotonic() - began - pace.start_up_seconds

            def offer_state(updates: int, write: Callable[[Path], None]) -> None:
                if not pace.share or (pace.seconds < seconds and pace.share < 1 / 3):
                    return training.offer_state(updates, write)
                saver.save(updates, write)
                saver.wait()
                if record.unsaved:
                    raise RunError(f"its state cannot be saved: {record.unsaved}")
                raise _PausedError

            return replace(training, on_update=on_update, offer_state=offer_state)

        if not self._has_result():
            with suppress(_OvertakenError, _PausedError):
                self._attempt(hardware, limit)
                self.folder.delete_progress()
        return pace if pace.share else None

    def _has_result(self, checks_content: bool = True) -> bool:
        """Return whether the folder has a result, with an intact checkpoint if that is needed."""
        record = self.folder.result()
        files = record.checkpoint if record else None
        if files and (self.needs_checkpoint or files == self.lost):
            return files.is_whole(self.folder.location, checks_content)
        return record is not None

    def _stop_if_overtaken(self) -> None:
        if self._has_result():
            raise _OvertakenError

    def _attempt(
        self,
        hardware: Hardware,
        adapt: Callable[[Training, ModelRecord, "StateSaver"], Training] | None = None,
    ) -> None:
        device = self.describe_device(hardware)
        record = ModelRecord(device.name, socket.gethostname())
        with (
            open_latest_state(self.folder.states) as state,
            tempfile.TemporaryDirectory() as scratch,
        ):
            if state:
                record = replace(state.record, device=record.device, host=record.host, warnings=[])
                record.resumed_at.append(state.updates)
            if self.precision not in device.precisions:
                record.warnings.append(describe_emulation(self.precision))
            with (
                heartbeat(self.folder.progress_file, lambda: asdict(record)),
                StateSaver(self.folder.states, record) as saver,
            ):
                training = self._make_training(
                    record, hardware, state.files if state else None, saver
                )
                training = adapt(training, record, saver) if adapt else training
                try:
                    with (
                        open_bundle(self.start_from)
                        if self.start_from
                        else nullcontext() as initial_checkpoint
                    ):
                        self.train(replace(training, start_from=initial_checkpoint), Path(scratch))
                except DivergedError as error:
                    result = replace(record, diverged=str(error))
                else:
                    self._stop_if_overtaken()
                    files = Bundle.publish(Path(scratch), self.folder.location)
                    result = replace(record, checkpoint=files)
        if not self._has_result():
            self.folder.write_result(result)  # After this write, no failure loses the model.

    def _make_training(
        self, record: ModelRecord, hardware: Hardware, state: Path | None, saver: "StateSaver"
    ) -> Training:
        """Build the backend's training arguments, with callbacks that record and save progress."""
        last_save = time.monotonic()

        def on_update(done: int, total: int) -> None:
            record.share_done = done / total

        def offer_state(updates: int, write: Callable[[Path], None]) -> None:
            nonlocal last_save
            if time.monotonic() - last_save >= self.save_every_seconds:
                with suppress(OSError):  # The save reports an outage.
                    self._stop_if_overtaken()
                saver.save(updates, write)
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


def train_models(
    runner: Runner, step: str, jobs: Mapping[str, ResumableJob]
) -> dict[str, ModelRecord]:
    """Train the models that are not trained yet, show their warnings, and return all records."""
    new = runner.run(step, jobs).values()
    for warning in dict.fromkeys(warning for record in new for warning in record.warnings):
        runner.display.warn(printable(warning))
    return {name: record for name, job in jobs.items() if (record := job.folder.result())}


class State(NamedTuple):
    updates: int
    files: Path
    record: ModelRecord


class StateSaver(AbstractContextManager["StateSaver"]):
    """A saver of training states, which stores a large state while training continues.

    A state that cannot be stored is noted in `record.unsaved`, since the next may succeed.
    """

    def __init__(self, states: Location, record: ModelRecord) -> None:
        self._states, self._record = states, record
        self._thread = ThreadPoolExecutor(1)
        self._storing: Future[None] | None = None

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()

    def save(self, updates: int, write: Callable[[Path], None]) -> None:
        """Write a state to a temporary folder, and store it after any earlier one."""
        self.wait()
        with self._noting_failure(), ExitStack() as cleanup:
            folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
            write(folder)
            (folder / _RECORD).write_text(json.dumps(asdict(replace(self._record, unsaved=None))))
            size = sum(file.stat().st_size for file in folder.rglob("*"))
            self._storing = self._thread.submit(self._store, updates, folder, cleanup.pop_all())
            if size < _LARGE_STATE_BYTES:
                self.wait()

    def wait(self) -> None:
        """Wait until the latest state is stored. Raise an error if the disk is full."""
        storing, self._storing = self._storing, None
        if storing:
            storing.result()

    def _store(self, updates: int, folder: Path, cleanup: ExitStack) -> None:
        """Store a state, and delete the earlier ones only after it is complete."""
        with self._noting_failure(), cleanup:
            Bundle.publish(folder, self._states / f"{updates:09}")
            for name in _list_states(self._states):
                if int(name) < updates:
                    (self._states / name).delete()
            self._record.unsaved = None

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            with naming_full_folder():
                yield
        except DiskFullError:
            raise
        except OSError as error:
            self._record.unsaved = str(error)


@contextmanager
def open_latest_state(states: Location) -> Iterator[State | None]:
    """Yield the intact state with the most updates, or None if there is none."""
    with ExitStack() as stack:
        yield next(_open_intact_states(states, stack), None)


def _open_intact_states(states: Location, stack: ExitStack) -> Iterator[State]:
    """Yield the intact states, latest first.

    A storage outage raises an error, because a retry costs less than training from the start.
    """
    for name in reversed(_list_states(states)):
        for bundle in (states / name).names():
            # The state is incomplete, or was just deleted.
            with suppress(RunError, FileNotFoundError):
                files = stack.enter_context(open_bundle(states / name / bundle))
                if record := ModelRecord.parse(Location.of(files / _RECORD).read_json()):
                    yield State(int(name), files, record)


def _list_states(states: Location) -> list[str]:
    return [name for name in states.names() if name.isdecimal()]
