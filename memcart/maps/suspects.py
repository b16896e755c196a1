"""`suspect`: how little a pair's source helps to predict its target.

A low GS alone cannot tell a wrong target from a hard one. So the models that did not see a pair
also score its target after an unrelated source, and what is hard about the target cancels out.
"""

from collections.abc import Iterable

import polars as pl

from memcart.maps.aggregate import Round

_TINIEST = 1e-30


def suspicion(true: Iterable[Round], decoys: Iterable[Round]) -> pl.Series:
    """In nats per token: the decoy's log-likelihood less the true source's, as a mean of rounds."""
    by_round = [_held_out(decoy) - _held_out(own) for own, decoy in zip(true, decoys, strict=True)]
    return (
        pl.DataFrame({str(n): gap for n, gap in enumerate(by_round)})
        .mean_horizontal()
        .cast(pl.Float64)
    )


def _held_out(round_: Round) -> pl.Series:
    score = pl.when(round_.half == 0).then(round_.second).otherwise(round_.first)
    return pl.select(score.clip(_TINIEST).log()).to_series()
