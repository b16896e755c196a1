"""The evidence that the models which did not train on a pair give against it.

A low GS alone cannot distinguish a wrong target from a difficult one. Those models therefore also
score the target given an unrelated source, called a decoy, and the target's difficulty cancels out
in the difference. A classifier's decoy score is that of the likeliest other label.
"""

from collections.abc import Iterable

import polars as pl

from memcart.maps.aggregate import Round

_MIN_SCORE = 1e-30


def average_held_out(rounds: Iterable[Round], in_logs: bool) -> pl.Series:
    """Average over the rounds each pair's held-out score, or its logarithm."""
    table = pl.select(
        pl.when(round_.half == 0).then(round_.second).otherwise(round_.first).alias(str(number))
        for number, round_ in enumerate(rounds)
    ).cast(pl.Float64)
    return (table.select(pl.all().clip(_MIN_SCORE).log()) if in_logs else table).mean_horizontal()
