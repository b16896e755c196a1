"""The layout of `map.parquet`, which is written shard by shard to limit the text in memory."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from memcart.storage.location import Location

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
