"""The content of `tokens.parquet`: each target token's scores and its span in the original text."""

from collections.abc import Iterable

import polars as pl

from memcart.maps import SCORES
from memcart.maps.aggregate import Round, aggregate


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
