"""Files on a disk or an object store, which appear whole or not at all.

There are no locks, since a lock outlives a killed process. Whatever two writers could disagree on
is named by a hash of its content instead.
"""

import json
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.fs as fs

from memcart.errors import RunError
from memcart.hashing import digest, file_sha256


@dataclass(frozen=True)
class Location:
    """An absolute path, or a URI that `pyarrow.fs` knows."""

    address: str

    @classmethod
    def of(cls, path_or_uri: str | os.PathLike[str]) -> Self:
        text = os.fspath(path_or_uri)
        if text.startswith("file://"):
            text = unquote(urlsplit(text).path)
        if "://" in text:
            return cls(text.rstrip("/"))
        return cls(os.path.realpath(os.path.expanduser(text)))  # noqa: PTH111 (Path's can raise)

    def __str__(self) -> str:
        return self.address

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.address}/{name}")

    @property
    def name(self) -> str:
        return self.address.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return type(self)(self.address.rpartition("/")[0])

    @property
    def local(self) -> Path | None:
        return None if "://" in self.address else Path(self.address)

    def size(self) -> int | None:
        """In bytes, or None if there is no such file."""
        filesystem, path = self._resolve()
        size: int | None = filesystem.get_file_info(path).size
        return size

    def exists(self) -> bool:
        filesystem, path = self._resolve()
        return bool(filesystem.get_file_info(path).type != fs.FileType.NotFound)

    def names(self) -> list[str]:
        """What this folder holds; nothing, if it does not exist."""
        filesystem, path = self._resolve()
        found = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True))
        return sorted(info.base_name for info in found)

    def delete(self) -> None:
        filesystem, path = self._resolve()
        filesystem.delete_file(path)

    def open(self) -> pa.NativeFile:
        """For reading at any offset; memory-mapped on a disk."""
        filesystem, path = self._resolve()
        return filesystem.open_input_file(path)

    def read_json(self) -> Any:
        """None if the file is missing or damaged."""
        try:
            with self.open() as file:
                return json.loads(file.read())
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None

    def write_json(self, value: object) -> None:
        with self.publishing() as draft:
            text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False)
            draft.write_text(text + "\n", encoding="utf-8")

    def read_table(self) -> pa.Table:
        return pa.ipc.open_file(self.open()).read_all()

    def write_table(self, table: pa.Table) -> None:
        with self.publishing() as draft, pa.ipc.new_file(draft, table.schema) as writer:
            writer.write_table(table)

    def holds_table(self) -> bool:
        """Whether this is a whole Arrow file: its footer is written last."""
        try:
            with self.open() as file:
                pa.ipc.open_file(file)
        except (FileNotFoundError, pa.ArrowInvalid):
            return False
        return True

    def upload(self, file: Path) -> None:
        with self.publishing() as draft:
            _copy(Location.of(file), Location.of(draft))

    @contextmanager
    def publishing(self) -> Iterator[Path]:
        """A local path to write to, which becomes this file only if the block succeeds."""
        folder = self.local.parent if self.local else Path(tempfile.gettempdir())
        folder.mkdir(parents=True, exist_ok=True)
        draft = folder / f".{uuid.uuid4().hex}.tmp"
        try:
            yield draft
            if self.local:
                with draft.open("r+b") as file:
                    os.fsync(file.fileno())
                draft.replace(self.local)
            else:
                _copy(Location.of(draft), self)
        finally:
            draft.unlink(missing_ok=True)

    def fetch(self, folder: Path) -> Path:
        """This file on the local disk: itself, or a copy in `folder`."""
        if self.local:
            return self.local
        _copy(self, Location.of(folder / self.name))
        return folder / self.name

    def _resolve(self) -> tuple[fs.FileSystem, str]:
        if self.local:
            return fs.LocalFileSystem(use_mmap=True), self.address
        scheme, _, path = self.address.partition("://")
        return _filesystem(f"{scheme}://{path.partition('/')[0]}"), path


@cache
def _filesystem(bucket: str) -> fs.FileSystem:
    # Only from_uri honours AWS_ENDPOINT_URL.
    return fs.FileSystem.from_uri(bucket)[0]


def _copy(source: Location, target: Location) -> None:
    filesystem, path = target._resolve()
    with source.open() as reader, filesystem.open_output_stream(path, compression=None) as writer:
        while block := reader.read_buffer(1 << 24):
            writer.write(block)


@dataclass(frozen=True)
class Bundle:
    """A backend's files, such as a checkpoint, stored in a folder named by their hash."""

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
        if _hash_of(files) != folder.name:
            raise RunError(f"{folder} is damaged. Delete it, and the same command makes it again")
        yield files[0].parent


def _hash_of(files: list[Path]) -> str:
    return digest({file.name: file_sha256(file) for file in files})
