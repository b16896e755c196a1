"""TM, GS and CM with their standard errors, folded by position one round at a time."""

from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

SCORES = "tm", "gs", "cm"


class Round(NamedTuple):
    """Two models that trained on complementary halves. Rows set aside are null throughout."""

    half: pl.Series
    """0 where the first model trained on the pair, 1 where the second did."""
    first: pl.Series
    second: pl.Series

    def observations(self) -> pl.DataFrame:
        first, second = pl.col("first").cast(pl.Float64), pl.col("second").cast(pl.Float64)
        in_first = pl.col("half") == 0
        return (
            pl.DataFrame(self._asdict())
            .select(
                tm=pl.when(in_first).then(first).otherwise(second),
                gs=pl.when(in_first).then(second).otherwise(first),
            )
            .with_columns(cm=pl.col("tm") - pl.col("gs"))
        )


def aggregate(rounds: Iterable[Round]) -> pl.DataFrame:
    """The columns `tm`, `gs`, `cm`, their `_se`, `n_in` and `n_out`.

    A round gives one independent observation of each score. The noise of TM and GS is correlated,
    so CM's error comes from the rounds' differences and not from the other two errors.
    """
    observations = (round_.observations() for round_ in rounds)
    count, mean = 1, next(observations)
    squares = mean * 0.0
    for observed in observations:  # Welford's update, which stays exact for small variances.
        count += 1
        step = observed - mean
        mean += step / count
        squares += step * (observed - mean)

    def standard_error(score: str) -> pl.Expr:
        if count == 1:
            return pl.lit(None, pl.Float64)
        return pl.lit(squares[score] / (count * (count - 1))).sqrt()

    models = pl.col("tm").is_not_null().cast(pl.Int32) * count
    return mean.with_columns(
        cm=pl.col("tm") - pl.col("gs"),
        **{f"{score}_se": standard_error(score) for score in SCORES},
        n_in=models,
        n_out=models,
    )
