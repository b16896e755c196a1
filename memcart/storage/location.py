"""Access to files and folders on a disk or an object store, with atomic writes.

There are no locks, because a lock would outlive a killed process. Instead, whatever two writers
could write differently, such as a checkpoint, is a `Bundle`: a folder named by its content's hash.
"""

import json
import os
import re
import shutil
import stat
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.fs as fs

from memcart.errors import (
    DamagedError,
    DiskFullError,
    InputError,
    RunError,
    naming_full_folder,
    require,
)
from memcart.hashing import digest, file_sha256
from memcart.storage import cache
from memcart.storage.checksum import (
    add_checksum,
    add_json_checksum,
    matches_checksum,
    remove_json_checksum,
)
from memcart.uris import PathLike, has_credentials, safe_uri

_GOOGLE = "gs:", "gcs:"
_LARGE_BYTES = 1 << 20
_checked: set[str] = set()
"""The versions of large or remote files whose checksums this process has already verified.

They are remembered because the process may read the same file often.
"""
_STRAY = re.compile(r"(^|/)\.([0-9a-f]{32}\.tmp$|DS_Store$|_|nfs|directory$|ipynb_checkpoints/)")
"""Matches drafts from interrupted uploads, and files left by file managers and file systems."""


@dataclass(frozen=True)
class Location:
    """A file or folder, given by an absolute path or by a URI that `pyarrow.fs` supports."""

    address: str

    @classmethod
    def of(cls, path_or_uri: PathLike) -> Self:
        """Create a location from a path or URI. Resolve a path, and refuse credentials in a URI."""
        text = os.fspath(path_or_uri)
        if text.startswith("file://"):
            text = unquote(urlsplit(text).path)
        if "://" in text:
            require(
                not has_credentials(text),
                f"{safe_uri(text)} has credentials or options in its URI. Give them in the "
                "environment instead, for example as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
            )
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
        """Return the path on the local file system, or None for a remote location."""
        return None if "://" in self.address else Path(self.address)

    def size(self) -> int | None:
        """Return the file's size in bytes, or None if there is no such file."""
        filesystem, path = self._resolve()
        size: int | None = filesystem.get_file_info(path).size
        return size

    def exists(self) -> bool:
        filesystem, path = self._resolve()
        return bool(filesystem.get_file_info(path).type != fs.FileType.NotFound)

    def names(self) -> list[str]:
        """List the names of this folder's entries. The list is empty if there is no such folder."""
        if self.address.startswith(_GOOGLE):
            # Arrow's listing of one level leaves out the subfolders there (apache/arrow#35993).
            return sorted({file.partition("/")[0] for file in self.files_below()})
        filesystem, path = self._resolve()
        try:
            found = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True))
        except NotADirectoryError:
            return []
        return sorted(info.base_name for info in found)

    def files_below(self) -> list[str]:
        """List the relative paths of the files in this folder and its subfolders."""
        filesystem, path = self._resolve()
        selector = fs.FileSelector(path, allow_not_found=True, recursive=True)
        found = filesystem.get_file_info(selector)
        return sorted(info.path.removeprefix(f"{path}/") for info in found if info.is_file)

    def delete(self) -> None:
        """Delete this file or folder, if it exists."""
        filesystem, path = self._resolve()
        with suppress(FileNotFoundError):
            if filesystem.get_file_info(path).type == fs.FileType.Directory:
                filesystem.delete_dir(path)
            else:
                filesystem.delete_file(path)

    def open(self) -> pa.NativeFile:
        """Open the file for random-access reading. A local file is memory-mapped."""
        filesystem, path = self._resolve()
        return filesystem.open_input_file(path)

    def open_checked(self) -> pa.NativeFile:
        """Open the file for reading, and raise `DamagedError` if it fails its checksum."""
        nearest, version = self._nearest(), self._version()
        if version in _checked:
            return nearest.open()
        if nearest.local:
            # Checking through a memory map would keep the whole file resident.
            with pa.OSFile(nearest.address) as file:
                is_sound, opened = matches_checksum(file), nearest.open()
        else:
            with self.open() as file:
                opened = pa.BufferReader(file.read_buffer())
            is_sound = matches_checksum(opened)
        if not is_sound:
            raise self.damage_error()
        if opened.size() > _LARGE_BYTES or not self.local:
            _checked.add(version)
        opened.seek(0)
        return opened

    def damage_error(self) -> DamagedError:
        return DamagedError(f"{self} is damaged. Delete it, and repeat the command that made it.")

    def read_json(self) -> Any:
        """Return the parsed content, or None if the file is missing or damaged."""
        # An object store gives a file's size and its content in two requests, and a heartbeat may
        # replace the file between them.
        for _ in range(1 if self.local else 2):
            try:
                with suppress(ValueError), self.open() as file:
                    return remove_json_checksum(json.loads(file.read()))
            except (FileNotFoundError, NotADirectoryError):
                break
        return None

    def write_json(self, content: dict[str, Any]) -> None:
        with self.publishing() as draft:
            stored = add_json_checksum(content)
            text = json.dumps(stored, indent=2, ensure_ascii=False, allow_nan=False)
            draft.write_text(text + "\n", encoding="utf-8")

    def read_table(self) -> pa.Table:
        file = self.open_checked()
        return self._parse_arrow(file).read_all()

    def write_table(self, table: pa.Table) -> None:
        with self.publishing(checksum=True) as draft, pa.ipc.new_file(draft, table.schema) as file:
            file.write_table(table)

    def holds_table(self, checks_content: bool = True) -> bool:
        """Tell whether this is an intact Arrow file.

        Without `checks_content`, the checksum is not verified and a readable footer is enough.
        """
        try:
            if self._version() in _checked:
                return True
            with self.open_checked() if checks_content else self.open() as file:
                self._parse_arrow(file)
        except (FileNotFoundError, DamagedError):
            return False
        return True

    def upload(self, file: Path, checksum: bool = False) -> None:
        """Copy a local file to this location atomically, and add a checksum if asked to."""
        if not self.local and not checksum:
            _send(file, self)
            return
        with self.publishing(checksum) as draft:
            shutil.copyfile(file, draft)

    @contextmanager
    def publishing(self, checksum: bool = False) -> Iterator[Path]:
        """Yield a local path to write to, which becomes this file only if the block succeeds.

        A local file that is replaced keeps its permissions. `checksum` embeds a checksum, and is
        meant for the Arrow, Parquet and HTML files that memcart reads back.
        """
        folder = self.local.parent if self.local else Path(tempfile.gettempdir())
        draft = folder / f".{uuid.uuid4().hex}.tmp"
        with naming_full_folder(folder if self.local else None):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                draft.touch(0o666 if self.local and not self.local.exists() else 0o600)
                yield draft
                if checksum:
                    add_checksum(draft)
                if self.local:
                    _move_into_place(draft, self.local)
                else:
                    _send(draft, self)
            finally:
                draft.unlink(missing_ok=True)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Turn a failed write in the block into an input error, unless the disk is full.

        Use this for a command's first writes to this folder, whose failure means that the folder is
        the wrong one.
        """
        try:
            yield
        except DiskFullError:
            raise
        except OSError as error:
            raise InputError(f"{self} cannot be written to: {error.strerror or error}") from None

    def fetch(self, folder: Path) -> Path:
        """Return a local path for this file: its own, or that of a copy or link in `folder`.

        The copy or link has the same name as the file.
        """
        if self.local:
            return self.local
        if nearest := self._nearest().local:
            (folder / self.name).symlink_to(nearest)
        else:
            _receive(self, folder / self.name)
        return folder / self.name

    def fetch_checked(self, folder: Path) -> Path:
        """Fetch the file, and raise `DamagedError` if it fails its checksum."""
        with pa.OSFile(str(local := self.fetch(folder))) as file:
            if not matches_checksum(file):
                raise self.damage_error()
        return local

    def _parse_arrow(self, file: pa.NativeFile) -> pa.ipc.RecordBatchFileReader:
        try:
            return pa.ipc.open_file(file)
        except pa.ArrowInvalid:
            raise self.damage_error() from None
        except OSError as error:
            # Any other OSError is a failure of the store, not damage to the file.
            if "flatbuffer" not in str(error).lower():
                raise
            raise self.damage_error() from None

    def _nearest(self) -> "Location":
        """Return the node's cached copy of a remote file on a worker, or else this location."""
        if self.local or cache.of_this_node is None:
            return self
        return Location(str(cache.of_this_node.get(self._version(), partial(_receive, self))))

    def _version(self) -> str:
        """Return a hash of the file's address, size and modification time."""
        filesystem, path = self._resolve()
        info = filesystem.get_file_info(path)
        return digest(self.address, info.size, info.mtime_ns)

    def _resolve(self) -> tuple[fs.FileSystem, str]:
        if self.local:
            return fs.LocalFileSystem(use_mmap=True), self.address
        scheme, _, path = self.address.partition("://")
        return _filesystem(f"{scheme}://{path.partition('/')[0]}"), path


@lru_cache
def _filesystem(bucket: str) -> fs.FileSystem:
    # Only from_uri honours AWS_ENDPOINT_URL. By default, Google's client retries for 15 minutes.
    options = "?retry_limit_seconds=30" if bucket.startswith(_GOOGLE) else ""
    try:
        return fs.FileSystem.from_uri(bucket + options)[0]
    except pa.ArrowException as error:
        raise OSError(str(error)) from None


def _move_into_place(draft: Path, target: Path) -> None:
    """Sync the draft to disk and rename it to `target`, keeping the old file's group and mode."""
    with draft.open("r+b") as file:
        os.fsync(file.fileno())
    with suppress(FileNotFoundError):
        earlier = target.stat()
        mode = stat.S_IMODE(earlier.st_mode)
        try:
            os.chown(draft, -1, earlier.st_gid)
        except OSError:
            mode &= ~stat.S_IRWXG  # The group permissions were meant for a different group.
        with suppress(PermissionError):  # Some mounts have fixed permissions.
            draft.chmod(mode)
    draft.replace(target)


def _send(file: Path, target: Location) -> None:
    """Upload a local file to an object store.

    It uses a single write, because an exception between two writes would publish a truncated
    object.
    """
    filesystem, path = target._resolve()
    with Location(str(file)).open() as reader:
        content = reader.read_buffer()  # The buffer is memory-mapped, not copied.
        with filesystem.open_output_stream(path, compression=None) as writer:
            writer.write(content)


def _receive(source: Location, file: Path) -> None:
    with source.open() as reader, file.open("wb") as writer:
        shutil.copyfileobj(reader, writer, 1 << 25)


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
