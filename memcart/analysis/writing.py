"""Writers for a table of pairs, in the format that the file name asks for."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath

import polars as pl

from memcart.errors import InputError, require
from memcart.formatting import pluralise
from memcart.results.spreadsheets import count_formulas, write_csv, write_workbook
from memcart.storage.location import Location
from memcart.storage.outputs import require_writable

Warn = Callable[[str], None]
Writer = Callable[[pl.DataFrame, Path, Warn], None]


def _make_delimited_writer(separator: str) -> Writer:
    def write(table: pl.DataFrame, file: Path, warn: Warn) -> None:
        if formulas := count_formulas(table):
            warn(
                f"A spreadsheet would run {pluralise(formulas, 'cell')} of this file as a formula. "
                "For a spreadsheet, write an .xlsx file."
            )
        write_csv(table, file, separator)

    return write


def _make_moses_writer(side: str) -> Writer:
    def write(table: pl.DataFrame, file: Path, warn: Warn) -> None:
        text = table[side].str.replace_all(r"\r\n|[\r\n]", " ")
        if changed := int((text != table[side]).sum()):
            warn(f"Line breaks have become spaces in {pluralise(changed, side)}.")
        text.to_frame().write_csv(file, include_header=False, quote_style="never")

    return write


_WRITERS: dict[str, Writer] = {
    ".tsv": _make_delimited_writer("\t"),
    ".csv": _make_delimited_writer(","),
    ".xlsx": lambda table, file, _: write_workbook({"pairs": table}, file),
    ".jsonl": lambda table, file, _: table.write_ndjson(file),
    ".parquet": lambda table, file, _: table.write_parquet(file),
}


def files_for(name: str, langs: str, overwrite: bool) -> dict[Location, Writer]:
    """Return the files that `name` stands for, each with its writer, and check they are writable.

    A name with no extension, or with a language as its extension, stands for a Moses pair.
    """
    languages, ending = langs.split("-"), PurePosixPath(name).suffix
    if writer := _WRITERS.get(ending.lower()):
        files = {Location.of(name): writer}
    else:
        require(
            ending[1:] in ("", langs, *languages) and name not in ("", "-") and name[-1] != "/",
            f"{name} must end in {', '.join(_WRITERS)} or, for a Moses pair, .{languages[0]}.",
        )
        stem = name if ending[1:] == langs else name.removesuffix(ending)
        sides = "source", "target"
        endings = zip(languages if len(set(languages)) == 2 else sides, sides, strict=True)
        files = {Location.of(f"{stem}.{end}"): _make_moses_writer(side) for end, side in endings}
    for file in Location.of(name), *files:
        require_writable(file, overwrite or file not in files)
    return files


def write_all(parts: Sequence[tuple[pl.DataFrame, dict[Location, Writer]]], warn: Warn) -> None:
    """Write each table to its files. No file appears until all have been written."""
    with ExitStack() as drafts:
        for table, files in parts:
            for file, writer in files.items():
                drafts.enter_context(_naming_unwritable(file))
                writer(table, drafts.enter_context(file.publishing()), warn)


@contextmanager
def _naming_unwritable(file: Location) -> Iterator[None]:
    try:
        yield
    except (OSError, pl.exceptions.PolarsError) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"{file} cannot be written: {cause}") from None
