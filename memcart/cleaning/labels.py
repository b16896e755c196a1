"""The log-odds that a text's label is wrong, from classifiers that did not train on the text."""

import numpy as np
import polars as pl

from memcart.cleaning.faults import LABEL
from memcart.cleaning.mixture import apply_log_ratio, estimate_priors, fit_planted
from memcart.cleaning.words import Floats

_MOST_FITTED = 20_000
_MOST_LOG_ODDS = 1.5


def judge_labels(own: Floats, rival: Floats, labels: int) -> pl.DataFrame:
    """Return `suspect` and `reason`, given the probabilities of the own and best other label.

    The texts rank by the margin between the two. It becomes log-odds by comparison with the margins
    that the texts would have with a random other label.
    """
    rng = np.random.default_rng(0)
    margins = (rival - own)[:, None]
    rows = rng.permutation(len(own))[:_MOST_FITTED]
    own, rival = own[rows], rival[rows]
    rest = ((1 - own - rival) / max(labels - 2, 1)).clip(0, rival)
    takes_rival = rng.random(len(rows)) < 1 / max(labels - 1, 1)
    planted = np.where(takes_rival, own - rival, np.maximum(own, rival) - rest)
    # Replacing a label that is wrong already may put it right, which plants no fault.
    is_fault = ~takes_rival | (own >= rival)
    planted = planted[is_fault] if is_fault.any() else planted
    fitted = fit_planted({LABEL: (planted[:, None], margins[rows])}, {}, {})[LABEL]
    ratios = apply_log_ratio(fitted, margins)
    suspect = ratios + estimate_priors({LABEL: ratios[rows]}, {})[LABEL]
    # No label is accused unless the classifiers prefer another.
    suspect = np.minimum(suspect, 20 * margins[:, 0])
    # A classifier's confident mistake looks just like a wrong label, so the odds stay moderate.
    suspect = np.where(suspect > 0, _MOST_LOG_ODDS * suspect / (np.abs(suspect) + 1), suspect)
    return pl.DataFrame({"suspect": suspect}).with_columns(reason=pl.lit(LABEL))
