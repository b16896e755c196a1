"""The study's figures."""

import polars as pl
from matplotlib.figure import Figure

from memcart.report.charts import create_panels, draw_lines, draw_scores

_SHOWN = "figurative, paraphrased", "literal, word for word"
_CONTRASTS = {
    "usage": "Figurative or literal",
    "paraphrase": "Figurative paraphrase, or literal word for word",
}


def draw_labels(shares: pl.DataFrame, name: str) -> Figure:
    """Draw the share of word-for-word translations in each group of sentences."""
    heading = f"Idioms that are translated word for word: {name}"
    figure, (axes,) = create_panels(heading, 1, 1, height=1.3 + len(shares) / 2)
    title = "The share of sentences. Chance is by another idiom's keywords."
    draw_scores(axes, shares, "group", "word_for_word", "chance", title)
    axes.set_xlim(0, 1)
    return figure


def draw_measures(groups: pl.DataFrame, measures: tuple[str, ...], y: str, title: str) -> Figure:
    """Draw each measure by layer, for figurative paraphrases and literal word-for-word outputs."""
    figure, all_axes = create_panels(f"{title}, with 95% intervals", 2, 3)
    for axes, measure in zip(all_axes, measures, strict=True):
        rows = pl.concat(groups.filter(measure=measure, group=group) for group in _SHOWN)
        if not len(rows):
            axes.set_axis_off()
            continue
        if y == "attention":
            uniform = {column: pl.col("chance") for column in ("value", "low", "high")}
            rows = pl.concat([rows, rows.with_columns(group=pl.lit("if spread evenly"), **uniform)])
        draw_lines(axes, rows.rename({"value": y}), "layer", y, "group", measure.capitalize())
    return figure


def draw_probes(scores: pl.DataFrame, name: str) -> Figure:
    """Draw each probe's macro-F1 by layer, next to that for shuffled labels."""
    contrasts = scores.partition_by("contrast", maintain_order=True)
    title = f"Linear probes on unseen idioms, from the embeddings (0) up: {name}"
    figure, all_axes = create_panels(title, 1, len(contrasts))
    for axes, rows in zip(all_axes, contrasts, strict=True):
        named = rows.select("layer", probe="f1", **{"shuffled labels": "chance"})
        lines = named.unpivot(index="layer", value_name="macro-F1")
        draw_lines(axes, lines, "layer", "macro-F1", "variable", _CONTRASTS[rows["contrast"][0]])
        axes.set_ylim(0, 1.02)
    return figure


def draw_intervention(successes: pl.DataFrame, changes: pl.DataFrame, name: str) -> Figure:
    """Draw the erasure's success rate and its effect on attention, next to the control's."""
    title = f"Erasing the paraphrase label from an idiom's states, and the control: {name}"
    figure, (left, right) = create_panels(title, 1, 2, width=5.5)
    rates = dict(successes.select("erased", "success").iter_rows())
    turned = pl.DataFrame(
        {"name": "share", "paraphrase": rates["paraphrase"], "control": rates.get("frequency")}
    )
    draw_scores(
        left, turned, "name", "paraphrase", "control", "Paraphrases that turn word for word"
    )
    left.set_xlim(0, 1)
    left.set_ylim(2, -2)
    right.locator_params("x", nbins=5)
    if len(changes):
        moved = changes.pivot("erased", index="measure", values="change")
        moved = moved.with_columns(control=moved.get_column("frequency", default=None))
        draw_scores(right, moved, "measure", "paraphrase", "control", "Change in attention")
    return figure
