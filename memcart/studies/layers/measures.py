"""The layer weights and the events that are computed from the jobs' results.

An event is the layer at which something first or last happens. Layers are numbered from 1.
"""

from collections.abc import Collection, Sequence
from itertools import permutations

import numpy as np
import polars as pl
from numpy.typing import NDArray

from memcart.studies.noise import Labels

Values = NDArray[np.float64]

NOISY, CLEAN_GIVEN, CLEAN_TRUE = "flipped", "clean, of the given label", "clean, of the true label"


def list_windows(depth: int) -> list[range]:
    """Return all ranges of adjacent layers, shortest first, so that the last is the whole model."""
    sizes = range(1, depth + 1)
    return [range(first, first + size) for size in sizes for first in range(1, depth - size + 2)]


def average_by_size_and_layer(windows: Sequence[range], errors: Values) -> pl.DataFrame:
    """Return the mean `error` of the windows of each `size` that contain each `layer`."""
    rows = [
        (len(window), n, error)
        for window, error in zip(windows, errors, strict=True)
        for n in window
    ]
    table = pl.DataFrame(rows, ["size", "layer", "error"], orient="row")
    return table.group_by("size", "layer").mean().sort("size", "layer")


def window_weights(table: pl.DataFrame) -> Values:
    """Return each layer's mean error over all window sizes, with negative means set to 0."""
    return table.group_by("layer").agg(pl.mean("error")).sort("layer")["error"].to_numpy().clip(0)


def retraining_errors(accuracies: Values) -> Values:
    """Convert accuracies on flipped labels to errors, scaled so that the last error is 1.

    The last accuracy is that after retraining all layers. If that forgets no flipped label, all
    errors are 0.
    """
    floor = accuracies[-1]
    return 1 - (accuracies - floor) / (1 - floor) if floor < 1 else np.zeros(len(accuracies))


def probing_weights(f1: Values, frozen_f1: float) -> Values:
    """Return each layer's gain in probe F1 over the layer below, with losses set to 0.

    The first layer is compared with `frozen_f1`.
    """
    return np.diff(f1, prepend=frozen_f1).clip(0)


def normalise(weights: Values) -> Values:
    return weights / (weights.sum() or 1)


def centre_of_gravity(weights: Values) -> float | None:
    """Return the weighted mean of the layer numbers, or None if all weights are 0."""
    return (
        float(weights @ np.arange(1, len(weights) + 1) / weights.sum()) if weights.any() else None
    )


def accuracy_at(k: int, weights: Values, known: Collection[int]) -> float:
    """Return the share of the `k` layers with the highest weights that are in `known`.

    Tied layers share their ranks equally.
    """
    above, level = ((op(weights[None], weights[:, None])).sum(1) for op in (np.greater, np.equal))
    in_top = ((k - above) / level).clip(0, 1)
    return float(sum(in_top[layer - 1] for layer in known) / k)


def centroid_positions(vectors: NDArray[np.float32], given: Labels, true: Labels) -> pl.DataFrame:
    """Project the examples on the lines between class centroids, and summarise their positions.

    A position is 0 at the centroid of the given label, and 1 at that of the true label. For each
    `layer` and `group`, the table has the `mean` and the bounds `low` and `high` of the central
    75%.
    """
    is_clean, rows = given == true, []
    clean = {label: is_clean & (true == label) for label in np.unique(true[is_clean])}
    for layer in range(1, vectors.shape[1]):
        layer_vectors = vectors[:, layer].astype(np.float64)
        centres = {label: layer_vectors[members].mean(0) for label, members in clean.items()}
        groups: dict[str, list[Values]] = {CLEAN_TRUE: [], CLEAN_GIVEN: [], NOISY: []}
        for a, b in permutations(clean, 2):
            axis = centres[b] - centres[a]
            members = clean[b], clean[a], (true == b) & (given == a)
            for positions, mask in zip(groups.values(), members, strict=True):
                positions.append((layer_vectors[mask] - centres[a]) @ axis / (axis @ axis))
        for group, positions in groups.items():
            pooled = np.concatenate(positions)
            rows.append((layer, group, pooled.mean(), *np.quantile(pooled, [0.125, 0.875])))
    return pl.DataFrame(rows, ["layer", "group", "mean", "low", "high"], orient="row")


def find_crossing(positions: pl.DataFrame) -> int | None:
    """Return the last layer at which flipped examples cross the midpoint to their given label."""
    is_below = positions.filter(group=NOISY)["mean"].to_numpy() < 0.5
    layers = np.flatnonzero(is_below & ~np.append(False, is_below[:-1])) + 1
    return int(layers[-1]) if len(layers) else None


def find_initiation(positions: pl.DataFrame) -> int | None:
    """Return the first layer from which the two clean groups' central 75% no longer overlap."""
    given, true = positions.filter(group=CLEAN_GIVEN), positions.filter(group=CLEAN_TRUE)
    are_apart = (given["high"] < true["low"]).to_numpy()
    return _first(np.logical_and.accumulate(are_apart[::-1])[::-1])


def find_memorisation_by_probe(given_f1: Values, true_f1: Values) -> int | None:
    """Return the first layer at which F1 is over 0.1 higher for given labels than for true ones."""
    return _first(given_f1 > true_f1 + 0.1)


def find_initiation_by_probe(f1: Values, classes: int) -> int | None:
    """Return the first layer at which F1 has risen 90% of the way from chance to its maximum."""
    chance = 1 / classes
    return _first(f1 >= chance + 0.9 * (f1.max() - chance)) if f1.max() > chance else None


def _first(holds: NDArray[np.bool_]) -> int | None:
    return int(holds.argmax()) + 1 if holds.any() else None
