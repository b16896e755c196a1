"""Storage of a backend's files, such as a checkpoint, in a folder named by their hash."""

import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from memcart.errors import RunError
from memcart.hashing import digest, file_sha256
from memcart.storage.location import Location

_STRAY = re.compile(r"(^|/)\.([0-9a-f]{32}\.tmp$|DS_Store$|_|nfs|directory$|ipynb_checkpoints/)")
"""Matches drafts from interrupted uploads, and files left by file managers and file systems."""


@dataclass(frozen=True)
class Bundle:
    """The record of a stored set of files: the hash that names their folder, and their sizes."""

    hash: str
    sizes: dict[str, int]

    @classmethod
    def publish(cls, folder: Path, parent: Location) -> Self:
        """Upload the files in `folder` to a subfolder of `parent` that is named by their hash."""
        names = Location(str(folder)).files_below()
        files = {name: folder / name for name in names if not _STRAY.search(name)}
        name = _hash_of(files)
        for relative, file in files.items():
            (parent / name / relative).upload(file)
        return cls(name, {relative: file.stat().st_size for relative, file in files.items()})

    def is_whole(self, parent: Location, checks_content: bool = True) -> bool:
        """Tell whether all files exist with the recorded sizes and, if checked, the right hash."""
        folder = parent / self.hash
        if any((folder / name).size() != size for name, size in self.sizes.items()):
            return False
        if not checks_content:
            return True
        with tempfile.TemporaryDirectory() as scratch:
            return _hash_of(_fetch(folder, self.sizes, Path(scratch))) == self.hash


@contextmanager
def open_bundle(folder: Location) -> Iterator[Path]:
    """Yield a local folder with the bundle's files, after verifying their hash."""
    with tempfile.TemporaryDirectory() as scratch:
        names = [name for name in folder.files_below() if not _STRAY.search(name)]
        if not names:
            raise FileNotFoundError(f"{folder} is missing")
        if _hash_of(_fetch(folder, names, Path(scratch))) != folder.name:
            raise RunError(f"{folder} is damaged. Delete it, and the same command makes it again")
        yield folder.local or Path(scratch)


def _fetch(folder: Location, names: Iterable[str], scratch: Path) -> dict[str, Path]:
    files = {}
    for name in names:
        (parent := (scratch / name).parent).mkdir(parents=True, exist_ok=True)
        files[name] = (folder / name).fetch(parent)
    return files


def _hash_of(files: Mapping[str, Path]) -> str:
    return digest({name: file_sha256(file) for name, file in files.items()})
