"""Rounds whose true scores are known."""

import numpy as np
import polars as pl

from memcart.maps.table import Round


def as_rounds(seen, unseen, rng):
    for tm, gs in zip(seen, unseen, strict=True):
        half = rng.integers(2, size=len(tm))
        first, second = np.where(half, gs, tm), np.where(half, tm, gs)
        yield Round(pl.Series(half), pl.Series(first), pl.Series(second))


class World:
    """TM follows a pair's length in part. The noise of TM and GS is correlated."""

    def __init__(self, pairs=4000):
        self.rng = np.random.default_rng(0)
        length, pair_effect = self.rng.normal(size=(2, pairs))
        self.traits = pl.DataFrame({"length": length})
        self.tm = 0.65 - 0.06 * length + 0.03 * pair_effect
        self.gs = self.rng.uniform(0.15, 0.35, pairs)
        self.cm = self.tm - self.gs

    def rounds(self, count):
        shared, seen, unseen = self.rng.normal(size=(3, count, len(self.tm)))
        tm, gs = self.tm + 0.02 * shared + 0.1 * seen, self.gs + 0.02 * shared + 0.02 * unseen
        return list(as_rounds(tm, gs, self.rng))
