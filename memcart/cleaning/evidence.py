"""The evidence of a sentence encoder and of held-out models, on scales that the scorer can use."""

import numpy as np
import polars as pl

from memcart.cleaning.faults import HELD_OUT, SIMILARITY
from memcart.cleaning.words import Floats

_LENGTH_GROUPS = 10
_PAIRS_PER_GROUP = 100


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
    groups = int(np.clip(len(gaps) // _PAIRS_PER_GROUP, 1, _LENGTH_GROUPS))
    length, gap = pl.col("length"), pl.col("gap")
    group = (length.rank("min") - 1) * groups // pl.len()
    signs = np.random.default_rng(0).choice([-1.0, 1.0], len(gaps))
    frame = pl.DataFrame({"gap": gaps.fill_nan(None), "length": targets.str.len_chars()})
    noise = gap - gap.median().over("group")
    frame = frame.with_columns(group=group).with_columns(noise=noise)
    spread = pl.col("noise").abs().mean().over("group") + 1e-3
    return frame.select(
        (gap / spread).alias(HELD_OUT),
        (pl.col("noise") * signs / spread).alias(f"decoy_{HELD_OUT}"),
    ).select(pl.all().fill_null(0).clip(-8, 8))
