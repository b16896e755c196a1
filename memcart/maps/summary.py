"""What a map says as a whole."""

from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from memcart.maps.aggregate import SCORES

_MOST_MEMORISED = 10


def usable_scores(map_file: Path, corpus: pa.Table) -> pl.DataFrame:
    """The usable rows of a map: their lines and scores, and `is_first_twin`."""
    is_first_twin = pl.Series(corpus["pair_fingerprint"]).is_first_distinct()
    usable = pl.scan_parquet(map_file, glob=False).filter(pl.col("set_aside").is_null())
    scores = usable.select("line", pl.col(pl.Float64)).collect(engine="streaming")
    return scores.with_columns(is_first_twin=is_first_twin.gather(scores["line"] - 1))


def statistics(scores: pl.DataFrame, prefix: str = "") -> dict[str, dict[str, float | None]]:
    """`mean`, `median`, `sd` and `reliability` of each score whose column starts with `prefix`.

    Reliability is the correlation to expect with an independent rerun. Twins count once in it, as
    they are one measurement. With one round, or no spread at all, there is none.
    """
    found: dict[str, dict[str, float | None]] = {}
    for score in SCORES:
        value, error = pl.col(prefix + score), pl.col(f"{prefix}{score}_se")
        row = scores.select(mean=value.mean(), median=value.median(), sd=value.std()).row(
            0, named=True
        )
        spread, noise = (
            value.filter(pl.col("is_first_twin")).var(),
            error.filter(pl.col("is_first_twin")) ** 2,
        )
        reliability = pl.when(spread > 0).then(1 - noise.mean() / spread)
        row["reliability"] = scores.select(reliability).item()
        for statistic, number in row.items():
            found.setdefault(statistic, {})[score] = number
    return found


def most_memorised(scores: pl.DataFrame, corpus: pa.Table) -> list[dict[str, Any]]:
    top = scores.lazy().filter("is_first_twin").top_k(_MOST_MEMORISED, by="cm").collect()
    rows = top.sort("cm", "line", descending=[True, False]).select("line", *SCORES, "cm_se")
    text = corpus.select(["source", "target"])
    return [row | text.slice(row["line"] - 1, 1).to_pylist()[0] for row in rows.to_dicts()]
