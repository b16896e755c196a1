"""A backend's files, such as a checkpoint, stored in a folder that is named by their hash."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from memcart.errors import RunError
from memcart.hashing import digest, file_sha256
from memcart.storage.location import Location


@dataclass(frozen=True)
class Bundle:
    hash: str
    sizes: dict[str, int]

    @classmethod
    def publish(cls, folder: Path, parent: Location) -> Self:
        files = sorted(folder.iterdir())
        name = _hash_of(files)
        for file in files:
            (parent / name / file.name).upload(file)
        return cls(name, {file.name: file.stat().st_size for file in files})

    def is_whole(self, parent: Location) -> bool:
        return all((parent / self.hash / name).size() == size for name, size in self.sizes.items())


@contextmanager
def opened_bundle(folder: Location) -> Iterator[Path]:
    """A bundle's folder on the local disk, checked against its hash."""
    with tempfile.TemporaryDirectory() as scratch:
        files = [(folder / name).fetch(Path(scratch)) for name in folder.names() if name[0] != "."]
        if not files:
            raise FileNotFoundError(f"{folder} is missing")
        if _hash_of(files) != folder.name:
            raise RunError(f"{folder} is damaged. Delete it, and the same command makes it again")
        yield files[0].parent


def _hash_of(files: list[Path]) -> str:
    return digest({file.name: file_sha256(file) for file in files})
