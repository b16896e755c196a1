"""Writing token ids as a fairseq data folder. memcart and fairseq use the same ids."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from memcart.errors import require
from memcart.models.fairseq.configuration import SOURCE, TARGET
from memcart.models.fairseq.dictionary import write_dictionary
from memcart.models.fairseq.stock import import_fairseq


def write_dictionaries(pieces: Sequence[str], data: Path) -> None:
    for side in SOURCE, TARGET:
        write_dictionary(pieces, data / f"dict.{side}.txt")


def write_training_set(pairs: pa.Table, data: Path) -> None:
    """Write `pairs` into `data` as the binary files that `fairseq-preprocess` would write."""
    indexed = import_fairseq().data.indexed_dataset
    for side in SOURCE, TARGET:
        prefix = data / f"train.{SOURCE}-{TARGET}.{side}"
        builder = indexed.make_builder(f"{prefix}.bin", "mmap")
        for sentence in sentences(pairs[side]):
            builder.add_item(sentence)
        builder.finalize(f"{prefix}.idx")


def sentences(column: pa.ChunkedArray) -> list[Tensor]:
    """Convert a column of token lists to one tensor per sentence."""
    tokens = torch.tensor(pc.list_flatten(column).to_numpy(), dtype=torch.int64)
    return list(tokens.split(pc.list_value_length(column).to_pylist()))


def require_within_limits(pairs: pa.Table, limits: Sequence[int]) -> None:
    """Raise an input error if a source or a target is longer than its limit.

    fairseq would silently skip such a pair, and memcart would still count it as trained on.
    """
    for side, limit in zip((SOURCE, TARGET), limits, strict=True):
        longest = pc.max(pc.list_value_length(pairs[side])).as_py() or 0
        require(
            longest <= limit,
            f"A {side} has {longest:,} tokens, but fairseq accepts at most {limit:,}. Lower "
            f"max_characters, or raise --max-tokens and --max-{side}-positions in fairseq.flags.",
        )
