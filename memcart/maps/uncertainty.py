"""Confidence intervals and reliability, computed from scores and their standard errors."""

from collections.abc import Callable
from math import ceil

import polars as pl

Variance = Callable[[int], float]
"""A function from a number of rounds to the map's noise variance, in any unit."""

_MAX_ROUNDS_SEARCHED = 1000


def interval(rounds: int) -> dict[str, pl.Expr]:
    """Return expressions for `cm_low` and `cm_high`, the 95% confidence interval of `cm`.

    The interval uses Student's t, because the standard error is estimated from few rounds.
    """
    half_width = pl.col("cm_se") * (t_multiplier(rounds) or 0.0)
    ends = {"cm_low": pl.col("cm") - half_width, "cm_high": pl.col("cm") + half_width}
    return {name: end.clip(-1, 1) for name, end in ends.items()}


def t_multiplier(rounds: int) -> float | None:
    """Return the half-width of a 95% interval in standard errors, or None for a single round."""
    return _t_quantile(rounds - 1) if rounds > 1 else None


def difference_half_width(errors: tuple[pl.Expr, pl.Expr], rounds: tuple[int, int]) -> pl.Expr:
    """Return the half-width of the 95% interval for the difference of two independent maps.

    The degrees of freedom are Satterthwaite's, assuming that a round is equally noisy in both maps.
    Estimating them for each pair from so few rounds would widen the intervals.
    """
    freedom = sum(1 / n for n in rounds) ** 2 / sum(1 / (n**2 * (n - 1)) for n in rounds)
    return (errors[0] ** 2 + errors[1] ** 2).sqrt() * _t_quantile(freedom)


def _t_quantile(freedom: float) -> float:
    # SciPy is imported late, because a driver and `status` never need it.
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 0.975))


def reliability(score: pl.Expr, error: pl.Expr) -> pl.Expr:
    """Return the expected correlation with an independent rerun, or null if no score differs."""
    return pl.when(score.var() > 0).then(1 - (error**2).mean() / score.var())


def models_for(
    target: float, reached: float | None, models: int, variance: Variance | None = None
) -> int | None:
    """Return how many models would reach `target`, if `models` give the reliability `reached`.

    This uses the Spearman-Brown formula, unless `variance` is given for rounds that are not
    independent. The result is None if `reached` is unknown or not positive, or if the search with
    `variance` finds no number of rounds that is enough.
    """
    if reached is None or reached <= 0:
        return None
    if variance:
        allowed = variance(models // 2) * (1 - target) / target * reached / max(1 - reached, 1e-9)
        enough = (n for n in range(1, _MAX_ROUNDS_SEARCHED) if variance(n) <= allowed)
        return next((2 * n for n in enough), None)
    rounds = models / 2 * target / (1 - target) * (1 - reached) / reached
    return 2 * max(1, ceil(rounds - 1e-9))
