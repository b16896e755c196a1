"""What an idiom's states tell a linear probe, and what the model does once that is erased."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from memcart.models.internals import Edit
from memcart.studies.idioms.attention import Measures, attention_measures
from memcart.studies.idioms.labels import FOLDS
from memcart.studies.idioms.observing import as_arrays, idiom_states
from memcart.studies.idioms.places import Batch, Opened, Sentence
from memcart.studies.lab import Arrays, Desk, Result
from memcart.studies.noise import Labels
from memcart.studies.probes import LinearProbe, Vectors, macro_f1, projected, telling_directions
from memcart.studies.systems import Loadable

LEFT_OUT = -1


@dataclass(frozen=True)
class Question:
    """Each sentence's answer (0, 1 or `LEFT_OUT`) and its idiom's fold."""

    labels: Labels
    folds: Labels

    @property
    def is_learnable(self) -> bool:
        """Whichever two folds are held out."""
        return all(len(set(self.folds[self.labels == label])) > 2 for label in (0, 1))

    def of_words(self, sentences: Labels) -> tuple[Labels, Labels]:
        """A word that is left out is in no fold."""
        labels = self.labels[sentences]
        return labels, np.where(labels == LEFT_OUT, LEFT_OUT, self.folds[sentences])


def probe(desk: Desk, observed: list[Result], question: Question) -> Arrays:
    """For each state, the macro-F1 on unseen idioms; and the same for shuffled labels."""
    states, sentences = idiom_states(observed)
    labels, folds = question.of_words(sentences)
    asked = folds != LEFT_OUT
    states, labels, folds = states[:, asked], labels[asked], folds[asked]
    shuffled = np.random.default_rng(desk.training.seed).permutation(labels)

    def score(vectors: Vectors, wanted: Labels) -> float:
        predicted = np.empty_like(wanted)
        for fold in np.unique(folds):
            fitted = LinearProbe.fit(vectors[folds != fold], wanted[folds != fold])
            predicted[folds == fold] = fitted.predict(vectors[folds == fold])
        return macro_f1(wanted, predicted)

    return {
        "f1": [score(own, labels) for own in states],
        "chance": [score(own, shuffled) for own in states],
    }


@dataclass(frozen=True)
class Erasure:
    question: Question
    fold: int
    """Its idioms are translated again. The next fold validates, and the other three train."""
    layers: tuple[int, ...]
    directions: int


def erase(
    desk: Desk,
    model: Loadable,
    observed: list[Result],
    erasure: Erasure,
    sentences: list[Sentence],
    beam: int,
) -> Arrays:
    """Amnesic probing: the sentences' translations, when their idioms' states lack the answer."""
    found, scores = _bases(observed, erasure, np.random.default_rng(desk.training.seed))
    opened = Opened(model.load(desk.training.hardware))
    bases = {layer: torch.tensor(own).float().to(desk.device) for layer, own in found.items()}

    def work(batch: Batch) -> list[tuple[str, Measures]]:
        edit = erasing(bases, [own.idiom_tokens for own in batch.places])
        ids = opened.internals.translate(batch.sources, beam, edit)
        outputs = [" ".join(own.split()) for own in opened.trained.text(pa.array(ids))]
        return list(zip(outputs, attention_measures(opened, batch, outputs, edit), strict=True))

    outputs, measures = zip(*opened.each(sentences, work, beam), strict=True)
    return {"outputs": list(outputs), "validation": scores, **as_arrays(measures)}


def erasing(bases: dict[int, Tensor], tokens: list[list[int]]) -> Edit:
    rows = [row for row, own in enumerate(tokens) for _ in own]
    places = [place for own in tokens for place in own]

    def edit(number: int, states: Tensor) -> Tensor:
        if number in bases:
            states = states.clone()
            states[rows, places] -= states[rows, places] @ bases[number] @ bases[number].T
        return states

    return edit


def _bases(
    observed: list[Result], erasure: Erasure, random: np.random.Generator
) -> tuple[dict[int, Vectors], Vectors]:
    """By layer; and each layer's macro-F1 on the validation fold, before and after."""
    states, sentences = idiom_states(observed)
    labels, folds = erasure.question.of_words(sentences)
    checking = (erasure.fold + 1) % FOLDS
    train = _balanced(labels, ~np.isin(folds, [LEFT_OUT, erasure.fold, checking]), random)
    validation = _balanced(labels, folds == checking, random)

    def score(vectors: Vectors) -> float:
        if not len(validation):
            return np.nan
        fitted = LinearProbe.fit(vectors[train], labels[train])
        return macro_f1(labels[validation], fitted.predict(vectors[validation]))

    bases = {
        layer: telling_directions(states[layer, train], labels[train], erasure.directions)
        for layer in erasure.layers
    }
    scores = [(score(states[n]), score(projected(states[n], own))) for n, own in bases.items()]
    return bases, np.array(scores)


def _balanced(labels: Labels, among: NDArray[np.bool_], random: np.random.Generator) -> Labels:
    classes = [random.permutation(np.flatnonzero(among & (labels == own))) for own in (0, 1)]
    return np.concatenate([own[: min(map(len, classes))] for own in classes])
