"""Scoring entities. A whole text's label counts as an entity of one unit."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from memcart.studies.labelled import Examples
from memcart.studies.noise import Labels


class Span(NamedTuple):
    start: int
    end: int
    type: str


def entities(tags: Sequence[str], starts: Sequence[int] = (0,)) -> Iterator[Span]:
    """An `I-` tag that continues no entity of its type opens one. `starts` are of sentences."""
    firsts, opened = set(starts), 0
    for place, (last, tag) in enumerate(zip(["O", *tags], [*tags, "O"], strict=True)):
        if tag != f"I-{last[2:]}" or place in firsts:
            if last != "O":
                yield Span(opened, place, last[2:])
            opened = place


def spans_of(examples: Examples, labels: Labels) -> set[Span]:
    names = [examples.classes[label] for label in labels]
    if examples.is_tagged:
        return set(entities(names, examples.starts.tolist()))
    return {Span(place, place + 1, name) for place, name in enumerate(names)}


def f1(examples: Examples, predicted: Labels, only: str | None = None) -> float:
    """Micro F1, or that of one type. For whole texts, the first is the accuracy."""
    wanted, found = (
        {span for span in spans_of(examples, labels) if only in (None, span.type)}
        for labels in (examples.labels, predicted)
    )
    return 2 * len(wanted & found) / max(1, len(wanted) + len(found))


def types_of(examples: Examples) -> list[str]:
    """Of each class; empty for the words outside any entity."""
    return [name[2:] for name in examples.classes] if examples.is_tagged else examples.classes


def units_of(examples: Examples, type_: str) -> NDArray[np.bool_]:
    return np.array([own == type_ for own in types_of(examples)])[examples.labels]


def holding(examples: Examples, type_: str) -> NDArray[np.bool_]:
    """Whether each sentence has such a unit."""
    return np.logical_or.reduceat(units_of(examples, type_), examples.starts[:-1])
