"""The figures of the layers study, each of which shows means over the runs."""

from collections.abc import Mapping

import polars as pl
from matplotlib.figure import Figure

from memcart.report.charts import create_panels, draw_bars, draw_heat, draw_lines
from memcart.report.style import DASHED


def draw_weights(weights: pl.DataFrame, windows: pl.DataFrame, title: str) -> Figure:
    """Draw each method's layer weights, and heat maps of the swapping and retraining errors."""
    figure, (first, *others) = create_panels(title, 1, 3)
    draw_lines(first, weights, "layer", "weight", "method", "Each layer's share of the weight")
    first.axhline(1 / weights["layer"].n_unique(), **DASHED)
    first.set_ylim(0)
    for axes, errors in zip(others, windows.partition_by("method"), strict=True):
        heading = f"{errors['method'][0].capitalize()}: share of flipped labels lost"
        draw_heat(
            axes,
            errors.rename({"size": "layers in the window"}),
            "layer",
            "layers in the window",
            "error",
            heading,
        )
    return figure


def draw_depths(centroids: pl.DataFrame, probes: pl.DataFrame, title: str) -> Figure:
    """Draw the examples' positions between class centroids, and the probes' F1, by layer."""
    figure, (left, right) = create_panels(title, 1, 2, width=5.2)
    positions = centroids.rename({"mean": "position"})
    draw_lines(
        left, positions, "layer", "position", "group", "Between centroids: mean, central 75%"
    )
    left.axhline(0.5, **DASHED)
    left.set_ylabel("From the given label (0) to the true one (1)")
    draw_lines(right, probes.rename({"f1": "F1"}), "layer", "F1", "probe", "What a probe can tell")
    right.set_ylim(0, 1.02)
    return figure


def draw_control(weights: pl.DataFrame, known: Mapping[str, tuple[int, ...]], model: str) -> Figure:
    """Draw each method's layer weights in each control, with the known layers highlighted."""
    methods = weights["method"].unique(maintain_order=True)
    title = f"The control on {model}: only the red layers could memorise"
    figure, grid = create_panels(title, len(known), len(methods), width=2.8, height=2.1)
    cells = ((setting, method) for setting in known for method in methods)
    for axes, (setting, method) in zip(grid, cells, strict=True):
        cell_weights = weights.filter(setting=setting, method=method)
        draw_bars(axes, cell_weights, "layer", "weight", known[setting], method.capitalize())
        axes.set_ylim(0, max(0.5, axes.get_ylim()[1]))
    return figure
