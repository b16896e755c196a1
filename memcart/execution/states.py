"""Saved states of a model in training, from which a later attempt resumes.

A state is a bundle stored under `UPDATES/HASH`, so its name verifies its content and there is no
pointer that could go stale. All attempts at a model use the same recipe and seed, so the most
advanced state is the best one, whichever attempt wrote it.
"""

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from memcart.errors import RunError
from memcart.execution.record import ModelRecord
from memcart.storage.bundle import Bundle, open_bundle
from memcart.storage.location import Location

_RECORD = "memcart-record.json"


class State(NamedTuple):
    updates: int
    files: Path
    record: ModelRecord


def save_state(
    states: Location, updates: int, write: Callable[[Path], None], record: ModelRecord
) -> None:
    """Save a training state, and delete the earlier ones only after it is complete."""
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch))
        Path(scratch, _RECORD).write_text(json.dumps(asdict(record)))
        Bundle.publish(Path(scratch), states / f"{updates:09}")
    for name in _numbers(states):
        if int(name) < updates:
            (states / name).delete()


@contextmanager
def furthest_state(states: Location) -> Iterator[State | None]:
    """Yield the intact state with the most updates, or None if there is none."""
    with ExitStack() as stack:
        yield next(_whole_states(states, stack), None)


def _whole_states(states: Location, stack: ExitStack) -> Iterator[State]:
    """Yield the intact states, latest first.

    A storage outage raises an error, because a retry costs less than training from the start.
    """
    for name in reversed(_numbers(states)):
        for bundle in (states / name).names():
            # The state is incomplete, or was just deleted.
            with suppress(RunError, FileNotFoundError):
                files = stack.enter_context(open_bundle(states / name / bundle))
                if record := ModelRecord.parse(Location.of(files / _RECORD).read_json()):
                    yield State(int(name), files, record)


def _numbers(states: Location) -> list[str]:
    return [name for name in states.names() if name.isdecimal()]
