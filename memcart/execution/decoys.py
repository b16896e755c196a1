"""Pairs whose source is swapped for an unrelated one, to see how much the true source helps."""

import numpy as np
import pyarrow as pa

from memcart.hashing import mix


def with_decoy_sources(pairs: pa.Table, seed: int) -> pa.Table | None:
    """Each pair gets another one's source, of the nearest length. None if they all have one source.

    Sources are ordered by length and then by a hash, since in a sorted corpus neighbours are alike.
    """
    sources = pairs["source"].combine_chunks()
    lengths = sources.value_lengths().to_numpy().astype(np.int64)
    starts = lengths.cumsum() - lengths
    positions = np.arange(lengths.sum()) - np.repeat(starts, lengths)
    cells = (positions << 32 | sources.flatten().to_numpy()).astype(np.uint64)
    hashes = np.add.reduceat(mix(cells ^ np.uint64(seed << 20)), starts) if len(pairs) else cells
    keys = lengths.astype(np.uint64) << np.uint64(48) | hashes >> np.uint64(16)
    _, examples, own = np.unique(keys, return_index=True, return_inverse=True)
    if len(examples) < 2:
        return None
    neighbours = np.abs(own - 1)  # The shortest takes the next one, and all others the one before.
    return pa.table({"source": sources.take(examples[neighbours]), "target": pairs["target"]})
