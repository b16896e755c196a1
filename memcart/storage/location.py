"""Files on a disk or an object store, which appear whole or not at all.

There are no locks, since a lock outlives a killed process. Whatever two writers could disagree on
is named by a hash of its content instead.
"""

import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.fs as fs

from memcart.hashing import digest
from memcart.storage import cache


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
        try:
            found = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True))
        except NotADirectoryError:
            return []
        return sorted(info.base_name for info in found)

    def delete(self) -> None:
        """Delete this file or folder, if it exists."""
        filesystem, path = self._resolve()
        with suppress(FileNotFoundError):
            if filesystem.get_file_info(path).type == fs.FileType.Directory:
                filesystem.delete_dir(path)
            else:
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
        return pa.ipc.open_file(self._nearest().open()).read_all()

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
        if not self.local:
            _send(file, self)
            return
        with self.publishing() as draft:
            shutil.copyfile(file, draft)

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
                _send(draft, self)
        finally:
            draft.unlink(missing_ok=True)

    def fetch(self, folder: Path) -> Path:
        """This file on the local disk: itself, or a copy of the same name in `folder`."""
        if self.local:
            return self.local
        if nearest := self._nearest().local:
            (folder / self.name).symlink_to(nearest)
        else:
            _receive(self, folder / self.name)
        return folder / self.name

    def _nearest(self) -> "Location":
        """On a worker, its node's copy of a remote file."""
        if self.local or cache.of_this_node is None:
            return self
        filesystem, path = self._resolve()
        info = filesystem.get_file_info(path)
        key = digest(self.address, info.size, info.mtime_ns)
        return Location(str(cache.of_this_node.get(key, partial(_receive, self))))

    def _resolve(self) -> tuple[fs.FileSystem, str]:
        if self.local:
            return fs.LocalFileSystem(use_mmap=True), self.address
        scheme, _, path = self.address.partition("://")
        return _filesystem(f"{scheme}://{path.partition('/')[0]}"), path


@lru_cache
def _filesystem(bucket: str) -> fs.FileSystem:
    # Only from_uri honours AWS_ENDPOINT_URL. Google's client would retry for 15 minutes.
    options = "?retry_limit_seconds=30" if bucket.startswith(("gs:", "gcs:")) else ""
    try:
        return fs.FileSystem.from_uri(bucket + options)[0]
    except pa.ArrowException as error:
        raise OSError(str(error)) from None


def _send(file: Path, target: Location) -> None:
    """In one call: an exception between two writes would publish the object, cut short."""
    filesystem, path = target._resolve()
    with Location(str(file)).open() as reader:
        content = reader.read_buffer()  # Memory-mapped.
        with filesystem.open_output_stream(path, compression=None) as writer:
            writer.write(content)


def _receive(source: Location, file: Path) -> None:
    with source.open() as reader, file.open("wb") as writer:
        shutil.copyfileobj(reader, writer, 1 << 25)
