"""A driver's own file in the run folder: what it was asked for, and whether it is still at it."""

import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from memcart.ensemble.folder import RunFolder
from memcart.ensemble.settings import Settings
from memcart.errors import InputError, require
from memcart.execution.display import Display
from memcart.models.backend import Hardware
from memcart.storage.heartbeat import beat, heartbeat, is_fresh
from memcart.storage.location import Location


@dataclass(frozen=True)
class Command:
    models: int
    bleu: bool
    experiment: str
    ending: Literal["finished", "failed", "interrupted"] | None = None
    """None while it runs, and after it was killed outright."""
    message: str = ""
    """What it is doing, or why it failed."""
    heard: float = 0.0

    @property
    def is_alive(self) -> bool:
        return self.ending is None and is_fresh(self.heard)


def latest_command(folder: RunFolder) -> Command | None:
    return max(_commands(folder).values(), key=lambda c: (c.is_alive, c.heard), default=None)


@contextmanager
def announced(folder: RunFolder, settings: Settings, display: Display) -> Iterator[Location]:
    """Keep this command's file fresh for the length of the block, then note how that ended."""
    own = Command(settings.models, settings.bleu, settings.experiment)
    file = folder.commands / f"{uuid.uuid4().hex}.json"
    with folder.writing():
        earlier = _commands(folder)
        beat(file, asdict(own))
        for place, command in earlier.items():
            if not command.is_alive:
                place.delete()
    if any(command.is_alive for command in earlier.values()):
        display.warn(
            "Another command was at work in this folder a moment ago. If it still is, no harm is "
            "done, but models may be trained twice."
        )
    last = replace(own, ending="interrupted")
    try:
        with heartbeat(file, lambda: asdict(replace(own, message=display.state))):
            yield file
        last = replace(own, ending="finished")
    except Exception as error:
        last = replace(own, ending="failed", message=str(error))
        raise
    finally:
        with suppress(OSError):
            beat(file, asdict(last))


def check_access(folder: RunFolder, announcement: Location, _: Hardware) -> None:
    """Prove on a worker that its run folder is the driver's, and that it may write there."""
    worker = f"A worker on {socket.gethostname()}"
    try:
        require(
            announcement.exists(),
            f"{worker} does not see what the driver wrote in {folder}. "
            "Give as --out a path that all nodes share, or a URI such as s3://bucket/run.",
        )
        reply = folder.commands / f".{uuid.uuid4().hex}"
        reply.write_json({})
        reply.delete()
    except OSError as error:
        raise InputError(f"{worker} cannot write to {folder}: {error}") from None


def _commands(folder: RunFolder) -> dict[Location, Command]:
    found = {}
    for file in (folder.commands / name for name in folder.commands.names() if name[0] != "."):
        with suppress(ValidationError):
            found[file] = TypeAdapter(Command).validate_python(file.read_json())
    return found
