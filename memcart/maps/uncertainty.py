"""Intervals from standard errors, and reliability from both."""

from collections.abc import Callable
from math import ceil

import polars as pl

Variance = Callable[[int], float]
"""Gives the noise variance of a map from its number of rounds, in any unit."""

_MOST_ROUNDS_SEARCHED = 1000


def interval(rounds: int) -> dict[str, pl.Expr]:
    """The 95% interval of `cm`. Its error rests on few rounds, hence Student's t."""
    reach = pl.col("cm_se") * (errors_each_side(rounds) or 0.0)
    ends = {"cm_low": pl.col("cm") - reach, "cm_high": pl.col("cm") + reach}
    return {name: end.clip(-1, 1) for name, end in ends.items()}


def errors_each_side(rounds: int) -> float | None:
    return _errors_for_95(rounds - 1) if rounds > 1 else None


def reach_of_difference(errors: tuple[pl.Expr, pl.Expr], rounds: tuple[int, int]) -> pl.Expr:
    """Half the 95% interval for the difference between two independent maps.

    The degrees of freedom are Satterthwaite's for rounds that are equally noisy in both. Estimating
    them pair by pair, from so few rounds, would widen the intervals.
    """
    freedom = sum(1 / n for n in rounds) ** 2 / sum(1 / (n**2 * (n - 1)) for n in rounds)
    return (errors[0] ** 2 + errors[1] ** 2).sqrt() * _errors_for_95(freedom)


def _errors_for_95(freedom: float) -> float:
    from scipy.special import stdtrit  # A driver, or `status`, never needs SciPy.

    return float(stdtrit(freedom, 0.975))


def reliability(score: pl.Expr, error: pl.Expr) -> pl.Expr:
    """The correlation to expect with an independent rerun. Without any spread there is none."""
    return pl.when(score.var() > 0).then(1 - (error**2).mean() / score.var())


def models_for(
    target: float, reached: float | None, models: int, variance: Variance | None = None
) -> int | None:
    """Return how many models would reach `target`, if `models` give the reliability `reached`.

    This is the Spearman-Brown formula, unless rounds that are not independent have a `variance` of
    their own. It has no answer while no signal shows.
    """
    if reached is None or reached <= 0:
        return None
    if variance:
        allowed = variance(models // 2) * (1 - target) / target * reached / max(1 - reached, 1e-9)
        enough = (n for n in range(1, _MOST_ROUNDS_SEARCHED) if variance(n) <= allowed)
        return next((2 * n for n in enough), None)
    rounds = models / 2 * target / (1 - target) * (1 - reached) / reached
    return 2 * max(1, ceil(rounds - 1e-9))
