"""An interface for reading and editing an encoder-decoder's encoder states and attention.

Each call takes one batch of sources as the tokeniser encodes them. A "place" is a position in the
encoder's input, which may begin with a prompt. State 0 is the embeddings, and state n is the output
of layer n.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

Ids = Sequence[Sequence[int]]
Edit = Callable[[int, Tensor], Tensor]
"""A function that edits an encoder state.

It takes the state's number and its [sentences, places, width] tensor, and returns the tensor with
which the encoder continues.
"""


def no_edit(number: int, states: Tensor) -> Tensor:
    """Return `states` unchanged. This is the `Edit` that does nothing."""
    return states


class SourceSpan(NamedTuple):
    """The position of one source within the encoder's input."""

    start: int
    """The position of the source's first token."""
    end: int
    """The position of the end-of-sentence token."""
    length: int
    """The length of the encoder's whole input, including any prompt."""


class Internals(ABC):
    """Access to the encoder states and attention weights of one model.

    Attention weights are averaged over the heads and have the shape [sentences, layers, queries,
    places].
    """

    layers: nn.ModuleList
    """The encoder's layers."""
    device: torch.device
    width: int
    max_positions: int
    """The maximum length of the encoder's input."""

    @abstractmethod
    def locate_source(self, source: Sequence[int]) -> SourceSpan:
        """Return the position of `source` within the encoder's input."""

    @abstractmethod
    def self_attention(self, sources: Ids, edit: Edit, hidden: Sequence[int] = ()) -> Tensor:
        """Return the encoder's self-attention weights, with `edit` applied to its states.

        `hidden`, if given, holds one position for each source, which is masked from attention.
        """

    @abstractmethod
    def cross_attention(self, sources: Ids, targets: Ids, edit: Edit) -> Tensor:
        """Return the cross-attention weights. Query n is the step that predicts target token n."""

    @abstractmethod
    def translate(self, sources: Ids, beam: int, edit: Edit) -> list[list[int]]:
        """Return the ids of each source's translation, with `edit` applied to the encoder."""

    def states(self, sources: Ids) -> Tensor:
        """Return all encoder states, as [states, sentences, places, width]."""
        return self._states(sources, no_edit, ())

    def states_without(self, sources: Ids, hidden: Sequence[int], unmasked: Tensor) -> Tensor:
        """Return each state as it is when the `hidden` positions are masked in its layer only.

        One pass computes this for all layers, because each layer is given its unmasked input from
        `unmasked`.
        """
        return self._states(sources, lambda number, _: unmasked[number], hidden)

    def _states(self, sources: Ids, edit: Edit, hidden: Sequence[int]) -> Tensor:
        recorded = []

        def record(number: int, states: Tensor) -> Tensor:
            recorded.append(states)
            return edit(number, states)

        self.self_attention(sources, record, hidden)
        return torch.stack(recorded)

    @contextmanager
    def _editing(self, edit: Edit) -> Iterator[None]:
        """Apply `edit` to the first layer's input and to every layer's output, without gradients.

        A layer must take its states as the first argument, and return them alone or first in a
        tuple.
        """

        def before(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            return edit(0, inputs[0]), *inputs[1:]

        def after(layer: nn.Module, _: object, output: Tensor | tuple[Tensor, ...]) -> object:
            number = list(self.layers).index(layer) + 1
            if isinstance(output, Tensor):
                return edit(number, output)
            return edit(number, output[0]), *output[1:]

        with torch.no_grad(), ExitStack() as hooks:
            hooks.enter_context(self.layers[0].register_forward_pre_hook(before))
            for layer in self.layers:
                hooks.enter_context(layer.register_forward_hook(after))
            yield
