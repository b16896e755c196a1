"""Checks that workers and the driver can reach the output folder, and retries for outages."""

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from socket import gethostname
from typing import TypeVar

from memcart.errors import InputError, RunError, require
from memcart.execution.display import Display
from memcart.models.backend import Hardware
from memcart.storage.location import Location

T = TypeVar("T")

_LONGEST_OUTAGE = 3600.0
_SECONDS_BETWEEN_TRIES = 15.0
_TRIES = 3


@dataclass(frozen=True)
class Access:
    """The output folder that the driver and the workers share."""

    folder: Location
    marker: Location
    """A file in the folder that the driver has written, which workers must be able to see."""

    def prove(self, _: Hardware) -> None:
        """Check, on a worker, that it sees the driver's folder and can write to it."""
        worker = f"A worker on {gethostname()}"
        try:
            require(
                self.marker.exists(),
                f"{worker} does not see what the driver wrote in {self.folder}. "
                "Give as --out a path that all nodes share, or a URI such as s3://bucket/run.",
            )
            self._write()
        except OSError as error:
            raise InputError(f"{worker} cannot write to {self.folder}: {error}") from None

    def outlast_outage(self, display: Display) -> bool:
        """Wait, on the driver, until an object store accepts writes.

        Return whether it had to wait. A local folder is not checked. An outage longer than
        `_LONGEST_OUTAGE` raises `RunError`.
        """
        began, has_waited = time.monotonic(), False
        while not self.folder.local:
            try:
                self._write()
                break
            except OSError as error:
                if time.monotonic() - began > _LONGEST_OUTAGE:
                    raise RunError(f"{self.folder} has stayed out of reach: {error}") from None
                if not has_waited:
                    display.warn(f"{self.folder} is out of reach ({error}). Waiting for it.")
            has_waited = True
            time.sleep(_SECONDS_BETWEEN_TRIES)
        return has_waited

    def patiently(self, read: Callable[[], T], display: Display) -> T:
        """Call `read` on the driver, with retries, so that a failed request does not end a run."""
        for _ in range(_TRIES - 1):
            try:
                return read()
            except OSError:
                self.outlast_outage(display)
        return read()

    def _write(self) -> None:
        test_file = self.marker.parent / f".{uuid.uuid4().hex}"
        test_file.write_json({})
        test_file.delete()
