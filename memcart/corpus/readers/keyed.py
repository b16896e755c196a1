"""The readers for records with named fields: JSON, Parquet, Arrow and Python objects."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from memcart.corpus.files import (
    BLOCK,
    BOM,
    MOST_NESTING,
    CorpusFile,
    Text,
    copy_to_temporary_file,
    nesting_error,
)
from memcart.corpus.languages import LanguagePair
from memcart.corpus.objects import InMemory, rows_of_columns
from memcart.corpus.readers import columns
from memcart.corpus.readers.columns import Rows, is_generated_header
from memcart.corpus.readers.records import PairRecord, RecordStream
from memcart.corpus.settings import CorpusSettings
from memcart.errors import InputError, require
from memcart.formatting import printable

JSON_START = r'\s*(\{\s*"[^"\n]*"\s*:|\[\s*(\{\s*"|\[\s*")|\["[^\n]*"\]\s*(\n|$))'

_RECORDS_LOOKED_AT = 200
_ROWS_AT_ONCE = 5000
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
_NEXT_VALUE = re.compile(f"[^ \t\r\n{BOM}]")


class Number(str):
    """A JSON number kept as it was written, because text such as `1e5` may be a sentence."""

    @property
    def value(self) -> object:
        return int(self) if self.lstrip("-").isdecimal() and len(self) < 19 else float(self)


_DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number)


def read_object(
    data: InMemory, langs: LanguagePair | None, settings: CorpusSettings
) -> RecordStream:
    return read_keyed(data, "Python data", data.rows, langs, settings)


def read_keyed(
    name: object,
    how: str,
    rows: Callable[[], Iterator[Any]],
    langs: LanguagePair | None,
    settings: CorpusSettings,
) -> RecordStream:
    """Choose the source and target fields from the first records, and return a `RecordStream`.

    Each call of `rows` must start again from the first record.
    """
    header = _find_header(next(rows(), None), name, langs, settings)

    def flat_rows() -> Iterator[tuple[int, dict[str, Any]]]:
        numbered = islice(enumerate(rows(), 1), bool(header), None)
        flat = ((n, _flatten(row, name, n)) for n, row in numbered)
        if not header:
            return flat
        return ((n, {header.get(key, key): v for key, v in row.items()}) for n, row in flat)

    head = [
        {key: "" if value is None else str(value)[:1000] for key, value in row.items()}
        for _, row in islice(flat_rows(), _RECORDS_LOOKED_AT)
    ]
    keys = list(dict.fromkeys(key for row in head for key in row))
    if not head:
        return RecordStream(how, lambda: iter(()))
    cells = [[row.get(key, "") for key in keys] for row in head]
    choice = _choose_fields(keys, cells, name, langs, settings.columns)
    choice = choice if settings.columns else columns.apply_language_columns(choice, cells, langs)
    source, target = keys[choice.source], keys[choice.target]

    def records() -> Iterator[PairRecord]:
        for number, row in flat_rows():
            require(
                not row or source in row or target in row or _is_null(row, source),
                f"{name}, record {number} has neither {source} nor {target}.",
            )
            sides = (
                _to_text(row.pop(source, None), name, number),
                _to_text(row.pop(target, None), name, number),
            )
            yield PairRecord(
                *sides, {k: v.value if type(v) is Number else v for k, v in row.items()}
            )

    return RecordStream(f"{how}, by {source!r} and {target!r}", records, choice.langs, choice[:2])


def _find_header(
    first: Any, name: object, langs: LanguagePair | None, settings: CorpusSettings
) -> dict[str, str]:
    """Map positional keys to column names if the records are lists and the first is a header."""
    if not isinstance(first, list | tuple) or settings.header is False:
        return {}
    names = [str(cell) for cell in first]
    is_header = settings.header or any(
        columns.choose_by_names(names, (), langs, wanted, name) for wanted in (settings.columns, ())
    )
    return _flatten(names, name, 1) if is_header and len(set(names)) == len(names) else {}


def _choose_fields(
    keys: list[str],
    cells: Rows,
    name: object,
    langs: LanguagePair | None,
    wanted: Sequence[str],
) -> columns.Choice:
    choice = columns.choose_by_names(keys, cells, langs, wanted, name) or columns.choose_by_numbers(
        wanted, len(keys), name
    )
    if choice:
        return choice
    if wanted:
        raise columns.missing_columns_error(wanted, keys, name)
    columns.require_no_other_languages(keys, langs, name, is_header=True)
    require(
        is_generated_header(keys),
        f"{name}: the fields {columns.format_row(keys)} do not name a source and a target. "
        f"Choose two with --columns, as in --columns {','.join(keys[:2])}.",
    )
    return columns.choose_by_content(cells, name)


def _flatten(
    row: Any, name: object, number: int, prefix: str = "", depth: int = 0
) -> dict[str, Any]:
    """Flatten a record, joining nested names with dots, as in `translation.en`."""
    if depth > MOST_NESTING:
        raise nesting_error(f"{name}, record {number}")
    if not isinstance(row, dict | Mapping):
        if isinstance(row, str | bytes) or not hasattr(row, "__len__"):
            shown = printable(repr(row), 80)
            raise InputError(f"{name}, record {number} is neither a pair nor an object: {shown}")
        return {f"column_{n}": value for n, value in enumerate(row, 1)}
    flat: dict[str, Any] = {}
    for key, value in row.items():
        if isinstance(value, dict):
            flat |= _flatten(value, name, number, f"{prefix}{key}.", depth + 1)
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def _is_null(row: dict[str, Any], key: str) -> bool:
    """Tell whether the object that would contain the nested `key` is null."""
    return "." in key and row.get(key.rpartition(".")[0], "") is None


def _to_text(value: Any, name: object, number: int) -> str:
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


def read_json(
    file: CorpusFile, langs: LanguagePair | None, settings: CorpusSettings
) -> RecordStream:
    text = Text.of(file, settings)
    how = f"JSON in {text.encoding.upper()}"
    return read_keyed(file, how, partial(json_rows, text), langs, settings)


def json_rows(text: Text) -> Iterator[Any]:
    """Yield the rows of JSON Lines, which are streamed, or of a JSON document."""
    values: Iterable[Any]
    if _is_json_lines(text):
        lines = enumerate(text.lines(), 1)
        values = (value for number, line in lines for value in _parse_json(line, text, number))
    else:
        text.require_fits_in_memory("Save it as JSON Lines, which can have any length.")
        values = list(_parse_json("".join(text.chunks()), text))
        if len(values) == 1 and isinstance(values[0], dict):
            yield from _rows_of_object(values[0], text.file)
            return
    for value in values:
        yield from value if value == [] or _is_list_of_records(value) else [value]


def _is_json_lines(text: Text) -> bool:
    """Tell whether the first line is JSON by itself, and more lines follow."""
    lines = list(islice(filter(str.strip, text.lines(allow_long=True)), 2))
    with suppress(InputError):
        return len(lines) == 2 and bool(list(_parse_json(lines[0], text)))
    return False


def _parse_json(content: str, text: Text, line: int = 1) -> Iterator[Any]:
    """Yield the values in `content`, which starts at `line`. `jq` writes several in a row."""
    end = 0
    while start := _NEXT_VALUE.search(content, end):
        try:
            value, end = _DECODER.raw_decode(content, start.start())
        except RecursionError:
            raise nesting_error(f"{text.file}, line {line}") from None
        except json.JSONDecodeError as error:
            raise InputError(
                f"{text.file}, line {line + error.lineno - 1}: the JSON is broken or cut short "
                f"({error.msg}: column {error.colno})."
            ) from None
        yield value


def _rows_of_object(document: dict[str, Any], file: CorpusFile) -> Iterable[Any]:
    """Return the rows of a file that is a single JSON object.

    The object can wrap a list of records, as in `{"data": [...]}`, or hold columns, or be a single
    record.
    """
    names, data = document.get("columns"), document.get("data")
    if isinstance(names, list) and isinstance(data, list) and all(type(r) is list for r in data):
        # This is the layout that pandas writes with `orient="split"`.
        return (dict(zip(map(str, names), row, strict=False)) for row in data)
    if lists := list(filter(_is_list_of_records, document.values())):
        return chain.from_iterable(lists)
    members = {key: value for key, value in document.items() if value != []}
    if not members:
        return ()
    return rows_of_columns(members, file) if all(map(_is_column, members.values())) else [members]


def _is_list_of_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], list | dict)


def _is_column(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, dict) and all(map(str.isdecimal, value)))


def read_columnar(
    file: CorpusFile, langs: LanguagePair | None, settings: CorpusSettings
) -> RecordStream:
    how = "Parquet" if file.head.startswith(b"PAR1") else "Arrow"
    return read_keyed(file, how, partial(columnar_rows, file), langs, settings)


def columnar_rows(file: CorpusFile) -> Iterator[dict[str, Any]]:
    with file.open() as opened:
        try:
            seekable = opened if opened.seekable() else copy_to_temporary_file(opened)
            for batch in _read_batches(seekable, file):
                batch.validate(full=True)
                for start in range(0, len(batch), _ROWS_AT_ONCE):
                    yield from batch.slice(start, _ROWS_AT_ONCE).to_pylist(maps_as_pydicts="lossy")
        except pa.ArrowException as error:
            raise InputError(
                f"{file}: it is cut short or damaged, or is not Parquet or Arrow ({error})."
            ) from None


def _read_batches(opened: IO[bytes], file: CorpusFile) -> Iterator[pa.RecordBatch]:
    if file.head.startswith(b"PAR1"):
        parquet = pq.ParquetFile(opened, buffer_size=BLOCK, pre_buffer=False)
        yield from parquet.iter_batches(_ROWS_AT_ONCE, use_threads=False)
    elif file.head.startswith(b"ARROW1"):
        reader = pa.ipc.open_file(opened)
        yield from map(reader.get_batch, range(reader.num_record_batches))
    else:
        yield from pa.ipc.open_stream(opened)
        # Check the end marker, since Arrow treats truncation between two batches as the end.
        opened.seek(-len(_END_OF_STREAM), 2)
        require(opened.read() == _END_OF_STREAM, f"{file}: the Arrow stream is cut short.")
