"""Checksums that are stored inside the files that they protect.

A file and its checksum therefore appear together, and stay together when the file is copied. Other
programs read the file as before. A file without a checksum is accepted, since earlier releases and
users' own programs write none.
"""

import json
import re
import struct
import zlib
from pathlib import Path
from typing import Any

import pyarrow as pa

from memcart.hashing import digest

_JSON_KEY = "checksum"
_LABEL = b"memcart-crc32:"
_DIGITS = 8
_MARK = re.compile(re.escape(_LABEL) + b"(.{%d})" % _DIGITS, re.DOTALL)
_TAIL_BYTES = 40
_CHUNK_BYTES = 1 << 24
_ARROW, _PARQUET = b"ARROW1", b"PAR1"
_PARQUET_EXTENSION = b"\x08\xff\xff\x01"
"""The header of the Thrift field that Parquet reserves for extensions, which readers skip."""


def add_checksum(path: Path) -> None:
    """Add a CRC-32 to the footer of an Arrow or Parquet file, or to the end of an HTML file."""
    with path.open("r+b") as file:
        start = file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        tail = _add_mark(file.read())
        file.seek(start)
        file.write(tail)
        file.flush()
        with pa.OSFile(str(path)) as written:
            position = start + tail.rindex(_LABEL) + len(_LABEL)
            checksum = _compute(written, position)
        file.seek(position)
        file.write(checksum)


def matches_checksum(file: pa.NativeFile) -> bool:
    """Tell whether a file agrees with its checksum, or has none."""
    start = max(0, file.size() - _TAIL_BYTES)
    mark = _MARK.search(file.read_at(_TAIL_BYTES, start))
    return mark is None or mark[1] == _compute(file, start + mark.start(1))


def add_json_checksum(content: dict[str, Any]) -> dict[str, Any]:
    """Return the content with a checksum, which does not depend on spacing or key order."""
    return content | {_JSON_KEY: digest(json.loads(json.dumps(content)))}


def remove_json_checksum(stored: Any) -> Any:
    """Return the content without its checksum, or None if the two disagree."""
    if not isinstance(stored, dict) or _JSON_KEY not in stored:
        return stored
    content = {key: value for key, value in stored.items() if key != _JSON_KEY}
    return content if digest(content) == stored[_JSON_KEY] else None


def _add_mark(tail: bytes) -> bytes:
    """Return the last bytes of a file with a placeholder for the checksum inserted.

    Arrow and Parquet files both end with a footer, the footer's length and magic bytes, so the
    placeholder goes into the footer. Any other file gets an HTML comment.
    """
    mark = _LABEL + b"0" * _DIGITS
    if tail.endswith(_ARROW):
        magic, footer = _ARROW, tail[: -4 - len(_ARROW)]
        longer = footer + mark.ljust(24)
    elif tail.endswith(_PARQUET):
        magic, footer = _PARQUET, tail[: -4 - len(_PARQUET)]
        longer = footer[:-1] + _PARQUET_EXTENSION + bytes([len(mark)]) + mark + footer[-1:]
    else:
        return tail + b"<!--" + mark + b"-->\n"
    (length,) = struct.unpack_from("<i", tail, len(footer))
    return longer + struct.pack("<i", length + len(longer) - len(footer)) + magic


def _compute(file: pa.NativeFile, position: int) -> bytes:
    """Compute the checksum of every byte except the checksum's own digits at `position`."""
    crc = 0
    for start in range(0, position, _CHUNK_BYTES):
        crc = zlib.crc32(file.read_at(min(_CHUNK_BYTES, position - start), start), crc)
    return b"%08x" % zlib.crc32(file.read_at(_TAIL_BYTES, position + _DIGITS), crc)
