"""The job that trains one Tree-LSTM, with or without a teacher model."""

from dataclasses import dataclass
from math import ceil

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from memcart.models.pretrained.recipe import Tuning
from memcart.models.pretrained.tuning import Rows, Tuner, TuningTask
from memcart.models.pretrained.weights import trainable_parameters
from memcart.studies.bottleneck.network import Bottleneck, TreeLstm
from memcart.studies.bottleneck.trees import Forest, TreeBatch
from memcart.studies.context import Arrays, JobContext, Result

CLASSES = 5

_LEARNT_EMBEDDING, _TREES_AT_ONCE = 150, 256


@dataclass(frozen=True)
class TreeTask:
    """The trees and training settings of the arithmetic or sentiment task, with its losses."""

    forest: Forest
    tuning: Tuning
    words: Result | None = None
    """The job result with the frozen word `vectors`, or None for arithmetic, which learns them."""

    @property
    def is_sentiment(self) -> bool:
        return self.words is not None

    def network(self, bottleneck: Bottleneck) -> TreeLstm:
        """Build an untrained Tree-LSTM for this task, with the given bottleneck."""
        if self.words is None:
            tokens = int(self.forest.tokens.max()) + 1
            return TreeLstm(nn.Embedding(tokens, _LEARNT_EMBEDDING), bottleneck, 1)
        frozen = nn.Embedding.from_pretrained(torch.tensor(self.words["vectors"]))
        return TreeLstm(frozen, bottleneck, CLASSES)

    def losses(self, model: TreeLstm, states: Tensor, batch: TreeBatch) -> Tensor:
        """Return the loss of each labelled node: all nodes for sentiment, roots for arithmetic."""
        nodes = slice(None) if self.is_sentiment else batch.roots
        outputs = model.predict(model.represent(states[nodes]))
        labels = torch.as_tensor(batch.labels[nodes], device=states.device)
        if self.is_sentiment:
            return F.cross_entropy(outputs, labels.long(), reduction="none")
        return (outputs[:, 0] - labels).square()

    def distances(self, first: Tensor, second: Tensor) -> Tensor:
        """Return the distance between each student representation and the teacher's.

        This is the cosine distance for sentiment, and the mean squared error for arithmetic.
        """
        if self.is_sentiment:
            return 1 - F.cosine_similarity(first, second)
        return (first - second).square().mean(1)


def train(
    context: JobContext, task: TreeTask, bottleneck: Bottleneck, rows: Rows, teacher: Result | None
) -> Arrays:
    """Train a Tree-LSTM on the trees at `rows`.

    With a `teacher`, the model uses the teacher's frozen output layer, and the loss includes the
    distance to the teacher's representations. The result holds the output layer's parameters, and
    the arrays of `_encode_all_trees` for all trees, including those outside `rows`.
    """
    model, tuning = task.network(bottleneck).to(context.device), task.tuning
    if teacher:
        model.output.load_state_dict({k: torch.tensor(teacher[k]) for k in ("weight", "bias")})
        model.output.requires_grad_(False)
        targets = torch.tensor(teacher["representations"], device=context.device)
    per_epoch, journal = ceil(len(rows) / tuning.batch_size), {"updates": torch.tensor(0)}

    def losses(some: Rows) -> Tensor:
        batch = task.forest.batch(some)
        states, information = model(batch, is_noisy=True)
        beta = bottleneck.beta * int(journal["updates"]) / (per_epoch * tuning.epochs)
        journal["updates"] += 1
        node_losses: Tensor = task.losses(model, states, batch) + beta * information
        if not teacher:
            return node_losses
        clean_states = model(batch).states if bottleneck.dropout or bottleneck.beta else states
        return (
            node_losses
            + task.distances(model.represent(clean_states[batch.roots]), targets[some]).mean()
        )

    def batches(random: np.random.Generator) -> list[Rows]:
        return np.array_split(random.permutation(rows), per_epoch)

    assert tuning.learning_rate
    objective = TuningTask(
        batches, losses, trainable_parameters(model), tuning.learning_rate, is_divisible=False
    )
    Tuner(model, [objective], tuning, context.training, journal).run()
    return _encode_all_trees(model, task) | model.output.state_dict()


@torch.no_grad()
def _encode_all_trees(model: TreeLstm, task: TreeTask) -> dict[str, Tensor]:
    """Return the root representation, predicted label and score of every tree.

    The score is the likelihood of the root's label, so it lies between 0 and 1 as on any
    memorisation map. For arithmetic, the likelihood is exp(-error² / 2).
    """
    count = len(task.forest.starts) - 1
    parts = np.array_split(np.arange(count), ceil(count / _TREES_AT_ONCE))
    roots = [model(batch).states[batch.roots] for batch in map(task.forest.batch, parts)]
    representations = model.represent(torch.cat(roots))
    outputs = model.predict(representations).cpu()
    labels = torch.tensor(task.forest.labels[task.forest.starts[1:] - 1])
    if task.is_sentiment:
        predicted, scores = outputs.argmax(1), outputs.softmax(1)[range(count), labels.long()]
    else:
        predicted, scores = outputs[:, 0], (-(outputs[:, 0] - labels).square() / 2).exp()
    return {"representations": representations, "predicted": predicted, "scores": scores}
