"""The figure `comparison.png`, which plots each score of one map against that of another."""

from collections.abc import Mapping

import polars as pl
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from memcart.report.style import DASHED, INK, MUTED, style_axes

_MAX_DOTS = 20_000
_DOT, _SHADES = "#0072b2", LinearSegmentedColormap.from_list("", ["#c3dcec", "#003a5c"])


def draw_comparison(pairs: pl.DataFrame, captions: Mapping[str, str], subtitle: str) -> Figure:
    """Draw one panel for each score in `captions`, with map A on the x-axis and B on the y-axis.

    `pairs` has the columns SCORE_a and SCORE_b for each of those scores.
    """
    figure = Figure(figsize=(12, 4.9), dpi=140, facecolor="white", layout="constrained")
    for axes, (score, caption) in zip(
        figure.subplots(1, len(captions)), captions.items(), strict=True
    ):
        a, b = (pairs[f"{score}_{side}"].to_numpy() for side in "ab")
        limits = min(0, a.min(), b.min()) - 0.02, 1.02
        if len(a) <= _MAX_DOTS:
            axes.scatter(a, b, s=5, color=_DOT, alpha=min(0.8, 14 / len(a) ** 0.5), linewidths=0)
        else:
            axes.hexbin(a, b, gridsize=90, bins="log", mincnt=1, cmap=_SHADES, extent=limits * 2)
        axes.plot(limits, limits, **DASHED)
        axes.set(xlim=limits, ylim=limits, aspect="equal")
        style_axes(axes, f"{score.upper()} in A", f"{score.upper()} in B")
        axes.set_title(f"{score.upper()}: {caption}", loc="left", size=11, color=INK)
    figure.suptitle(subtitle, x=0.01, ha="left", size=9.5, color=MUTED, parse_math=False)
    return figure
