"""The jobs of the phases study: fine-tuning with a record of every epoch, and ProtoBERT.

ProtoBERT gives a unit the label whose prototype, or mean vector, is nearest.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from memcart.models.pretrained.classifier import MAIN, Classifier, Input
from memcart.models.pretrained.hub import ModelSource
from memcart.models.pretrained.recipe import Tuning
from memcart.models.pretrained.tuning import Rows, Tuner, TuningTask
from memcart.models.pretrained.weights import trainable_parameters
from memcart.studies.context import Arrays, JobContext
from memcart.studies.labelled import OUTSIDE, LabelledData
from memcart.studies.phases.spans import mask_sentences_with

_WIDTH, _PARTS = 300, 4
_RARE_SUPPORT, _MOST_RARE = 10, 25
_FIRST_OUTSIDE_LOGIT, _ABSENT_LOGIT = -4.0, -400.0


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


@dataclass(frozen=True)
class Episodes:
    """The settings of ProtoBERT's training, in which each update is on one random episode."""

    minority: str
    steps: int
    support: int
    """The number of sentences without the rare class in each support set."""
    rate: float

    def draw(self, examples: LabelledData, random: np.random.Generator) -> tuple[Rows, Rows]:
        """Draw the rows of a support set and a query set, which share no sentence."""
        has_minority = mask_sentences_with(examples, self.minority)
        rare, others = (
            random.permutation(np.flatnonzero(mask)) for mask in (has_minority, ~has_minority)
        )
        few, many = min(_RARE_SUPPORT, len(rare) // 2), min(self.support, len(others) - 1)
        support = np.append(rare[:few], others[:many])
        return support, np.append(rare[few:_MOST_RARE], others[many : many + 2 * few])


class Prototypes(nn.Module):
    """The ProtoBERT model: an encoder with a projection, and a learnt logit for the tag O."""

    def __init__(self, base: ModelSource, train: LabelledData) -> None:
        super().__init__()
        self.encoder, self._classes = Classifier(base, {MAIN: _WIDTH}), len(train.classes)
        self.outside = nn.Parameter(torch.tensor(_FIRST_OUTSIDE_LOGIT))
        self._outside = train.classes.index(OUTSIDE) if train.is_tagged else -1

    @torch.no_grad()
    def scale_to(self, inputs: Sequence[Input]) -> None:
        """Scale the projection so that squared distances start as large as the logit of the tag O.

        Otherwise, a short training would spend its few steps on matching the two scales.
        """
        spread = self.encoder.on_top(self.encoder.all_vectors(inputs)).var(0).sum()
        self.encoder.heads[MAIN].get_parameter("weight").mul_((-self.outside / spread).sqrt())

    def forward(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        """Return each query's logits: its negative squared distances to the class prototypes.

        Words outside entities have too little in common for a prototype, so their tag has a single
        learnt logit instead.
        """
        members = F.one_hot(labels, self._classes).T.float()
        counts = members.sum(1)
        means = members @ support.float() / counts.clamp(1)[:, None]
        logits = -torch.cdist(query.float(), means).square()
        is_outside = torch.arange(self._classes, device=labels.device) == self._outside
        return torch.where(is_outside, self.outside, logits.masked_fill(counts == 0, _ABSENT_LOGIT))


def learn_prototypes(
    context: JobContext,
    base: ModelSource,
    train: LabelledData,
    validation: LabelledData,
    episodes: Episodes,
) -> Arrays:
    """Train ProtoBERT, and return its predictions for the training and validation units.

    The predictions use prototypes of the whole training set.
    """
    model = Prototypes(base, train).to(context.device)
    labels, encoder = torch.tensor(train.labels, device=context.device), model.encoder
    lengths = train.lengths
    first_support = episodes.draw(train, np.random.default_rng(0))[0]
    model.scale_to(train.select_inputs(first_support))

    def batches(random: np.random.Generator) -> list[Rows]:
        drawn = (episodes.draw(train, random) for _ in range(episodes.steps))
        return [
            np.concatenate([rows[lengths[rows].argsort()] for rows in episode]) for episode in drawn
        ]

    def embed(rows: Rows) -> Tensor:
        """Encode the sentences in several parts, since similar lengths need little padding."""
        parts = np.array_split(rows, min(len(rows), _PARTS))
        return torch.cat([encoder(train.select_inputs(part)) for part in parts])

    def losses(rows: Rows) -> Tensor:
        support, query = np.split(rows, [len(first_support)])
        support_vectors, query_vectors = (embed(part) for part in (support, query))
        logits = model(support_vectors, labels[train.units(support)], query_vectors)
        return F.cross_entropy(logits, labels[train.units(query)], reduction="none")

    objective = TuningTask(
        batches, losses, trainable_parameters(model), episodes.rate, is_divisible=False
    )
    Tuner(model, [objective], Tuning(epochs=1), context.training).run()
    with torch.no_grad():
        train_vectors, held_out = (
            encoder.on_top(encoder.all_vectors(e.inputs)) for e in (train, validation)
        )
        vectors = {"predicted": train_vectors, "validation": held_out}
        return {
            name: model(train_vectors, labels, queries).argmax(1)
            for name, queries in vectors.items()
        }
