"""Decoy pairs, whose source is replaced by an unrelated one to measure how much a source helps."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from memcart.hashing import mix


def with_decoy_sources(pairs: pa.Table, pool: pa.ChunkedArray, seed: int) -> pa.Table | None:
    """Replace the source of each pair by a different one of similar length from `pool`.

    Return None if the pool has fewer than two distinct sources.
    """
    keys, examples = np.unique(_keys(pool, seed), return_index=True)
    if len(keys) < 2:
        return None
    true_keys = _keys(pairs["source"], seed)
    before = np.searchsorted(keys, true_keys) - 1
    chosen = np.where(before >= 0, before, true_keys == keys[0])
    return pa.table({"source": pool.take(examples[chosen]), "target": pairs["target"]})


def no_longer_than(pairs: pa.Table, decoys: pa.Table) -> pa.Table:
    """Truncate each decoy source to the length of the true source, by dropping its beginning.

    Only the shortest sources have longer decoys.
    """
    sources_and_decoys = zip(pairs["source"].to_pylist(), decoys["source"].to_pylist(), strict=True)
    truncated = pa.array(
        [decoy[-len(source) :] for source, decoy in sources_and_decoys], pairs["source"].type
    )
    return pa.table({"source": truncated, "target": decoys["target"]})


def _keys(sources: pa.ChunkedArray, seed: int) -> NDArray[np.uint64]:
    """Return keys that sort the sources by length and then by a hash.

    The hash is used instead of the position, because neighbours in a sorted corpus are similar.
    """
    lists = sources.combine_chunks()
    lengths = lists.value_lengths().to_numpy().astype(np.int64)
    starts = lengths.cumsum() - lengths
    positions = np.arange(lengths.sum()) - np.repeat(starts, lengths)
    cells = (positions << 32 | lists.flatten().to_numpy()).astype(np.uint64)
    sums = np.append(np.uint64(0), mix(mix(cells) ^ np.uint64(seed)).cumsum())
    hashes = sums[starts + lengths] - sums[starts]
    return np.asarray(lengths.astype(np.uint64) << np.uint64(48) | hashes >> np.uint64(16))
