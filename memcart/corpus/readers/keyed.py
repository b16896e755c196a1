"""The readers for records with named fields: JSON, Parquet, Arrow and Python objects."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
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
from memcart.corpus.readers.conversations import is_conversation, is_message_list
from memcart.corpus.readers.layouts import choose_layout, is_one_record
from memcart.corpus.readers.records import PairRecord, RecordStream, to_text
from memcart.corpus.settings import CorpusSettings
from memcart.errors import InputError, require
from memcart.formatting import printable

JSON_START = r'\s*(\{\s*"[^"\n]*"\s*:|\[\s*(\{\s*"|\[\s*["{])|\["[^\n]*"\]\s*(\n|$))'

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
    features = getattr(data.data, "features", None) or {}
    labels = [name for name, kind in features.items() if type(kind).__name__ == "ClassLabel"]
    return read_keyed(data, "Python data", data.rows, langs, settings, labels)


def read_keyed(
    name: object,
    how: str,
    rows: Callable[[], Iterator[Any]],
    langs: LanguagePair | None,
    settings: CorpusSettings,
    class_labels: Collection[str] = (),
) -> RecordStream:
    """Choose the source and target fields from the first records, and return a `RecordStream`.

    Each call of `rows` must start again from the first record. `class_labels` are the fields
    that `datasets` declares as such.
    """
    header = _find_header(next(rows(), None), name, langs, settings)

    def flat_rows() -> Iterator[tuple[int, dict[str, Any]]]:
        numbered = islice(enumerate(rows(), 1), bool(header), None)
        flat = ((n, _flatten(row, name, n)) for n, row in numbered)
        if not header:
            return flat
        return ((n, {header.get(key, key): v for key, v in row.items()}) for n, row in flat)

    head = [row for _, row in islice(flat_rows(), _RECORDS_LOOKED_AT)]
    keys = list(dict.fromkeys(key for row in head for key in row))
    if not head:
        return RecordStream(how, lambda: iter(()))
    cells = [["" if row.get(k) is None else str(row[k])[:1000] for k in keys] for row in head]
    wanted = settings.columns
    has_messages = any(is_conversation(value) for value in head[0].values())
    choice = columns.choose_by_names(keys, cells, langs, wanted, name, not has_messages)
    choice = choice or columns.choose_by_numbers(wanted, len(keys), name)
    sides = choice and (keys[choice.source], keys[choice.target])
    if layout := choose_layout(head, sides, langs, settings, name):

        def turns() -> Iterator[PairRecord]:
            for number, row in flat_rows():
                for record in layout.read_records(row, number, f"{name}, record {number}"):
                    yield record._replace(extra_columns=_parse_numbers(record.extra_columns))

        return RecordStream(
            f"{how}, {layout.describe(keys)}",
            turns,
            choice and choice.langs,
            choice[:2] if choice else (0, 1),
            sides if sides == (layout.prompt, layout.response) and sides else (),
            layout.response in class_labels,
        )
    choice = choice or _choose_unnamed_fields(keys, cells, name, langs, settings)
    source, target = keys[choice.source], keys[choice.target]

    def records() -> Iterator[PairRecord]:
        for number, row in flat_rows():
            where = f"{name}, record {number}"
            require(
                not row or source in row or target in row or _is_null(row, source),
                f"{where} has neither {source} nor {target}.",
            )
            left, right = (to_text(row.pop(side, None), where) for side in (source, target))
            yield PairRecord(left, right, _parse_numbers(row))

    how = f"{how}, by {source!r} and {target!r}"
    return RecordStream(
        how, records, choice.langs, choice[:2], (source, target), target in class_labels
    )


def _parse_numbers(row: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value.value if type(value) is Number else value for key, value in row.items()}


def _find_header(
    first: Any, name: object, langs: LanguagePair | None, settings: CorpusSettings
) -> dict[str, str]:
    """Map positional keys to column names if the records are lists and the first is a header."""
    if not isinstance(first, list | tuple) or settings.header is False or is_message_list(first):
        return {}
    names = [str(cell) for cell in first]
    is_header = settings.header or any(
        columns.choose_by_names(names, (), langs, wanted, name) for wanted in (settings.columns, ())
    )
    return _flatten(names, name, 1) if is_header and len(set(names)) == len(names) else {}


def _choose_unnamed_fields(
    keys: list[str], cells: Rows, name: object, langs: LanguagePair | None, settings: CorpusSettings
) -> columns.Choice:
    """Choose among fields that have only generated names, and refuse any others."""
    if settings.columns:
        raise columns.missing_columns_error(settings.columns, keys, name)
    columns.require_no_other_languages(keys, langs, name, is_header=True)
    require(
        is_generated_header(keys) and not settings.template,
        f"{name}: the fields {columns.format_row(keys)} do not name a source and a target. "
        + columns.suggest_columns(cells, keys),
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
        if is_message_list(row):
            return {"messages": row}
        return {f"column_{n}": value for n, value in enumerate(row, 1)}
    flat: dict[str, Any] = {}
    for key, value in row.items():
        if isinstance(value, dict) and not is_conversation(value):
            flat |= _flatten(value, name, number, f"{prefix}{key}.", depth + 1)
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def _is_null(row: dict[str, Any], key: str) -> bool:
    """Tell whether the object that would contain the nested `key` is null."""
    return "." in key and row.get(key.rpartition(".")[0], "") is None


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
    # A document that is one list of messages is more likely a table of them than one conversation.
    is_one_list = isinstance(values, list) and len(values) == 1
    for value in values:
        is_rows = _is_list_of_records(value) and (is_one_list or not is_message_list(value))
        yield from value if value == [] or is_rows else [value]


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
    if is_one_record(document):
        return [document]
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
    rows = partial(columnar_rows, file)
    return read_keyed(file, how, rows, langs, settings, _list_class_labels(file))


def _list_class_labels(file: CorpusFile) -> list[str]:
    """Return the columns that `datasets` declares as class labels in the file's schema."""
    with _open_batches(file) as batches:
        metadata = next((batch.schema.metadata for batch in batches), None) or {}
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        return [k for k, v in features.items() if "_type" in v and v["_type"] == "ClassLabel"]
    return []


def columnar_rows(file: CorpusFile) -> Iterator[dict[str, Any]]:
    with _open_batches(file) as batches:
        for batch in batches:
            batch.validate(full=True)
            for start in range(0, len(batch), _ROWS_AT_ONCE):
                yield from batch.slice(start, _ROWS_AT_ONCE).to_pylist(maps_as_pydicts="lossy")


@contextmanager
def _open_batches(file: CorpusFile) -> Iterator[Iterator[pa.RecordBatch]]:
    with file.open() as opened:
        try:
            seekable = opened if opened.seekable() else copy_to_temporary_file(opened)
            yield _read_batches(seekable, file)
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
