"""Copies of a corpus file that lack some of its records, and are otherwise as it was."""

import io
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, compress
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from openpyxl import load_workbook

from memcart.cleaning.words import Ints, Mask
from memcart.corpus.files import BOM, CorpusFile, Text
from memcart.corpus.readers.delimited import open_delimited
from memcart.corpus.readers.markup import DECLARATION
from memcart.corpus.readers.po import CHARSET, parse_catalogue
from memcart.corpus.settings import CorpusSettings
from memcart.errors import require


class Copier(ABC):
    """A writer of copies of one file, from which `records` records were read as `how` says.

    A conversation counts as one record here, however many turns it has.
    """

    def __init__(self, file: CorpusFile, settings: CorpusSettings, records: int, how: str) -> None:
        self._file, self._settings, self._records, self._how = file, settings, records, how

    def find_units(self) -> Ints:
        """Return the number of each record's unit. A unit is kept or left out as a whole."""
        return np.arange(self._records)

    @abstractmethod
    def write(self, is_kept: Mask, output: IO[bytes]) -> None:
        """Write the file with only the units that the mask keeps."""

    def _require_known_layout(self, condition: bool) -> None:
        require(
            condition,
            f"{self._file} cannot be copied in its own layout. Give --to another ending, such as "
            ".tsv or .parquet.",
        )

    def _number_units(self, sizes: list[int]) -> Ints:
        self._require_known_layout(sum(sizes) == self._records)
        return np.repeat(np.arange(len(sizes)), sizes)


class LineCopier(Copier):
    """Copies a file with one record on each line, keeping its encoding and line endings."""

    @cached_property
    def _text(self) -> Text:
        return Text.of(self._file, self._settings)

    def write(self, is_kept: Mask, output: IO[bytes]) -> None:
        starts = self._find_starts()
        # What precedes the first unit, such as a header, is kept.
        states = dict(zip(starts, is_kept.tolist(), strict=True))
        text, is_copied = self._text, True
        is_cr = "\n" not in text.head[:-1] and text.head.count("\r") > 2 * ("\n" in text.head)
        with self._file.open() as opened:
            lines = io.TextIOWrapper(opened, text.encoding, text.errors, "\r" if is_cr else "\n")
            for number, line in enumerate(lines, 1):
                if is_copied := states.get(number, is_copied):
                    output.write(line.encode(text.encoding, text.errors))
                elif number == 1 and line.startswith(BOM):
                    output.write(BOM.encode(text.encoding))

    def _find_starts(self) -> Iterable[int]:
        """Return the number of each unit's first line."""
        return range(1, self._records + 1)


class DelimitedCopier(LineCopier):
    """Copies TSV and CSV, in which a row can span lines."""

    def _find_starts(self) -> Iterable[int]:
        starts = [number for number, _ in open_delimited(self._file, self._settings).rows()]
        return starts[len(starts) - self._records :]


class JsonCopier(LineCopier):
    """Copies JSON Lines as they are, and writes any other JSON anew."""

    def write(self, is_kept: Mask, output: IO[bytes]) -> None:
        if self._starts:
            return super().write(is_kept, output)

        def keep(value: Any) -> Any:
            if isinstance(value, dict) and len(value) == len(is_kept):
                return dict(compress(value.items(), is_kept))
            if isinstance(value, list) and len(value) == len(is_kept):
                return list(compress(value, is_kept))
            return value

        try:
            document = json.loads("".join(self._text.chunks()).lstrip(BOM))
        except ValueError:
            document = None
        if isinstance(document, dict):
            copy = {key: v if key == "columns" else keep(v) for key, v in document.items()}
        else:
            copy = keep(document)
        self._require_known_layout(document is not None and (copy != document or all(is_kept)))
        text = json.dumps(copy, ensure_ascii=False, indent=1) + "\n"
        output.write(text.encode(errors="backslashreplace"))
        return None

    @cached_property
    def _starts(self) -> list[int]:
        """The lines of the records, or none if the file does not have a line for each."""
        starts = []
        for number, line in enumerate(map(str.strip, self._text.lines(allow_long=True)), 1):
            if line and line[0] + line[-1] not in ("{}", "[]"):
                return []
            starts += [number] if line not in ("", "[]") else []
        return starts[-self._records :] if len(starts) - self._records in (0, 1) else []

    def _find_starts(self) -> Iterable[int]:
        return self._starts


class PoCopier(LineCopier):
    """Copies a gettext catalogue, in which an entry with a plural holds two records."""

    @cached_property
    def _text(self) -> Text:
        return Text.of(self._file, self._settings, CHARSET)

    def find_units(self) -> Ints:
        entries = (e for e in parse_catalogue(self._text) if e.msgid or e.msgctxt is not None)
        return self._number_units([2 if len(e.msgstr_plural) > 1 else 1 for e in entries])

    def _find_starts(self) -> Iterable[int]:
        # An entry begins with the first comment or keyword after a translation.
        entries, is_translated = list[tuple[int, list[str]]](), True
        for number, raw in enumerate(self._text.lines(), 1):
            line = re.sub(r"^\s*(#~(?!\|)\s*)?", "", raw)
            if is_translated and line.startswith(("#", "msgctxt", "msgid")):
                entries.append((number, []))
                is_translated = False
            is_translated |= line.startswith("msgstr")
            if not is_translated and not line.startswith("#"):
                entries[-1][1].append(line)
        is_header = re.compile(r'(msgid[\s"]*)?').fullmatch
        return [number for number, keys in entries if not is_header("".join(keys))]


class XmlCopier(Copier):
    """Copies TMX and XLIFF, cutting out the text of whole translation units."""

    _PIECE = re.compile(
        r"<!--.*?(?:-->|\Z)|<!\[CDATA\[.*?(?:\]\]>|\Z)|"
        r"[ \t]*<(?P<tag>(?:\w+:)?(?:tu|(?:trans-)?unit))"
        r"(?=[\s/>])(?:[^<>]*/>|.*?(?:</(?P=tag)\s*>|\Z))[ \t]*(?:\r?\n)?",
        re.DOTALL,
    )

    @cached_property
    def _text(self) -> Text:
        return Text.of(self._file, self._settings, DECLARATION)

    def find_units(self) -> Ints:
        return self._number_units([self._count_records(p, tag) for p, tag in self._split() if tag])

    def write(self, is_kept: Mask, output: IO[bytes]) -> None:
        states = iter(is_kept)
        for piece, tag in self._split():
            if not tag or next(states, True):
                output.write(piece.encode(self._text.encoding, self._text.errors))

    def _split(self) -> Iterator[tuple[str, str | None]]:
        """Yield the whole text in pieces, with the tag of each that is a unit."""
        rest, text = "", self._text
        with self._file.open() as opened:
            stream = io.TextIOWrapper(opened, text.encoding, text.errors, newline="")
            for chunk in chain(iter(lambda: stream.read(1 << 20), ""), [""]):
                rest, done = rest + chunk, 0
                for piece in self._PIECE.finditer(rest):
                    if chunk and piece.end() == len(rest):
                        break  # It may go on in the next chunk.
                    yield from ((rest[done : piece.start()], None), (piece[0], piece["tag"]))
                    done = piece.end()
                rest = rest[done:]
        yield rest, None

    @staticmethod
    def _count_records(unit: str, tag: str) -> int:
        if tag.rpartition(":")[2] == "unit":
            return len(re.findall(r"<(?:\w+:)?segment[\s/>]", unit))
        sides = re.search(r"(?s)seg-source[\s>](.*?)seg-source\s*>(.*?)target\s*>\s*<(?!mrk)", unit)
        marks = (
            [len(re.findall(r"mtype=[\"']seg[\"']", s)) for s in sides.groups()] if sides else []
        )
        return marks[0] if marks and all(marks) else 1


class ColumnarCopier(Copier):
    """Copies Parquet and Arrow files with their schemas."""

    def write(self, is_kept: Mask, output: IO[bytes]) -> None:
        with self._file.open() as opened:
            content = pa.BufferReader(opened.read())
        if self._file.head.startswith(b"PAR1"):
            parquet = pq.ParquetFile(content)
            schema, batches, create = parquet.schema_arrow, parquet.iter_batches(), pq.ParquetWriter
        elif self._file.head.startswith(b"ARROW1"):
            table = pa.ipc.open_file(content).read_all()
            schema, batches, create = table.schema, table.to_batches(), pa.ipc.new_file
        else:
            batches = pa.ipc.open_stream(content)
            schema, create = batches.schema, pa.ipc.new_stream
        with create(output, schema) as writer:
            start = 0
            for batch in batches:
                # Arrow can slice every type, but cannot filter views of strings.
                mask = is_kept[start : start + len(batch)]
                edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
                if len(edges):
                    writer.write_batch(pa.concat_batches([batch[a:b] for a, b in edges.tolist()]))
                start += len(batch)
        self._require_known_layout(start == len(is_kept))


class WorkbookCopier(Copier):
    """Copies a workbook with its other sheets and its styles. Formulas become their values."""

    def write(self, is_kept: Mask, output: IO[bytes]) -> None:
        with self._file.open() as opened:
            book = load_workbook(io.BytesIO(opened.read()), data_only=True)
        sheet = next(s for s in book.worksheets if self._how.startswith(f"the sheet {s.title!r}"))
        rows = enumerate(sheet.iter_rows(values_only=True), 1)
        last = max(number for number, row in rows if any(cell is not None for cell in row))
        first = last - self._records + 1
        width = sheet.dimensions.rpartition(":")[2].rstrip("0123456789")
        kept = (np.flatnonzero(is_kept) + first).tolist()
        for place, row in enumerate(kept, first):
            sheet.move_range(f"A{row}:{width}{row}", rows=place - row)
        sheet.delete_rows(first + len(kept), self._records - len(kept))
        content = io.BytesIO()
        book.save(content)
        output.write(content.getvalue())


COPIERS: dict[str, type[Copier]] = {
    "tsv": DelimitedCopier,
    "csv": DelimitedCopier,
    "xlsx": WorkbookCopier,
    "parquet": ColumnarCopier,
    "arrow": ColumnarCopier,
    "json": JsonCopier,
    "tmx": XmlCopier,
    "xliff": XmlCopier,
    "po": PoCopier,
}
"""The copier of each format of `FORMATS` that can be written."""
