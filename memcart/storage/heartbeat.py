"""Heartbeats: a thread rewrites a JSON file regularly to show that its process is alive."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from memcart.storage.location import Location

_SILENT_SECONDS = 45.0
"""The age at which a heartbeat is stale. It allows for several intervals and for clock skew."""


def seconds_between_beats(place: Location) -> float:
    """Return the heartbeat interval for a location.

    It is longer on an object store, which is slower than a disk and charges for each request.
    """
    return 1.0 if place.local else 10.0


def is_fresh(heard: float) -> bool:
    """Tell whether a heartbeat written at the Unix time `heard` is recent enough to count."""
    return time.time() - heard < _SILENT_SECONDS


def beat(file: Location, content: dict[str, Any]) -> None:
    """Write one heartbeat: `content`, with the current time under the key `heard`."""
    file.write_json(content | {"heard": time.time()})


@contextmanager
def heartbeat(file: Location, snapshot: Callable[[], dict[str, Any]]) -> Iterator[None]:
    """Write `snapshot()` to `file` regularly from a background thread while the block runs."""
    ended = threading.Event()

    def keep_beating() -> None:
        while True:
            with suppress(OSError):  # A failed write must not stop the heartbeat or the work.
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
