"""Binary trees stored in flat arrays, and their batching for the Tree-LSTM."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from memcart.models.pretrained.tuning import Rows


class Node(NamedTuple):
    word: str
    is_leaf: bool
    label: float = np.nan


Tree = Sequence[Node]
"""A tree's nodes in post-order: left subtree, right subtree, parent. The root is last."""


class Example(NamedTuple):
    """A labelled tree, with its text and the number of its line in the input."""

    line: int
    text: str
    tree: Tree
    ordinary: float
    """The label that the root would have if only the words' usual meanings mattered."""
    is_exception: bool
    """Whether the root's label contradicts `ordinary`."""

    @property
    def length(self) -> int:
        """Return the number of leaves in the tree."""
        return (len(self.tree) + 1) // 2


class TreeBatch(NamedTuple):
    """The nodes of several trees, sorted by height, so that each height is computed at once."""

    tokens: Rows
    labels: NDArray[np.float32]
    roots: Rows
    """The position of each tree's root among the sorted nodes."""
    sizes: list[int]
    """The number of nodes at each height."""
    orders: list[Rows]
    """A permutation, for each height, of the queue of nodes that wait for their parent.

    It is applied after that height's nodes are appended to the queue, and moves the children of the
    next height's nodes to the front, in left-right pairs. At the end the queue holds the roots.
    """


@dataclass(frozen=True)
class Forest:
    """The nodes of many trees, concatenated in post-order, with one array for each property."""

    tokens: Rows
    labels: NDArray[np.float32]
    heights: Rows
    parent_offsets: Rows
    """The offset from each node to its parent, which is 1 for a right child and 0 for a root."""
    starts: Rows
    """The index of each tree's first node, followed by the total number of nodes."""

    @classmethod
    def of(cls, trees: Sequence[Tree], vocabulary: Mapping[str, int]) -> Self:
        """Flatten the trees, mapping their words to token ids with `vocabulary`."""
        nodes = [node for tree in trees for node in tree]
        heights, parent_offsets = np.zeros((2, len(nodes)), np.int64)
        parentless: list[int] = []
        for index, node in enumerate(nodes):
            if not node.is_leaf:
                right, left = parentless.pop(), parentless.pop()
                heights[index] = 1 + max(heights[left], heights[right])
                parent_offsets[left], parent_offsets[right] = index - left, index - right
            parentless.append(index)
        tokens = np.array([vocabulary[node.word] for node in nodes])
        labels = np.array([node.label for node in nodes], np.float32)
        return cls(tokens, labels, heights, parent_offsets, np.cumsum([0, *map(len, trees)]))

    def batch(self, rows: Rows) -> TreeBatch:
        """Build a batch from the trees whose indices are in `rows`."""
        counts = self.starts[rows + 1] - self.starts[rows]
        ends = counts.cumsum()
        nodes = np.arange(ends[-1]) + np.repeat(self.starts[rows + 1] - ends, counts)
        heights, parent_offsets, indices = (
            self.heights[nodes],
            self.parent_offsets[nodes],
            np.arange(len(nodes)),
        )
        by_height = heights.argsort(kind="stable")
        positions = by_height.argsort()
        # Sort each child by its parent's position, left before right, and put the roots last.
        sort_keys = np.where(
            parent_offsets,
            2 * positions[indices + parent_offsets] + (parent_offsets == 1),
            2 * len(nodes) + indices,
        )
        sizes, nodes = np.bincount(heights).tolist(), nodes[by_height]
        orders = list(_orders(sort_keys[by_height], sizes))
        return TreeBatch(self.tokens[nodes], self.labels[nodes], positions[ends - 1], sizes, orders)


def _orders(sort_keys: Rows, sizes: list[int]) -> Iterator[Rows]:
    """Yield `TreeBatch.orders`, from the nodes' sort keys and the node count at each height."""
    queue = sort_keys[:0]
    for new_keys in np.split(sort_keys, np.cumsum(sizes[:-1], dtype=int)):
        queue = np.append(queue[2 * len(new_keys) :], new_keys)
        yield (order := queue.argsort())
        queue = queue[order]
