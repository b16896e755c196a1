"""An encoder-decoder laid open: its encoder's states, its attention, and ways to change both.

Each call takes one batch of sources as the tokeniser gives them. A place is a position in what the
encoder reads, which may begin with a prompt. State 0 is the embeddings, and n is layer n's output.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

Ids = Sequence[Sequence[int]]
Edit = Callable[[int, Tensor], Tensor]
"""From a state's number and its [sentences, places, width] to what the encoder goes on with."""


def unedited(number: int, states: Tensor) -> Tensor:
    return states


class Extent(NamedTuple):
    """Of one source."""

    start: int
    """The place of its first token."""
    end: int
    """The place of the end-of-sentence token."""
    length: int
    """Of all that the encoder reads."""


class Internals(ABC):
    """Attention is the mean over the heads, as [sentences, layers, queries, places]."""

    layers: nn.ModuleList
    """The encoder's."""
    device: torch.device
    width: int
    most_places: int

    @abstractmethod
    def extent(self, source: Sequence[int]) -> Extent: ...

    @abstractmethod
    def self_attention(self, sources: Ids, edit: Edit, hidden: Sequence[int] = ()) -> Tensor:
        """`hidden` has a place for each source, to which nothing may attend."""

    @abstractmethod
    def cross_attention(self, sources: Ids, targets: Ids, edit: Edit) -> Tensor:
        """Query n is the step that writes the target's token n."""

    @abstractmethod
    def translate(self, sources: Ids, beam: int, edit: Edit) -> list[list[int]]: ...

    def states(self, sources: Ids) -> Tensor:
        """[states, sentences, places, width]"""
        return self._states(sources, unedited, ())

    def states_without(self, sources: Ids, hidden: Sequence[int], usual: Tensor) -> Tensor:
        """Each state when the places are hidden in its own layer alone.

        That takes one pass for all layers, since each is given its `usual` input.
        """
        return self._states(sources, lambda number, _: usual[number], hidden)

    def _states(self, sources: Ids, edit: Edit, hidden: Sequence[int]) -> Tensor:
        seen = []

        def noting(number: int, states: Tensor) -> Tensor:
            seen.append(states)
            return edit(number, states)

        self.self_attention(sources, noting, hidden)
        return torch.stack(seen)

    @contextmanager
    def _editing(self, edit: Edit) -> Iterator[None]:
        """A layer takes its states first, and returns them alone or first."""

        def before(_: nn.Module, given: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            return edit(0, given[0]), *given[1:]

        def after(layer: nn.Module, _: object, made: Tensor | tuple[Tensor, ...]) -> object:
            number = list(self.layers).index(layer) + 1
            if isinstance(made, Tensor):
                return edit(number, made)
            return edit(number, made[0]), *made[1:]

        with torch.no_grad(), ExitStack() as hooks:
            hooks.enter_context(self.layers[0].register_forward_pre_hook(before))
            for layer in self.layers:
                hooks.enter_context(layer.register_forward_hook(after))
            yield
