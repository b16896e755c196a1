"""The file in which a driver records its request, its heartbeat and how it ended."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from memcart.config import Settings
from memcart.errors import DiskFullError, naming_full_folder
from memcart.jobs.runner import GpuBudget
from memcart.progress import Display
from memcart.results.run_folder import RunFolder
from memcart.storage.heartbeat import beat, heartbeat, is_fresh
from memcart.storage.location import Location
from memcart.uris import safe_uri


@dataclass(frozen=True)
class Command:
    """The stored state of one command that works, or has worked, in a run folder."""

    models: dict[str, int]
    """The number of models to train, by language pair."""
    bleu: bool
    experiment: str
    tracking_uri: str | None = None
    """The URI of the user's MLflow store, with secrets removed."""
    ending: Literal["finished", "failed", "interrupted"] | None = None
    """How the command ended. It is None while it runs, and if it was killed without warning."""
    message: str = ""
    """What the command is doing, or why it failed."""
    heard: float = 0.0
    """The time of the last heartbeat, in seconds since 1970."""
    tokens: bool = False
    gpu_hours: float = 0.0
    """The GPU time that this command and all earlier ones in the folder have used."""

    def models_of(self, langs: str) -> int:
        return self.models.get(langs, 2)

    @property
    def is_alive(self) -> bool:
        return self.ending is None and is_fresh(self.heard)


def latest_command(folder: RunFolder) -> Command | None:
    """Return the command with the latest heartbeat, preferring one that is still running."""
    return max(_commands(folder).values(), key=lambda c: (c.is_alive, c.heard), default=None)


@contextmanager
def record_command(
    folder: RunFolder,
    settings: Settings,
    models: dict[str, int],
    tracking_uri: str | None,
    budget: GpuBudget,
    display: Display,
) -> Iterator[Location]:
    """Yield this command's file, write a heartbeat to it, and then record how the block ended.

    The caller may change `models` in place meanwhile, and later heartbeats include the change.
    `budget` is set to the GPU-hours of earlier commands, and the heartbeats record its count.
    """
    current = Command(
        models,
        settings.bleu,
        settings.experiment,
        tracking_uri and safe_uri(tracking_uri),
        tokens=settings.tokens,
    )

    def describe(command: Command) -> dict[str, Any]:
        return asdict(replace(command, gpu_hours=budget.hours))

    file = folder.commands / f"{uuid.uuid4().hex}.json"
    with folder.location.writing():
        earlier = _commands(folder)
        budget.hours = max((command.gpu_hours for command in earlier.values()), default=0.0)
        beat(file, describe(current))
        for place, command in earlier.items():
            if not command.is_alive:
                place.delete()
    if any(command.is_alive for command in earlier.values()):
        display.warn(
            "Another command was running in this folder a moment ago. If it still is, no harm is "
            "done, but models may be trained twice."
        )
    final = replace(current, ending="interrupted")
    try:
        with (
            naming_full_folder(),
            heartbeat(file, lambda: describe(replace(current, message=display.state))),
        ):
            yield file
        final = replace(current, ending="finished")
    except Exception as error:
        final = replace(current, ending="failed", message=str(error))
        raise
    finally:
        with suppress(OSError):
            try:
                beat(file, describe(final))
            except DiskFullError:
                file.delete()  # Free the disk block that the final state needs.
                beat(file, describe(final))


def _commands(folder: RunFolder) -> dict[Location, Command]:
    found = {}
    names = (name for name in folder.commands.names() if re.fullmatch(r"[0-9a-f]{32}\.json", name))
    for file in (folder.commands / name for name in names):
        with suppress(ValidationError):
            found[file] = TypeAdapter(Command).validate_python(file.read_json())
    return found
