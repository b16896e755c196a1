"""The three features that are computed from eflomal's word alignments."""

import subprocess
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import polars as pl

from memcart.analysis.words import words_of
from memcart.errors import RunError

MOST_WORDS = 1023
"""The length of the longest sentence that eflomal aligns. It skips longer ones."""

_BLOCK = 100_000


def has_eflomal() -> bool:
    return find_spec("eflomal") is not None


def align(pairs: pl.DataFrame) -> pl.DataFrame:
    """Align the words of each pair, and return the links on which both directions agree.

    Each link has the pair's `row`, and the word positions `source` and `target`.
    """
    from eflomal import Aligner

    with tempfile.TemporaryDirectory() as scratch:
        files = [str(Path(scratch, name)) for name in ("forward", "reverse")]
        try:
            Aligner().align(_space_words(pairs["source"]), _space_words(pairs["target"]), *files)
        except subprocess.CalledProcessError as error:
            raise RunError(
                f"eflomal ended with status {error.returncode}. --no-alignment leaves it out."
            ) from None
        forward, reverse = map(_links, files)
        return forward.join(reverse, ["row", "source", "target"]).collect(engine="streaming")


def alignment_features(links: pl.DataFrame, lengths: pl.DataFrame) -> pl.DataFrame:
    """Compute each pair's monotonicity, and its shares of unaligned source and target words.

    `lengths` has the columns `source_words` and `target_words`. No word may have two links.
    """
    position = pl.col("target").rank("ordinal").over("row").cast(pl.Int32)
    breaks = (pl.col("place").diff() != 1).sum()
    by_row = (
        links.sort("row", "source")
        .with_columns(place=position)
        .group_by("row")
        .agg(linked=pl.len().cast(pl.Int64), breaks=breaks)
    )
    linked = pl.col("linked").fill_null(0)
    features = {
        "source_unaligned": 1 - linked / pl.col("source_words"),
        "target_unaligned": 1 - linked / pl.col("target_words"),
        "monotonicity": pl.when(linked > 1).then(1 - pl.col("breaks") / (linked - 1)).otherwise(1),
    }
    is_aligned = pl.max_horizontal("source_words", "target_words") <= MOST_WORDS
    return (
        lengths.with_row_index("row")
        .join(by_row, "row", "left", maintain_order="left")
        .select(**{name: pl.when(is_aligned).then(value) for name, value in features.items()})
    )


def _space_words(texts: pl.Series) -> Iterator[str]:
    """Yield each text as words separated by spaces, with certain control characters replaced.

    The reason is that eflomal splits as Python does, which also treats four control characters as
    spaces.
    """
    spaced = words_of(pl.first()).list.join(" ").str.replace_all(r"[\x00\x1c-\x1f]", "\ufffd")
    for block in texts.to_frame().iter_slices(_BLOCK):
        yield from block.select(spaced).to_series()


def _links(file: str) -> pl.LazyFrame:
    positions = pl.col("line").str.split_exact("-", 1).struct.rename_fields(["source", "target"])
    return (
        pl.scan_lines(file, row_index_name="row", glob=False)
        .with_columns(pl.col("line").str.extract_all(r"\d+-\d+"))
        .explode("line")
        .drop_nulls()
        .select("row", positions.struct.unnest())
        .cast({"source": pl.UInt16, "target": pl.UInt16})
    )
