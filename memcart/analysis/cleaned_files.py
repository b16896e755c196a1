"""The files of a cleaned corpus: copies in the input's format, or a table in another one."""

import bz2
import gzip
import io
import lzma
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, Self

import numpy as np
import polars as pl
import pyarrow as pa

from memcart.analysis.writing import Warn, Writer, files_for
from memcart.cleaning.copying import COPIERS, Copier, LineCopier
from memcart.cleaning.words import Ints, Mask
from memcart.corpus.files import CorpusFile
from memcart.corpus.readers.formats import FORMATS, format_of
from memcart.corpus.settings import CorpusSettings
from memcart.corpus.sources import Source
from memcart.storage.location import Location
from memcart.storage.outputs import require_writable

_COMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": partial(gzip.GzipFile, mode="wb", compresslevel=6),
    ".xz": partial(lzma.LZMAFile, mode="wb", preset=3),
    ".bz2": partial(bz2.BZ2File, mode="wb"),
    ".zst": lambda file: pa.CompressedOutputStream(str(file), "zstd"),
}
_JSON_LINES = "jsonl", "ndjson"


@dataclass(frozen=True)
class CleanedFiles:
    """The files that `--to` stands for. Each is either a copy of an input, or written anew."""

    copies: dict[Location, Callable[[int], Copier]] = field(default_factory=dict)
    """What makes each file's copier, given the number of rows in the input."""
    tables: dict[Location, Writer] = field(default_factory=dict)

    @classmethod
    def plan(
        cls, to: str, langs: str, source: Source | None, settings: CorpusSettings, overwrite: bool
    ) -> Self:
        """Choose the files by the ending of `to`, and check that they can be written."""
        compression = suffix if (suffix := PurePosixPath(to).suffix.lower()) in _COMPRESSORS else ""
        name = to[: len(to) - len(compression)]
        ending = PurePosixPath(name).suffix[1:].lower()
        part = source.parts[0] if source and len(source.parts) == 1 else None
        inputs = [o for o in part.origins if isinstance(o, CorpusFile)] if part else []
        how = part.stream.how if part else ""
        if len(inputs) == 1 and (copier := _choose_copier(inputs[0], ending, langs, settings)):
            planned = cls({Location.of(to): partial(copier, inputs[0], settings, how=how)})
        else:
            writers = files_for(name, langs, overwrite=True)
            tables = {Location.of(f"{file}{compression}"): w for file, w in writers.items()}
            planned = cls(tables=tables)
            if len(tables) == 2 and how.startswith("a Moses pair"):
                copiers = (partial(LineCopier, file, settings, how=how) for file in inputs)
                planned = cls(dict(zip(tables, copiers, strict=True)))
        for file in planned.files:
            require_writable(file, overwrite)
        return planned

    @property
    def files(self) -> list[Location]:
        return [*self.copies, *self.tables]

    def find_units(self, rows: Ints) -> Ints | None:
        """Return the number of each record's unit in the copied file, if there is one.

        `rows` numbers each record's row in the input, which the turns of a conversation share.
        """
        copiers = (make(int(rows[-1]) + 1) for make in self.copies.values())
        return next((copier.find_units()[rows] for copier in copiers), None)

    def make_writers(self, is_kept: Mask, rows: Ints, units: Ints | None) -> dict[Location, Writer]:
        """Return a writer for each file. That of a copy ignores the table that it is given."""
        writers = dict(self.tables)
        for file, make in self.copies.items():
            assert units is not None
            is_unit_kept = np.bincount(units, ~is_kept) == 0
            writers[file] = partial(_write_copy, make(int(rows[-1]) + 1), is_unit_kept)
        return {file: partial(_compress, file, writer) for file, writer in writers.items()}


def _choose_copier(
    file: CorpusFile, ending: str, langs: str, settings: CorpusSettings
) -> type[Copier] | None:
    """Return the copier of the file's format, unless the ending asks for another format."""
    kind = format_of(file, settings) or FORMATS["tsv"]
    name = next(name for name, each in FORMATS.items() if each == kind)
    named = {each for each, other in FORMATS.items() if ending in other.suffixes.split()}
    is_other = named - {name} or ending in langs.lower().split("-")
    is_other = is_other or (ending in _JSON_LINES and file.suffix == "json")
    return None if is_other and ending != file.suffix else COPIERS.get(name)


def _write_copy(copier: Copier, is_kept: Mask, _: pl.DataFrame, draft: Path, __: Warn) -> None:
    with draft.open("wb", io.DEFAULT_BUFFER_SIZE * 128) as output:
        copier.write(is_kept, output)


def _compress(file: Location, writer: Writer, table: pl.DataFrame, draft: Path, warn: Warn) -> None:
    """Write the draft of a file, and compress it if the file's name says so."""
    writer(table, draft, warn)
    if compressor := _COMPRESSORS.get(PurePosixPath(file.name).suffix.lower()):
        packed = draft.with_suffix(".packed")
        try:
            with draft.open("rb") as plain, compressor(packed) as output:
                shutil.copyfileobj(plain, output)
            shutil.copyfile(packed, draft)
        finally:
            packed.unlink(missing_ok=True)
