"""The registry of single-file formats, and the reader for tables with named columns.

A new format needs a reader and a line in `FORMATS`.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from memcart.corpus.files import CorpusFile, Text
from memcart.corpus.languages import LanguagePair
from memcart.corpus.objects import InMemory
from memcart.corpus.readers import fairseq_log, keyed, po, shared_tasks
from memcart.corpus.readers.delimited import (
    has_tabs,
    has_triple_bars,
    open_delimited,
    read_delimited,
)
from memcart.corpus.readers.grid import Grid
from memcart.corpus.readers.keyed import read_columnar
from memcart.corpus.readers.markup import read_tmx, read_xliff, root_is
from memcart.corpus.readers.records import RecordStream
from memcart.corpus.readers.xlsx import open_sheet, read_xlsx
from memcart.corpus.settings import CorpusSettings
from memcart.errors import require
from memcart.formatting import join_some, pluralise, printable


class Format(NamedTuple):
    """A format's reader, and the suffixes and content by which the format is recognised."""

    read: Callable[[CorpusFile, LanguagePair | None, CorpusSettings], RecordStream]
    suffixes: str
    start: str | bytes | None = None
    """A regular expression that matches the start of a file in this format."""
    has_columns: bool = True


class NamedRows(NamedTuple):
    """The rows of a table, each with its number and its cells by column name."""

    unit: str
    """The word for what the numbers count: "line", "record" or "row"."""
    rows: Iterator[tuple[int, Mapping[str, Any]]]


FORMATS = {
    "tsv": Format(read_delimited, "tsv tab"),
    "csv": Format(read_delimited, "csv", r'"?sep=.'),
    "xlsx": Format(read_xlsx, "xlsx xlsm", rb"PK\x03\x04"),
    "parquet": Format(read_columnar, "parquet pq", rb"PAR1"),
    "arrow": Format(read_columnar, "arrow feather ipc", rb"ARROW1|\xff{4}"),
    "json": Format(keyed.read_json, "json jsonl ndjson", keyed.JSON_START),
    "tmx": Format(read_tmx, "tmx", root_is("tmx"), False),
    "xliff": Format(read_xliff, "xliff xlf xlf2 sdlxliff mqxliff", root_is("xliff"), False),
    "wmt": Format(shared_tasks.read_wmt, "", shared_tasks.WMT_START, False),
    "po": Format(po.read_po, "po", po.START, False),
    "fairseq": Format(fairseq_log.read_fairseq_log, "", fairseq_log.START, False),
}
_UNSUPPORTED = {
    rb"(?s).{257}ustar[ \0]": "a tar archive within an archive. Extract it first",
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Office file. Save it as xlsx or CSV",
    rb"(?s)PK\x03\x04.{26}mimetype": "an OpenDocument file. Save it as xlsx or CSV",
    rb"7z\xbc\xaf|Rar!\x1a": "a 7z or RAR archive. Extract it first",
    rb"\xde\x12\x04\x95|\x95\x04\x12\xde": "a compiled gettext catalogue. Give its PO file",
    rb"%PDF-": "a PDF. Give the text as a table",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the file with `git lfs pull`",
    rb"(?i)\s*<!DOCTYPE html": "a web page. Its download may have failed",
}


def format_of(file: CorpusFile, settings: CorpusSettings) -> Format | None:
    """Return a file's format, or None if it holds plain lines.

    The format is taken from --format, the first bytes, the suffix or the first text, in that order.
    """
    if name := settings.format:
        name = {"jsonl": "json"}.get(name, name)
        known = [*FORMATS, "moses"]
        require(name in known, f"--format {name} is unknown. Choose from {', '.join(known)}.")
        return FORMATS.get(name)
    for start, what in _UNSUPPORTED.items():
        require(not re.match(start, file.head), f"{file}: this is {what}.")
    for candidate in FORMATS.values():
        if isinstance(candidate.start, bytes) and re.match(candidate.start, file.head):
            return candidate
    for candidate in FORMATS.values():
        if file.suffix in candidate.suffixes.split():
            return candidate
    head = Text.peek(file, settings)
    for candidate in FORMATS.values():
        if isinstance(candidate.start, str) and re.match(candidate.start, head):
            return candidate
    require(
        not head.startswith("<?xml") or shared_tasks.is_test_set_side(file, settings),
        f"{file}: this XML is neither TMX nor XLIFF, nor a test set of WMT or IWSLT.",
    )
    return FORMATS["tsv"] if has_tabs(head) or has_triple_bars(head) else None


def read_rows(
    table: str | InMemory,
    settings: CorpusSettings,
    header_names: Sequence[str] = (),
    allow_short_rows: bool = False,
) -> NamedRows:
    """Read a table with named columns from TSV, CSV, xlsx, JSON, Parquet, Arrow or memory.

    In TSV, CSV and xlsx, the header is the first non-blank row that has all the lower-case
    `header_names`, in any case. Blank rows, and rows above the header, are skipped.
    """
    if isinstance(table, InMemory):
        return _number_records(table, "row", table.rows())
    file, *others = CorpusFile.at(table).list_members()
    require(not others, f"{table} contains several files. Extract the table from it.")
    kind = format_of(file, settings) or FORMATS["tsv"]
    require(kind.has_columns, f"{file} is not a table. Use TSV, CSV, xlsx, JSON, Parquet or Arrow.")
    if kind.read is read_columnar:
        return _number_records(file, "row", keyed.columnar_rows(file))
    if kind.read is keyed.read_json:
        return _number_records(file, "record", keyed.json_rows(Text.of(file, settings)))

    def is_header(cells: list[str]) -> bool:
        return {cell.strip().lower() for cell in cells}.issuperset(header_names)

    if kind.read is read_xlsx:
        grid = open_sheet(file, settings, lambda sheet: any(is_header(c) for _, c in sheet.head()))
    else:
        grid = open_delimited(file, settings)
    require(
        not header_names or any(is_header(cells) for _, cells in grid.head()),
        f"{grid.name} has no header with the columns {', '.join(header_names)}.",
    )
    return NamedRows(grid.unit, _name_cells(grid, is_header, allow_short_rows))


def _number_records(name: object, unit: str, records: Iterator[Any]) -> NamedRows:
    def check(number: int, record: Any) -> tuple[int, Mapping[str, Any]]:
        require(isinstance(record, Mapping), f"{name}, {unit} {number}: its cells have no names.")
        return number, record

    return NamedRows(unit, (check(number, record) for number, record in enumerate(records, 1)))


def _name_cells(
    grid: Grid, is_header: Callable[[list[str]], bool], allow_short_rows: bool
) -> Iterator[tuple[int, dict[str, str]]]:
    rows = ((number, cells) for number, cells in grid.rows() if any(map(str.strip, cells)))
    number, header = next((row for row in rows if is_header(row[1])), (0, []))
    names = [name.strip() for name in header]
    twice = [printable(name, 30) for name in set(names) if name and names.count(name) > 1]
    require(not twice, f"{grid.where(number)}: the header names {join_some(twice)} twice.")
    for number, cells in rows:
        is_short, is_long = len(cells) < len(names), len(cells) > len(names)
        require(
            not grid.is_delimited or not (is_long or (is_short and not allow_short_rows)),
            f"{grid.where(number)}: {pluralise(len(cells), 'column')} where the header has "
            f"{len(names)}.",
        )
        yield number, dict(zip(names, cells + [""] * (len(names) - len(cells)), strict=False))
