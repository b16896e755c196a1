"""A node's copies of remote files, so that all its tasks together download each of them once."""

import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

_MOST_BYTES = 20 * 10**9
_SECONDS_IN_USE = 600
"""A copy that was asked for this recently may be about to be opened, and is never evicted."""


@dataclass(frozen=True)
class Cache:
    folder: Path

    def get(self, key: str, download: Callable[[Path], None]) -> Path:
        """The copy named `key`. Of tasks that ask at once, one downloads and the others wait."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)  # Others may share the node.
        copy, draft = self.folder / f"{key}.copy", self.folder / f"{key}.draft"
        with FileLock(self.folder / f"{key}.lock"):  # The kernel frees it when its holder dies.
            if not copy.exists():
                self._evict()
                download(draft)
                draft.replace(copy)
            copy.touch()
        return copy

    def _evict(self) -> None:
        """Keep the most recently used copies, and leave at least half of the free disk alone."""
        copies = []
        for copy in self.folder.glob("*.copy"):
            with suppress(FileNotFoundError):
                copies.append((copy.stat().st_mtime, copy.stat().st_size, copy))
        used = sum(size for _, size, _ in copies)
        most = min(_MOST_BYTES, (shutil.disk_usage(self.folder).free + used) // 2)
        for last_use, size, copy in sorted(copies):
            if used > most and time.time() - last_use > _SECONDS_IN_USE:
                copy.unlink(missing_ok=True)
                used -= size


of_this_node: Cache | None = None
"""Set on workers. Anywhere else, remote files are read where they are."""
