"""The figure that shows how accurately a proxy predicts a map's scores."""

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from memcart.maps import SCORES
from memcart.report.figure import sample_pairs
from memcart.report.style import ACCENT, DASHED, INK, MUTED, new_figure, style_axes

_MARKS = {
    "r": ("The proxy", "o", ACCENT),
    "lengths_r": ("Lengths alone", "s", MUTED),
    "ceiling": ("Ceiling", "|", INK),
}


def draw_accuracy(table: pl.DataFrame, measured: pl.DataFrame, predicted: pl.DataFrame) -> Figure:
    """Draw a proxy's accuracy for each score.

    The top row plots predicted against measured scores for held-out pairs of the language pair that
    the proxy was fitted on. The bottom row shows Pearson's r for each tested language pair.
    """
    langs, rows = table["fitted_on"][0], 0.35 * table["tested_on"].n_unique() + 0.3
    figure = new_figure(
        (10.5, 5.2 + rows), f"A proxy fitted on {langs}, on pairs that were held out"
    )
    above, below = figure.subplots(2, len(SCORES), height_ratios=[3, rows])
    for score, dots, correlations in zip(SCORES, above, below, strict=True):
        pairs = sample_pairs(pl.DataFrame([measured[score], predicted[score].alias("predicted")]))
        dots.scatter(*pairs, 4, ACCENT, alpha=0.5, linewidths=0)
        dots.plot([0, 1], [0, 1], **DASHED)
        dots.set_box_aspect(1)
        style_axes(dots, f"Measured {score.upper()}, {langs}", f"Predicted {score.upper()}")
        _draw_correlations(correlations, table.filter(score=score))
    figure.legend(
        *correlations.get_legend_handles_labels(),
        loc="outside lower center",
        ncols=3,
        frameon=False,
    )
    return figure


def _draw_correlations(axes: Axes, rows: pl.DataFrame) -> None:
    for column, (label, marker, colour) in _MARKS.items():
        axes.plot(rows[column].to_numpy(), range(len(rows)), marker, color=colour, label=label)
    axes.set_yticks(range(len(rows)), rows["tested_on"].to_list())
    axes.set(xlim=(min(0, axes.get_xlim()[0]), 1.02), ylim=(len(rows) - 0.5, -0.5))
    style_axes(axes, f"Pearson's r with {rows['score'][0].upper()}", "")
