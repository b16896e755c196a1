"""Colours, styling and file output that all figures share."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

INK, MUTED, FAINT = "#22262b", "#667079", "#c4cad0"
ACCENT = "#c2410c"
DASHED: dict[str, Any] = {"color": MUTED, "linewidth": 0.7, "linestyle": (0, (4, 4))}

_MAX_PIXELS = 150_000_000
_MOST_VECTOR_DOTS = 1000


def new_figure(size: tuple[float, float], title: str) -> Figure:
    """Create an empty figure with a title."""
    figure = Figure(size, 160, facecolor="white", layout="constrained")
    figure.suptitle(title, x=0.01, ha="left", size=13, weight="bold", color=INK)
    return figure


def style_axes(axes: Axes, x_label: str, y_label: str) -> None:
    """Label both axes, and style the ticks and spines."""
    axes.set_xlabel(x_label, color=INK, labelpad=8)
    axes.set_ylabel(y_label, color=INK, labelpad=8)
    axes.tick_params(which="both", color=FAINT, labelcolor=MUTED, labelsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(FAINT)


def save_pdf(figure: Figure, file: Path, signature: str) -> None:
    """Save a figure as a PDF with the signature in its metadata.

    Text is embedded with TrueType fonts, as publishers require. Crowds of dots are rasterised.
    """
    _fix_layout(figure)
    for dots in (collection for axes in figure.axes for collection in axes.collections):
        dots.set_rasterized(len(np.asarray(dots.get_offsets())) > _MOST_VECTOR_DOTS)
    # Matplotlib keeps a buffer of the whole page for each panel's image.
    square_inches = figure.get_figwidth() * figure.get_figheight() * len(figure.axes)
    dpi = min(400, round((_MAX_PIXELS / square_inches) ** 0.5))
    with rc_context({"pdf.fonttype": 42}):
        figure.savefig(file, format="pdf", dpi=dpi, metadata={"Subject": signature})


def save_png(figure: Figure, file: Path, signature: str) -> None:
    """Save a figure as a PNG with the signature in its metadata."""
    _fix_layout(figure)
    figure.savefig(file, format="png", metadata={"Description": signature})


def _fix_layout(figure: Figure) -> None:
    """Lay a figure out once. Matplotlib would do that, and draw it twice, for every file."""
    if engine := figure.get_layout_engine():
        FigureCanvasAgg(figure)  # The canvas keeps its renderer, and with it the sizes of texts.
        engine.execute(figure)
        figure.set_layout_engine(None)
