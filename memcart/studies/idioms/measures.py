"""The attention and CCA similarity measures, and the jobs that compute them.

The `ENCODER` measures are of attention within an idiom and between it and its context, and the
`CROSS` measures are of attention from the output to the idiom.

The similarity measures use two-step CCA, which is fitted once and then applied to any words. The
`CHANGE` measures compare a word's states before and after a layer. The `INFLUENCE` measures compare
a word's usual state with its state when the layer cannot attend to a nearby noun.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
import torch
from torch import Tensor

from memcart.inference.models import ModelRef
from memcart.models.internals import Edit, no_edit
from memcart.studies.cca import Cca
from memcart.studies.context import Arrays, JobContext, Result
from memcart.studies.idioms.positions import (
    AnnotatedSentence,
    ModelInspector,
    SentenceBatch,
    TokenPositions,
    near,
    without,
    word_spans,
)
from memcart.studies.noise import Labels
from memcart.studies.probes import Vectors

Measures = dict[str, Tensor]
"""One sentence's measures by name, each with the shape [layers, samples].

A measure that does not apply to the sentence has no samples.
"""

ENCODER = "idiom to its noun", "idiom to context nouns", "context to the noun"
CROSS = "output to the noun", "output to the idiom's other words", "output to the end token"
CHANGE = "idiom's nouns, layer to layer", "other nouns, layer to layer"
INFLUENCE = (
    "idiom without its noun",
    "context without the idiom's noun",
    "idiom without a context noun",
    "context without a context noun",
)

_KINDS = "change", "influence"
ATTENTION, SIMILARITY = ENCODER + CROSS, CHANGE + INFLUENCE


def measure_attention(
    model: ModelInspector, batch: SentenceBatch, outputs: Sequence[str], edit: Edit = no_edit
) -> list[Measures]:
    """Measure each sentence's self-attention and cross-attention, given its translation."""
    internals, encode = model.internals, model.trained.target
    targets = [ids[: internals.max_positions - 2] for ids in encode(outputs).to_pylist()]
    self_attention = internals.self_attention(batch.sources, edit).cpu()
    cross_attention = internals.cross_attention(batch.sources, targets, edit).cpu()
    measures = []
    for row, positions in enumerate(batch.positions):
        spans = word_spans(outputs[row], encode)
        steps = [span[0] for span in spans if span and span[0] < len(targets[row])]
        measures.append(
            measure_self_attention(self_attention[row], positions)
            | measure_cross_attention(cross_attention[row][:, steps], positions)
        )
    return measures


def measure_self_attention(weights: Tensor, positions: TokenPositions) -> Measures:
    """Compute the `ENCODER` measures from self-attention `weights` of [layers, tokens, tokens]."""
    rest = without(positions.idiom, positions.noun) if positions.noun else []
    context_nouns = [position for position in positions.context if position in positions.nouns]
    pairs = (rest, positions.noun), (rest, context_nouns), (positions.context, positions.noun)
    return {name: _mean(weights, *pair) for name, pair in zip(ENCODER, pairs, strict=True)}


def measure_cross_attention(weights: Tensor, positions: TokenPositions) -> Measures:
    """Compute the `CROSS` measures from cross-attention `weights` of [layers, words, tokens].

    Only the output words that translate the noun count: those that attend to it more than to any
    other token of the sentence, averaged over the layers.
    """
    tokens = list(positions.tokens)
    most_attended = weights.mean(0)[:, tokens].argmax(1).tolist() if positions.noun else []
    aligned = [word for word, index in enumerate(most_attended) if tokens[index] in positions.noun]
    keys = positions.noun, without(positions.idiom, positions.nouns), [positions.end]
    return {
        name: _mean(weights, aligned, key_positions)
        for name, key_positions in zip(CROSS, keys, strict=True)
    }


def _mean(weights: Tensor, queries: list[int], keys: list[int]) -> Tensor:
    """Return each layer's mean attention from `queries` to `keys`, as one sample or as none."""
    pairs = weights[:, queries][:, :, keys].flatten(1)
    return pairs.mean(1, keepdim=True) if pairs.numel() else pairs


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
    inspector = ModelInspector(model.load(context.training.hardware))

    def vectors(batch: SentenceBatch) -> list[tuple[Tensor, Tensor, Tensor]]:
        usual = inspector.internals.states(batch.sources)
        hidden = [
            [*located.noun, *located.context_noun, *located.words, located.end][0]
            for located in batch.positions
        ]
        altered = inspector.internals.states_without(batch.sources, hidden, usual).cpu()
        usual, per_sentence = usual.cpu(), []
        for row, positions in enumerate(batch.positions):
            around = without(near(positions.words, [hidden[row]]), [hidden[row]])
            per_sentence.append(
                (usual[:, row, positions.words], usual[:, row, around], altered[:, row, around])
            )
        return per_sentence

    def gather(states: Sequence[Tensor], layer: int) -> Tensor:
        return torch.cat([sentence_states[layer] for sentence_states in states])

    word_states, usual, altered = zip(*inspector.map_batches(sentences, vectors), strict=True)
    depth, arrays = len(inspector.internals.layers), {}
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
    model: ModelInspector, batch: SentenceBatch, usual: Tensor, ccas: LayerCcas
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


def observe(
    context: JobContext, model: ModelRef, sentences: list[AnnotatedSentence], fitted: Result | None
) -> Arrays:
    """Run the model on the sentences, and return their measures and their idioms' states.

    Similarity is measured only if `fitted`, the result of `fit_yardsticks`, is given.
    """
    inspector = ModelInspector(model.load(context.training.hardware))
    ccas = LayerCcas.of(fitted) if fitted else None

    def work(batch: SentenceBatch) -> list[tuple[Measures, Tensor, int]]:
        states = inspector.internals.states(batch.sources)
        measures = measure_attention(
            inspector, batch, [sentence.output for sentence in batch.sentences]
        )
        if ccas:
            similarities = measure_similarity(inspector, batch, states, ccas)
            measures = [
                attention | similarity
                for attention, similarity in zip(measures, similarities, strict=True)
            ]
        return [
            (measures[row], states[:, row, positions.idiom].cpu(), positions.length)
            for row, positions in enumerate(batch.positions)
        ]

    measures, states, lengths = zip(*inspector.map_batches(sentences, work), strict=True)
    return {
        **as_arrays(measures),
        "lengths": lengths,
        "states": torch.cat(states, 1),
        "words": [word_states.shape[1] for word_states in states],
    }


def as_arrays(measures: Sequence[Measures]) -> dict[str, Tensor]:
    """Convert the sentences' measures into two arrays for each measure.

    One holds the means over the samples, as [sentences, layers]. The other holds each sentence's
    number of samples.
    """
    arrays = {}
    for name in measures[0]:
        arrays[name] = torch.stack([by_name[name].mean(1) for by_name in measures])
        arrays[f"{name}: samples"] = torch.tensor([by_name[name].shape[1] for by_name in measures])
    return arrays


def as_table(result: Result, rows: Labels, names: Iterable[str]) -> pl.DataFrame:
    """Tabulate the named measures of a job's result, by sentence and layer.

    `rows` holds the row numbers of the job's sentences, and `weight` is the number of samples. A
    sentence is left out of any measure that does not apply to it.
    """
    tables = [
        pl.DataFrame({"row": rows, "value": values, "weight": result[f"{name}: samples"]}).select(
            "row", "weight", pl.col("value").cast(float), measure=pl.lit(name), layer=layer
        )
        for name in names
        for layer, values in enumerate(result[name].T, 1)
    ]
    return pl.concat(tables).filter(pl.col("weight") > 0)


def idiom_states(observed: Sequence[Result]) -> tuple[Vectors, Labels]:
    """Return the idiom words' states, as [states, words, width], and each word's sentence index."""
    words = np.concatenate([result["words"] for result in observed])
    states = np.concatenate([result["states"] for result in observed], 1)
    return states, np.arange(len(words)).repeat(words)
