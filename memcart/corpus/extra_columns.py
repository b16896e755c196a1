"""Storage of the user's extra columns as an Arrow file with one row per record."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from memcart.errors import require

_MOST_COLUMNS = 1000
_TEXT = pa.large_string()


class ExtraColumns:
    """A writer that collects the extra columns batch by batch.

    A column's type is known only after the last batch, so each batch is kept in a separate file
    until `finish` merges them.
    """

    def __init__(self, file: Path, where: object) -> None:
        self._file, self._where = file, where
        self._types: dict[str, set[pa.DataType]] = defaultdict(set)
        self._lengths: list[int] = []

    def add(self, rows: Sequence[Mapping[str, Any]]) -> None:
        names = dict.fromkeys(name for row in rows for name in row)
        require(
            len(names.keys() | self._types.keys()) <= _MOST_COLUMNS,
            f"{self._where} has more than the limit of {_MOST_COLUMNS:,} columns.",
        )
        arrays = {_sound(name): _array([row.get(name) for row in rows]) for name in names}
        batch = pa.table({n: array for n, array in arrays.items() if array.null_count < len(rows)})
        for field in batch.schema:
            self._types[field.name].add(field.type)
        with pa.ipc.new_file(self._part(len(self._lengths)), batch.schema) as writer:
            writer.write_table(batch)
        self._lengths.append(len(rows))

    def finish(self) -> Path | None:
        """Merge the batches into one file and return it, or None if no column has a value."""
        if not self._types:
            return None
        schema = pa.schema({name: _common(types) for name, types in self._types.items()})
        with pa.ipc.new_file(self._file, schema) as writer:
            for number, length in enumerate(self._lengths):
                with pa.OSFile(str(self._part(number))) as part:
                    batch = pa.ipc.open_file(part).read_all()
                columns = [
                    batch[n] if n in batch.column_names else pa.nulls(length) for n in schema.names
                ]
                writer.write_table(pa.table(columns, schema.names).cast(schema, safe=False))
                self._part(number).unlink()
        return self._file

    def _part(self, number: int) -> Path:
        return self._file.with_suffix(f".{number}")


def _array(values: list[Any]) -> pa.Array:
    """Convert values to Arrow. Numbers, dates and booleans keep their type; others become text."""
    try:
        array = pa.array(values)
        if pa.types.is_primitive(array.type):
            return array
        if pa.types.is_string(array.type):
            return array.cast(_TEXT)
    except (pa.ArrowException, OverflowError, UnicodeError):
        pass
    return pa.array([None if value is None else _as_text(value) for value in values], _TEXT)


def _as_text(value: object) -> str:
    is_nested = isinstance(value, list | tuple | dict)
    return _sound(json.dumps(value, ensure_ascii=False, default=str) if is_nested else str(value))


def _sound(text: str) -> str:
    """Replace the characters that UTF-8 cannot encode, which are lone surrogates."""
    return text.encode(errors="replace").decode()


def _common(types: set[pa.DataType]) -> pa.DataType:
    """Return one type for a column whose batches have these types."""
    if types == {pa.int64(), pa.float64()}:
        return pa.float64()
    return next(iter(types)) if len(types) == 1 else _TEXT
