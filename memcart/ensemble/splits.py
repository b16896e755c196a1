"""The splits into complementary halves. In round r, models 2r and 2r + 1 train on one each."""

import pyarrow as pa

from memcart.corpus.halves import Groups
from memcart.ensemble.identity import Design
from memcart.execution.dataset import spread
from memcart.hashing import digest


def model_seed(seed: int, model: int) -> int:
    """Derive a model's seed by a hash, so that runs with neighbouring seeds share no model."""
    return int(digest("model", seed, model), 16) % 2**31


def split(corpus: pa.Table, design: Design, round_: int) -> pa.Table:
    """Return the columns `line` and `half`. The half is 0 or 1, or null for a row set aside."""
    groups = Groups.from_table(corpus, design.group_by, design.split_version)
    half = spread(pa.array(groups.draw_halves(design.seed, round_)), corpus["set_aside"].is_null())
    table = pa.table({"line": corpus["line"], "half": half})
    return table.combine_chunks()  # Any shard of it can then be read without a copy.
