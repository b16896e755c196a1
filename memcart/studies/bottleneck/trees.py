"""Binary trees in flat arrays, and the order in which many of them are computed together."""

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
"""Each node follows its left and then its right subtree, so the root is last."""


class Example(NamedTuple):
    line: int
    text: str
    tree: Tree
    ordinary: float
    """The root's label, if the words' own meanings were all that mattered."""
    is_exception: bool

    @property
    def length(self) -> int:
        return (len(self.tree) + 1) // 2


class Batch(NamedTuple):
    """The nodes of several trees, lowest first. Those of one height are computed at once."""

    tokens: Rows
    labels: NDArray[np.float32]
    roots: Rows
    sizes: list[int]
    """The number of nodes at each height."""
    orders: list[Rows]
    """A node waits for its parent in a queue. When a height's nodes have joined it, this order
    brings the next height's children to the front, in pairs. In the end it holds the roots."""


@dataclass(frozen=True)
class Forest:
    tokens: Rows
    labels: NDArray[np.float32]
    heights: Rows
    steps: Rows
    """From each node forward to its parent: 1 from a right child, and 0 from a root."""
    starts: Rows
    """Each tree's first node, and the end of the last."""

    @classmethod
    def of(cls, trees: Sequence[Tree], vocabulary: Mapping[str, int]) -> Self:
        nodes = [node for tree in trees for node in tree]
        heights, steps = np.zeros((2, len(nodes)), np.int64)
        orphans: list[int] = []
        for place, node in enumerate(nodes):
            if not node.is_leaf:
                right, left = orphans.pop(), orphans.pop()
                heights[place] = 1 + max(heights[left], heights[right])
                steps[left], steps[right] = place - left, place - right
            orphans.append(place)
        tokens = np.array([vocabulary[node.word] for node in nodes])
        labels = np.array([node.label for node in nodes], np.float32)
        return cls(tokens, labels, heights, steps, np.cumsum([0, *map(len, trees)]))

    def batch(self, rows: Rows) -> Batch:
        counts = self.starts[rows + 1] - self.starts[rows]
        ends = counts.cumsum()
        nodes = np.arange(ends[-1]) + np.repeat(self.starts[rows + 1] - ends, counts)
        heights, steps, own = self.heights[nodes], self.steps[nodes], np.arange(len(nodes))
        upwards = heights.argsort(kind="stable")
        places = upwards.argsort()
        turns = np.where(steps, 2 * places[own + steps] + (steps == 1), 2 * len(nodes) + own)
        sizes, nodes = np.bincount(heights).tolist(), nodes[upwards]
        orders = list(_orders(turns[upwards], sizes))
        return Batch(self.tokens[nodes], self.labels[nodes], places[ends - 1], sizes, orders)


def _orders(turns: Rows, sizes: list[int]) -> Iterator[Rows]:
    queue = turns[:0]
    for joining in np.split(turns, np.cumsum(sizes[:-1], dtype=int)):
        queue = np.append(queue[2 * len(joining) :], joining)
        yield (order := queue.argsort())
        queue = queue[order]
