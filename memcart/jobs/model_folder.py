"""The files in which a model's folder records its progress, its result or its failure."""

from contextlib import suppress
from dataclasses import asdict, dataclass, field
from inspect import signature
from typing import Any, TypeVar

from memcart.models.backend import Epoch
from memcart.storage.location import Bundle, Location

T = TypeVar("T")


@dataclass
class ModelRecord:
    """What is known about a model so far. Training has ended if it has a checkpoint or diverged."""

    device: str
    host: str = ""
    heard: float = 0.0
    """The time of the worker's last heartbeat, in seconds since 1970."""
    share_done: float = 0.0
    resumed_at: list[int] = field(default_factory=list)
    """The update counts at which later attempts resumed from a saved state."""
    unsaved: str | None = None
    """The reason that the latest state could not be saved."""
    warnings: list[str] = field(default_factory=list)
    epochs: list[Epoch] = field(default_factory=list)
    held_out: dict[str, float] = field(default_factory=dict)
    """The metrics on a sample of the held-out pairs."""
    checkpoint: Bundle | None = None
    diverged: str | None = None
    """The error message, if the model diverged."""
    snapshots: list[Bundle] = field(default_factory=list)
    """The checkpoint after each epoch, if the job asked to keep them."""

    @staticmethod
    def parse(stored: Any) -> "ModelRecord | None":
        """Build a record from stored JSON. Return None if that is missing or damaged."""
        try:
            record = _build(ModelRecord, stored)
            record.epochs = [_build(Epoch, epoch) for epoch in record.epochs]
            record.checkpoint = record.checkpoint and _build(Bundle, record.checkpoint)
            record.snapshots = [_build(Bundle, snapshot) for snapshot in record.snapshots]
        except TypeError:
            return None
        return record

    @property
    def tokens_per_second(self) -> float:
        return sum(e.tokens for e in self.epochs) / sum(e.seconds for e in self.epochs)

    @property
    def batch_parts(self) -> int:
        """The largest number of parts into which a batch was split."""
        return max((epoch.batch_parts for epoch in self.epochs), default=1)


@dataclass(frozen=True)
class ModelFolder:
    """The folder of one model.

    During training it holds the progress and the saved states. Then the checkpoint is written, and
    the result last of all.
    """

    location: Location

    @property
    def progress_file(self) -> Location:
        return self.location / "progress.json"

    @property
    def result_file(self) -> Location:
        return self.location / "model.json"

    @property
    def changes(self) -> Location:
        """The file that lists changes to the run's recipe, if there are any."""
        return self.location / "changes.json"

    @property
    def states(self) -> Location:
        return self.location / "states"

    def checkpoint(self, files: Bundle) -> Location:
        return self.location / files.hash

    def progress(self) -> ModelRecord | None:
        return ModelRecord.parse(self.progress_file.read_json())

    def result(self) -> ModelRecord | None:
        return ModelRecord.parse(self.result_file.read_json())

    def write_result(self, record: ModelRecord) -> None:
        """Store `record` as the model's result."""
        self.result_file.write_json(asdict(record))

    def error(self) -> str | None:
        """Return the error with which the last command gave up on this model, if any."""
        stored = (self.location / "failure.json").read_json()
        return str(stored.get("error")) if isinstance(stored, dict) else None

    def write_error(self, error: str | None) -> None:
        """Store the error that stopped this model, or clear it if `error` is None."""
        file = self.location / "failure.json"
        with suppress(OSError):  # The store itself may be the cause of the error.
            if error is None:
                file.delete()
            else:
                file.write_json({"error": error})

    def delete_progress(self) -> None:
        """Delete the progress file and the saved states, which only an unfinished model needs."""
        with suppress(OSError):
            self.progress_file.delete()
            self.states.delete()


def _build(kind: type[T], stored: Any) -> T:
    """Build a dataclass from a JSON object, ignoring any keys that a later release has added."""
    return kind(**{name: stored[name] for name in signature(kind).parameters if name in stored})
