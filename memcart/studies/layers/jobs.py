"""What runs on the workers. Layers are numbered from 1."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from memcart.models.pretrained.classifier import MAIN, Classifier
from memcart.models.pretrained.hub import Base
from memcart.models.pretrained.recipe import Tuning
from memcart.models.pretrained.tuning import Lesson, Rows, Tuner
from memcart.models.pretrained.weights import read_weights, restore, trainable, write_weights
from memcart.studies.lab import Arrays, Desk, Result
from memcart.studies.labelled import Examples
from memcart.studies.noise import Labels
from memcart.studies.probes import f1_by_class, macro_f1, probed, split_three_ways

MEMORISED = 0.993
"""The macro-F1 on its training labels from which a model counts as having memorised them."""

_AUXILIARY = "auxiliary"
_RETRAINING_EPOCHS, _PROBES = 5, 5


@dataclass(frozen=True)
class Task:
    base: Base
    examples: Examples
    """With the labels to train on."""
    original: Labels
    tuning: Tuning
    auxiliary: Examples | None = None
    """It trains all layers in turn with the task, at half the rate."""
    open_layers: tuple[int, ...] | None = None
    """Those that the task itself may change. None stands for all."""

    @property
    def depth(self) -> int:
        return int(self.base.config().num_hidden_layers)

    @property
    def noisy(self) -> Rows:
        return np.flatnonzero(self.examples.labels != self.original)

    def clean(self, seed: int) -> list[Rows]:
        """As many as are noisy, and the rest."""
        rows = np.flatnonzero(self.examples.labels == self.original)
        return np.split(np.random.default_rng(seed).permutation(rows), [len(self.noisy)])


def memorise(desk: Desk, task: Task, stops_early: bool) -> Arrays:
    """Model M."""
    model, journal = _new(desk, task), {"memorised_at": torch.tensor(0)}

    def after_epoch(epoch: int) -> bool:
        if not journal["memorised_at"]:
            predicted = model.predict(task.examples.inputs).argmax(1).numpy()
            if macro_f1(task.examples.labels, predicted) >= MEMORISED:
                journal["memorised_at"] = torch.tensor(epoch)
                journal["gradients"] = _gradient_norms(model, task, desk.training.seed)
        return stops_early and bool(journal["memorised_at"])

    lessons = _lessons(model, task)
    epochs = Tuner(model, lessons, task.tuning, desk.training, journal, after_epoch).run()
    write_weights(model, desk.folder)
    vectors = model.all_vectors(task.examples.inputs, of_each_layer=True)
    found = {"epochs": epochs, "vectors": vectors}
    found["predicted"] = model.predict(task.examples.inputs).argmax(1)
    if "gradients" not in journal:
        journal["gradients"] = _gradient_norms(model, task, desk.training.seed)
    return found | journal


def learn_original(desk: Desk, task: Task, epochs: int) -> Arrays:
    """Model O: M's start and batches, with the true labels."""
    task = replace(task, examples=replace(task.examples, labels=task.original))
    write_weights(_trained(desk, task, epochs), desk.folder)
    return {}


def learn_frozen(desk: Desk, task: Task, epochs: int) -> Arrays:
    """Model F, in which the task changes only the head."""
    model = _trained(desk, task, epochs)
    vectors = model.all_vectors(task.examples.inputs, of_each_layer=True)
    gradients = _gradient_norms(model, task, desk.training.seed)
    return {"vectors": vectors[:, :2], "gradients": gradients}


def validate(desk: Desk, task: Task, m: Result, examples: Examples) -> Arrays:
    predicted = _loaded(desk, task, m).predict(examples.inputs).argmax(1).numpy()
    return {"accuracy": np.mean(predicted == examples.labels)}


def swap(desk: Desk, task: Task, m: Result, o: Result, windows: Sequence[range]) -> Arrays:
    """For each window of O's layers in M, the accuracy on noisy labels and on clean ones."""
    model, donor = _loaded(desk, task, m), _loaded(desk, task, o)
    own, found = list(model.layers), []
    for window in windows:
        for place, layers in enumerate(zip(own, donor.layers, strict=True)):
            model.layers[place] = layers[place + 1 in window]
        found.append(_accuracies(model, task, desk.training.seed))
    return {"accuracies": found}


def retrain(desk: Desk, task: Task, m: Result, window: range, rate: float) -> Arrays:
    """The same two accuracies, once the window is reset and trained on clean examples."""
    model, pretrained = _loaded(desk, task, m).requires_grad_(False), _new(desk, task)
    for layer in window:
        model.layers[layer - 1] = pretrained.layers[layer - 1].requires_grad_(True)
    del pretrained
    model.heads[MAIN].requires_grad_(True)
    examples = task.examples.take(task.clean(desk.training.seed)[1])
    lesson = _lesson(model, examples, MAIN, trainable(model), rate, task.tuning)
    Tuner(model, [lesson], replace(task.tuning, epochs=_RETRAINING_EPOCHS), desk.training).run()
    return {"accuracies": _accuracies(model, task, desk.training.seed)}


def probe_noise(desk: Desk, task: Task, model: Result) -> Arrays:
    """By layer, the F1 with which the noisy examples can be told."""
    is_noisy = (task.examples.labels != task.original).astype(np.int64)

    def score(vectors: Tensor, parts: list[Labels]) -> float:
        predicted = probed(vectors, is_noisy, parts, [0.33, 0.67])
        return float(f1_by_class(is_noisy[parts[2]], predicted)[1])

    layers, splits = _probe_inputs(desk, task, model)
    return {"f1": [np.mean([score(own, parts) for parts in splits]) for own in layers]}


def probe_labels(desk: Desk, task: Task, model: Result, are_original: bool) -> Arrays:
    """By layer, the macro-F1 of a probe for the labels: on noisy examples, and on clean ones."""
    labels = task.original if are_original else task.examples.labels

    def scores(vectors: Tensor, parts: list[Labels]) -> list[float]:
        predicted, is_noisy = probed(vectors, labels, parts), np.isin(parts[2], task.noisy)
        return [macro_f1(labels[parts[2]][own], predicted[own]) for own in (is_noisy, ~is_noisy)]

    layers, splits = _probe_inputs(desk, task, model)
    return {"f1": np.array([np.mean([scores(own, p) for p in splits], 0) for own in layers])}


def _probe_inputs(desk: Desk, task: Task, model: Result) -> tuple[Tensor, list[list[Labels]]]:
    random, is_noisy = (
        np.random.default_rng(desk.training.seed),
        task.examples.labels != task.original,
    )
    layers = torch.tensor(model["vectors"][:, 1:], device=desk.device).transpose(0, 1)
    return layers, [split_three_ways(is_noisy, random) for _ in range(_PROBES)]


def _new(desk: Desk, task: Task) -> Classifier:
    """Only its heads and layers train: not the embeddings, nor a norm above the last layer."""
    heads = {MAIN: len(task.examples.classes)}
    heads |= {_AUXILIARY: len(task.auxiliary.classes)} if task.auxiliary else {}
    model = Classifier(task.base, heads).to(desk.device)
    model.body.requires_grad_(False)
    model.layers.requires_grad_(bool(task.auxiliary) or task.open_layers != ())
    return model


def _loaded(desk: Desk, task: Task, result: Result) -> Classifier:
    model = _new(desk, task)
    with result.files() as folder:
        restore(model, read_weights(folder))
    return model


def _trained(desk: Desk, task: Task, epochs: int) -> Classifier:
    model = _new(desk, task)
    lessons = _lessons(model, task)
    Tuner(model, lessons, task.tuning, desk.training, after_epoch=lambda n: n == epochs).run()
    return model


def _lessons(model: Classifier, task: Task) -> list[Lesson]:
    def parameters(head: str, layers: Sequence[int] | None) -> list[nn.Parameter]:
        modules = model.layers if layers is None else [model.layers[n - 1] for n in layers]
        return [own for module in (*modules, model.heads[head]) for own in module.parameters()]

    rate, own = task.tuning.learning_rate, parameters(MAIN, task.open_layers)
    assert rate
    lessons = [_lesson(model, task.examples, MAIN, own, rate, task.tuning)]
    if task.auxiliary:
        every = parameters(_AUXILIARY, None)
        lessons.append(_lesson(model, task.auxiliary, _AUXILIARY, every, rate / 2, task.tuning))
    return lessons


def _lesson(
    model: Classifier,
    examples: Examples,
    head: str,
    parameters: list[nn.Parameter],
    rate: float,
    tuning: Tuning,
) -> Lesson:
    batches = partial(examples.batches, tuning.batch_size)
    return Lesson(batches, partial(_losses, model, examples, head), parameters, rate)


def _losses(model: Classifier, examples: Examples, head: str, rows: Rows) -> Tensor:
    wanted = torch.tensor(examples.labels[rows], device=model.device)
    return F.cross_entropy(model(examples.inputs_of(rows), head).float(), wanted, reduction="none")


def _accuracies(model: Classifier, task: Task, seed: int) -> list[float]:
    groups = [task.examples.take(rows) for rows in (task.noisy, task.clean(seed)[0])]
    return [np.mean(model.predict(own.inputs).argmax(1).numpy() == own.labels) for own in groups]


def _gradient_norms(model: Classifier, task: Task, seed: int) -> Tensor:
    """By layer, the L1 norm of the noisy examples' mean gradient less that of clean ones."""
    model.eval().zero_grad()
    model.layers.requires_grad_(True)
    for sign, rows in (-1, task.noisy), (1, task.clean(seed)[0]):
        for some in np.array_split(rows, -(-len(rows) // task.tuning.batch_size)):
            (sign * _losses(model, task.examples, MAIN, some).sum() / len(rows)).backward()
    gradients = ([p.grad for p in own.parameters() if p.grad is not None] for own in model.layers)
    return torch.stack([nn.utils.get_total_norm(own, 1.0) for own in gradients]).cpu()
