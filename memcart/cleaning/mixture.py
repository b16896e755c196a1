"""A corpus as a mixture of good pairs and of several kinds of bad ones.

Each kind has a likelihood ratio against good pairs, and its share is estimated from the corpus. The
same evidence therefore counts for less in a clean corpus than in a noisy one.
"""

import numpy as np

from memcart.cleaning.words import Floats

LogRatios = dict[str, Floats]
"""For each kind of fault, a log-likelihood ratio or log-odds of each pair."""

LEAST_SHARE = 0.002
"""The share that each kind of fault is assumed to have at least."""
_FIRST_ODDS, _FIRST_ROUNDS, _ROUNDS = 0.3, 3, 7
_LEAST_DIVERGENCE = 0.3
"""The nats by which planted faults must differ from the corpus before many are assumed in it."""
_LEAST_GOOD = 0.3
_PRIOR_VARIANCE = 17.0
"""The variance that is expected of a log-likelihood ratio, which its terms share equally."""


def fit_planted(
    tables: dict[str, tuple[Floats, Floats]], others: LogRatios, fixed: LogRatios
) -> dict[str, Floats]:
    """Fit each kind's log-likelihood ratio, given rows of planted faults and rows of real pairs.

    Which real pairs are good is not known, so each is weighted by the previous round's judgement.
    That also uses the ratios of `others` kinds, and the `fixed` log-odds of any more.
    """
    weights, fitted, distinct = None, {}, []
    for round_ in range(_ROUNDS if tables else 0):
        fitted = {kind: fit_log_ratio(*table, weights) for kind, table in tables.items()}
        ratios = others | {kind: apply_log_ratio(fitted[kind], tables[kind][1]) for kind in tables}
        priors = estimate_priors(ratios, fixed)
        if not round_:
            distinct = [
                kind
                for kind, (planted, _) in tables.items()
                if apply_log_ratio(fitted[kind], planted).mean() > _LEAST_DIVERGENCE
            ]
        if round_ < _FIRST_ROUNDS:  # Faults that pass as good at first would hide each other.
            priors |= {kind: max(priors[kind], np.log(_FIRST_ODDS)) for kind in distinct}
        log_odds = [*(ratios[kind] + priors[kind] for kind in ratios), *fixed.values()]
        total = np.logaddexp.reduce(np.array(log_odds), 0)
        # Log-odds above 0 are doubled, or a clear fault would lose its weight only slowly.
        weights = sigmoid(-total - total.clip(0))
    return fitted


def estimate_priors(ratios: LogRatios, fixed: LogRatios) -> dict[str, float]:
    """Estimate by expectation-maximisation the log-odds of each kind of fault in the corpus."""
    if not ratios:
        return {}
    table = np.exp(np.array(list(ratios.values()), float).clip(-50, 50))
    rest = 1 + sum(np.exp(log_odds) for log_odds in fixed.values())
    priors = np.full(len(table), 0.02)
    for _ in range(100):
        total = rest + priors @ table
        # Twenty imagined good pairs keep a tiny corpus from being condemned by one odd pair.
        counts, good = priors * (table @ (1 / total)), (1 / total).sum() + 20
        priors = (counts / max(good, _LEAST_GOOD * len(total))).clip(LEAST_SHARE)
    return dict(zip(ratios, np.log(priors).tolist(), strict=True))


def sigmoid(log_odds: Floats) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -log_odds)))


def fit_log_ratio(bad: Floats, good: Floats, weights: Floats | None = None) -> Floats:
    """Fit the log-likelihood ratio of bad to good rows, and return its slopes and intercept.

    `weights` are those of the good rows. The intercept is the last number. This is logistic
    regression by Newton's method, since importing scikit-learn takes longer than a small map does.
    """
    weights = np.ones(len(good)) if weights is None else weights
    rows = np.vstack([bad, good]).astype(float)
    mean, scale = rows.mean(0), rows.std(0) + 0.05
    rows = np.column_stack([(rows - mean) / scale, np.ones(len(rows))])
    labels = np.arange(len(rows)) < len(bad)
    counts = np.append(np.ones(len(bad)), weights)
    penalty, fitted = (
        np.append(np.full(len(mean), len(mean) / _PRIOR_VARIANCE), 1e-3),
        np.zeros(rows.shape[1]),
    )

    def measure_loss(at: Floats) -> float:
        margins = (rows @ at) * np.where(labels, -1, 1)
        return float(counts @ np.logaddexp(0, margins) + penalty @ at**2 / 2)

    for _ in range(30):
        predicted = sigmoid(rows @ fitted)
        gradient = rows.T @ (counts * (predicted - labels)) + penalty * fitted
        curvature = (rows.T * (counts * predicted * (1 - predicted))) @ rows + np.diag(penalty)
        step, loss = np.linalg.solve(curvature, gradient), measure_loss(fitted)
        while measure_loss(fitted - step) > loss and np.abs(step).max() > 1e-6:
            step /= 2
        fitted -= step
        if np.abs(step).max() < 1e-4:
            break
    slopes = fitted[:-1] / scale
    return np.append(slopes, fitted[-1] - slopes @ mean - np.log(len(bad) / (weights.sum() + 1)))


def apply_log_ratio(fitted: Floats, rows: Floats) -> Floats:
    return np.asarray(rows @ fitted[:-1] + fitted[-1])
