"""Simple charts of tidy tables. Rows at the same position, such as several runs, are averaged."""

from collections.abc import Collection
from itertools import cycle
from typing import Any

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from memcart.formatting import printable
from memcart.report.style import ACCENT, FAINT, INK, new_figure, style_axes

# These colours are from the Okabe-Ito palette.
_COLOURS = "#0072b2", "#009e73", "#d55e00", "#cc79a7", "#e69f00", "#56b4e9"
_MAX_LABELLED_CELLS = 64
_LEGEND: dict[str, Any] = {"frameon": False, "fontsize": 8.5, "ncols": 2, "loc": "upper center"}


def create_panels(
    title: str, rows: int, columns: int, width: float = 4.0, height: float = 3.9
) -> tuple[Figure, list[Axes]]:
    """Create a titled figure with a grid of panels, and return it with its axes in a flat list."""
    figure = new_figure((max(8, width * columns), height * rows + 0.5), _escape_label(title))
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def draw_lines(axes: Axes, table: pl.DataFrame, x: str, y: str, by: str, title: str) -> None:
    """Draw a line for each value of `by`, with a band if the table has `low` and `high`."""
    groups = table.partition_by(by, maintain_order=True)
    for group, colour, marker in zip(groups, cycle(_COLOURS), cycle("osD^vP")):
        means, label = _means(group, x), _escape_label(str(group[by][0]))
        if means[y].count():
            axes.plot(means[x], means[y], color=colour, marker=marker, markersize=3.5, label=label)
        if "low" in means.columns:
            axes.fill_between(
                means[x], means["low"], means["high"], color=colour, alpha=0.13, linewidth=0
            )
    _label_chart(axes, table[x], y, title)
    axes.legend(**_LEGEND | {"bbox_to_anchor": (0.5, -0.2)})


def draw_bars(
    axes: Axes, table: pl.DataFrame, x: str, y: str, marked: Collection[object], title: str
) -> None:
    """Draw a bar for each value of `x`, and highlight the values in `marked`."""
    means = _means(table, x)
    axes.bar(means[x], means[y], color=[ACCENT if value in marked else FAINT for value in means[x]])
    _label_chart(axes, table[x], y, title)


def draw_scores(
    axes: Axes,
    table: pl.DataFrame,
    name: str,
    score: str,
    baseline: str,
    title: str,
    mark: str = "",
) -> None:
    """Draw a horizontal bar for each row, from the top down, with a tick at its baseline.

    Rows are not averaged. The optional column `mark`, such as a ceiling, is drawn as a diamond.
    """
    positions = range(len(table))
    scores, baselines = (table[key].cast(pl.Float64).to_numpy() for key in (score, baseline))
    axes.barh(positions, scores, 0.65, color=_COLOURS[0], label=_heading(score))
    axes.plot(baselines, positions, "|", color=ACCENT, ms=14, mew=2, label=_heading(baseline))
    if mark and table[mark].fill_nan(None).count():
        axes.plot(table[mark].to_numpy(), positions, "D", color=INK, ms=5, label=_heading(mark))
    axes.set_yticks(positions, [_escape_label(printable(str(label), 40)) for label in table[name]])
    axes.set_ylim(len(table) - 0.4, -0.6)
    style_axes(axes, "", "")
    axes.set_title(_escape_label(title), loc="left", size=10, color=INK)
    axes.legend(**_LEGEND | {"bbox_to_anchor": (0.5, 0), "borderaxespad": 2.5, "ncols": 3})


def draw_heat(axes: Axes, table: pl.DataFrame, x: str, y: str, value: str, title: str) -> None:
    """Draw a heat map of the column `value`, whose values lie between 0 and 1."""
    cells = _means(table, y, x).pivot(x, index=y, values=value)
    values = cells.drop(y).to_numpy()
    image = axes.imshow(values, "Oranges", vmin=0, vmax=1, origin="lower", aspect="auto")
    _label_chart(axes, table[x], y, title)
    axes.set_xticks(range(values.shape[1]), cells.columns[1:])
    axes.set_yticks(range(len(values)), cells[y])
    if values.size > _MAX_LABELLED_CELLS:
        axes.figure.colorbar(image, ax=axes)
        return
    for row, row_values in enumerate(values):
        for column, cell in enumerate(row_values):
            colour = "white" if cell > 0.6 else INK
            axes.text(column, row, f"{cell:.2f}", ha="center", va="center", size=8, color=colour)


def _means(table: pl.DataFrame, *keys: str) -> pl.DataFrame:
    return table.select(pl.selectors.numeric()).group_by(keys).mean().sort(keys)


def _label_chart(axes: Axes, x: pl.Series, y: str, title: str) -> None:
    """Set a chart's axis labels and title, and use integer ticks if `x` holds integers."""
    style_axes(axes, _heading(x.name), _heading(y))
    if x.dtype.is_integer():
        ticks = MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
        axes.xaxis.set_major_locator(ticks)
    axes.set_title(_escape_label(title), loc="left", size=10, color=INK)


def _heading(column: str) -> str:
    return column[0].upper() + column[1:].replace("_", " ")


def _escape_label(text: str) -> str:
    """Shorten and escape a label. Matplotlib would read text between dollar signs as a formula."""
    return printable(text, 100).replace("$", r"\$")
