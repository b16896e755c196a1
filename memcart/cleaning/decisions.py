"""The reader for the decisions to keep or drop pairs, which the page exports."""

import os

import polars as pl

from memcart.corpus.readers.formats import read_rows
from memcart.corpus.settings import CorpusSettings
from memcart.errors import require
from memcart.formatting import printable
from memcart.uris import PathLike

_IS_DROPPED = {"keep": False, "drop": True}


def read_decisions(file: PathLike, lines: pl.Series, twins: pl.Series) -> pl.Series:
    """Return for each of the lines whether to drop it, or null if the file does not say.

    A decision also holds for a pair's twins, unless they have their own.
    """
    path, known, decided = os.fspath(file), set(lines), dict[int, bool]()
    table = read_rows(path, CorpusSettings(corpus=(path,)), ("line", "decision"), True)
    for number, row in table.rows:
        cells = {str(name).lower(): str(cell or "").strip() for name, cell in row.items()}
        where, line = f"{path}, {table.unit} {number}", cells.get("line", "")
        require("decision" in cells, f"{where}: the columns must include line and decision.")
        if not (decision := cells["decision"].lower()):
            continue
        require(
            decision in _IS_DROPPED,
            f"{where}: the decision must be keep or drop, not {printable(decision, 30)}.",
        )
        require(
            line.isdecimal() and len(line) < 19 and int(line) in known,
            f"{where}: {printable(line, 30)} is not the line of a usable pair.",
        )
        require(
            decided.setdefault(int(line), _IS_DROPPED[decision]) == _IS_DROPPED[decision],
            f"{where}: line {line} is both kept and dropped.",
        )
    own = pl.col("own")
    marks = pl.Series([decided.get(line) for line in lines], dtype=pl.Boolean)
    frame = pl.DataFrame({"own": marks, "twin": twins})
    return frame.select(own.fill_null(own.max().over("twin"))).to_series()
