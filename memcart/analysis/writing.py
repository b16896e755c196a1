"""A table of pairs, as the files that a name asks for."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath

import polars as pl

from memcart.errors import InputError, require
from memcart.storage.location import Location
from memcart.wording import counted

Warn = Callable[[str], None]
Writer = Callable[[pl.DataFrame, Path, Warn], None]

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^-?\d+(\.\d+)?$"


def _plain(table: pl.DataFrame) -> pl.DataFrame:
    return table.with_columns(pl.selectors.duration().dt.to_string())


def write_csv(table: pl.DataFrame, file: Path, warn: Warn) -> None:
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
    _plain(safe).write_csv(file, include_bom=True)  # By that mark, Excel knows UTF-8.


def _moses(side: str) -> Writer:
    def write(table: pl.DataFrame, file: Path, warn: Warn) -> None:
        text = table[side].str.replace_all(r"\r\n|[\r\n]", " ")
        if changed := int((text != table[side]).sum()):
            warn(f"Line breaks have become spaces in {counted(changed, side)}.")
        text.to_frame().write_csv(file, include_header=False, quote_style="never")

    return write


_WRITERS: dict[str, Writer] = {
    ".tsv": lambda table, file, _: _plain(table).write_csv(file, separator="\t"),
    ".csv": write_csv,
    ".jsonl": lambda table, file, _: table.write_ndjson(file),
    ".parquet": lambda table, file, _: table.write_parquet(file),
}


def files_for(name: str, langs: str, overwrite: bool) -> dict[Location, Writer]:
    """A name with no ending, or with a language as its ending, is a Moses pair."""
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
        files = {Location.of(f"{stem}.{end}"): _moses(side) for end, side in endings}
    for file in Location.of(name), *files:
        with _blaming(file):
            require(not (file.local and file.local.is_dir()), f"{file} is a folder. Name a file.")
            is_lost = file in files and not overwrite and file.exists()
        require(not is_lost, f"{file} exists. Add --overwrite to replace it.")
    return files


def write_all(parts: Sequence[tuple[pl.DataFrame, dict[Location, Writer]]], warn: Warn) -> None:
    """No file appears before all are written."""
    with ExitStack() as drafts:
        for table, files in parts:
            for file, writer in files.items():
                drafts.enter_context(_blaming(file))
                writer(table, drafts.enter_context(file.publishing()), warn)


@contextmanager
def _blaming(file: Location) -> Iterator[None]:
    try:
        yield
    except (OSError, pl.exceptions.PolarsError) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"{file} cannot be written: {cause}") from None
