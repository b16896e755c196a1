"""Buffering that lets a pipe be read again, since detecting its format consumes its start."""

import io
import tempfile
import weakref
from typing import IO, Any

_BLOCK = 1 << 16


class Pipe:
    """A stream whose content is saved to a temporary file as it is read."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._kept = stream, tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._kept.close)

    def fill(self, size: float) -> int:
        """Save at least `size` bytes, or the whole stream, and return how many are saved."""
        kept = self._kept.seek(0, io.SEEK_END)
        while kept < size and not self._stream.closed:
            if block := self._stream.read(_BLOCK):
                kept += self._kept.write(block)
            else:
                self._stream.close()
        return kept

    def read(self, start: int, size: int) -> bytes:
        self.fill(start + size)
        self._kept.seek(start)
        return self._kept.read(size)


class Replay(io.RawIOBase):
    """A seekable reader of a `Pipe` that starts at its beginning."""

    def __init__(self, pipe: Pipe) -> None:
        self._pipe, self._position = pipe, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._pipe.read(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            self._position = self._pipe.fill(float("inf"))
        self._position = max(0, offset + (0 if whence == io.SEEK_SET else self._position))
        return self._position
