"""The figure `cost.png`, which plots the agreement between maps against CPU seconds."""

from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from memcart.report.style import DASHED, INK, style_axes

# All but INK are from the Okabe-Ito palette.
_COLOURS = INK, "#56b4e9", "#0072b2", "#e69f00", "#d55e00"


class Line(NamedTuple):
    """One curve: the cost and the correlation after each round."""

    name: str
    seconds: Sequence[float]
    correlations: Sequence[float]


class Panel(NamedTuple):
    """One plot of several curves, with a dashed horizontal line at `level`."""

    title: str
    measure: str
    lines: Sequence[Line]
    level: float


def draw_curves(panels: Sequence[Panel]) -> Figure:
    figure = Figure(figsize=(11, 4.6), dpi=140, facecolor="white", layout="constrained")
    for axes, panel in zip(figure.subplots(1, len(panels)), panels, strict=True):
        colours = _COLOURS if len(panel.lines) > 3 else _COLOURS[::2]
        for line, colour in zip(panel.lines, colours, strict=False):
            axes.plot(*line[1:], "o-", color=colour, markersize=4, linewidth=1.4, label=line.name)
        axes.axhline(panel.level, **DASHED)
        axes.set_xscale("log")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
        axes.xaxis.set_major_formatter("{x:,.0f}")
        style_axes(axes, "CPU seconds from text to map (each dot adds two models)", panel.measure)
        axes.set_title(panel.title, loc="left", weight="bold", color=INK)
        axes.legend(frameon=False, fontsize=9, loc="lower right")
    return figure
