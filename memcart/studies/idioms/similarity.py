"""Two-step CCA: how much a word's state changes in a layer, and how much a noun sways others."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from memcart.studies.cca import Cca
from memcart.studies.idioms.attention import Measures
from memcart.studies.idioms.places import Batch, Opened, Places, Sentence, near, without
from memcart.studies.lab import Arrays, Desk, Result
from memcart.studies.systems import Loadable

CHANGE = "idiom's nouns, layer to layer", "other nouns, layer to layer"
INFLUENCE = (
    "idiom without its noun",
    "context without the idiom's noun",
    "idiom without a context noun",
    "context without a context noun",
)

_KINDS = "change", "influence"


@dataclass(frozen=True)
class Yardsticks:
    """For each layer."""

    change: list[Cca]
    influence: list[Cca]

    @classmethod
    def of(cls, fitted: Result) -> Self:
        def each_layer(kind: str) -> Iterator[Cca]:
            for layer in range(int(fitted["depth"])):
                parts = [fitted[f"{kind} {layer} {part}"] for part in range(4)]
                yield Cca((parts[0], parts[1]), (parts[2], parts[3]))

        return cls(*(list(each_layer(kind)) for kind in _KINDS))


def fit_yardsticks(desk: Desk, model: Loadable, sentences: list[Sentence]) -> Arrays:
    opened = Opened(model.load(desk.training.hardware))

    def vectors(batch: Batch) -> list[tuple[Tensor, Tensor, Tensor]]:
        usual = opened.internals.states(batch.sources)
        hidden = [[*own.noun, *own.context_noun, *own.words, own.end][0] for own in batch.places]
        altered = opened.internals.states_without(batch.sources, hidden, usual).cpu()
        usual, found = usual.cpu(), []
        for row, places in enumerate(batch.places):
            around = without(near(places.words, [hidden[row]]), [hidden[row]])
            found.append(
                (usual[:, row, places.words], usual[:, row, around], altered[:, row, around])
            )
        return found

    of_words, usual, altered = zip(*opened.each(sentences, vectors), strict=True)
    depth, arrays = len(opened.internals.layers), {}
    for layer in range(depth):
        pairs = (
            ((of_words, layer), (of_words, layer + 1)),
            ((usual, layer + 1), (altered, layer + 1)),
        )
        for kind, pair in zip(_KINDS, pairs, strict=True):
            cca = Cca.fit(*(torch.cat([own[n] for own in states]) for states, n in pair))
            for part, array in enumerate([*cca.means, *cca.projections]):
                arrays[f"{kind} {layer} {part}"] = array
    return {"depth": depth, **arrays}


def similarity_measures(
    model: Opened, batch: Batch, usual: Tensor, yardsticks: Yardsticks
) -> list[Measures]:
    """`usual` is the batch's states. Each word is a sample."""
    nouns = [
        ([place for place in own.idiom if place in own.nouns], without(own.nouns, own.idiom))
        for own in batch.places
    ]
    found = _compared(yardsticks.change, usual[:-1], usual[1:], nouns)
    for nouns_hidden in zip(*((own.noun, own.context_noun) for own in batch.places), strict=True):
        hidden = [[*noun, own.end][0] for noun, own in zip(nouns_hidden, batch.places, strict=True)]
        altered = model.internals.states_without(batch.sources, hidden, usual)
        swayed = list(map(_within_reach, batch.places, nouns_hidden))
        more = _compared(yardsticks.influence, usual[1:], altered[1:], swayed)
        found = [[*own, *further] for own, further in zip(found, more, strict=True)]
    return [dict(zip(CHANGE + INFLUENCE, own, strict=True)) for own in found]


def _within_reach(places: Places, noun: list[int]) -> tuple[list[int], list[int]]:
    return without(near(places.idiom, noun), noun), without(near(places.context, noun), noun)


def _compared(
    ccas: list[Cca], first: Tensor, second: Tensor, sets: list[tuple[list[int], list[int]]]
) -> list[list[Tensor]]:
    """Each sentence has two sets of places. The whole batch takes one product for each layer."""
    rows = [row for row, both in enumerate(sets) for own in both for _ in own]
    places = [place for both in sets for own in both for place in own]
    sides = first[:, rows, places].cpu(), second[:, rows, places].cpu()
    cosines = torch.stack(
        [torch.tensor(cca.similarities(x, y)) for cca, x, y in zip(ccas, *sides, strict=True)]
    )
    parts = cosines.split([len(own) for both in sets for own in both], 1)
    return [list(parts[n : n + 2]) for n in range(0, len(parts), 2)]
