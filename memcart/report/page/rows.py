"""Selection of a map's rows for the page: all usable rows, or a sample with the extremes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from memcart.maps.table import BLEU_PREFIX, COLUMNS, FEATURE_PREFIX, UNTUNED, has_outdated_suspect

EXTREME = "cm", "tm", "gs", "suspect"
"""The scores whose highest and lowest pairs a sample always includes."""

_MAX_EXTREMES = 500


@dataclass(frozen=True)
class MapFiles:
    """One language pair's summary, and the local paths of its result files."""

    summary: dict[str, Any]
    map: Path
    tokens: Path | None = None
    features: Path | None = None


def count_extremes(count: int) -> int:
    """Return how many pairs a sample of `count` takes from each end of each score's range."""
    return max(1, min(_MAX_EXTREMES, count // 80))


def extra_column_names(rows: pl.DataFrame) -> list[str]:
    """Return the names of the user's extra columns in `rows`."""
    built_in, prefixes = (*COLUMNS, UNTUNED), (BLEU_PREFIX, FEATURE_PREFIX)
    return [name for name in rows.columns if name not in built_in and not name.startswith(prefixes)]


def read_map_rows(files: MapFiles, count: int, only: Sequence[str] | None = None) -> pl.DataFrame:
    """Read `count` usable rows with their features, or with just the map's columns in `only`."""
    rows = _scan(files.map).filter(pl.col("cm").is_not_null())
    if has_outdated_suspect(rows.collect_schema()):
        rows = rows.with_columns(suspect=pl.lit(None, pl.Float64))
    if count < files.summary["pairs"]:
        rows = rows.filter(pl.col("line").is_in(_sample(rows, count).implode()))
    if only is not None:
        rows = rows.select(name for name in only if name in rows.collect_schema())
    elif files.features:
        line = pl.col("line").cast(rows.collect_schema()["line"], strict=False)
        named = pl.exclude("line").name.prefix(FEATURE_PREFIX)
        features = _scan(files.features).select(line, named)
        rows = rows.join(features, "line", "left", maintain_order="left")
    return rows.collect(engine="streaming")


def read_words(files: MapFiles, lines: pl.Series) -> pl.Series | None:
    """Return the token data for each line, or None if the map has no token scores.

    A line's data is one list: its tokens' starts, then their ends, then their CM in hundredths.
    """
    if files.tokens is None:
        return None
    tokens = _scan(files.tokens).filter(
        pl.col("line").is_in(lines.implode()), pl.col("end") > pl.col("start")
    )
    words = tokens.group_by("line").agg("start", "end", (pl.col("cm") * 100).round().cast(pl.Int32))
    joined = lines.to_frame().lazy().join(words, "line", "left", maintain_order="left")
    return joined.select(pl.concat_list("start", "end", "cm")).collect().to_series()


def source_key() -> pl.Expr:
    """Return an expression that hashes a source, with the same result in every language pair."""
    spaced = pl.col("source").str.normalize("NFKC").str.replace_all(r"\s+", " ")
    return spaced.str.strip_chars().hash()


def _sample(rows: pl.LazyFrame, count: int) -> pl.Series:
    """Return the line numbers of a sample of `count` rows that includes the extremes.

    Other rows are drawn by a hash of their source, so that every language pair draws the same
    sources and a source can be shown in each.
    """
    scores = rows.select("line", *EXTREME, draw=source_key()).collect(engine="streaming")
    # Hash each repeat of a source separately, or a frequent source could fill the sample.
    repeat = pl.int_range(pl.len()).over("draw")
    scores = scores.with_columns(draw=pl.struct("draw", repeat.alias("repeat")).hash())
    ranks = (
        pl.col(name).rank("ordinal", descending=down) for name in EXTREME for down in (False, True)
    )
    is_extreme = pl.any_horizontal(rank <= count_extremes(count) for rank in ranks).fill_null(False)
    return scores.sort(~is_extreme, "draw", "line").head(count)["line"]


def _scan(file: Path) -> pl.LazyFrame:
    return pl.scan_parquet(file, glob=False)
