"""`map.parquet`, written shard by shard so that the text is never all in memory."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from memcart.storage.location import Location

BLEU_PREFIX = "bleu_"
FEATURE_PREFIX = "feature:"
"""Before a feature's name, where features are joined to a map."""

COLUMNS = [
    *("line", "source", "target", "tm", "gs", "cm", "cm_se", "n_in", "n_out"),
    *("copies", "set_aside", "tm_se", "gs_se", "cm_low", "cm_high", "cm_smoothed", "suspect"),
]
UNTUNED = "untuned"
PREDICTED = "tm_predicted", "gs_predicted", "cm_predicted"


def map_frames(
    corpus: Location, scores: pl.DataFrame, shards: Iterable[range], further: Location | None
) -> Iterator[pl.DataFrame]:
    """The text beside its `scores`, and then the user's `further` columns."""
    scores = scores.with_columns(copies=_copies(corpus.read_table()))
    for rows in shards:
        span = rows.start, len(rows)
        text = corpus.read_table().slice(*span)  # Mapped anew, to let go of the last shard's.
        frame = pl.DataFrame(text).hstack(scores.slice(*span))
        frame = frame.select(*COLUMNS, pl.selectors.matches(f"^({UNTUNED}$|{BLEU_PREFIX})"))
        yield frame.hstack(renamed(further.read_table().slice(*span))) if further else frame


def renamed(further: pa.Table) -> pl.DataFrame:
    """Out of the way of the map's own columns, and of what Polars takes for a pattern."""
    names: list[str] = []
    prefixes = BLEU_PREFIX, FEATURE_PREFIX, "^"
    for name in further.column_names:
        while name in (*COLUMNS, UNTUNED, *PREDICTED, *names, "", "*") or name.startswith(prefixes):
            name = f"input_{name}"
        names.append(name)
    return pl.DataFrame(further.rename_columns(names))


def _copies(corpus: pa.Table) -> pl.Series:
    _, twins, counts = np.unique(
        corpus["pair_fingerprint"], return_inverse=True, return_counts=True
    )
    return pl.Series(counts.astype(np.int32)[twins])


def write_frames(frames: Iterable[pl.DataFrame], metadata: Mapping[str, str], file: Path) -> None:
    with ExitStack() as stack:
        writer = None
        for frame in frames:
            table = frame.to_arrow()
            if writer is None:
                schema = table.schema.with_metadata(metadata)
                writer = stack.enter_context(pq.ParquetWriter(file, schema, compression="zstd"))
            writer.write_table(table)


def sound_metadata(file: Location) -> dict[str, str]:
    """Return the metadata of a map or its tokens. It is empty unless the file is a sound one."""
    try:
        with file.open_checked() as opened:
            metadata = read_metadata(opened)
    except (OSError, ValueError):
        return {}
    return metadata if "signature" in metadata else {}


def read_metadata(file: pa.NativeFile) -> dict[str, str]:
    stored = pq.read_schema(file).metadata or {}
    return {key.decode(): value.decode() for key, value in stored.items()}
