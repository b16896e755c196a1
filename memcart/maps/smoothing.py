"""The column `cm_smoothed`, which shrinks each pair's noisy CM towards that of similar pairs.

It is a regression of the true CM on the pair's TM, GS, lengths and token rarity. The true CM is
unknown, and a regression on the raw CM would only reproduce the raw CM. However, the spread between
rounds shows how much of the covariance between the predictors and CM is noise, and by Stein's lemma
that part can be removed from the normal equations. The smoothing therefore weakens as models are
added.
"""

from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

Values = NDArray[np.float64]

MIN_PAIRS = 500
"""The fewest distinct pairs to smooth. With fewer, regression adds more noise than it removes."""
_MAX_FITTED, _FOLDS = 50_000, 5
_RIDGE, _PRODUCT_SCALE, _MAX_Z_SCORE = 3.0, 0.3, 4.0


def smooth_cm(scores: pl.DataFrame, features: pl.DataFrame, groups: pl.Series) -> pl.Series:
    """Return the smoothed CM of each pair, or nulls if there are too few pairs to fit.

    All three arguments have one row per pair, and `groups` identifies twins. The regression is
    cross-fitted, so no group of twins helps to fit its own value.
    """
    fitted = (groups.is_first_distinct() & scores["cm_se"].is_not_null()).arg_true()
    if len(fitted) < MIN_PAIRS:
        return pl.repeat(None, len(scores), dtype=pl.Float64, eager=True)
    fitted = fitted.gather_every(-(-len(fitted) // _MAX_FITTED))
    terms, folds = _Terms(scores[fitted], features[fitted]), (groups % _FOLDS).to_numpy()
    weights = _fit(terms, scores[fitted], features[fitted], folds[fitted])
    predictions = np.empty(len(scores))
    for start in range(0, len(scores), _MAX_FITTED):
        rows = slice(start, start + _MAX_FITTED)
        design = terms.design_matrix(
            scores["tm"][rows].to_numpy(), scores["gs"][rows].to_numpy(), features[rows]
        )
        predictions[rows] = (design * weights[folds[rows]]).sum(1)
    return pl.Series(predictions.clip(-1, 1), nan_to_null=True)


class _Terms:
    """The regression's terms: GS, and a quadratic in TM, the square root of GS and the features.

    All these variables are standardised.
    """

    def __init__(self, scores: pl.DataFrame, features: pl.DataFrame) -> None:
        raw = self._raw_variables(scores["tm"].to_numpy(), scores["gs"].to_numpy(), features)
        self._mean, self._spread = raw.mean(0), raw.std(0).clip(1e-6)

    @staticmethod
    def _raw_variables(tm: Values, gs: Values, features: pl.DataFrame) -> Values:
        return np.column_stack([gs, tm, np.sqrt(gs.clip(0)), features.to_numpy()])

    def design_matrix(self, tm: Values, gs: Values, features: pl.DataFrame) -> Values:
        """Return the design matrix, with one row per pair."""
        standard = (self._raw_variables(tm, gs, features) - self._mean) / self._spread
        bounded = standard.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE).T
        products = [
            _PRODUCT_SCALE * a * b for a, b in combinations_with_replacement(bounded[1:], 2)
        ]
        return np.column_stack([np.ones(len(tm)), *standard.T[:2], *bounded[2:], *products])


def _fit(
    terms: _Terms, scores: pl.DataFrame, features: pl.DataFrame, folds: NDArray[np.uint64]
) -> Values:
    """Return the regression weights for each fold, fitted on the other folds."""
    tm, gs, cm = (scores[name].to_numpy() for name in ("tm", "gs", "cm"))
    tm_noise, gs_noise, cm_noise = (scores[f"{n}_se"].to_numpy() ** 2 for n in ("tm", "gs", "cm"))
    noise_covariance = (tm_noise + gs_noise - cm_noise) / 2
    step, design = 1e-3, terms.design_matrix(tm, gs, features)
    nudged = terms.design_matrix(
        tm + step * (tm_noise - noise_covariance),
        gs + step * (noise_covariance - gs_noise),
        features,
    )
    with_true_cm = design * cm[:, None] - (nudged - design) / step
    ridge = _RIDGE * np.eye(design.shape[1])
    training_masks = [folds != fold for fold in range(_FOLDS)]
    return np.array(
        [
            np.linalg.solve(design[rows].T @ design[rows] + ridge, with_true_cm[rows].sum(0))
            for rows in training_masks
        ]
    )


def compute_token_features(tokens: pa.Table) -> pl.DataFrame:
    """Return each side's log length and the mean unigram surprisal of its tokens.

    The values are NaN for rows that are set aside.
    """
    features = {}
    for side in "source", "target":
        chunks = tokens[side].chunks
        size = 1 + max(ids.max(initial=0) for ids, _ in _flatten(chunks))
        counts = sum(np.bincount(ids, minlength=size) for ids, _ in _flatten(chunks))
        surprisal = -np.log(np.maximum(counts, 1) / np.sum(counts))
        lengths = np.concatenate([c.value_lengths().to_numpy(zero_copy_only=False) for c in chunks])
        sums = [
            np.bincount(rows, surprisal[ids], len(chunk))
            for chunk, (ids, rows) in zip(chunks, _flatten(chunks), strict=True)
        ]
        features[f"{side}_length"] = np.log(lengths).astype(np.float32)
        features[f"{side}_rarity"] = (np.concatenate(sums) / lengths).astype(np.float32)
    return pl.DataFrame(features)


def _flatten(chunks: list[pa.Array]) -> Iterator[tuple[NDArray[np.int32], NDArray[np.int64]]]:
    """Yield each chunk's token ids as a flat array, with the row that each token belongs to."""
    for chunk in chunks:
        yield chunk.flatten().to_numpy(), chunk.value_parent_indices().to_numpy()
