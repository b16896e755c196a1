"""Saved states of a model in training, from which a later attempt goes on.

A state is a bundle under `UPDATES/HASH`, so it vouches for itself and no pointer can go stale.
Every attempt at a model follows one recipe and seed, so the furthest state is the best, whoever
wrote it.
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
from memcart.storage.bundle import Bundle, opened_bundle
from memcart.storage.location import Location

_RECORD = "memcart-record.json"


class State(NamedTuple):
    updates: int
    files: Path
    record: ModelRecord


def save_state(
    states: Location, updates: int, write: Callable[[Path], None], record: ModelRecord
) -> None:
    """Earlier states go only once this one is whole."""
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch))
        Path(scratch, _RECORD).write_text(json.dumps(asdict(record)))
        Bundle.publish(Path(scratch), states / f"{updates:09}")
    for name in _numbers(states):
        if int(name) < updates:
            (states / name).delete()


@contextmanager
def furthest_state(states: Location) -> Iterator[State | None]:
    with ExitStack() as stack:
        yield next(_whole_states(states, stack), None)


def _whole_states(states: Location, stack: ExitStack) -> Iterator[State]:
    """A store that is down raises, since starting afresh would cost more than another attempt."""
    for name in reversed(_numbers(states)):
        for bundle in (states / name).names():
            with suppress(RunError, FileNotFoundError):  # It was cut off, or has just been deleted.
                files = stack.enter_context(opened_bundle(states / name / bundle))
                if record := ModelRecord.parse(Location.of(files / _RECORD).read_json()):
                    yield State(int(name), files, record)


def _numbers(states: Location) -> list[str]:
    return [name for name in states.names() if name.isdecimal()]
