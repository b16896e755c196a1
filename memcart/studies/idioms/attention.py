"""Measures of attention within an idiom, between it and its context, and from the output to it."""

from collections.abc import Sequence

from torch import Tensor

from memcart.models.internals import Edit, no_edit
from memcart.studies.idioms.places import (
    InspectableModel,
    SentenceBatch,
    TokenPositions,
    without,
    word_spans,
)

Measures = dict[str, Tensor]
"""One sentence's measures by name, each with the shape [layers, samples].

A measure that does not apply to the sentence has no samples.
"""

ENCODER = "idiom to its noun", "idiom to context nouns", "context to the noun"
CROSS = "output to the noun", "output to the idiom's other words", "output to the end token"


def measure_attention(
    model: InspectableModel, batch: SentenceBatch, outputs: Sequence[str], edit: Edit = no_edit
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
