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
from memcart.studies.labelled import LabelledData
from memcart.studies.noise import Labels
from memcart.studies.probes import macro_f1, split_three_ways, train_probe

MEMORISED = 0.993
"""The macro-F1 on its training labels at which a model counts as having memorised them."""

_AUXILIARY = "auxiliary"
_RETRAINING_EPOCHS, _PROBES = 5, 5


@dataclass(frozen=True)
class NoisyTask:
    """A classification task with flipped labels, and the settings for fine-tuning on it."""

    base: ModelSource
    examples: LabelledData
    """The examples, with the labels to train on."""
    original: Labels
    """The labels before flipping."""
    tuning: Tuning
    auxiliary: LabelledData | None = None
    """The control's second task, which trains all layers at half the learning rate.

    Its batches are interleaved with those of the main task.
    """
    trainable_layers: tuple[int, ...] | None = None
    """The layers that the main task may change, or None for all layers."""

    @property
    def depth(self) -> int:
        return int(self.base.config().num_hidden_layers)

    @property
    def noisy(self) -> Rows:
        """The indices of the examples whose labels are flipped."""
        return np.flatnonzero(self.examples.labels != self.original)

    def split_clean(self, seed: int) -> list[Rows]:
        """Split the clean examples at random, and return the indices of both parts.

        The first part has as many examples as are noisy, and the second has the rest.
        """
        rows = np.flatnonzero(self.examples.labels == self.original)
        return np.split(np.random.default_rng(seed).permutation(rows), [len(self.noisy)])


def memorise(context: JobContext, task: NoisyTask, stops_early: bool) -> Arrays:
    """Train model M on the flipped labels, and save its weights.

    Return its vectors in each layer, its predictions, its number of epochs and the epoch at which
    it memorised the labels (0 for never). Also return its gradient norms at that epoch, or at the
    end if it never memorised them.
    """
    model, journal = _build_classifier(context, task), {"memorised_at": torch.tensor(0)}

    def after_epoch(epoch: int) -> bool:
        if not journal["memorised_at"]:
            predicted = model.predict(task.examples.inputs).argmax(1).numpy()
            if macro_f1(task.examples.labels, predicted) >= MEMORISED:
                journal["memorised_at"] = torch.tensor(epoch)
                journal["gradients"] = _measure_gradient_norms(model, task, context.training.seed)
        return stops_early and bool(journal["memorised_at"])

    objectives = _build_objectives(model, task)
    epochs = Tuner(model, objectives, task.tuning, context.training, journal, after_epoch).run()
    write_weights(model, context.folder)
    vectors = model.all_vectors(task.examples.inputs, of_each_layer=True)
    outputs = {"epochs": epochs, "vectors": vectors}
    outputs["predicted"] = model.predict(task.examples.inputs).argmax(1)
    if "gradients" not in journal:
        journal["gradients"] = _measure_gradient_norms(model, task, context.training.seed)
    return outputs | journal


def learn_original(context: JobContext, task: NoisyTask, epochs: int) -> Arrays:
    """Train and save model O, which has M's initial weights and batches but the true labels."""
    task = replace(task, examples=replace(task.examples, labels=task.original))
    write_weights(_train_classifier(context, task, epochs), context.folder)
    return {}


def learn_frozen(context: JobContext, task: NoisyTask, epochs: int) -> Arrays:
    """Train model F, in which the main task changes only the head.

    Return its gradient norms, and its vectors after the embeddings and the first layer.
    """
    model = _train_classifier(context, task, epochs)
    vectors = model.all_vectors(task.examples.inputs, of_each_layer=True)
    gradients = _measure_gradient_norms(model, task, context.training.seed)
    return {"vectors": vectors[:, :2], "gradients": gradients}


def validate(context: JobContext, task: NoisyTask, m: Result, examples: LabelledData) -> Arrays:
    """Return the accuracy of model M on `examples`."""
    predicted = _load_classifier(context, task, m).predict(examples.inputs).argmax(1).numpy()
    return {"accuracy": np.mean(predicted == examples.labels)}


def swap(
    context: JobContext, task: NoisyTask, m: Result, o: Result, windows: Sequence[range]
) -> Arrays:
    """Swap each window of O's layers into M, and return its accuracy on noisy and clean labels."""
    model, donor = _load_classifier(context, task, m), _load_classifier(context, task, o)
    m_layers, accuracies = list(model.layers), []
    for window in windows:
        for index, layers in enumerate(zip(m_layers, donor.layers, strict=True)):
            model.layers[index] = layers[index + 1 in window]
        accuracies.append(_measure_accuracies(model, task, context.training.seed))
    return {"accuracies": accuracies}


def retrain(context: JobContext, task: NoisyTask, m: Result, window: range, rate: float) -> Arrays:
    """Reset a window of M's layers to the pretrained weights, and retrain it on clean examples.

    The head trains too. Return the accuracies on noisy and on clean labels, as `swap` does.
    """
    model, pretrained = (
        _load_classifier(context, task, m).requires_grad_(False),
        _build_classifier(context, task),
    )
    for layer in window:
        model.layers[layer - 1] = pretrained.layers[layer - 1].requires_grad_(True)
    del pretrained
    model.heads[MAIN].requires_grad_(True)
    examples = task.examples.take(task.split_clean(context.training.seed)[1])
    objective = _build_objective(
        model, examples, MAIN, trainable_parameters(model), rate, task.tuning
    )
    Tuner(
        model, [objective], replace(task.tuning, epochs=_RETRAINING_EPOCHS), context.training
    ).run()
    return {"accuracies": _measure_accuracies(model, task, context.training.seed)}


def probe_noise(context: JobContext, task: NoisyTask, model: Result) -> Arrays:
    """Return, for each layer, the F1 of a probe that detects the noisy examples."""
    is_noisy = (task.examples.labels != task.original).astype(np.int64)

    def score(vectors: Tensor, parts: list[Labels]) -> float:
        predicted = train_probe(vectors, is_noisy, parts, [0.33, 0.67])
        return float(f1_score(is_noisy[parts[2]], predicted))

    layers, splits = _prepare_probe_inputs(context, task, model)
    return {"f1": [np.mean([score(vectors, parts) for parts in splits]) for vectors in layers]}


def probe_labels(context: JobContext, task: NoisyTask, model: Result, are_original: bool) -> Arrays:
    """Return, for each layer, a label probe's macro-F1 on noisy examples and on clean ones.

    The probe predicts the original labels if `are_original`, and otherwise the training labels.
    """
    labels = task.original if are_original else task.examples.labels

    def scores(vectors: Tensor, parts: list[Labels]) -> list[float]:
        predicted, is_noisy = train_probe(vectors, labels, parts), np.isin(parts[2], task.noisy)
        return [macro_f1(labels[parts[2]][mask], predicted[mask]) for mask in (is_noisy, ~is_noisy)]

    layers, splits = _prepare_probe_inputs(context, task, model)
    return {
        "f1": np.array([np.mean([scores(vectors, p) for p in splits], 0) for vectors in layers])
    }


def _prepare_probe_inputs(
    context: JobContext, task: NoisyTask, model: Result
) -> tuple[Tensor, list[list[Labels]]]:
    """Return the model's vectors by layer, and a random three-way split for each probe."""
    random = np.random.default_rng(context.training.seed)
    is_noisy = task.examples.labels != task.original
    layers = torch.tensor(model["vectors"][:, 1:], device=context.device).transpose(0, 1)
    return layers, [split_three_ways(is_noisy, random) for _ in range(_PROBES)]


def _build_classifier(context: JobContext, task: NoisyTask) -> Classifier:
    """Build a classifier in which only the heads and the layers can train.

    The embeddings, and any normalisation above the last layer, stay frozen.
    """
    heads = {MAIN: len(task.examples.classes)}
    heads |= {_AUXILIARY: len(task.auxiliary.classes)} if task.auxiliary else {}
    model = Classifier(task.base, heads).to(context.device)
    model.body.requires_grad_(False)
    model.layers.requires_grad_(bool(task.auxiliary) or task.trainable_layers != ())
    return model


def _load_classifier(context: JobContext, task: NoisyTask, result: Result) -> Classifier:
    model = _build_classifier(context, task)
    with result.files() as folder:
        restore(model, read_weights(folder))
    return model


def _train_classifier(context: JobContext, task: NoisyTask, epochs: int) -> Classifier:
    model = _build_classifier(context, task)
    objectives = _build_objectives(model, task)
    Tuner(model, objectives, task.tuning, context.training, after_epoch=lambda n: n == epochs).run()
    return model


def _build_objectives(model: Classifier, task: NoisyTask) -> list[TuningTask]:
    """Return the training objectives of the main task and of any auxiliary task."""

    def parameters(head: str, layers: Sequence[int] | None) -> list[nn.Parameter]:
        modules = model.layers if layers is None else [model.layers[n - 1] for n in layers]
        return [
            weights for module in (*modules, model.heads[head]) for weights in module.parameters()
        ]

    rate, main_parameters = task.tuning.learning_rate, parameters(MAIN, task.trainable_layers)
    assert rate
    objectives = [_build_objective(model, task.examples, MAIN, main_parameters, rate, task.tuning)]
    if task.auxiliary:
        all_parameters = parameters(_AUXILIARY, None)
        objectives.append(
            _build_objective(
                model, task.auxiliary, _AUXILIARY, all_parameters, rate / 2, task.tuning
            )
        )
    return objectives


def _build_objective(
    model: Classifier,
    examples: LabelledData,
    head: str,
    parameters: list[nn.Parameter],
    rate: float,
    tuning: Tuning,
) -> TuningTask:
    batches = partial(examples.batches, tuning.batch_size)
    return TuningTask(batches, partial(_compute_losses, model, examples, head), parameters, rate)


def _compute_losses(model: Classifier, examples: LabelledData, head: str, rows: Rows) -> Tensor:
    wanted = torch.tensor(examples.labels[rows], device=model.device)
    return F.cross_entropy(
        model(examples.select_inputs(rows), head).float(), wanted, reduction="none"
    )


def _measure_accuracies(model: Classifier, task: NoisyTask, seed: int) -> list[float]:
    """Return the accuracy on the noisy examples' flipped labels, and on as many clean examples."""
    groups = [task.examples.take(rows) for rows in (task.noisy, task.split_clean(seed)[0])]
    return [
        np.mean(model.predict(group.inputs).argmax(1).numpy() == group.labels) for group in groups
    ]


def _measure_gradient_norms(model: Classifier, task: NoisyTask, seed: int) -> Tensor:
    """Return each layer's L1 norm of the noisy examples' mean gradient minus the clean ones'."""
    model.eval().zero_grad()
    model.layers.requires_grad_(True)
    for sign, rows in (-1, task.noisy), (1, task.split_clean(seed)[0]):
        for batch in np.array_split(rows, -(-len(rows) // task.tuning.batch_size)):
            (sign * _compute_losses(model, task.examples, MAIN, batch).sum() / len(rows)).backward()
    gradients = (
        [p.grad for p in layer.parameters() if p.grad is not None] for layer in model.layers
    )
    return torch.stack([nn.utils.get_total_norm(of_layer, 1.0) for of_layer in gradients]).cpu()
