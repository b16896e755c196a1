"""Probing classifiers, which test what can be predicted from a model's hidden vectors."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.linalg import orth
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from torch import Tensor, nn
from torch.nn import functional as F

from memcart.studies.noise import Labels

Vectors = NDArray[np.floating]

_WIDTH, _BATCH, _RATE = 128, 32, 2e-4
_EPOCHS, _EARLIEST = 100, 27


def split_three_ways(groups: NDArray[np.bool_], random: np.random.Generator) -> list[Labels]:
    """Split each group into 70% training, 10% validation and 20% test, and return the indices."""
    parts = [
        np.split(members, [int(0.7 * len(members)), int(0.8 * len(members))])
        for members in (random.permutation(np.flatnonzero(groups == g)) for g in np.unique(groups))
    ]
    return [np.concatenate(by_group) for by_group in zip(*parts, strict=True)]


def macro_f1(wanted: Labels, predicted: Labels) -> float:
    return float(f1_score(wanted, predicted, average="macro"))


def train_probe(
    vectors: Tensor, labels: Labels, parts: list[Labels], class_weights: list[float] | None = None
) -> Labels:
    """Train a probe with two hidden layers, and return its predictions for the test split.

    `parts` holds the training, validation and test indices. The predictions are those of the epoch,
    from `_EARLIEST` on, with the best macro-F1 on the validation split.
    """
    (train, validation, test), device = parts, vectors.device
    probe = nn.Sequential(
        nn.Dropout(0.1),
        nn.Linear(vectors.shape[1], _WIDTH),
        nn.GELU(),
        nn.Linear(_WIDTH, _WIDTH),
        nn.GELU(),
        nn.Linear(_WIDTH, int(labels.max()) + 1),
    ).to(device)
    optimiser = torch.optim.AdamW(probe.parameters(), _RATE, fused=True)
    wanted = torch.tensor(labels, device=device)
    weights = torch.tensor(class_weights, device=device) if class_weights else None

    @torch.no_grad()
    def predict(rows: Labels) -> Labels:
        return np.asarray(probe.eval()(vectors[rows]).argmax(1).cpu())

    best, predicted = -1.0, predict(test)
    for epoch in range(1, _EPOCHS + 1):
        probe.train()
        for rows in torch.tensor(train)[torch.randperm(len(train))].split(_BATCH):
            optimiser.zero_grad()
            F.cross_entropy(probe(vectors[rows]), wanted[rows], weights).backward()
            optimiser.step()
        if (
            epoch >= _EARLIEST
            and (score := macro_f1(labels[validation], predict(validation))) > best
        ):
            best, predicted = score, predict(test)
    return predicted


@dataclass(frozen=True)
class LinearProbe:
    """A logistic regression for the labels 0 and 1, weighted equally however rare one is."""

    weights: Vectors
    bias: float

    @classmethod
    def fit(cls, vectors: Vectors, labels: Labels) -> Self:
        """Fit the probe on standardised vectors.

        All dimensions share one scale, so that the weights lie in the span of the vectors.
        """
        mean = vectors.mean(0)
        scale = float((vectors - mean).std()) or 1
        regression = LogisticRegression(class_weight="balanced")
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            regression.fit((vectors - mean) / scale, labels)
        weights = regression.coef_[0] / scale
        return cls(weights, float(regression.intercept_[0] - mean @ weights))

    def predict(self, vectors: Vectors) -> Labels:
        return np.asarray(vectors @ self.weights + self.bias > 0, np.int64)


def find_inlp_directions(vectors: Vectors, labels: Labels, count: int) -> Vectors:
    """Return up to `count` directions that predict the labels, as orthonormal columns.

    The method is iterative null-space projection (INLP; Ravfogel et al., 2020). It returns fewer
    directions if nothing is left that separates the labels.
    """
    basis = np.empty((vectors.shape[1], 0), vectors.dtype)
    for _ in range(count):
        weights = LinearProbe.fit(project_out(vectors, basis), labels).weights
        if not weights.any():
            break
        basis = orth(np.column_stack([basis, weights / np.linalg.norm(weights)]))
    return basis


def project_out(vectors: Vectors, basis: Vectors) -> Vectors:
    return np.asarray(vectors - vectors @ basis @ basis.T)
