"""`map.png`: TM across, GS up, coloured by CM."""

import numpy as np
import polars as pl
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from numpy.typing import NDArray

from memcart.report.style import DASHED, FAINT, INK, MUTED, frame

Values = NDArray[np.float64]

_MOST_DOTS = 50_000
"""Beyond this, dots would merge into one blot, so the map is drawn as cells shaded by count."""
_CELLS = 300
_COLOURS = ListedColormap(colormaps["plasma"](np.linspace(0, 0.88, 256)))  # No pale yellow.
_LIMITS = -0.02, 1.02


def draw_map(scores: pl.DataFrame, title: str, subtitle: str, signature: str) -> Figure:
    tm, gs = scores["tm"].to_numpy(), scores["gs"].to_numpy()
    figure = Figure(figsize=(8, 8.4), dpi=160, facecolor="white")
    axes = figure.add_axes((0.095, 0.125, 0.77, 0.77 * 8 / 8.4))
    axes.set(xlim=_LIMITS, ylim=_LIMITS)
    (_draw_dots if len(tm) <= _MOST_DOTS else _draw_cells)(axes, tm, gs)
    _draw_frame(axes)
    _draw_margins(axes, tm, gs)
    _draw_key(axes, shaded=len(tm) > _MOST_DOTS)
    figure.text(0.095, 0.965, title, size=15, weight="bold", color=INK)
    figure.text(0.095, 0.94, subtitle, size=9.5, color=MUTED)
    figure.text(0.095, 0.012, signature.replace("|", "  "), size=6, color=MUTED, wrap=True)
    return figure


def _colour(tm: Values, gs: Values) -> Values:
    return np.asarray(_COLOURS(np.clip(tm - gs, 0, 1)))


def _draw_dots(axes: Axes, tm: Values, gs: Values) -> None:
    size = float(np.clip(45_000 / len(tm), 2, 24))
    opacity = float(np.clip(50 / np.sqrt(len(tm)), 0.35, 0.8))
    axes.scatter(tm, gs, s=size, c=_colour(tm, gs), alpha=opacity, linewidths=0)


def _draw_cells(axes: Axes, tm: Values, gs: Values) -> None:
    """Opacity follows the logarithm of the count, and a lone pair still shows."""
    counts, edges, _ = np.histogram2d(gs, tm, _CELLS, [(0, 1), (0, 1)])
    centres = (edges[:-1] + edges[1:]) / 2
    image = _colour(*np.meshgrid(centres, centres))
    fullest = max(2, np.quantile(counts[counts > 0], 0.995))
    shade = np.clip(np.log(np.maximum(counts, 1)) / np.log(fullest), 0, 1)
    image[..., 3] = np.where(counts > 0, 0.18 + 0.82 * shade**1.5, 0)
    axes.imshow(image, origin="lower", extent=(0, 1, 0, 1), aspect="auto", interpolation="nearest")
    axes.set(xlim=_LIMITS, ylim=_LIMITS)


def _draw_frame(axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], **DASHED)
    frame(
        axes,
        "Training memorisation (TM): the score when trained on",
        "Generalisation (GS): the score when held out",
    )
    for place, words in (0.16, "never learnt"), (0.82, "right without being seen"):
        x, y = place - 0.06, place + 0.06
        axes.text(x, y, words, rotation=45, ha="center", va="center", size=9.5, color=INK)
    axes.text(1.005, 0, "memorised", rotation=90, ha="center", va="bottom", size=9.5, color=INK)


def _draw_margins(axes: Axes, tm: Values, gs: Values) -> None:
    above = axes.inset_axes((0, 1.005, 1, 0.075), sharex=axes)
    beside = axes.inset_axes((1.015, 0, 0.1, 1), sharey=axes)
    above.hist(tm, 80, range=(0, 1), color=FAINT)
    beside.hist(gs, 80, range=(0, 1), color=FAINT, orientation="horizontal")
    above.set_axis_off()
    beside.set_axis_off()


def _draw_key(axes: Axes, shaded: bool) -> None:
    """In the upper left, where a pair would score better unseen than seen."""
    bar = axes.inset_axes((0.06, 0.88, 0.36, 0.02))
    colours = ScalarMappable(Normalize(0, 1), _COLOURS)
    axes.figure.colorbar(colours, cax=bar, orientation="horizontal", ticks=[0, 0.5, 1])
    bar.set_frame_on(False)
    bar.tick_params(length=0, labelcolor=MUTED, labelsize=9)
    bar.set_title("Counterfactual memorisation\nCM = TM - GS", size=9.5, color=INK, loc="left")
    if shaded:
        bar.set_xlabel("Deeper where there are more pairs", size=8.5, color=MUTED, loc="left")
