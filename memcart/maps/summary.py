"""Summary statistics of a whole map."""

from typing import Any

import polars as pl
import pyarrow as pa

from memcart.maps import SCORES
from memcart.maps.table import REASON
from memcart.maps.uncertainty import Variance, models_for, reliability

_PAIRS_LISTED = 10
_TARGET_RELIABILITIES = 0.8, 0.9, 0.95


def select_usable_scores(scores: pl.DataFrame, corpus: pa.Table) -> pl.DataFrame:
    """Return the usable rows of `scores`, adding `row`, `line`, `twin` and `is_first_twin`.

    Twins are pairs with nearly the same text, and they have the same fingerprint in `twin`.
    """
    twin, line = pl.Series(corpus["pair_fingerprint"]), pl.Series(corpus["line"])
    known = scores.with_columns(line=line, twin=twin, is_first_twin=twin.is_first_distinct())
    return known.with_row_index("row").filter(pl.col("cm").is_not_null())


def compute_statistics(
    scores: pl.DataFrame, prefix: str = ""
) -> dict[str, dict[str, float | None]]:
    """Return the `mean`, `median`, `sd` and `reliability` of each score.

    `prefix` selects the columns, as in `bleu_cm`. Twins count once in the reliability, because they
    are one measurement.
    """
    by_statistic: dict[str, dict[str, float | None]] = {}
    for score in SCORES:
        value, error = pl.col(prefix + score), pl.col(f"{prefix}{score}_se")
        distinct = (column.filter(pl.col("is_first_twin")) for column in (value, error))
        row = scores.select(
            mean=value.mean(),
            median=value.median(),
            sd=value.std(),
            reliability=reliability(*distinct),
        )
        for statistic, number in row.row(0, named=True).items():
            by_statistic.setdefault(statistic, {})[score] = number
    return by_statistic


def forecast_models(
    reached: float | None, models: int, variance: Variance | None = None
) -> dict[str, int | None]:
    """Return the total number of models needed for each of some usual CM reliabilities.

    `reached` is the reliability that the map has with its present number of `models`.
    """
    return {
        str(target): models_for(target, reached, models, variance)
        for target in _TARGET_RELIABILITIES
    }


def count_reasons(reasons: pl.Series) -> dict[str, int]:
    """Count the pairs that have each reason, with the commonest first."""
    counts = reasons.drop_nulls().alias("reason").value_counts()
    return dict(counts.sort("count", "reason", descending=[True, False]).iter_rows())


def list_top_pairs(column: str, scores: pl.DataFrame, corpus: pa.Table) -> list[dict[str, Any]]:
    """List the pairs with the highest values in `column`, keeping only the highest of any twins."""
    ranked = scores.select("row", "twin", column).drop_nulls()
    ranked = ranked.sort(column, descending=True, maintain_order=True)
    best = ranked.filter(pl.col("twin").is_first_distinct()).head(_PAIRS_LISTED)
    top = best.select("row").join(scores, "row", maintain_order="left")
    text = corpus.select(["source", "target"])
    rows = zip(
        top["row"], top.select("line", *SCORES, "cm_se", "suspect", REASON).to_dicts(), strict=True
    )
    return [figures | text.slice(row, 1).to_pylist()[0] for row, figures in rows]
