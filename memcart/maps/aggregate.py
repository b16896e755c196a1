"""Aggregation of the rounds' scores into TM, GS and CM with their standard errors."""

from collections.abc import Iterable
from functools import cache, reduce
from operator import add
from typing import NamedTuple

import polars as pl

from memcart.maps import SCORES

_CHUNK_ROWS = 16_384
"""The rows per chunk, few enough for all rounds to stay in the CPU cache between steps."""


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
