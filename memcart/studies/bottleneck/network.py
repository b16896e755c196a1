"""A binary Tree-LSTM with three kinds of bottleneck between a node and its parent."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from memcart.studies.bottleneck.trees import TreeBatch

REPRESENTATION = 100
"""The size of the vector that represents a tree, and from which its label is predicted."""

_LEAST_VARIANCE, _FIRST_SCALE = 1e-8, 0.1


@dataclass(frozen=True)
class Bottleneck:
    """The bottleneck settings for the states that a node passes to its parent."""

    size: int
    dropout: float = 0
    beta: float = 0
    """The weight of the variational bottleneck's KL loss. With 0, states are not sampled."""


class Encoded(NamedTuple):
    """The output of the Tree-LSTM for one batch."""

    states: Tensor
    """The hidden state h of each node, in the batch's order."""
    information: Tensor
    """The KL divergence of h and c from their priors, averaged over the inner nodes."""


class Gaussian(nn.Module):
    """The variational information bottleneck for the hidden state h or the cell state c.

    It is initialised as the identity function plus a little noise.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self.mean, self.scale = nn.Linear(size, size), nn.Linear(size, size)
        self.prior_mean = nn.Parameter(torch.zeros(size))
        self.prior_scale = nn.Parameter(torch.ones(size))
        nn.init.eye_(self.mean.weight)
        nn.init.zeros_(self.mean.bias)
        nn.init.zeros_(self.scale.weight)
        nn.init.constant_(self.scale.bias, _FIRST_SCALE)

    def forward(self, states: Tensor, is_noisy: bool) -> tuple[Tensor, Tensor]:
        """Return the states to pass on, and each row's KL divergence from the prior.

        Without `is_noisy`, the states are the means and the divergences are 0.
        """
        mean = self.mean(states).float()
        if not is_noisy:
            return mean, mean.new_zeros(len(mean))
        variance = self.scale(states).float().square() + _LEAST_VARIANCE
        prior = self.prior_scale.square() + _LEAST_VARIANCE
        ratio, offset = variance / prior, (mean - self.prior_mean).square() / prior
        divergence = (ratio - ratio.log() - 1 + offset).sum(1) / 2
        return mean + variance.sqrt() * torch.randn_like(mean), divergence


class TreeLstm(nn.Module):
    """A binary Tree-LSTM whose inner nodes pass their states through a bottleneck."""

    def __init__(self, embedding: nn.Embedding, bottleneck: Bottleneck, outputs: int) -> None:
        super().__init__()
        self.embedding, self.bottleneck, size = embedding, bottleneck, bottleneck.size
        self.from_word = nn.Linear(embedding.embedding_dim, 5 * size)
        self.from_children = nn.Linear(2 * size, 5 * size, bias=False)
        self.pass_h, self.pass_c = Gaussian(size), Gaussian(size)
        self.represent = nn.Linear(size, REPRESENTATION)
        self.output = nn.Linear(REPRESENTATION, outputs)

    def forward(self, batch: TreeBatch, is_noisy: bool = False) -> Encoded:
        """Encode the batch one height at a time. `is_noisy` turns on dropout and sampling."""
        device, size = self.output.weight.device, self.bottleneck.size
        words, word_indices = (
            torch.as_tensor(array, device=device)
            for array in np.unique(batch.tokens, return_inverse=True)
        )
        inputs = self.from_word(self.embedding(words)).float().index_select(0, word_indices)
        orders = torch.as_tensor(np.concatenate(batch.orders), device=device)
        queue, information = inputs.new_zeros(0, 2, size), inputs.new_zeros(())
        states: list[Tensor] = []
        for gates, order in zip(
            inputs.split(batch.sizes), orders.split([*map(len, batch.orders)]), strict=True
        ):
            if states:
                children, queue = queue.split([2 * len(gates), len(queue) - 2 * len(gates)])
                h, c = self._compose(gates, children.view(-1, 2, 2, size))
                h, c, divergence = self._apply_bottleneck(h, c, is_noisy)
                information = information + divergence
            else:
                h, c = self._compose(gates, None)
            states.append(h)
            queue = torch.cat([queue, torch.stack([h, c], 1)]).index_select(0, order)
        return Encoded(torch.cat(states), information / max(1, sum(batch.sizes[1:])))

    def predict(self, representations: Tensor) -> Tensor:
        return torch.as_tensor(self.output(representations.relu())).float()

    def _compose(self, gates: Tensor, children: Tensor | None) -> tuple[Tensor, Tensor]:
        """Compute the states h and c of some nodes from their gate inputs and their children.

        `children` has the shape (nodes, left and right, h and c, size), and is None for leaves.
        """
        size = self.bottleneck.size
        if children is not None:
            child_h, child_c = children.unbind(2)
            gates = gates + self.from_children(child_h.flatten(1))
        update, gate_logits = gates.split([size, 4 * size], 1)
        input_gate, output_gate, forget_gates = gate_logits.sigmoid().split(
            [size, size, 2 * size], 1
        )
        c = input_gate * update.tanh()
        if children is not None:
            c = c + (forget_gates.unflatten(1, (2, size)) * child_c).sum(1)
        return output_gate * c.tanh(), c

    def _apply_bottleneck(
        self, h: Tensor, c: Tensor, is_noisy: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Apply the bottleneck to h and c, and return both with the summed KL divergence."""
        is_sampled, dropout = is_noisy and self.bottleneck.beta > 0, self.bottleneck.dropout
        (h, kl_h), (c, kl_c) = self.pass_h(h, is_sampled), self.pass_c(c, is_sampled)
        return F.dropout(h, dropout, is_noisy), F.dropout(c, dropout, is_noisy), (kl_h + kl_c).sum()
