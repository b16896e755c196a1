"""Figures of how a change to the training affects the models."""

from math import ceil

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from memcart.formatting import printable
from memcart.report.figure import set_up_small_map
from memcart.report.style import ACCENT, DASHED, INK, MUTED, new_figure, style_axes

MEASURES = {
    "bleu": "BLEU",
    "chrf": "chrF",
    "comet": "COMET",
    "log_probability": "Log-probability",
    "insertion": "Hallucination on insertion, %",
    "replication": "Replication, %",
    "extraction": "Extractive memorisation, %",
    "secondary": "Extraction of teacher outputs, %",
    "natural": "Natural hallucination, %",
    "oscillation": "Oscillation, %",
}

_PANELS_PER_ROW, _CELLS = 5, 20
_MIN_AXIS_LIMIT = 0.005


def draw_contrasts(table: pl.DataFrame, title: str) -> Figure:
    """Draw one panel for each measure, with the difference that each arm makes.

    For each `measure` and `arm`, `table` has a `difference` and its interval from `low` to `high`.
    """
    arms = table["arm"].unique(maintain_order=True).to_list()
    panels = table.partition_by("measure", maintain_order=True)
    rows = ceil(len(panels) / _PANELS_PER_ROW)
    columns = ceil(len(panels) / rows)
    figure = new_figure((2.5 * columns + 1.5, rows * (0.25 * len(arms) + 1.3) + 0.7), title)
    figure.supxlabel("Difference, with its 95% interval over seeds", size=10, color=INK)
    names = ["\n".join(printable(line[-32:]) for line in arm.split("\n")) for arm in arms]
    for index, panel in enumerate(panels):
        axes = figure.add_subplot(rows, columns, index + 1)
        heights = [arms.index(arm) for arm in panel["arm"]]
        axes.hlines(heights, *panel["low", "high"].to_numpy().T, color=ACCENT)
        axes.plot(panel["difference"].to_numpy(), heights, "o", color=ACCENT)
        axes.axvline(0, **DASHED)
        axes.set_yticks(range(len(arms)), [] if index % columns else names, parse_math=False)
        axes.set_ylim(len(arms) - 0.5, -0.5)
        left, right = axes.get_xlim()
        axes.set_xlim(min(left, -_MIN_AXIS_LIMIT), max(right, _MIN_AXIS_LIMIT))
        axes.locator_params(axis="x", nbins=4)
        axes.set_title(MEASURES[panel["measure"][0]], loc="left", size=9.5, color=INK)
        style_axes(axes, "", "")
    return figure


def draw_heat(removed: pl.DataFrame, table: pl.DataFrame, title: str) -> Figure:
    """Draw for each measure a heat map of the effect of removing pairs, by position on the map.

    Each pair contributes, at its TM and GS, the `difference` of every `arm` that it was removed
    from. A cell shows the mean of these contributions.
    """
    panels = table.partition_by("measure", maintain_order=True)
    figure = new_figure((3.3 * len(panels), 4.1), title)
    for index, panel in enumerate(panels):
        axes, measure = figure.add_subplot(1, len(panels), index + 1), panel["measure"][0]
        pairs = removed.join(panel.drop_nulls("difference"), "arm")
        gs, tm, differences = (pairs[name].to_numpy() for name in ("gs", "tm", "difference"))
        sums = np.histogram2d(gs, tm, _CELLS, [(0, 1), (0, 1)], weights=differences)[0]
        counts = np.histogram2d(gs, tm, _CELLS, [(0, 1), (0, 1)])[0]
        means = sums / np.where(counts > 0, counts, np.nan)
        # The colour scale covers at least the intervals' half-width, so that noise stays pale.
        magnitude = pl.max_horizontal(
            pl.col("difference").abs(), (pl.col("high") - pl.col("low")) / 2
        )
        limit = panel.select(magnitude.max()).item() or 1
        colours = "RdBu_r" if measure == "insertion" else "RdBu"
        edges = np.linspace(0, 1, _CELLS + 1)
        mesh = axes.pcolormesh(edges, edges, means, cmap=colours, vmin=-limit, vmax=limit)
        set_up_small_map(axes, MEASURES[measure], index == 0, True)
        axes.set_facecolor("#e3e6e9")
        bar = axes.inset_axes((0.1, 0.9, 0.45, 0.03))
        figure.colorbar(
            mesh, cax=bar, orientation="horizontal", ticks=[-limit, 0, limit], format="%.2g"
        )
        bar.tick_params(length=0, labelcolor=MUTED, labelsize=8)
        bar.set_frame_on(False)
    figure.supxlabel(
        "Red: models do worse without these pairs. Grey: none removed.", size=10, color=INK
    )
    return figure
