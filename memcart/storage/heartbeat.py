"""A JSON file that a thread keeps fresh, so that others can tell that its writer is alive."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from memcart.storage.location import Location

_SILENT_SECONDS = 45.0
"""Several beats, and some room for clocks that differ between machines."""


def seconds_between_beats(place: Location) -> float:
    """An object store is slower, and charges for each request."""
    return 1.0 if place.local else 10.0


def is_fresh(heard: float) -> bool:
    return time.time() - heard < _SILENT_SECONDS


def beat(file: Location, content: dict[str, Any]) -> None:
    """Write `content`, with the present time under `heard`."""
    file.write_json(content | {"heard": time.time()})


@contextmanager
def heartbeat(file: Location, snapshot: Callable[[], dict[str, Any]]) -> Iterator[None]:
    ended = threading.Event()

    def keep_beating() -> None:
        while True:
            with suppress(OSError):  # A beat is never worth the work that it tells of.
                beat(file, snapshot())
            if ended.wait(seconds_between_beats(file)):
                return

    thread = threading.Thread(target=keep_beating, name="memcart-heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
