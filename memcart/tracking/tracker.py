"""Logging to MLflow from a background thread, so that MLflow cannot stall or fail a run."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol, Self

from memcart.storage.location import Location

Status = Literal["RUNNING", "FINISHED", "FAILED", "KILLED"]

_RETRY_SECONDS = 20.0
_TIMEOUT_SECONDS = 60.0
"""How long to wait, when closing, for the next entry to be written."""


@dataclass(frozen=True)
class Entry:
    """The complete current state of one MLflow run. A later entry replaces an earlier one."""

    key: str
    """The identifier by which the same MLflow run is found again after resuming."""
    name: str
    parent: "Entry | None" = None
    status: Status = "RUNNING"
    params: Mapping[str, object] = field(default_factory=dict)
    tags: Mapping[str, object] = field(default_factory=dict)
    metrics: Mapping[str, float | None] = field(default_factory=dict)
    """The final metrics. Here and in `tags`, None withdraws a value that was logged earlier."""
    curve: Mapping[int, Mapping[str, float]] = field(default_factory=dict)
    """The metrics that change during training, by step."""
    artifacts: Sequence[Location] = ()
    """The files to log. Missing files are skipped, and of files with one name the last is used."""
    text_artifacts: Sequence[Location] = ()
    text_tags: Mapping[str, object] = field(default_factory=dict)
    """Tags that may hold corpus text.

    They and `text_artifacts` are logged only to a store that is allowed to hold text.
    """

    def with_text(self) -> Self:
        """Return this entry with the tags and artifacts that may hold corpus text included."""
        artifacts = [*self.artifacts, *self.text_artifacts]
        return replace(self, artifacts=artifacts, tags={**self.tags, **self.text_tags})


class Store(Protocol):
    def prepare(self) -> None: ...

    def write(self, entry: Entry) -> None: ...


class Tracker:
    """A queue of entries that a background thread writes to a store, with retries."""

    def __init__(self, store: Store | None, warn: Callable[[str], None]) -> None:
        """Create a tracker. If `store` is None, it discards all entries."""
        self._store, self._warn = store, warn
        self._pending: dict[str, Entry] = {}
        self._changed = threading.Condition()
        self._closing = False
        self._last_success = time.monotonic()
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._serve, name="memcart-tracker", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._closing, self._last_success = True, time.monotonic()
            self._changed.notify()
        while self._thread.is_alive() and time.monotonic() - self._last_success < _TIMEOUT_SECONDS:
            self._thread.join(0.2)
        if self.shortfall:
            self._warn(
                f"MLflow's records are incomplete: {self.shortfall}. The run folder has them all, "
                "and `memcart track` fills them in."
            )

    @property
    def shortfall(self) -> str | None:
        """The reason that some entries have not been written, or None if all have."""
        return self._reason() if self._pending else None

    def log(self, *entries: Entry) -> None:
        if self._store is not None:
            with self._changed:
                self._pending.update((entry.key, entry) for entry in entries)
                self._changed.notify()

    def _serve(self) -> None:
        if self._store is not None:
            with suppress(Exception):  # The first write fails likewise, and reports the cause.
                self._store.prepare()
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._pending or self._closing)
                is_last_round, entries = self._closing, list(self._pending.values())
            all_written = self._write(entries)
            if is_last_round:
                return
            if not all_written:
                with self._changed:
                    self._changed.wait_for(lambda: self._closing, _RETRY_SECONDS)

    def _write(self, entries: list[Entry]) -> bool:
        """Write the entries, and return whether all were written.

        Stop after two failures in a row, which point to the store rather than to one entry.
        """
        failures = []
        for entry in entries:
            failures.append(not self._try(entry))
            if failures[-2:] == [True, True]:
                break
        return not any(failures)

    def _try(self, entry: Entry) -> bool:
        assert self._store is not None
        try:
            self._store.write(entry)
        except Exception as error:
            is_first, self._error = self._error is None, error
            if is_first and not self._closing:
                self._warn(f"MLflow is not accepting records: {self._reason()}. The run continues.")
            with self._changed:  # Move the entry to the back, so that it delays no others.
                self._pending[entry.key] = self._pending.pop(entry.key)
            return False
        with self._changed:
            self._last_success = time.monotonic()
            if self._pending[entry.key] is entry:
                del self._pending[entry.key]
        return True

    def _reason(self) -> str:
        if self._error is None:
            return "it does not answer"
        return str(self._error).strip().partition("\n")[0][:1000].rstrip(".")
