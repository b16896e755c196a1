"""The figure of a map, with TM on the x-axis, GS on the y-axis and CM as the colour."""

from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any

import numpy as np
import polars as pl
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from numpy.typing import NDArray

from memcart.formatting import pluralise
from memcart.report.style import DASHED, FAINT, INK, MUTED, style_axes

Values = NDArray[np.float64]
Summary = Mapping[str, Any]

_MAX_DOTS = 50_000
"""The most pairs to draw as dots. More would overlap, so they become cells shaded by count."""
_MAX_SMALL_DOTS = 10_000
_CELLS = 300
_MAX_PER_ROW = 3
# The colour map stops before its pale yellow end.
_COLOURS = ListedColormap(colormaps["plasma"](np.linspace(0, 0.88, 256)))
_LIMITS = -0.02, 1.02


def draw_map(scores: pl.DataFrame, summary: Summary) -> Figure:
    figure = Figure(figsize=(8, 8.4), dpi=160, facecolor="white")
    axes = figure.add_axes((0.095, 0.125, 0.77, 0.77 * 8 / 8.4))
    _draw_pairs(axes, scores)
    style_axes(
        axes,
        "Training memorisation (TM): the score when trained on",
        "Generalisation (GS): the score when held out",
    )
    _label_regions(axes)
    _draw_margins(axes, scores["tm"].to_numpy(), scores["gs"].to_numpy())
    _draw_colour_bar(axes, shaded=len(scores) > _MAX_DOTS)
    kind = "Focused memorisation" if summary.get("focus") else "Memorisation"
    kind = "Predicted memorisation" if "proxy" in summary else kind
    title, signature = f"{kind} map, {summary['langs']}", summary["signature"]
    figure.text(0.095, 0.965, title, size=15, weight="bold", color=INK)
    figure.text(0.095, 0.94, " ".join(_caption(summary)), size=9.5, color=MUTED)
    figure.text(0.095, 0.012, signature.replace("|", "  "), size=6, color=MUTED, wrap=True)
    return figure


def draw_side_by_side(maps: Sequence[tuple[pl.DataFrame, Summary]]) -> Figure:
    """Draw several maps in a grid, with one colour bar."""
    rows = ceil(len(maps) / _MAX_PER_ROW)
    columns = ceil(len(maps) / rows)
    figure = Figure((3.9 * columns + 0.4, 4.8 * rows), 300, facecolor="white", layout="constrained")
    panels = [figure.add_subplot(rows, columns, n + 1) for n in range(len(maps))]
    for index, (axes, (scores, summary)) in enumerate(zip(panels, maps, strict=True)):
        _draw_pairs(axes, scores, share_of_area=0.3)
        style_axes(axes, "TM: when trained on", "" if index % columns else "GS: when held out")
        axes.set_box_aspect(1)
        _label_regions(axes, size=7)
        axes.set_title(summary["langs"], loc="left", weight="bold", color=INK, pad=30)
        axes.text(
            0,
            1.02,
            "\n".join(_caption(summary)),
            transform=axes.transAxes,
            size=8,
            color=MUTED,
            va="bottom",
        )
    _draw_colour_bar(panels[0], shaded=len(maps[0][0]) > _MAX_DOTS, top=0.82)
    return figure


def set_up_small_map(axes: Axes, title: str, is_leftmost: bool, is_lowest: bool) -> None:
    """Set up empty TM and GS axes for one panel in a grid of small maps."""
    style_axes(axes, ("TM" if is_lowest else ""), ("GS" if is_leftmost else ""))
    axes.plot([0, 1], [0, 1], **DASHED)
    axes.set(xlim=_LIMITS, ylim=_LIMITS, xticks=[0, 0.5, 1], yticks=[0, 0.5, 1], box_aspect=1)
    axes.set_title(title, loc="left", size=9.5, color=INK)


def sample_pairs(pairs: pl.DataFrame) -> pl.DataFrame:
    """Sample as many pairs as a small map can show, shuffled so that no kind is drawn on top."""
    return pairs.sample(min(len(pairs), _MAX_SMALL_DOTS), shuffle=True, seed=0)


def _caption(summary: Summary) -> tuple[str, str]:
    if "proxy" in summary:
        return (
            f"{pluralise(summary['pairs'], 'pair')}, placed by a proxy and not measured.",
            f"The proxy was fitted on {summary['proxy']['langs']}.",
        )
    mean, reliability = summary["mean"], summary["reliability"]["cm"]
    preset = summary["signature"].partition("|preset:")[2].partition("|")[0]
    pairs = pluralise(summary["pairs"], "pair")
    if focus := summary.get("focus"):
        pairs = f"{summary['pairs']:,} of {summary['pairs'] + focus['background_pairs']:,} pairs"
    verdict = "" if reliability is None else f" CM reliability {reliability:.2f}."
    return (
        f"{pairs}, {summary['models']} models, preset {preset}.",
        f"Mean TM {mean['tm']:.2f}, GS {mean['gs']:.2f}, CM {mean['cm']:.2f}."
        + (verdict if summary["usable"] else " This map is not usable."),
    )


def _draw_pairs(axes: Axes, scores: pl.DataFrame, share_of_area: float = 1.0) -> None:
    tm, gs = scores["tm"].to_numpy(), scores["gs"].to_numpy()
    if len(scores) <= _MAX_DOTS:
        _draw_dots(axes, tm, gs, share_of_area)
    else:
        _draw_cells(axes, tm, gs)
    axes.plot([0, 1], [0, 1], **DASHED)
    axes.set(xlim=_LIMITS, ylim=_LIMITS)


def _colour(tm: Values, gs: Values) -> Values:
    return np.asarray(_COLOURS(np.clip(tm - gs, 0, 1)))


def _draw_dots(axes: Axes, tm: Values, gs: Values, share_of_area: float) -> None:
    size = share_of_area * float(np.clip(45_000 / len(tm), 2, 24))
    opacity = float(np.clip(50 / np.sqrt(len(tm)), 0.35, 0.8))
    axes.scatter(tm, gs, s=size, c=_colour(tm, gs), alpha=opacity, linewidths=0)


def _draw_cells(axes: Axes, tm: Values, gs: Values) -> None:
    """Draw the pairs as a 2D histogram.

    A cell's opacity grows with the logarithm of its count, and a single pair is still visible.
    """
    counts, edges, _ = np.histogram2d(gs, tm, _CELLS, [(0, 1), (0, 1)])
    centres = (edges[:-1] + edges[1:]) / 2
    image = _colour(*np.meshgrid(centres, centres))
    fullest = max(2, np.quantile(counts[counts > 0], 0.995))
    shade = np.clip(np.log(np.maximum(counts, 1)) / np.log(fullest), 0, 1)
    image[..., 3] = np.where(counts > 0, 0.18 + 0.82 * shade**1.5, 0)
    axes.imshow(image, origin="lower", extent=(0, 1, 0, 1), aspect="auto", interpolation="nearest")


def _label_regions(axes: Axes, size: float = 9.5) -> None:
    for place, words in (0.16, "never learnt"), (0.78, "right without being seen"):
        x, y = place - 0.06, place + 0.06
        axes.text(x, y, words, rotation=45, ha="center", va="center", size=size, color=INK)
    axes.text(1.005, 0, "memorised", rotation=90, ha="center", va="bottom", size=size, color=INK)


def _draw_margins(axes: Axes, tm: Values, gs: Values) -> None:
    """Draw the marginal histograms of TM and GS."""
    above = axes.inset_axes((0, 1.005, 1, 0.075), sharex=axes)
    beside = axes.inset_axes((1.015, 0, 0.1, 1), sharey=axes)
    above.stairs(*np.histogram(tm, 80, (0, 1)), fill=True, color=FAINT)
    beside.stairs(*np.histogram(gs, 80, (0, 1)), fill=True, color=FAINT, orientation="horizontal")
    above.set_axis_off()
    beside.set_axis_off()


def _draw_colour_bar(axes: Axes, shaded: bool, top: float = 0.88) -> None:
    """Draw the colour bar in the upper left, where a pair would score better unseen than seen."""
    bar = axes.inset_axes((0.06, top, 0.36, 0.02))
    colours = ScalarMappable(Normalize(0, 1), _COLOURS)
    axes.figure.colorbar(colours, cax=bar, orientation="horizontal", ticks=[0, 0.5, 1])
    bar.set_frame_on(False)
    bar.tick_params(length=0, labelcolor=MUTED, labelsize=9)
    bar.set_title(
        "Counterfactual memorisation\nCM = TM \N{MINUS SIGN} GS", size=9.5, color=INK, loc="left"
    )
    if shaded:
        bar.set_xlabel("Deeper where there are more pairs", size=8.5, color=MUTED, loc="left")
