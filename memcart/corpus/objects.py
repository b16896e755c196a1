"""Corpora given as Python objects, whose libraries are recognised without being imported."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from memcart.errors import require

_ROWS_AT_ONCE = 10_000


@dataclass(frozen=True, eq=False)
class InMemory:
    """A corpus held in a data frame, table, dataset, mapping of columns or iterable of rows."""

    data: Any

    def __str__(self) -> str:
        return f"the {type(self.data).__name__}"

    def rows(self) -> Iterator[Any]:
        """Yield the rows. Each is a mapping or a sequence, unless the user's data is invalid."""
        data = self.data
        match _library(data):
            case "polars" | "pandas" if type(data).__name__ == "Series":
                yield from data
            case "datasets":
                yield from data.with_format(None)
            case "polars":
                yield from data.lazy().collect().iter_rows(named=True)
            case "pyarrow":
                for start in range(0, len(data), _ROWS_AT_ONCE):
                    yield from data.slice(start, _ROWS_AT_ONCE).to_pylist()
            case "pandas":
                named = [name for name in data.index.names if name and name not in data.columns]
                frame = data.reset_index(named) if named else data
                for start in range(0, len(frame), _ROWS_AT_ONCE):
                    chunk = frame.iloc[start : start + _ROWS_AT_ONCE].astype(object)
                    yield from chunk.where(chunk.notna(), None).to_dict("records")
            case _ if isinstance(data, Mapping):
                yield from rows_of_columns(data, self)
            case _:
                yield from data


def rows_of_columns(columns: Mapping[str, Any], where: object) -> Iterator[dict[str, Any]]:
    """Convert a mapping of columns to rows.

    Each column is a list, or a dictionary from row keys to values.
    """
    keys = dict.fromkeys(key for c in columns.values() if isinstance(c, dict) for key in c)
    lists = {name: [*map(c.get, keys)] if isinstance(c, dict) else c for name, c in columns.items()}
    require(
        all(isinstance(c, Iterable) and not isinstance(c, str) for c in lists.values())
        and len({len(c) for c in lists.values()}) == 1,
        f"{where}: its columns ({', '.join(map(str, columns))}) must be lists of equal length.",
    )
    return (dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True))


def as_corpus(value: Any) -> list[str | InMemory]:
    """Convert one corpus argument, or a list of several, to path strings and `InMemory` objects."""
    if isinstance(value, Iterator):
        value = list(value)  # An iterator is stored because it is read more than once.
    is_several = isinstance(value, Sequence) and all(map(_is_whole_corpus, value))
    return [_as_part(part) for part in (value if is_several and not _is_path(value) else [value])]


def _as_part(value: Any) -> str | InMemory:
    if _is_path(value):
        return os.fsdecode(value)
    if isinstance(value, InMemory):
        return value
    require(
        _library(value) != "datasets" or not isinstance(value, Mapping),
        "The corpus is a dataset of several splits. Choose one, as in dataset['train'].",
    )
    require(
        isinstance(value, Iterable) or _library(value) in ("polars", "pyarrow"),
        f"The corpus must be paths, a frame, a dataset or a list of pairs, not {value!r}.",
    )
    return InMemory(value)


def _is_path(value: Any) -> bool:
    return isinstance(value, str | bytes | os.PathLike)


def _is_whole_corpus(value: Any) -> bool:
    """Tell whether a value is a whole corpus, as opposed to a single row."""
    if isinstance(value, list | tuple):
        if value and isinstance(value[0], Mapping):
            return set(value[0]) != {"role", "content"}  # A list of messages is one row.
        return bool(value) and isinstance(value[0], list | tuple)
    libraries = "polars", "pyarrow", "pandas", "datasets"
    return _is_path(value) or isinstance(value, InMemory) or _library(value) in libraries


def _library(value: Any) -> str:
    return type(value).__module__.partition(".")[0]
