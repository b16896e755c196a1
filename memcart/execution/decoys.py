"""Pairs whose source is swapped for an unrelated one, to see how much the true source helps."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from memcart.hashing import mix


def with_decoy_sources(pairs: pa.Table, pool: pa.ChunkedArray, seed: int) -> pa.Table | None:
    """Each pair gets another source of about its length from `pool`. None if that has only one."""
    keys, examples = np.unique(_keys(pool, seed), return_index=True)
    if len(keys) < 2:
        return None
    own = _keys(pairs["source"], seed)
    before = np.searchsorted(keys, own) - 1
    chosen = np.where(before >= 0, before, own == keys[0])
    return pa.table({"source": pool.take(examples[chosen]), "target": pairs["target"]})


def no_longer_than(pairs: pa.Table, decoys: pa.Table) -> pa.Table:
    """Only the shortest sources have longer decoys. Those lose their beginnings."""
    both = zip(pairs["source"].to_pylist(), decoys["source"].to_pylist(), strict=True)
    cut = pa.array([decoy[-len(own) :] for own, decoy in both], pairs["source"].type)
    return pa.table({"source": cut, "target": decoys["target"]})


def _keys(sources: pa.ChunkedArray, seed: int) -> NDArray[np.uint64]:
    """They order by length and then by a hash, since in a sorted corpus neighbours are alike."""
    lists = sources.combine_chunks()
    lengths = lists.value_lengths().to_numpy().astype(np.int64)
    starts = lengths.cumsum() - lengths
    positions = np.arange(lengths.sum()) - np.repeat(starts, lengths)
    cells = (positions << 32 | lists.flatten().to_numpy()).astype(np.uint64)
    sums = np.append(np.uint64(0), mix(mix(cells) ^ np.uint64(seed)).cumsum())
    hashes = sums[starts + lengths] - sums[starts]
    return np.asarray(lengths.astype(np.uint64) << np.uint64(48) | hashes >> np.uint64(16))
