"""ProtoBERT: a unit gets the label whose mean vector is nearest."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from memcart.models.pretrained.classifier import MAIN, Classifier, Input
from memcart.models.pretrained.hub import Base
from memcart.models.pretrained.recipe import Tuning
from memcart.models.pretrained.tuning import Lesson, Rows, Tuner
from memcart.models.pretrained.weights import trainable
from memcart.studies.lab import Arrays, Desk
from memcart.studies.labelled import OUTSIDE, Examples
from memcart.studies.phases.spans import holding

_WIDTH, _PARTS = 300, 4
_RARE_SUPPORT, _MOST_RARE = 10, 25
_FIRST_OUTSIDE_LOGIT, _ABSENT_LOGIT = -4.0, -400.0


@dataclass(frozen=True)
class Episodes:
    minority: str
    steps: int
    support: int
    """Sentences without the rare class."""
    rate: float

    def draw(self, examples: Examples, random: np.random.Generator) -> tuple[Rows, Rows]:
        """A support set and a query set, which share no sentence."""
        has = holding(examples, self.minority)
        rare, others = (random.permutation(np.flatnonzero(own)) for own in (has, ~has))
        few, many = min(_RARE_SUPPORT, len(rare) // 2), min(self.support, len(others) - 1)
        support = np.append(rare[:few], others[:many])
        return support, np.append(rare[few:_MOST_RARE], others[many : many + 2 * few])


class Prototypes(nn.Module):
    def __init__(self, base: Base, train: Examples) -> None:
        super().__init__()
        self.encoder, self._classes = Classifier(base, {MAIN: _WIDTH}), len(train.classes)
        self.outside = nn.Parameter(torch.tensor(_FIRST_OUTSIDE_LOGIT))
        self._outside = train.classes.index(OUTSIDE) if train.is_tagged else -1

    @torch.no_grad()
    def scale_to(self, inputs: Sequence[Input]) -> None:
        """Start with distances as large as the outside's logit, or few steps would go on that."""
        spread = self.encoder.on_top(self.encoder.all_vectors(inputs)).var(0).sum()
        self.encoder.heads[MAIN].get_parameter("weight").mul_((-self.outside / spread).sqrt())

    def forward(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        """The words outside entities have too little in common for a prototype."""
        members = F.one_hot(labels, self._classes).T.float()
        counts = members.sum(1)
        means = members @ support.float() / counts.clamp(1)[:, None]
        logits = -torch.cdist(query.float(), means).square()
        is_outside = torch.arange(self._classes, device=labels.device) == self._outside
        return torch.where(is_outside, self.outside, logits.masked_fill(counts == 0, _ABSENT_LOGIT))


def learn_prototypes(
    desk: Desk, base: Base, train: Examples, validation: Examples, episodes: Episodes
) -> Arrays:
    """Predictions, by prototypes of the whole training set."""
    model = Prototypes(base, train).to(desk.device)
    labels, encoder = torch.tensor(train.labels, device=desk.device), model.encoder
    lengths = train.lengths
    first_support = episodes.draw(train, np.random.default_rng(0))[0]
    model.scale_to(train.inputs_of(first_support))

    def batches(random: np.random.Generator) -> list[Rows]:
        drawn = (episodes.draw(train, random) for _ in range(episodes.steps))
        return [np.concatenate([own[lengths[own].argsort()] for own in both]) for both in drawn]

    def embedded(rows: Rows) -> Tensor:
        """In parts, since sentences of like length need little padding."""
        parts = np.array_split(rows, min(len(rows), _PARTS))
        return torch.cat([encoder(train.inputs_of(own)) for own in parts])

    def losses(rows: Rows) -> Tensor:
        support, query = np.split(rows, [len(first_support)])
        known, asked = (embedded(own) for own in (support, query))
        logits = model(known, labels[train.units(support)], asked)
        return F.cross_entropy(logits, labels[train.units(query)], reduction="none")

    lesson = Lesson(batches, losses, trainable(model), episodes.rate, is_divisible=False)
    Tuner(model, [lesson], Tuning(epochs=1), desk.training).run()
    with torch.no_grad():
        own, held_out = (encoder.on_top(encoder.all_vectors(e.inputs)) for e in (train, validation))
        vectors = {"predicted": own, "validation": held_out}
        return {name: model(own, labels, some).argmax(1) for name, some in vectors.items()}
