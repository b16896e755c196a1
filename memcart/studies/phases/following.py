"""The fine-tuning job, which records the prediction and the loss of each unit in each epoch."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from memcart.models.pretrained.classifier import MAIN, Classifier
from memcart.models.pretrained.hub import ModelSource
from memcart.models.pretrained.recipe import Tuning
from memcart.models.pretrained.tuning import Rows, Tuner, TuningTask
from memcart.models.pretrained.weights import trainable_parameters
from memcart.studies.context import Arrays, JobContext
from memcart.studies.labelled import LabelledData


def follow(
    context: JobContext,
    base: ModelSource,
    train: LabelledData,
    validation: LabelledData,
    tuning: Tuning,
) -> Arrays:
    """Fine-tune a classifier, and return arrays with a row per epoch and a column per unit.

    `right` says whether a unit was predicted correctly in its own training batch. `losses`,
    `predicted` and `validation` are measured after the epoch, without dropout.
    """
    model = Classifier(base, {MAIN: len(train.classes)}).to(context.device)
    labels, shape = torch.tensor(train.labels), (tuning.epochs, len(train.labels))
    journal = {
        "epochs": torch.tensor(0),
        "right": torch.zeros(shape, dtype=torch.bool),
        "losses": torch.zeros(shape),
        "predicted": torch.zeros(shape, dtype=torch.int32),
        "validation": torch.zeros(tuning.epochs, len(validation.labels), dtype=torch.int32),
    }

    def losses(rows: Rows) -> Tensor:
        units, logits = train.units(rows), model(train.select_inputs(rows)).float()
        journal["right"][journal["epochs"], units] = logits.argmax(1).cpu() == labels[units]
        return F.cross_entropy(logits, labels[units].to(context.device), reduction="none")

    def after_epoch(epoch: int) -> None:
        log_probs = model.predict(train.inputs)
        journal["losses"][epoch - 1] = F.nll_loss(log_probs, labels, reduction="none")
        journal["predicted"][epoch - 1] = log_probs.argmax(1)
        journal["validation"][epoch - 1] = model.predict(validation.inputs).argmax(1)
        journal["epochs"] += 1

    assert tuning.learning_rate
    batches = partial(train.batches, tuning.batch_size)
    objective = TuningTask(batches, losses, trainable_parameters(model), tuning.learning_rate)
    Tuner(model, [objective], tuning, context.training, journal, after_epoch).run()
    return journal
