"""A table of pairs, as the files that a name asks for."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import polars as pl

from memcart.errors import InputError, require
from memcart.storage.location import Location
from memcart.wording import counted

Warn = Callable[[str], None]
_Writer = Callable[[pl.DataFrame, Path, Warn], None]

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^-?\d+(\.\d+)?$"


def _csv(table: pl.DataFrame, file: Path, warn: Warn) -> None:
    def guarded(text: pl.Series) -> pl.Series:
        is_formula = text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)
        return ("'" + text).zip_with(is_formula, text).alias(text.name)

    safe = pl.DataFrame(
        [guarded(column) if column.dtype == pl.String else column for column in table]
    )
    if changed := sum(int((old != new).sum()) for old, new in zip(table, safe, strict=True)):
        warn(
            f"An apostrophe keeps a spreadsheet from running {counted(changed, 'cell')} as a "
            "formula. For training, choose another format."
        )
    safe.columns = guarded(pl.Series(table.columns)).to_list()
    safe.write_csv(file, include_bom=True)  # By that mark, Excel knows UTF-8.


def _moses(side: str) -> _Writer:
    def write(table: pl.DataFrame, file: Path, warn: Warn) -> None:
        text = table[side].str.replace_all(r"\r\n|[\r\n]", " ")
        if changed := int((text != table[side]).sum()):
            warn(f"Line breaks have become spaces in {counted(changed, side)}.")
        text.to_frame().write_csv(file, include_header=False, quote_style="never")

    return write


_WRITERS: dict[str, _Writer] = {
    ".tsv": lambda table, file, _: table.write_csv(file, separator="\t"),
    ".csv": _csv,
    ".jsonl": lambda table, file, _: table.write_ndjson(file),
    ".parquet": lambda table, file, _: table.write_parquet(file),
}


@dataclass(frozen=True)
class Destination:
    files: dict[Location, _Writer]

    @classmethod
    def named(cls, name: str | os.PathLike[str], langs: str) -> "Destination":
        """A name with no ending, or with a language as its ending, is a Moses pair."""
        place, languages = Location.of(name), langs.split("-")
        ending = PurePosixPath(place.name).suffix
        if writer := _WRITERS.get(ending.lower()):
            return cls({place: writer})
        require(
            ending[1:] in ("", langs, *languages),
            f"{name} must end in {', '.join(_WRITERS)} or, for a Moses pair, .{languages[0]}.",
        )
        stem = str(place) if ending[1:] == langs else str(place).removesuffix(ending)
        sides = "source", "target"
        endings = languages if len(set(languages)) == 2 else sides
        return cls(
            {Location(f"{stem}.{e}"): _moses(s) for e, s in zip(endings, sides, strict=True)}
        )

    def write(self, table: pl.DataFrame, warn: Warn) -> None:
        for file, writer in self.files.items():
            try:
                with file.publishing() as draft:
                    writer(table, draft, warn)
            except OSError as error:
                raise InputError(f"{file} cannot be written: {error.strerror or error}") from None
