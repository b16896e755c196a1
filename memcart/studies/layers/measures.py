"""From what the models show to weights and events. Layers are numbered from 1."""

from collections.abc import Collection, Sequence
from itertools import permutations

import numpy as np
import polars as pl
from numpy.typing import NDArray

from memcart.studies.noise import Labels

Values = NDArray[np.float64]

NOISY, CLEAN_GIVEN, CLEAN_TRUE = "flipped", "clean, of the given label", "clean, of the true label"


def windows_of(depth: int) -> list[range]:
    """The last is the whole model."""
    sizes = range(1, depth + 1)
    return [range(first, first + size) for size in sizes for first in range(1, depth - size + 2)]


def by_size_and_layer(windows: Sequence[range], errors: Values) -> pl.DataFrame:
    """The mean `error` of the windows of each `size` that hold each `layer`."""
    rows = [(len(own), n, error) for own, error in zip(windows, errors, strict=True) for n in own]
    table = pl.DataFrame(rows, ["size", "layer", "error"], orient="row")
    return table.group_by("size", "layer").mean().sort("size", "layer")


def window_weights(table: pl.DataFrame) -> Values:
    return table.group_by("layer").agg(pl.mean("error")).sort("layer")["error"].to_numpy().clip(0)


def retraining_errors(accuracies: Values) -> Values:
    """The last accuracy is that of retraining all layers. If that forgets nothing, none counts."""
    floor = accuracies[-1]
    return 1 - (accuracies - floor) / (1 - floor) if floor < 1 else np.zeros(len(accuracies))


def probing_weights(f1: Values, frozen_f1: float) -> Values:
    return np.diff(f1, prepend=frozen_f1).clip(0)


def as_shares(weights: Values) -> Values:
    return weights / (weights.sum() or 1)


def centre_of_gravity(weights: Values) -> float | None:
    return (
        float(weights @ np.arange(1, len(weights) + 1) / weights.sum()) if weights.any() else None
    )


def accuracy_at(k: int, weights: Values, known: Collection[int]) -> float:
    """The share of the top `k` layers that are `known`. Tied layers share their places."""
    above, level = ((op(weights[None], weights[:, None])).sum(1) for op in (np.greater, np.equal))
    in_top = ((k - above) / level).clip(0, 1)
    return float(sum(in_top[layer - 1] for layer in known) / k)


def centroid_positions(vectors: NDArray[np.float32], given: Labels, true: Labels) -> pl.DataFrame:
    """By `layer` and `group`, from 0 at the given label's centroid to 1 at the true label's."""
    is_clean, rows = given == true, []
    clean = {label: is_clean & (true == label) for label in np.unique(true[is_clean])}
    for layer in range(1, vectors.shape[1]):
        own = vectors[:, layer].astype(np.float64)
        centres = {label: own[members].mean(0) for label, members in clean.items()}
        groups: dict[str, list[Values]] = {CLEAN_TRUE: [], CLEAN_GIVEN: [], NOISY: []}
        for a, b in permutations(clean, 2):
            axis = centres[b] - centres[a]
            members = clean[b], clean[a], (true == b) & (given == a)
            for positions, some in zip(groups.values(), members, strict=True):
                positions.append((own[some] - centres[a]) @ axis / (axis @ axis))
        for group, positions in groups.items():
            pooled = np.concatenate(positions)
            rows.append((layer, group, pooled.mean(), *np.quantile(pooled, [0.125, 0.875])))
    return pl.DataFrame(rows, ["layer", "group", "mean", "low", "high"], orient="row")


def crossing(positions: pl.DataFrame) -> int | None:
    """The last layer at which the flipped examples pass the middle, towards their given label."""
    is_below = positions.filter(group=NOISY)["mean"].to_numpy() < 0.5
    layers = np.flatnonzero(is_below & ~np.append(False, is_below[:-1])) + 1
    return int(layers[-1]) if len(layers) else None


def initiation(positions: pl.DataFrame) -> int | None:
    """The first layer from which the two clean groups stay apart."""
    given, true = positions.filter(group=CLEAN_GIVEN), positions.filter(group=CLEAN_TRUE)
    are_apart = (given["high"] < true["low"]).to_numpy()
    return _first(np.logical_and.accumulate(are_apart[::-1])[::-1])


def probed_memorisation(given_f1: Values, true_f1: Values) -> int | None:
    return _first(given_f1 > true_f1 + 0.1)


def probed_initiation(f1: Values, classes: int) -> int | None:
    chance = 1 / classes
    return _first(f1 >= chance + 0.9 * (f1.max() - chance)) if f1.max() > chance else None


def _first(holds: NDArray[np.bool_]) -> int | None:
    return int(holds.argmax()) + 1 if holds.any() else None
