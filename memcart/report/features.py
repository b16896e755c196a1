"""Figures of features or signals: their correlations, and the map coloured by each one."""

from math import ceil

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from memcart.maps import SCORES
from memcart.report.figure import sample_pairs, set_up_small_map
from memcart.report.style import INK, MUTED, new_figure

_PANELS_PER_ROW = 4


def draw_correlations(table: pl.DataFrame, title: str) -> Figure:
    """Draw a heat map of each feature's correlation with each score, sorted by that with CM.

    `table` has the column `name` and a column for each score.
    """
    table = table.sort("cm", descending=True, nulls_last=True)
    values = table.select(SCORES).to_numpy()
    figure = new_figure((5.6, 0.9 + 0.28 * len(table)), title)
    axes = figure.add_subplot()
    axes.imshow(values, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto")
    for (row, column), value in np.ndenumerate(values):
        text = "none" if np.isnan(value) else f"{value:z.2f}".replace("-", "\N{MINUS SIGN}")
        colour = MUTED if np.isnan(value) else "white" if abs(value) > 0.55 else INK
        axes.text(column, row, text, ha="center", va="center", size=9, color=colour)
    axes.set_xticks(range(len(SCORES)), [score.upper() for score in SCORES], weight="bold")
    axes.set_yticks(range(len(table)), table["name"].to_list(), size=9)
    axes.tick_params(length=0, labelcolor=INK, labeltop=True, labelbottom=False)
    axes.set_frame_on(False)
    return figure


def draw_by_feature(pairs: pl.DataFrame, title: str) -> Figure:
    """Draw a small map coloured by each column of `pairs` except `line`, `tm` and `gs`."""
    pairs = sample_pairs(pairs)
    features = pairs.drop("line", "tm", "gs")
    rows = ceil(features.width / _PANELS_PER_ROW)
    figure = new_figure((2.7 * _PANELS_PER_ROW, 2.7 * rows), title)
    for index, feature in enumerate(features):
        axes = figure.add_subplot(rows, _PANELS_PER_ROW, index + 1)
        set_up_small_map(
            axes,
            feature.name,
            index % _PANELS_PER_ROW == 0,
            index >= features.width - _PANELS_PER_ROW,
        )
        _draw_feature(axes, pairs.select("tm", "gs", value=feature).drop_nulls())
    return figure


def _draw_feature(axes: Axes, pairs: pl.DataFrame) -> None:
    """Draw one panel and its colour bar, from the columns `tm`, `gs` and `value`."""
    if pairs.is_empty():
        axes.text(0.06, 0.9, "not computed", color=MUTED, size=9)
        return
    tm, gs, values = pairs.to_numpy().T
    low, high = np.quantile(values, [0.02, 0.98])
    if low == high:  # This happens for a rare feature, such as digits.
        low, high = values.min(), max(values.max(), values.min() + 1e-3)
    size = float(np.clip(12_000 / len(tm), 1.5, 10))
    axes.scatter(tm, gs, size, values, vmin=low, vmax=high, linewidths=0)
    # Matplotlib's colour bar would be another set of axes, which doubles the time to draw a panel.
    axes.imshow([np.arange(256)], extent=(0.1, 0.5, 0.9, 0.93), transform=axes.transAxes)
    for x, end in (0.1, low), (0.5, high):
        text = f"{end:z.3g}" if abs(end) < 1000 else f"{end:,.0f}"
        axes.text(x, 0.84, text, transform=axes.transAxes, size=8, color=MUTED, ha="center")
