"""Measures of attention within an idiom, between it and its context, and from the output to it."""

from collections.abc import Sequence

from torch import Tensor

from memcart.models.internals import Edit, no_edit
from memcart.studies.idioms.places import Batch, Opened, Places, without, word_spans

Measures = dict[str, Tensor]
"""One sentence's measures by name, each with the shape [layers, samples].

A measure that does not apply to the sentence has no samples.
"""

ENCODER = "idiom to its noun", "idiom to context nouns", "context to the noun"
CROSS = "output to the noun", "output to the idiom's other words", "output to the end token"


def attention_measures(
    model: Opened, batch: Batch, outputs: Sequence[str], edit: Edit = no_edit
) -> list[Measures]:
    """Measure each sentence's self-attention and cross-attention, given its translation."""
    internals, encode = model.internals, model.trained.target
    targets = [ids[: internals.max_positions - 2] for ids in encode(outputs).to_pylist()]
    self_attention = internals.self_attention(batch.sources, edit).cpu()
    cross_attention = internals.cross_attention(batch.sources, targets, edit).cpu()
    measures = []
    for row, places in enumerate(batch.places):
        spans = word_spans(outputs[row], encode)
        steps = [span[0] for span in spans if span and span[0] < len(targets[row])]
        measures.append(
            in_encoder(self_attention[row], places)
            | from_output(cross_attention[row][:, steps], places)
        )
    return measures


def in_encoder(weights: Tensor, places: Places) -> Measures:
    """Compute the `ENCODER` measures from self-attention `weights` of [layers, tokens, tokens]."""
    rest = without(places.idiom, places.noun) if places.noun else []
    context_nouns = [place for place in places.context if place in places.nouns]
    pairs = (rest, places.noun), (rest, context_nouns), (places.context, places.noun)
    return {name: _mean(weights, *pair) for name, pair in zip(ENCODER, pairs, strict=True)}


def from_output(weights: Tensor, places: Places) -> Measures:
    """Compute the `CROSS` measures from cross-attention `weights` of [layers, words, tokens].

    Only the output words that translate the noun count: those that attend to it more than to any
    other token of the sentence, averaged over the layers.
    """
    tokens = list(places.tokens)
    most_attended = weights.mean(0)[:, tokens].argmax(1).tolist() if places.noun else []
    aligned = [word for word, index in enumerate(most_attended) if tokens[index] in places.noun]
    keys = places.noun, without(places.idiom, places.nouns), [places.end]
    return {
        name: _mean(weights, aligned, key_places)
        for name, key_places in zip(CROSS, keys, strict=True)
    }


def _mean(weights: Tensor, queries: list[int], keys: list[int]) -> Tensor:
    """Return each layer's mean attention from `queries` to `keys`, as one sample or as none."""
    pairs = weights[:, queries][:, :, keys].flatten(1)
    return pairs.mean(1, keepdim=True) if pairs.numel() else pairs
