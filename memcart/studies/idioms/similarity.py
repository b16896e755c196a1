"""Similarity measures based on two-step CCA, which is fitted once and then applied to any words.

The `CHANGE` measures compare a word's states before and after a layer. The `INFLUENCE` measures
compare a word's usual state with its state when the layer cannot attend to a nearby noun.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from memcart.inference.models import ModelRef
from memcart.studies.cca import Cca
from memcart.studies.context import Arrays, JobContext, Result
from memcart.studies.idioms.attention import Measures
from memcart.studies.idioms.places import (
    AnnotatedSentence,
    InspectableModel,
    SentenceBatch,
    TokenPositions,
    near,
    without,
)

CHANGE = "idiom's nouns, layer to layer", "other nouns, layer to layer"
INFLUENCE = (
    "idiom without its noun",
    "context without the idiom's noun",
    "idiom without a context noun",
    "context without a context noun",
)

_KINDS = "change", "influence"


@dataclass(frozen=True)
class LayerCcas:
    """The fitted CCA projections of each encoder layer, for the change and influence measures."""

    change: list[Cca]
    influence: list[Cca]

    @classmethod
    def of(cls, fitted: Result) -> Self:
        """Load the projections from the result of a `fit_yardsticks` job."""

        def each_layer(kind: str) -> Iterator[Cca]:
            for layer in range(int(fitted["depth"])):
                parts = [fitted[f"{kind} {layer} {part}"] for part in range(4)]
                yield Cca((parts[0], parts[1]), (parts[2], parts[3]))

        return cls(*(list(each_layer(kind)) for kind in _KINDS))


def fit_yardsticks(
    context: JobContext, model: ModelRef, sentences: list[AnnotatedSentence]
) -> Arrays:
    """Fit both kinds of CCA for each encoder layer, and return their means and projections.

    The function keeps its name because the name is part of stored cache keys.
    """
    inspectable = InspectableModel(model.load(context.training.hardware))

    def vectors(batch: SentenceBatch) -> list[tuple[Tensor, Tensor, Tensor]]:
        usual = inspectable.internals.states(batch.sources)
        hidden = [
            [*located.noun, *located.context_noun, *located.words, located.end][0]
            for located in batch.positions
        ]
        altered = inspectable.internals.states_without(batch.sources, hidden, usual).cpu()
        usual, per_sentence = usual.cpu(), []
        for row, positions in enumerate(batch.positions):
            around = without(near(positions.words, [hidden[row]]), [hidden[row]])
            per_sentence.append(
                (usual[:, row, positions.words], usual[:, row, around], altered[:, row, around])
            )
        return per_sentence

    def gather(states: Sequence[Tensor], layer: int) -> Tensor:
        return torch.cat([sentence_states[layer] for sentence_states in states])

    word_states, usual, altered = zip(*inspectable.map_batches(sentences, vectors), strict=True)
    depth, arrays = len(inspectable.internals.layers), {}
    for layer in range(depth):
        pairs = (
            (gather(word_states, layer), gather(word_states, layer + 1)),
            (gather(usual, layer + 1), gather(altered, layer + 1)),
        )
        for kind, (first, second) in zip(_KINDS, pairs, strict=True):
            cca = Cca.fit(first, second)
            for part, array in enumerate([*cca.means, *cca.projections]):
                arrays[f"{kind} {layer} {part}"] = array
    return {"depth": depth, **arrays}


def measure_similarity(
    model: InspectableModel, batch: SentenceBatch, usual: Tensor, ccas: LayerCcas
) -> list[Measures]:
    """Compute each sentence's `CHANGE` and `INFLUENCE` measures, with each word as one sample.

    `usual` holds the batch's hidden states when no token is masked.
    """
    nouns = [
        (
            [position for position in positions.idiom if position in positions.nouns],
            without(positions.nouns, positions.idiom),
        )
        for positions in batch.positions
    ]
    measures = _compare_states(ccas.change, usual[:-1], usual[1:], nouns)
    for nouns_hidden in zip(
        *((positions.noun, positions.context_noun) for positions in batch.positions), strict=True
    ):
        hidden = [
            [*noun, positions.end][0]
            for noun, positions in zip(nouns_hidden, batch.positions, strict=True)
        ]
        altered = model.internals.states_without(batch.sources, hidden, usual)
        affected = list(map(_find_nearby_words, batch.positions, nouns_hidden))
        influences = _compare_states(ccas.influence, usual[1:], altered[1:], affected)
        measures = [[*earlier, *added] for earlier, added in zip(measures, influences, strict=True)]
    return [dict(zip(CHANGE + INFLUENCE, values, strict=True)) for values in measures]


def _find_nearby_words(positions: TokenPositions, noun: list[int]) -> tuple[list[int], list[int]]:
    """Return the positions of the other idiom words and context words that are near the noun."""
    return without(near(positions.idiom, noun), noun), without(near(positions.context, noun), noun)


def _compare_states(
    ccas: list[Cca], first: Tensor, second: Tensor, sets: list[tuple[list[int], list[int]]]
) -> list[list[Tensor]]:
    """Return the CCA similarities of `first` and `second` at each sentence's two sets of words.

    Each set gets a tensor of [layers, words]. The whole batch is projected at once in each layer.
    """
    rows = [row for row, pair in enumerate(sets) for indices in pair for _ in indices]
    positions = [position for pair in sets for indices in pair for position in indices]
    xs, ys = first[:, rows, positions].cpu(), second[:, rows, positions].cpu()
    cosines = torch.stack(
        [torch.tensor(cca.similarities(x, y)) for cca, x, y in zip(ccas, xs, ys, strict=True)]
    )
    parts = cosines.split([len(indices) for pair in sets for indices in pair], 1)
    return [list(parts[n : n + 2]) for n in range(0, len(parts), 2)]
