"""Linear probes on an idiom's hidden states, and amnesic probing, which erases what probes use."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from memcart.inference.models import ModelRef
from memcart.models.internals import Edit
from memcart.studies.context import Arrays, JobContext, Result
from memcart.studies.idioms.labels import FOLDS
from memcart.studies.idioms.measures import Measures, as_arrays, idiom_states, measure_attention
from memcart.studies.idioms.positions import AnnotatedSentence, ModelInspector, SentenceBatch
from memcart.studies.noise import Labels
from memcart.studies.probes import LinearProbe, Vectors, find_inlp_directions, macro_f1, project_out

LEFT_OUT = -1


@dataclass(frozen=True)
class ProbeTask:
    """A probing task: each sentence's label (0, 1 or `LEFT_OUT`) and the fold of its idiom."""

    labels: Labels
    folds: Labels

    @property
    def is_learnable(self) -> bool:
        """Tell whether both labels remain for training, whichever two folds are held out."""
        return all(len(set(self.folds[self.labels == label])) > 2 for label in (0, 1))

    def of_words(self, sentences: Labels) -> tuple[Labels, Labels]:
        """Return each word's label and fold, given the index of each word's sentence.

        A word whose label is `LEFT_OUT` also has the fold `LEFT_OUT`.
        """
        labels = self.labels[sentences]
        return labels, np.where(labels == LEFT_OUT, LEFT_OUT, self.folds[sentences])


def probe(context: JobContext, observed: list[Result], probe_task: ProbeTask) -> Arrays:
    """Cross-validate a linear probe on the states of the embeddings and of each layer.

    The result holds the macro-F1 on unseen idioms as `f1`, and that for shuffled labels as
    `chance`.
    """
    states, sentences = idiom_states(observed)
    labels, folds = probe_task.of_words(sentences)
    is_used = folds != LEFT_OUT
    states, labels, folds = states[:, is_used], labels[is_used], folds[is_used]
    shuffled = np.random.default_rng(context.training.seed).permutation(labels)

    def score(vectors: Vectors, wanted: Labels) -> float:
        predicted = np.empty_like(wanted)
        for fold in np.unique(folds):
            fitted = LinearProbe.fit(vectors[folds != fold], wanted[folds != fold])
            predicted[folds == fold] = fitted.predict(vectors[folds == fold])
        return macro_f1(wanted, predicted)

    return {
        "f1": [score(vectors, labels) for vectors in states],
        "chance": [score(vectors, shuffled) for vectors in states],
    }


@dataclass(frozen=True)
class Erasure:
    """The settings of one erasure job: which label to erase, in which fold and at which layers."""

    probe_task: ProbeTask
    fold: int
    """The fold to retranslate. The next fold validates the probes, and the other three train."""
    layers: tuple[int, ...]
    directions: int


def erase(
    context: JobContext,
    model: ModelRef,
    observed: list[Result],
    erasure: Erasure,
    sentences: list[AnnotatedSentence],
    beam: int,
) -> Arrays:
    """Retranslate the sentences with a label erased from their idioms' states (amnesic probing).

    The result holds the new outputs, their attention measures and the probes' validation scores.
    """
    directions, scores = _find_bases(
        observed, erasure, np.random.default_rng(context.training.seed)
    )
    inspector = ModelInspector(model.load(context.training.hardware))
    bases = {
        layer: torch.tensor(basis).float().to(context.device) for layer, basis in directions.items()
    }

    def work(batch: SentenceBatch) -> list[tuple[str, Measures]]:
        edit = make_erasing_edit(bases, [positions.idiom_tokens for positions in batch.positions])
        ids = inspector.internals.translate(batch.sources, beam, edit)
        outputs = [" ".join(text.split()) for text in inspector.trained.text(pa.array(ids))]
        return list(zip(outputs, measure_attention(inspector, batch, outputs, edit), strict=True))

    outputs, measures = zip(*inspector.map_batches(sentences, work, beam), strict=True)
    return {"outputs": list(outputs), "validation": scores, **as_arrays(measures)}


def make_erasing_edit(bases: dict[int, Tensor], tokens: list[list[int]]) -> Edit:
    """Return an edit that projects each layer's basis out of the states at the given tokens."""
    rows = [row for row, indices in enumerate(tokens) for _ in indices]
    positions = [position for indices in tokens for position in indices]

    def edit(number: int, states: Tensor) -> Tensor:
        if number in bases:
            states = states.clone()
            states[rows, positions] -= states[rows, positions] @ bases[number] @ bases[number].T
        return states

    return edit


def _find_bases(
    observed: list[Result], erasure: Erasure, random: np.random.Generator
) -> tuple[dict[int, Vectors], Vectors]:
    """Find the directions to erase in each layer, by iterative null-space projection.

    Return the bases by layer, and each layer's macro-F1 on the validation fold before and after the
    erasure.
    """
    states, sentences = idiom_states(observed)
    labels, folds = erasure.probe_task.of_words(sentences)
    validation_fold = (erasure.fold + 1) % FOLDS
    train = _sample_balanced(
        labels, ~np.isin(folds, [LEFT_OUT, erasure.fold, validation_fold]), random
    )
    validation = _sample_balanced(labels, folds == validation_fold, random)

    def score(vectors: Vectors) -> float:
        if not len(validation):
            return np.nan
        fitted = LinearProbe.fit(vectors[train], labels[train])
        return macro_f1(labels[validation], fitted.predict(vectors[validation]))

    bases = {
        layer: find_inlp_directions(states[layer, train], labels[train], erasure.directions)
        for layer in erasure.layers
    }
    scores = [
        (score(states[n]), score(project_out(states[n], basis))) for n, basis in bases.items()
    ]
    return bases, np.array(scores)


def _sample_balanced(
    labels: Labels, among: NDArray[np.bool_], random: np.random.Generator
) -> Labels:
    """Return the indices of a random sample of `among` in which both labels are equally common."""
    classes = [random.permutation(np.flatnonzero(among & (labels == label))) for label in (0, 1)]
    return np.concatenate([rows[: min(map(len, classes))] for rows in classes])
