"""Padding and batching lists of token ids."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from memcart.models.device import retry_in_parts

T = TypeVar("T")
Ids = Sequence[Sequence[int]]

_BATCH_TOKENS = {"cpu": 2048, "cuda": 8192}


def pad_batch(ids: Ids, device: torch.device, side: str = "right") -> tuple[Tensor, Tensor]:
    """Return the padded batch and its attention mask.

    The id that is used for padding does not matter, since it is masked.
    """
    rows = [torch.tensor(sentence, dtype=torch.long) for sentence in ids]
    batch = pad_sequence(rows, batch_first=True, padding_side=side)
    mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True, padding_side=side)
    return batch.to(device), mask.to(device)


def map_in_batches(
    lengths: Sequence[int], work: Callable[[NDArray[np.int64]], Sequence[T]], device: torch.device
) -> list[T]:
    """Run `work` on batches of similar length, and return the results in the original order.

    `work` takes the indices of a batch's examples and returns one result for each. It runs without
    gradients, and the batches are made smaller if the GPU runs out of memory.
    """

    def attempt(parts: int) -> list[T]:
        results: dict[int, T] = {}
        for rows in _batches(np.array(lengths), _BATCH_TOKENS[device.type] // parts):
            results.update(zip(rows.tolist(), work(rows), strict=True))
        return [results[row] for row in range(len(lengths))]

    with torch.no_grad():
        return retry_in_parts(attempt, 1, 256)[0]


def _batches(lengths: NDArray[np.int64], tokens: int) -> Iterator[NDArray[np.int64]]:
    """Yield batches of indices in which at most a third is padding.

    The longest examples come first, so that a lack of memory shows immediately.
    """
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        batch = order[: max(1, tokens // lengths[order[0]])]
        batch = batch[3 * lengths[batch] >= 2 * lengths[order[0]]]
        yield batch
        order = order[len(batch) :]
