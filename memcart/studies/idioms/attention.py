"""Attention within an idiom, between it and its context, and from the translation to it."""

from collections.abc import Sequence

from torch import Tensor

from memcart.models.internals import Edit, unedited
from memcart.studies.idioms.places import Batch, Opened, Places, without, word_spans

Measures = dict[str, Tensor]
"""Of one sentence, each as [layers, samples]. One that does not apply to it has no samples."""

ENCODER = "idiom to its noun", "idiom to context nouns", "context to the noun"
CROSS = "output to the noun", "output to the idiom's other words", "output to the end token"


def attention_measures(
    model: Opened, batch: Batch, outputs: Sequence[str], edit: Edit = unedited
) -> list[Measures]:
    internals, encode = model.internals, model.trained.target
    targets = [own[: internals.most_places - 2] for own in encode(outputs).to_pylist()]
    within = internals.self_attention(batch.sources, edit).cpu()
    across = internals.cross_attention(batch.sources, targets, edit).cpu()
    found = []
    for row, places in enumerate(batch.places):
        spans = word_spans(outputs[row], encode)
        steps = [own[0] for own in spans if own and own[0] < len(targets[row])]
        found.append(in_encoder(within[row], places) | from_output(across[row][:, steps], places))
    return found


def in_encoder(weights: Tensor, places: Places) -> Measures:
    """`weights` is [layers, places, places]."""
    rest = without(places.idiom, places.noun) if places.noun else []
    context_nouns = [own for own in places.context if own in places.nouns]
    pairs = (rest, places.noun), (rest, context_nouns), (places.context, places.noun)
    return {name: _mean(weights, *own) for name, own in zip(ENCODER, pairs, strict=True)}


def from_output(weights: Tensor, places: Places) -> Measures:
    """`weights` is [layers, output words, places]. Only words that translate the noun count."""
    tokens = list(places.tokens)
    favourites = weights.mean(0)[:, tokens].argmax(1).tolist() if places.noun else []
    aligned = [word for word, own in enumerate(favourites) if tokens[own] in places.noun]
    keys = places.noun, without(places.idiom, places.nouns), [places.end]
    return {name: _mean(weights, aligned, own) for name, own in zip(CROSS, keys, strict=True)}


def _mean(weights: Tensor, queries: list[int], keys: list[int]) -> Tensor:
    pairs = weights[:, queries][:, :, keys].flatten(1)
    return pairs.mean(1, keepdim=True) if pairs.numel() else pairs
