"""`map.parquet`, written shard by shard so that memory does not grow with the ensemble."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from memcart.maps.aggregate import Round, aggregate
from memcart.storage.location import Location

BLEU_PREFIX = "bleu_"

_COLUMNS = [
    *("line", "source", "target", "tm", "gs", "cm", "cm_se", "n_in", "n_out"),
    *("copies", "set_aside", "tm_se", "gs_se"),
]


class Shard(NamedTuple):
    rows: range
    likelihood: Iterable[Round]
    bleu: Iterable[Round] | None


def write_map(
    corpus: Location, shards: Iterable[Shard], metadata: Mapping[str, str], file: Path
) -> None:
    copies = _copies(corpus.read_table())
    with ExitStack() as stack:
        writer = None
        for shard in shards:
            span = shard.rows.start, len(shard.rows)
            text = corpus.read_table().slice(*span)  # Mapped anew, to let go of the last shard's.
            parts = [pl.DataFrame(text), copies.slice(*span)]
            frame = pl.concat([*parts, aggregate(shard.likelihood)], how="horizontal")[_COLUMNS]
            if shard.bleu is not None:
                bleu = aggregate(shard.bleu).drop("n_in", "n_out")
                frame = frame.hstack(bleu.select(pl.all().name.prefix(BLEU_PREFIX)))
            table = frame.to_arrow()
            if writer is None:
                schema = table.schema.with_metadata(metadata)
                writer = stack.enter_context(pq.ParquetWriter(file, schema, compression="zstd"))
            writer.write_table(table)


def _copies(corpus: pa.Table) -> pl.DataFrame:
    _, twins, counts = np.unique(
        corpus["pair_fingerprint"], return_inverse=True, return_counts=True
    )
    return pl.DataFrame({"copies": counts.astype(np.int32)[twins]})


def read_metadata(file: pa.NativeFile) -> dict[str, str]:
    stored = pq.read_schema(file).metadata or {}
    return {key.decode(): value.decode() for key, value in stored.items()}
