"""`cm_smoothed`: each pair's noisy CM, drawn towards what pairs like it have.

It is a regression of the true CM on the pair's own TM and GS, its lengths and its rarity. The true
CM is unknown, and a regression of the raw CM would only give that back. But the rounds tell how
much of the two sides' covariance is noise, and by Stein's lemma that part can be taken out of the
normal equations. So the smoothing fades as models are added.
"""

from itertools import combinations_with_replacement

import numpy as np
import polars as pl
from numpy.typing import NDArray

Values = NDArray[np.float64]

FEWEST_PAIRS = 500
"""Distinct ones. With fewer, the regression adds more noise than it removes."""
_MOST_FITTED, _FOLDS = 50_000, 5
_RIDGE, _PRODUCT_SCALE, _FURTHEST_TRAIT = 3.0, 0.3, 4.0


def smoothed(scores: pl.DataFrame, traits: pl.DataFrame, groups: pl.Series) -> pl.Series:
    """All three have a row per pair. No group of twins helps to fit its own value."""
    fitted = (groups.is_first_distinct() & scores["cm_se"].is_not_null()).arg_true()
    if len(fitted) < FEWEST_PAIRS:
        return pl.repeat(None, len(scores), dtype=pl.Float64, eager=True)
    fitted = fitted.gather_every(-(-len(fitted) // _MOST_FITTED))
    terms, folds = _Terms(scores[fitted], traits[fitted]), (groups % _FOLDS).to_numpy()
    weights = _fit(terms, scores[fitted], traits[fitted], folds[fitted])
    found = np.empty(len(scores))
    for start in range(0, len(scores), _MOST_FITTED):
        rows = slice(start, start + _MOST_FITTED)
        own = terms.of(scores["tm"][rows].to_numpy(), scores["gs"][rows].to_numpy(), traits[rows])
        found[rows] = (own * weights[folds[rows]]).sum(1)
    return pl.Series(found.clip(-1, 1), nan_to_null=True)


class _Terms:
    """GS, and a quadratic in TM, the root of GS and the traits. All are standardised."""

    def __init__(self, scores: pl.DataFrame, traits: pl.DataFrame) -> None:
        plain = self._plain(scores["tm"].to_numpy(), scores["gs"].to_numpy(), traits)
        self._mean, self._spread = plain.mean(0), plain.std(0).clip(1e-6)

    @staticmethod
    def _plain(tm: Values, gs: Values, traits: pl.DataFrame) -> Values:
        return np.column_stack([gs, tm, np.sqrt(gs.clip(0)), traits.to_numpy()])

    def of(self, tm: Values, gs: Values, traits: pl.DataFrame) -> Values:
        standard = (self._plain(tm, gs, traits) - self._mean) / self._spread
        bounded = standard.clip(-_FURTHEST_TRAIT, _FURTHEST_TRAIT).T
        products = [
            _PRODUCT_SCALE * a * b for a, b in combinations_with_replacement(bounded[1:], 2)
        ]
        return np.column_stack([np.ones(len(tm)), *standard.T[:2], *bounded[2:], *products])


def _fit(
    terms: _Terms, scores: pl.DataFrame, traits: pl.DataFrame, folds: NDArray[np.uint64]
) -> Values:
    """The weights for each fold, from the others."""
    tm, gs, cm = (scores[name].to_numpy() for name in ("tm", "gs", "cm"))
    tm_noise, gs_noise, cm_noise = (scores[f"{n}_se"].to_numpy() ** 2 for n in ("tm", "gs", "cm"))
    shared = (tm_noise + gs_noise - cm_noise) / 2
    step, own = 1e-3, terms.of(tm, gs, traits)
    nudged = terms.of(tm + step * (tm_noise - shared), gs + step * (shared - gs_noise), traits)
    with_true_cm = own * cm[:, None] - (nudged - own) / step
    ridge = _RIDGE * np.eye(own.shape[1])
    others = [folds != fold for fold in range(_FOLDS)]
    return np.array(
        [np.linalg.solve(own[o].T @ own[o] + ridge, with_true_cm[o].sum(0)) for o in others]
    )
