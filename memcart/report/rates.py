"""The figure of how often models reproduce training text or hallucinate, by region of the map."""

import polars as pl
from matplotlib.figure import Figure

from memcart.report.style import ACCENT, INK, MUTED, new_figure, style_axes
from memcart.report.trials import MEASURES

_MARKS = (INK, "D"), (MUTED, "s"), (ACCENT, "o"), ("#0072b2", "^")


def draw_rates(table: pl.DataFrame, title: str) -> Figure:
    """Draw one panel for each measure, with each model's rate in each region.

    `table` has a `percent` for each `model`, `region` and `measure`.
    """
    regions, models = (table[k].unique(maintain_order=True).to_list() for k in ("region", "model"))
    panels = table.partition_by("measure", maintain_order=True)
    figure = new_figure((2.5 * len(panels) + 1.5, 0.45 * len(regions) + 1.6), title)
    for index, (axes, panel) in enumerate(
        zip(figure.subplots(1, len(panels)), panels, strict=True)
    ):
        for number, (model, (colour, marker)) in enumerate(zip(models, _MARKS, strict=False)):
            model_rows, shift = panel.filter(model=model), 0.17 * (number - (len(models) - 1) / 2)
            heights = [regions.index(region) + shift for region in model_rows["region"]]
            values = model_rows["percent"].to_numpy()
            (dots,) = axes.plot(
                values, heights, marker, color=colour, markersize=4.5, label=model, clip_on=False
            )
            # The layout would treat a line without points as lying at the origin.
            dots.set_in_layout(False)
        for stripe in range(0, len(regions), 2):
            axes.axhspan(stripe - 0.5, stripe + 0.5, color="#f2f4f5", linewidth=0, zorder=0)
        axes.set_yticks(range(len(regions)), [] if index else regions)
        axes.set(xlim=(0, max(axes.get_xlim()[1], 1)), ylim=(len(regions) - 0.5, -0.5))
        axes.set_title(MEASURES[panel["measure"][0]], loc="left", size=9.5, color=INK)
        style_axes(axes, "", "")
    if len(models) > 1:
        handles = axes.get_legend_handles_labels()
        figure.legend(*handles, loc="outside lower center", ncols=len(models), frameon=False)
    return figure
