"""What a model's folder tells of it: its progress, its result, or why it has none."""

from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from pydantic import TypeAdapter, ValidationError

from memcart.models.backend import Epoch
from memcart.storage.bundle import Bundle
from memcart.storage.location import Location


@dataclass
class ModelRecord:
    """What is known of a model so far. It has ended once it has a checkpoint or has diverged."""

    device: str
    host: str = ""
    heard: float = 0.0
    """When its worker last gave a sign of life, in seconds since 1970."""
    share_done: float = 0.0
    resumed_at: list[int] = field(default_factory=list)
    """The updates at which later attempts took up a saved state."""
    unsaved: str | None = None
    """Why its latest state could not be saved."""
    warnings: list[str] = field(default_factory=list)
    epochs: list[Epoch] = field(default_factory=list)
    held_out: dict[str, float] = field(default_factory=dict)
    checkpoint: Bundle | None = None
    diverged: str | None = None
    snapshots: list[Bundle] = field(default_factory=list)
    """The checkpoint after each epoch, if its job asks for them."""

    @staticmethod
    def parse(stored: Any) -> "ModelRecord | None":
        """None for what is missing or damaged."""
        try:
            return _RECORD.validate_python(stored)
        except ValidationError:
            return None

    @property
    def tokens_per_second(self) -> float:
        return sum(e.tokens for e in self.epochs) / sum(e.seconds for e in self.epochs)

    @property
    def batch_parts(self) -> int:
        return max((epoch.batch_parts for epoch in self.epochs), default=1)


_RECORD = TypeAdapter(ModelRecord)


@dataclass(frozen=True)
class ModelFolder:
    """Progress and states while a model trains; then its checkpoint, and last of all its result."""

    location: Location

    @property
    def progress_file(self) -> Location:
        return self.location / "progress.json"

    @property
    def result_file(self) -> Location:
        return self.location / "model.json"

    @property
    def changes(self) -> Location:
        """To the run's recipe, if there are any."""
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

    def conclude(self, record: ModelRecord) -> None:
        self.result_file.write_json(asdict(record))

    def error(self) -> str | None:
        """Why the last command gave up on it."""
        stored = (self.location / "failure.json").read_json()
        return str(stored.get("error")) if isinstance(stored, dict) else None

    def note_error(self, error: str | None) -> None:
        file = self.location / "failure.json"
        with suppress(OSError):  # The store may be the very cause.
            if error is None:
                file.delete()
            else:
                file.write_json({"error": error})

    def tidy(self) -> None:
        """Delete what only an unfinished model needs."""
        with suppress(OSError):
            self.progress_file.delete()
            self.states.delete()
