"""Complementary halves: in round r, models 2r and 2r + 1 train on one half each."""

import numpy as np
import pyarrow as pa

from memcart.corpus.table import group_column
from memcart.execution.dataset import spread
from memcart.hashing import digest, mix


def model_seed(seed: int, model: int) -> int:
    """A hash and not a sum, so that runs with neighbouring seeds share no model."""
    return int(digest("model", seed, model), 16) % 2**31


def split(corpus: pa.Table, group_by: str, seed: int, round_: int) -> pa.Table:
    """`line` and `half`: 0 or 1, and null for a row set aside.

    Groups are ranked by a hash of (seed, round, group), and the first half of them is half 0. The
    halves are thus equal to within one group, and do not depend on the order of the rows.
    """
    usable = corpus["set_aside"].is_null()
    groups = corpus[group_column(group_by)].filter(usable).to_numpy().astype(np.uint64)
    draws = mix(groups ^ np.uint64(int(digest("split", seed, round_), 16)))
    distinct = np.unique(draws)
    half = (draws >= distinct[len(distinct) // 2]).astype(np.int8)
    table = pa.table({"line": corpus["line"], "half": spread(pa.array(half), usable)})
    return table.combine_chunks()  # Any shard of it can then be read without a copy.
