"""Correction of the standard errors of a map whose rounds share base models.

Rounds that continue from the same base model agree with each other more than with a rerun, so their
spread understates the error. A one-way analysis of variance estimates the share of a round's noise
that comes from its base. There are too few bases to estimate that share for a single pair, so it is
pooled over all pairs.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import sqrt

import numpy as np
import polars as pl

from memcart.maps import SCORES
from memcart.maps.table import Round, observe


def estimate_base_shares(
    shards: Iterable[Iterable[Round]], bases: Sequence[int]
) -> dict[str, float]:
    """Estimate for each score the share of a round's noise that comes from its base.

    `bases` has each round's base model. The share is 0 unless some rounds share a base and others
    do not.
    """
    rounds, sizes = len(bases), Counter(bases)
    if not 1 < len(sizes) < rounds:
        return dict.fromkeys(SCORES, 0.0)
    between, within = np.zeros(len(SCORES)), np.zeros(len(SCORES))
    for shard in shards:
        scores = np.stack([observe(round_).drop_nulls().to_numpy() for round_ in shard])
        scores -= scores.mean(0)
        for base, size in sizes.items():
            of_base = scores[np.equal(bases, base)]
            between += size * (of_base.mean(0) ** 2).sum(0) / (len(sizes) - 1)
            within += ((of_base - of_base.mean(0)) ** 2).sum((0, 1)) / (rounds - len(sizes))
    usual_size = (rounds - _sum_of_squared_sizes(bases) / rounds) / (len(sizes) - 1)
    of_bases = (between - within).clip(0) / usual_size
    shares = of_bases / (of_bases + within).clip(1e-30)
    return dict(zip(SCORES, shares.tolist(), strict=True))


def variance_of_mean(bases: Sequence[int], base_share: float) -> float:
    """Return the noise variance of the mean of these rounds, relative to that of one round."""
    rounds = len(bases)
    return base_share * _sum_of_squared_sizes(bases) / rounds**2 + (1 - base_share) / rounds


def error_factor(bases: Sequence[int], base_share: float) -> float | None:
    """Return the factor that corrects a standard error which assumed independent rounds.

    Return None if there is a single base, since nothing then shows how another base would differ.
    """
    if len(set(bases)) < 2:
        return None
    variance = variance_of_mean(bases, base_share)
    return sqrt(variance * (len(bases) - 1) / (1 - variance))


def correct_errors(
    scores: pl.DataFrame, bases: Sequence[int], shares: dict[str, float]
) -> pl.DataFrame:
    """Correct whichever of `tm_se`, `gs_se` and `cm_se` are in `scores` for shared base models."""
    return scores.with_columns(
        pl.col(f"{score}_se") * pl.lit(error_factor(bases, share), pl.Float64)
        for score, share in shares.items()
        if f"{score}_se" in scores.columns
    )


def _sum_of_squared_sizes(bases: Sequence[int]) -> int:
    return sum(size**2 for size in Counter(bases).values())
