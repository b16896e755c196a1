"""The jobs of the layers study, which run on the workers. Layers are numbered from 1.

Three models start from the same weights. M trains on the partly flipped labels, O trains on the
original labels, and in F the task trains only the head. A noisy example is one whose label is
flipped, and a window is a range of adjacent layers.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from sklearn.metrics import f1_score
from torch import Tensor, nn
from torch.nn import functional as F

from memcart.models.pretrained.classifier import MAIN, Classifier
from memcart.models.pretrained.hub import ModelSource
from memcart.models.pretrained.recipe import Tuning
from memcart.models.pretrained.tuning import Rows, Tuner, TuningTask
from memcart.models.pretrained.weights import (
    read_weights,
    restore,
    trainable_parameters,
    write_weights,
)
from memcart.studies.context import Arrays, JobContext, Result
from memcart.studies.labelled import Examples
from memcart.studies.noise import Labels
from memcart.studies.probes import macro_f1, probed, split_three_ways

MEMORISED = 0.993
"""The macro-F1 on its training labels at which a model counts as having memorised them."""

_AUXILIARY = "auxiliary"
_RETRAINING_EPOCHS, _PROBES = 5, 5


@dataclass(frozen=True)
class Task:
    """A classification task with flipped labels, and the settings for fine-tuning on it."""

    base: ModelSource
    examples: Examples
    """The examples, with the labels to train on."""
    original: Labels
    """The labels before flipping."""
    tuning: Tuning
    auxiliary: Examples | None = None
    """The control's second task, which trains all layers at half the learning rate.

    Its batches are interleaved with those of the main task.
    """
    open_layers: tuple[int, ...] | None = None
    """The layers that the main task may change, or None for all layers."""

    @property
    def depth(self) -> int:
        return int(self.base.config().num_hidden_layers)

    @property
    def noisy(self) -> Rows:
        """The indices of the examples whose labels are flipped."""
        return np.flatnonzero(self.examples.labels != self.original)

    def clean(self, seed: int) -> list[Rows]:
        """Split the clean examples at random, and return the indices of both parts.

        The first part has as many examples as are noisy, and the second has the rest.
        """
        rows = np.flatnonzero(self.examples.labels == self.original)
        return np.split(np.random.default_rng(seed).permutation(rows), [len(self.noisy)])


def memorise(context: JobContext, task: Task, stops_early: bool) -> Arrays:
    """Train model M on the flipped labels, and save its weights.

    Return its vectors in each layer, its predictions, its number of epochs and the epoch at which
    it memorised the labels (0 for never). Also return its gradient norms at that epoch, or at the
    end if it never memorised them.
    """
    model, journal = _new(context, task), {"memorised_at": torch.tensor(0)}

    def after_epoch(epoch: int) -> bool:
        if not journal["memorised_at"]:
            predicted = model.predict(task.examples.inputs).argmax(1).numpy()
            if macro_f1(task.examples.labels, predicted) >= MEMORISED:
                journal["memorised_at"] = torch.tensor(epoch)
                journal["gradients"] = _gradient_norms(model, task, context.training.seed)
        return stops_early and bool(journal["memorised_at"])

    lessons = _lessons(model, task)
    epochs = Tuner(model, lessons, task.tuning, context.training, journal, after_epoch).run()
    write_weights(model, context.folder)
    vectors = model.all_vectors(task.examples.inputs, of_each_layer=True)
    outputs = {"epochs": epochs, "vectors": vectors}
    outputs["predicted"] = model.predict(task.examples.inputs).argmax(1)
    if "gradients" not in journal:
        journal["gradients"] = _gradient_norms(model, task, context.training.seed)
    return outputs | journal


def learn_original(context: JobContext, task: Task, epochs: int) -> Arrays:
    """Train and save model O, which has M's initial weights and batches but the true labels."""
    task = replace(task, examples=replace(task.examples, labels=task.original))
    write_weights(_trained(context, task, epochs), context.folder)
    return {}


def learn_frozen(context: JobContext, task: Task, epochs: int) -> Arrays:
    """Train model F, in which the main task changes only the head.

    Return its gradient norms, and its vectors after the embeddings and the first layer.
    """
    model = _trained(context, task, epochs)
    vectors = model.all_vectors(task.examples.inputs, of_each_layer=True)
    gradients = _gradient_norms(model, task, context.training.seed)
    return {"vectors": vectors[:, :2], "gradients": gradients}


def validate(context: JobContext, task: Task, m: Result, examples: Examples) -> Arrays:
    """Return the accuracy of model M on `examples`."""
    predicted = _loaded(context, task, m).predict(examples.inputs).argmax(1).numpy()
    return {"accuracy": np.mean(predicted == examples.labels)}


def swap(context: JobContext, task: Task, m: Result, o: Result, windows: Sequence[range]) -> Arrays:
    """Swap each window of O's layers into M, and return its accuracy on noisy and clean labels."""
    model, donor = _loaded(context, task, m), _loaded(context, task, o)
    m_layers, accuracies = list(model.layers), []
    for window in windows:
        for index, layers in enumerate(zip(m_layers, donor.layers, strict=True)):
            model.layers[index] = layers[index + 1 in window]
        accuracies.append(_accuracies(model, task, context.training.seed))
    return {"accuracies": accuracies}


def retrain(context: JobContext, task: Task, m: Result, window: range, rate: float) -> Arrays:
    """Reset a window of M's layers to the pretrained weights, and retrain it on clean examples.

    The head trains too. Return the accuracies on noisy and on clean labels, as `swap` does.
    """
    model, pretrained = _loaded(context, task, m).requires_grad_(False), _new(context, task)
    for layer in window:
        model.layers[layer - 1] = pretrained.layers[layer - 1].requires_grad_(True)
    del pretrained
    model.heads[MAIN].requires_grad_(True)
    examples = task.examples.take(task.clean(context.training.seed)[1])
    lesson = _lesson(model, examples, MAIN, trainable_parameters(model), rate, task.tuning)
    Tuner(model, [lesson], replace(task.tuning, epochs=_RETRAINING_EPOCHS), context.training).run()
    return {"accuracies": _accuracies(model, task, context.training.seed)}


def probe_noise(context: JobContext, task: Task, model: Result) -> Arrays:
    """Return, for each layer, the F1 of a probe that detects the noisy examples."""
    is_noisy = (task.examples.labels != task.original).astype(np.int64)

    def score(vectors: Tensor, parts: list[Labels]) -> float:
        predicted = probed(vectors, is_noisy, parts, [0.33, 0.67])
        return float(f1_score(is_noisy[parts[2]], predicted))

    layers, splits = _probe_inputs(context, task, model)
    return {"f1": [np.mean([score(vectors, parts) for parts in splits]) for vectors in layers]}


def probe_labels(context: JobContext, task: Task, model: Result, are_original: bool) -> Arrays:
    """Return, for each layer, a label probe's macro-F1 on noisy examples and on clean ones.

    The probe predicts the original labels if `are_original`, and otherwise the training labels.
    """
    labels = task.original if are_original else task.examples.labels

    def scores(vectors: Tensor, parts: list[Labels]) -> list[float]:
        predicted, is_noisy = probed(vectors, labels, parts), np.isin(parts[2], task.noisy)
        return [macro_f1(labels[parts[2]][mask], predicted[mask]) for mask in (is_noisy, ~is_noisy)]

    layers, splits = _probe_inputs(context, task, model)
    return {
        "f1": np.array([np.mean([scores(vectors, p) for p in splits], 0) for vectors in layers])
    }


def _probe_inputs(
    context: JobContext, task: Task, model: Result
) -> tuple[Tensor, list[list[Labels]]]:
    """Return the model's vectors by layer, and a random three-way split for each probe."""
    random = np.random.default_rng(context.training.seed)
    is_noisy = task.examples.labels != task.original
    layers = torch.tensor(model["vectors"][:, 1:], device=context.device).transpose(0, 1)
    return layers, [split_three_ways(is_noisy, random) for _ in range(_PROBES)]


def _new(context: JobContext, task: Task) -> Classifier:
    """Build a classifier in which only the heads and the layers can train.

    The embeddings, and any normalisation above the last layer, stay frozen.
    """
    heads = {MAIN: len(task.examples.classes)}
    heads |= {_AUXILIARY: len(task.auxiliary.classes)} if task.auxiliary else {}
    model = Classifier(task.base, heads).to(context.device)
    model.body.requires_grad_(False)
    model.layers.requires_grad_(bool(task.auxiliary) or task.open_layers != ())
    return model


def _loaded(context: JobContext, task: Task, result: Result) -> Classifier:
    model = _new(context, task)
    with result.files() as folder:
        restore(model, read_weights(folder))
    return model


def _trained(context: JobContext, task: Task, epochs: int) -> Classifier:
    model = _new(context, task)
    lessons = _lessons(model, task)
    Tuner(model, lessons, task.tuning, context.training, after_epoch=lambda n: n == epochs).run()
    return model


def _lessons(model: Classifier, task: Task) -> list[TuningTask]:
    """Return the training objectives of the main task and of any auxiliary task."""

    def parameters(head: str, layers: Sequence[int] | None) -> list[nn.Parameter]:
        modules = model.layers if layers is None else [model.layers[n - 1] for n in layers]
        return [
            weights for module in (*modules, model.heads[head]) for weights in module.parameters()
        ]

    rate, main_parameters = task.tuning.learning_rate, parameters(MAIN, task.open_layers)
    assert rate
    lessons = [_lesson(model, task.examples, MAIN, main_parameters, rate, task.tuning)]
    if task.auxiliary:
        all_parameters = parameters(_AUXILIARY, None)
        lessons.append(
            _lesson(model, task.auxiliary, _AUXILIARY, all_parameters, rate / 2, task.tuning)
        )
    return lessons


def _lesson(
    model: Classifier,
    examples: Examples,
    head: str,
    parameters: list[nn.Parameter],
    rate: float,
    tuning: Tuning,
) -> TuningTask:
    batches = partial(examples.batches, tuning.batch_size)
    return TuningTask(batches, partial(_losses, model, examples, head), parameters, rate)


def _losses(model: Classifier, examples: Examples, head: str, rows: Rows) -> Tensor:
    wanted = torch.tensor(examples.labels[rows], device=model.device)
    return F.cross_entropy(model(examples.inputs_of(rows), head).float(), wanted, reduction="none")


def _accuracies(model: Classifier, task: Task, seed: int) -> list[float]:
    """Return the accuracy on the noisy examples' flipped labels, and on as many clean examples."""
    groups = [task.examples.take(rows) for rows in (task.noisy, task.clean(seed)[0])]
    return [
        np.mean(model.predict(group.inputs).argmax(1).numpy() == group.labels) for group in groups
    ]


def _gradient_norms(model: Classifier, task: Task, seed: int) -> Tensor:
    """Return each layer's L1 norm of the noisy examples' mean gradient minus the clean ones'."""
    model.eval().zero_grad()
    model.layers.requires_grad_(True)
    for sign, rows in (-1, task.noisy), (1, task.clean(seed)[0]):
        for batch in np.array_split(rows, -(-len(rows) // task.tuning.batch_size)):
            (sign * _losses(model, task.examples, MAIN, batch).sum() / len(rows)).backward()
    gradients = (
        [p.grad for p in layer.parameters() if p.grad is not None] for layer in model.layers
    )
    return torch.stack([nn.utils.get_total_norm(of_layer, 1.0) for of_layer in gradients]).cpu()
