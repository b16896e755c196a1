"""Features of a pair that depend only on tokens and not on any model: length and rarity."""

from collections.abc import Iterator

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray


def compute_token_features(tokens: pa.Table) -> pl.DataFrame:
    """Return each side's log length and the mean unigram surprisal of its tokens.

    The values are NaN for rows that are set aside.
    """
    features = {}
    for side in "source", "target":
        chunks = tokens[side].chunks
        size = 1 + max(ids.max(initial=0) for ids, _ in _flatten(chunks))
        counts = sum(np.bincount(ids, minlength=size) for ids, _ in _flatten(chunks))
        surprisal = -np.log(np.maximum(counts, 1) / np.sum(counts))
        lengths = np.concatenate([c.value_lengths().to_numpy(zero_copy_only=False) for c in chunks])
        sums = [
            np.bincount(rows, surprisal[ids], len(chunk))
            for chunk, (ids, rows) in zip(chunks, _flatten(chunks), strict=True)
        ]
        features[f"{side}_length"] = np.log(lengths).astype(np.float32)
        features[f"{side}_rarity"] = (np.concatenate(sums) / lengths).astype(np.float32)
    return pl.DataFrame(features)


def _flatten(chunks: list[pa.Array]) -> Iterator[tuple[NDArray[np.int32], NDArray[np.int64]]]:
    """Yield each chunk's token ids as a flat array, with the row that each token belongs to."""
    for chunk in chunks:
        yield chunk.flatten().to_numpy(), chunk.value_parent_indices().to_numpy()
