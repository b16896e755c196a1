"""The column `suspect`, which measures how little a pair's source helps to predict its target.

A low GS alone cannot distinguish a wrong target from a difficult one. The models that did not train
on a pair therefore also score its target given an unrelated source, called a decoy. The target's
difficulty cancels out in the difference between the two scores.
"""

from collections.abc import Iterable

import polars as pl

from memcart.maps.aggregate import Round

_MIN_SCORE = 1e-30


def compute_suspicion(true: Iterable[Round], decoys: Iterable[Round]) -> pl.Series:
    """Return the held-out log-likelihood given the decoy minus that given the true source.

    The result is in nats per token, averaged over the rounds.
    """
    by_round = [
        _held_out_log_score(decoy) - _held_out_log_score(actual)
        for actual, decoy in zip(true, decoys, strict=True)
    ]
    return (
        pl.DataFrame({str(n): gap for n, gap in enumerate(by_round)})
        .mean_horizontal()
        .cast(pl.Float64)
    )


def _held_out_log_score(round_: Round) -> pl.Series:
    """Return the log of each pair's score from the model that did not train on it."""
    score = pl.when(round_.half == 0).then(round_.second).otherwise(round_.first)
    return pl.select(score.clip(_MIN_SCORE).log()).to_series()
