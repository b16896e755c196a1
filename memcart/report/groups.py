"""Figures of groups of pairs on the map, and of how they differ from their controls."""

from collections.abc import Mapping
from math import ceil

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from memcart.formatting import pluralise, printable
from memcart.maps import SCORES
from memcart.report.figure import sample_pairs, set_up_small_map
from memcart.report.style import ACCENT, DASHED, FAINT, INK, new_figure, style_axes

_PANELS_PER_ROW = 4
_SCORES = dict(zip(SCORES, [("#0072b2", "s"), ("#009e73", "^"), (ACCENT, "o")], strict=True))


def draw_groups(groups: Mapping[str, pl.DataFrame], others: pl.DataFrame, title: str) -> Figure:
    """Draw a small map for each group, with its pairs highlighted and `others` in grey."""
    rows = ceil(len(groups) / _PANELS_PER_ROW)
    columns = min(len(groups), _PANELS_PER_ROW)
    figure = new_figure((2.8 * max(columns, 2), 2.9 * rows + 0.3), title)
    for index, (name, group) in enumerate(groups.items()):
        axes = figure.add_subplot(rows, columns, index + 1)
        is_lowest = index >= len(groups) - _PANELS_PER_ROW
        set_up_small_map(axes, f"{name} ({len(group):,})", index % _PANELS_PER_ROW == 0, is_lowest)
        _draw_highlighted(axes, group, others)
    return figure


def draw_differences(
    matching: pl.DataFrame, controls: pl.DataFrame, table: pl.DataFrame, title: str
) -> Figure:
    """Draw the pairs in `matching` on a small map, beside their differences from the controls.

    For each `kind` and `score`, `table` has a `difference` and its interval from `low` to `high`.
    """
    figure = new_figure((10, 4.8), title)
    left, right = figure.subplots(1, 2)
    set_up_small_map(
        left, f"{pluralise(len(matching), 'pair')}, and in grey all others", True, True
    )
    _draw_highlighted(left, matching, controls)
    for offset, (score, (colour, marker)) in enumerate(_SCORES.items(), -1):
        rows = table.filter(score=score).with_columns(at=pl.int_range(pl.len()) + offset * 0.18)
        right.hlines(*rows["at", "low", "high"].to_numpy().T, color=colour)
        right.plot(rows["difference"], rows["at"], marker, color=colour, label=score.upper())
    names = [f"{printable(k, 24)} ({n:,})" for k, n in rows["kind", "pairs"].iter_rows()]
    right.set_yticks(range(len(names)), names, parse_math=False)
    right.set_ylim(len(names) - 0.5, -0.5)
    right.axvline(0, **DASHED)
    style_axes(right, "Difference from controls of equal length, with its 95% interval", "")
    right.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, labelcolor=INK)
    return figure


def _draw_highlighted(axes: Axes, highlighted: pl.DataFrame, others: pl.DataFrame) -> None:
    for pairs, colour in (sample_pairs(others), FAINT), (sample_pairs(highlighted), ACCENT):
        size = 16 if len(pairs) <= 500 else 5
        axes.scatter(pairs["tm"], pairs["gs"], size, colour, linewidths=0)
