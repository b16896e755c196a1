"""The evidence of a sentence encoder and of held-out models, on scales that the scorer can use."""

import numpy as np
import polars as pl

from memcart.cleaning.faults import HELD_OUT, SIMILARITY
from memcart.cleaning.words import Floats

_LENGTH_GROUPS = 10
_PAIRS_PER_GROUP = 100
_RELIANCE_NOISE = 0.2


def scale_similarities(cosines: Floats, unrelated: Floats) -> pl.DataFrame:
    """Scale any encoder's cosines so that unrelated sentences get 0, and good pairs about 1.

    `unrelated` holds the cosine of each source with another pair's target.
    """
    low = np.median(unrelated)
    scale = max(float(np.quantile(cosines, 0.75) - low), 0.02)
    columns = {SIMILARITY: cosines, f"decoy_{SIMILARITY}": unrelated}
    return pl.DataFrame({name: (values - low) / scale for name, values in columns.items()})


def scale_held_out(gaps: pl.Series, targets: pl.Series) -> pl.DataFrame:
    """Scale how much better the held-out models score each target after a decoy source.

    A misaligned source is no better than a decoy, so its gap is noise about 0. That noise is
    imitated by how gaps vary among targets of similar length. If the models have learnt nothing,
    the real gaps and the imitation look alike, and the scorer gives them no weight.
    """
    rng, lengths = np.random.default_rng(0), targets.str.len_chars().rank("min").to_numpy()
    groups = (lengths.astype(int) - 1) * np.clip(len(gaps) // _PAIRS_PER_GROUP, 1, _LENGTH_GROUPS)
    groups //= len(gaps)
    values = gaps.fill_nan(None).to_numpy()
    real, imitated = np.zeros((2, len(gaps)))
    for group in np.unique(groups):
        rows = np.flatnonzero((groups == group) & ~np.isnan(values))
        if len(rows):
            # Misaligned pairs lie above the median, so only those below it show the noise.
            median = np.median(values[rows])
            below = values[rows][values[rows] <= median] - median
            noise = rng.choice(below, len(rows)) * rng.choice([-1, 1], len(rows))
            # The more the models rely on the source, the more two unrelated sources differ.
            noise += rng.normal(0, _RELIANCE_NOISE * abs(median), len(rows))
            spread = np.abs(noise).mean() + 1e-3
            real[rows], imitated[rows] = values[rows] / spread, noise / spread
    return pl.DataFrame({HELD_OUT: real.clip(-8, 8), f"decoy_{HELD_OUT}": imitated.clip(-8, 8)})
