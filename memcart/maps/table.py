"""The table of a map: the averaging of rounds into TM, GS and CM, and the layout of `map.parquet`.

The file is written shard by shard, to limit the text in memory.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import cache, reduce
from operator import add
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from memcart.maps import SCORES
from memcart.storage.location import Location

_CHUNK_ROWS = 16_384
"""The rows per chunk, few enough for all rounds to stay in the CPU cache between steps."""

BLEU_PREFIX = "bleu_"
FEATURE_PREFIX = "feature:"
"""The prefix of a feature's column name when features are joined to a map."""

REASON = "suspect_reason"
OUTDATED_SUSPECT = (
    "This map is from an earlier memcart, whose `suspect` is not the log-odds that a pair is bad. "
    "Run the map's command again to renew it, which trains nothing."
)

COLUMNS = [
    *("line", "source", "target", "tm", "gs", "cm", "cm_se", "n_in", "n_out"),
    *("copies", "set_aside", "tm_se", "gs_se", "cm_low", "cm_high", "cm_smoothed", "suspect"),
    REASON,
]
UNTUNED = "untuned"
PREDICTED = "tm_predicted", "gs_predicted", "cm_predicted"


class Round(NamedTuple):
    """The scores of two models that trained on complementary halves of the corpus.

    Rows that are set aside are null in all three columns.
    """

    half: pl.Series
    """For each pair, 0 if the first model trained on it and 1 if the second did."""
    first: pl.Series
    second: pl.Series


def observe(round_: Round) -> pl.DataFrame:
    """Return one round's `tm`, `gs` and `cm`."""
    return aggregate([round_]).select(SCORES)


def aggregate(rounds: Iterable[Round]) -> pl.DataFrame:
    """Average the rounds into the columns `tm`, `gs`, `cm`, their `_se`, `n_in` and `n_out`.

    A round gives one independent observation of each score. The noise in TM and GS is correlated,
    so CM's standard error is computed from each round's difference and not from the other two
    standard errors.
    """
    columns = {
        f"{name}{number}": column
        for number, round_ in enumerate(rounds)
        for name, column in round_._asdict().items()
    }
    query = pl.DataFrame(columns).lazy()
    for step in _build_steps(len(columns) // len(Round._fields)):
        query = query.with_columns(**step)
    with pl.Config(streaming_chunk_size=_CHUNK_ROWS):
        errors = (f"{score}_se" for score in SCORES)
        return query.select(*SCORES, *errors, "n_in", "n_out").collect(engine="streaming")


@cache
def _build_steps(count: int) -> list[dict[str, pl.Expr]]:
    """Build the Polars expressions that aggregate `count` rounds.

    The four steps compute each round's TM and GS, their means, the deviations from the means, and
    finally CM with the standard errors.
    """
    rounds = range(count)

    def select_score(n: int, in_half_0: str, in_half_1: str) -> pl.Expr:
        chosen = pl.when(pl.col(f"half{n}") == 0).then(f"{in_half_0}{n}")
        return chosen.otherwise(f"{in_half_1}{n}").cast(pl.Float64)

    def standard_error(deviations: Iterable[pl.Expr]) -> pl.Expr:
        if count == 1:
            return pl.lit(None, pl.Float64)
        return (reduce(add, (d.pow(2) for d in deviations)) / (count * (count - 1))).sqrt()

    tm, gs = ([pl.col(f"{score}{n}") for n in rounds] for score in ("tm", "gs"))
    models = pl.col("tm").is_not_null().cast(pl.Int32) * count
    return [
        {f"tm{n}": select_score(n, "first", "second") for n in rounds}
        | {f"gs{n}": select_score(n, "second", "first") for n in rounds},
        {"tm": reduce(add, tm) / count, "gs": reduce(add, gs) / count},
        {f"tm{n}": tm[n] - pl.col("tm") for n in rounds}
        | {f"gs{n}": gs[n] - pl.col("gs") for n in rounds},
        {
            "cm": pl.col("tm") - pl.col("gs"),
            "tm_se": standard_error(tm),
            "gs_se": standard_error(gs),
            "cm_se": standard_error(seen - unseen for seen, unseen in zip(tm, gs, strict=True)),
            "n_in": models,
            "n_out": models,
        },
    ]


def token_scores(pairs: pl.DataFrame, rounds: Iterable[Round]) -> pl.DataFrame:
    """Return a row of scores for each target token of the usable pairs.

    `pairs` has the columns `line`, `target` and `spans`. In these rounds, a pair's score is a list
    with the probability of each token.
    """
    tokens = (
        pairs.with_row_index("row")
        .drop_nulls("spans")
        .explode("spans")
        .unnest("spans")
        .with_columns(text=pl.col("target").str.slice("start", pl.col("end") - pl.col("start")))
    )
    flat = (
        Round(
            half.gather(tokens["row"]), *(scores.drop_nulls().explode() for scores in model_scores)
        )
        for half, *model_scores in rounds
    )
    return tokens.select("line", "start", "end", "text").hstack(
        aggregate(flat).select(*SCORES, "cm_se")
    )


def has_outdated_suspect(columns: Collection[str]) -> bool:
    """Tell whether a map with these columns is from before `suspect` became a log-odds."""
    return "suspect" in columns and REASON not in columns


def map_frames(
    corpus: Location, scores: pl.DataFrame, shards: Iterable[range], extra_columns: Location | None
) -> Iterator[pl.DataFrame]:
    """Yield each shard of the map: the text, its `scores` and the user's extra columns."""
    scores = scores.with_columns(copies=_count_copies(corpus.read_table()))
    for rows in shards:
        span = rows.start, len(rows)
        # Memory-map the file again for each shard, to release the previous shard's pages.
        text = corpus.read_table().slice(*span)
        frame = pl.DataFrame(text).hstack(scores.slice(*span))
        frame = frame.select(*COLUMNS, pl.selectors.matches(f"^({UNTUNED}$|{BLEU_PREFIX})"))
        yield (
            frame.hstack(rename_extra_columns(extra_columns.read_table().slice(*span)))
            if extra_columns
            else frame
        )


def rename_extra_columns(extra_columns: pa.Table) -> pl.DataFrame:
    """Return the user's extra columns, adding the prefix `input_` to names that would clash.

    A name clashes if a map uses it or if Polars would interpret it as a pattern.
    """
    names: list[str] = []
    prefixes = BLEU_PREFIX, FEATURE_PREFIX, "^"
    for name in extra_columns.column_names:
        while name in (*COLUMNS, UNTUNED, *PREDICTED, *names, "", "*") or name.startswith(prefixes):
            name = f"input_{name}"
        names.append(name)
    return pl.DataFrame(extra_columns.rename_columns(names))


def _count_copies(corpus: pa.Table) -> pl.Series:
    """Return for each row how many rows, itself included, have its pair fingerprint."""
    _, twins, counts = np.unique(
        corpus["pair_fingerprint"], return_inverse=True, return_counts=True
    )
    return pl.Series(counts.astype(np.int32)[twins])


def write_frames(frames: Iterable[pl.DataFrame], metadata: Mapping[str, str], file: Path) -> None:
    """Write the frames one at a time into a single Parquet file."""
    with ExitStack() as stack:
        writer = None
        for frame in frames:
            table = frame.to_arrow()
            if writer is None:
                schema = table.schema.with_metadata(metadata)
                writer = stack.enter_context(pq.ParquetWriter(file, schema, compression="zstd"))
            writer.write_table(table)


def read_signed_metadata(file: Location) -> dict[str, str]:
    """Return the metadata of a map or token map.

    The result is empty if the file is missing, is damaged or has no signature.
    """
    try:
        with file.open_checked() as opened:
            metadata = read_metadata(opened)
    except (OSError, ValueError):
        return {}
    return metadata if "signature" in metadata else {}


def read_metadata(file: pa.NativeFile) -> dict[str, str]:
    stored = pq.read_schema(file).metadata or {}
    return {key.decode(): value.decode() for key, value in stored.items()}
