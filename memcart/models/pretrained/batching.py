"""Lists of ids as batches."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from memcart.models.memory import in_parts

T = TypeVar("T")
Ids = Sequence[Sequence[int]]

_BATCH_TOKENS = {"cpu": 2048, "cuda": 8192}


def padded(ids: Ids, device: torch.device, side: str = "right") -> tuple[Tensor, Tensor]:
    """With its mask. Any id can pad, since it is masked."""
    rows = [torch.tensor(own, dtype=torch.long) for own in ids]
    both = rows, [torch.ones_like(row) for row in rows]
    batch, mask = (pad_sequence(own, batch_first=True, padding_side=side) for own in both)
    return batch.to(device), mask.to(device)


def each_by_length(
    lengths: Sequence[int], work: Callable[[NDArray[np.int64]], Sequence[T]], device: torch.device
) -> list[T]:
    """`work` takes the numbers of a batch's examples, and gives a result for each."""

    def attempt(parts: int) -> list[T]:
        found: dict[int, T] = {}
        for rows in _batches(np.array(lengths), _BATCH_TOKENS[device.type] // parts):
            found.update(zip(rows.tolist(), work(rows), strict=True))
        return [found[row] for row in range(len(lengths))]

    with torch.no_grad():
        return in_parts(attempt, 1, 256)[0]


def _batches(lengths: NDArray[np.int64], tokens: int) -> Iterator[NDArray[np.int64]]:
    """The longest first, so that a lack of memory shows at once. A third at most is padding."""
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        batch = order[: max(1, tokens // lengths[order[0]])]
        batch = batch[3 * lengths[batch] >= 2 * lengths[order[0]]]
        yield batch
        order = order[len(batch) :]
