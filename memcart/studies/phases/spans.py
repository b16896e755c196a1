"""Entity spans and their F1. The label of a whole text counts as an entity of one unit."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from memcart.studies.labelled import LabelledData
from memcart.studies.noise import Labels


class Span(NamedTuple):
    start: int
    end: int
    type: str


def parse_entities(tags: Sequence[str], starts: Sequence[int] = (0,)) -> Iterator[Span]:
    """Yield the entities in a sequence of BIO tags.

    An `I-` tag that does not continue an entity of its type starts a new one. `starts` holds the
    index at which each sentence starts, and no entity continues across sentences.
    """
    firsts, opened = set(starts), 0
    for index, (last, tag) in enumerate(zip(["O", *tags], [*tags, "O"], strict=True)):
        if tag != f"I-{last[2:]}" or index in firsts:
            if last != "O":
                yield Span(opened, index, last[2:])
            opened = index


def find_spans(examples: LabelledData, labels: Labels) -> set[Span]:
    names = [examples.classes[label] for label in labels]
    if examples.is_tagged:
        return set(parse_entities(names, examples.starts.tolist()))
    return {Span(index, index + 1, name) for index, name in enumerate(names)}


def f1(examples: LabelledData, predicted: Labels, only: str | None = None) -> float:
    """Return the micro F1 over all entities, or the F1 of the entity type `only`.

    For whole texts, the micro F1 equals the accuracy.
    """
    wanted, found = (
        {span for span in find_spans(examples, labels) if only in (None, span.type)}
        for labels in (examples.labels, predicted)
    )
    return 2 * len(wanted & found) / max(1, len(wanted) + len(found))


def list_entity_types(examples: LabelledData) -> list[str]:
    """Return the entity type of each class. It is empty for the tag of words outside entities."""
    return [name[2:] for name in examples.classes] if examples.is_tagged else examples.classes


def mask_units_with(examples: LabelledData, type_: str) -> NDArray[np.bool_]:
    """Return a mask of the units whose label has the entity type `type_`."""
    return np.array([class_type == type_ for class_type in list_entity_types(examples)])[
        examples.labels
    ]


def mask_sentences_with(examples: LabelledData, type_: str) -> NDArray[np.bool_]:
    """Return a mask of the sentences that have a unit of the entity type `type_`."""
    return np.logical_or.reduceat(mask_units_with(examples, type_), examples.starts[:-1])
