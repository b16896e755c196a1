"""A driver's own file in the run folder: what it was asked for, and whether it is still at it."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from memcart.ensemble.folder import RunFolder
from memcart.ensemble.settings import Settings
from memcart.errors import DiskFullError, naming_full_folder
from memcart.execution.access import Access
from memcart.execution.display import Display
from memcart.storage.heartbeat import beat, heartbeat, is_fresh
from memcart.storage.location import Location
from memcart.uris import safe_uri


@dataclass(frozen=True)
class Command:
    models: dict[str, int]
    """By language pair."""
    bleu: bool
    experiment: str
    tracking_uri: str | None = None
    """The user's own store, without its secrets."""
    ending: Literal["finished", "failed", "interrupted"] | None = None
    """None while it runs, and after it was killed outright."""
    message: str = ""
    """What it is doing, or why it failed."""
    heard: float = 0.0
    tokens: bool = False

    def models_of(self, langs: str) -> int:
        return self.models.get(langs, 2)

    @property
    def is_alive(self) -> bool:
        return self.ending is None and is_fresh(self.heard)


def latest_command(folder: RunFolder) -> Command | None:
    return max(_commands(folder).values(), key=lambda c: (c.is_alive, c.heard), default=None)


@contextmanager
def announced(
    folder: RunFolder,
    settings: Settings,
    models: dict[str, int],
    tracking_uri: str | None,
    display: Display,
) -> Iterator[Access]:
    """Keep this command's file fresh for the length of the block, then note how that ended.

    `models` may change meanwhile.
    """
    own = Command(
        models,
        settings.bleu,
        settings.experiment,
        tracking_uri and safe_uri(tracking_uri),
        tokens=settings.tokens,
    )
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
        with (
            naming_full_folder(),
            heartbeat(file, lambda: asdict(replace(own, message=display.state))),
        ):
            yield Access(folder.location, file)
        last = replace(own, ending="finished")
    except Exception as error:
        last = replace(own, ending="failed", message=str(error))
        raise
    finally:
        with suppress(OSError):
            try:
                beat(file, asdict(last))
            except DiskFullError:
                file.delete()  # That frees the block which the last message needs.
                beat(file, asdict(last))


def _commands(folder: RunFolder) -> dict[Location, Command]:
    found = {}
    names = (name for name in folder.commands.names() if re.fullmatch(r"[0-9a-f]{32}\.json", name))
    for file in (folder.commands / name for name in names):
        with suppress(ValidationError):
            found[file] = TypeAdapter(Command).validate_python(file.read_json())
    return found
