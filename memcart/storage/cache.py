"""A per-node cache of remote files, so that the tasks on a node download each file only once."""

import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

_MOST_BYTES = 20 * 10**9
_SECONDS_IN_USE = 600
"""A copy requested within this time is never evicted, since a task may be about to open it."""


@dataclass(frozen=True)
class Cache:
    """A folder of downloaded files that evicts the least recently used ones."""

    folder: Path

    def get(self, key: str, download: Callable[[Path], None]) -> Path:
        """Return the path of the cached copy for `key`, calling `download` if there is none.

        If several tasks ask at once, one downloads the file and the others wait for it.
        """
        self.folder.mkdir(0o700, parents=True, exist_ok=True)  # Other users may share the node.
        copy, draft = self.folder / f"{key}.copy", self.folder / f"{key}.draft"
        # The kernel releases this lock if the process that holds it dies.
        with FileLock(self.folder / f"{key}.lock"):
            if not copy.exists():
                self._evict()
                download(draft)
                draft.replace(copy)
            copy.touch()
        return copy

    def _evict(self) -> None:
        """Delete the least recently used copies while the cache exceeds its size limit.

        The limit is `_MOST_BYTES`, or half of the disk space available to the cache if that is
        less.
        """
        copies = []
        for copy in self.folder.glob("*.copy"):
            with suppress(FileNotFoundError):
                copies.append((copy.stat().st_mtime, copy.stat().st_size, copy))
        used = sum(size for _, size, _ in copies)
        limit = min(_MOST_BYTES, (shutil.disk_usage(self.folder).free + used) // 2)
        for last_use, size, copy in sorted(copies):
            if used > limit and time.time() - last_use > _SECONDS_IN_USE:
                copy.unlink(missing_ok=True)
                used -= size


of_this_node: Cache | None = None
"""The cache of this node. Only workers set it; other processes read remote files directly."""
