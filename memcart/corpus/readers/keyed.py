"""The reader for records with named fields, from JSON, Parquet, Arrow or Python objects."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from memcart.corpus.languages import LanguagePair
from memcart.corpus.objects import InMemory
from memcart.corpus.readers import columns
from memcart.corpus.readers.cells import Rows, counts_columns
from memcart.corpus.readers.reading import Reading, Record
from memcart.corpus.settings import CorpusSettings
from memcart.corpus.text import MOST_NESTING, too_deep
from memcart.errors import InputError, require
from memcart.formatting import printable

_RECORDS_LOOKED_AT = 200


class Number(str):
    """A JSON number kept as it was written, because text such as `1e5` may be a sentence."""

    @property
    def value(self) -> object:
        return int(self) if self.lstrip("-").isdecimal() and len(self) < 19 else float(self)


def read_object(data: InMemory, langs: LanguagePair | None, settings: CorpusSettings) -> Reading:
    return read_keyed(data, "Python data", data.rows, langs, settings)


def read_keyed(
    name: object,
    how: str,
    rows: Callable[[], Iterator[Any]],
    langs: LanguagePair | None,
    settings: CorpusSettings,
) -> Reading:
    """Choose the source and target fields from the first records, and return a `Reading`.

    Each call of `rows` must start again from the first record.
    """
    header = _header(next(rows(), None), name, langs, settings)

    def flat_rows() -> Iterator[tuple[int, dict[str, Any]]]:
        numbered = islice(enumerate(rows(), 1), bool(header), None)
        flat = ((n, _flat(row, name, n)) for n, row in numbered)
        if not header:
            return flat
        return ((n, {header.get(key, key): v for key, v in row.items()}) for n, row in flat)

    head = [
        {key: "" if value is None else str(value)[:1000] for key, value in row.items()}
        for _, row in islice(flat_rows(), _RECORDS_LOOKED_AT)
    ]
    keys = list(dict.fromkeys(key for row in head for key in row))
    if not head:
        return Reading(how, lambda: iter(()))
    cells = [[row.get(key, "") for key in keys] for row in head]
    choice = _choose(keys, cells, name, langs, settings.columns)
    choice = choice if settings.columns else columns.as_labelled(choice, cells, langs)
    source, target = keys[choice.source], keys[choice.target]

    def records() -> Iterator[Record]:
        for number, row in flat_rows():
            require(
                not row or source in row or target in row or _is_null(row, source),
                f"{name}, record {number} has neither {source} nor {target}.",
            )
            sides = (
                _text(row.pop(source, None), name, number),
                _text(row.pop(target, None), name, number),
            )
            yield Record(*sides, {k: v.value if type(v) is Number else v for k, v in row.items()})

    return Reading(f"{how}, by {source!r} and {target!r}", records, choice.langs, choice[:2])


def _header(
    first: Any, name: object, langs: LanguagePair | None, settings: CorpusSettings
) -> dict[str, str]:
    """Map positional keys to column names if the records are lists and the first is a header."""
    if not isinstance(first, list | tuple) or settings.header is False:
        return {}
    names = [str(cell) for cell in first]
    is_header = settings.header or any(
        columns.by_names(names, (), langs, wanted, name) for wanted in (settings.columns, ())
    )
    return _flat(names, name, 1) if is_header and len(set(names)) == len(names) else {}


def _choose(
    keys: list[str],
    cells: Rows,
    name: object,
    langs: LanguagePair | None,
    wanted: Sequence[str],
) -> columns.Choice:
    choice = columns.by_names(keys, cells, langs, wanted, name) or columns.by_numbers(
        wanted, len(keys), name
    )
    if choice:
        return choice
    if wanted:
        raise columns.not_in_header(wanted, keys, name)
    columns.require_no_other_languages(keys, langs, name, is_header=True)
    require(
        counts_columns(keys),
        f"{name}: none of {columns.shown(keys)} is named for a language, or source and target. "
        f"Name the two with --columns, as in --columns {','.join(keys[:2])}.",
    )
    return columns.by_content(cells, name)


def _flat(row: Any, name: object, number: int, prefix: str = "", depth: int = 0) -> dict[str, Any]:
    """Flatten a record, joining nested names with dots, as in `translation.en`."""
    if depth > MOST_NESTING:
        raise too_deep(f"{name}, record {number}")
    if not isinstance(row, dict | Mapping):
        if isinstance(row, str | bytes) or not hasattr(row, "__len__"):
            shown = printable(repr(row), 80)
            raise InputError(f"{name}, record {number} is neither a pair nor an object: {shown}")
        return {f"column_{n}": value for n, value in enumerate(row, 1)}
    flat: dict[str, Any] = {}
    for key, value in row.items():
        if isinstance(value, dict):
            flat |= _flat(value, name, number, f"{prefix}{key}.", depth + 1)
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def _is_null(row: dict[str, Any], key: str) -> bool:
    """Tell whether the object that would contain the nested `key` is null."""
    return "." in key and row.get(key.rpartition(".")[0], "") is None


def _text(value: Any, name: object, number: int) -> str:
    if type(value) is str and value.isascii():
        return value
    if value is None or (isinstance(value, float) and value != value):
        return ""
    try:
        text = value.decode() if isinstance(value, bytes) else str(value)
        text.encode()
    except UnicodeError:
        raise InputError(f"{name}, record {number}: its text is not valid Unicode.") from None
    require(
        isinstance(value, str | bytes) or not hasattr(value, "__len__"),
        f"{name}, record {number}: a side is a list, not text: {printable(text, 80)}",
    )
    return text.lower() if isinstance(value, bool) else text
