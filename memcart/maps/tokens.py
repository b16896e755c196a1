"""`tokens.parquet`: the scores of each target token, at its place in the user's own text."""

from collections.abc import Iterable

import polars as pl

from memcart.maps import SCORES
from memcart.maps.aggregate import Round, aggregate


def token_scores(pairs: pl.DataFrame, rounds: Iterable[Round]) -> pl.DataFrame:
    """A row per token of the usable `pairs`, which have `line`, `target` and `spans`.

    Here a round's scores are lists, of each token's probability.
    """
    tokens = (
        pairs.with_row_index("row")
        .drop_nulls("spans")
        .explode("spans")
        .unnest("spans")
        .with_columns(text=pl.col("target").str.slice("start", pl.col("end") - pl.col("start")))
    )
    flat = (
        Round(half.gather(tokens["row"]), *(scores.drop_nulls().explode() for scores in both))
        for half, *both in rounds
    )
    return tokens.select("line", "start", "end", "text").hstack(
        aggregate(flat).select(*SCORES, "cm_se")
    )
