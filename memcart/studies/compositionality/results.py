"""The tables and figures, of a system's scores or of the released ones."""

from dataclasses import dataclass, replace
from itertools import compress

import polars as pl
from matplotlib.figure import Figure

from memcart.report.charts import draw_lines, draw_scores, panels
from memcart.studies.compositionality.material import Entries
from memcart.studies.conducting import Outcome
from memcart.studies.shelf import Shelf

_MEASURES = "np", "vp", "s1prime", "s3", "substitutivity", "synonym"
_UNKNOWN = pl.lit(None, pl.Float64)


@dataclass(frozen=True)
class Scores:
    """Both tables also have `system`, `run`, `data` and `chance`. Either may be empty."""

    consistency: pl.DataFrame
    """`measure`, `template`, `synonym` and `score`."""
    rates: pl.DataFrame
    """`idiom`, `checkpoint` and `rate`."""


def released_scores(shelf: Shelf, idioms: Entries) -> Scores:
    """A system is a size of training set."""

    def read(test: str, **kinds: type | list[str]) -> pl.DataFrame:
        table = shelf.table(f"scores_{test}")
        if table.has("rate"):  # An empty one is undefined.
            is_kept = table.cells["rate"] != ""
            numbers = [*compress(table.numbers, is_kept)]
            table = replace(table, cells=table.cells.filter(is_kept), numbers=numbers)
        cells = table.columns(size=str, run=int, data=str, **kinds)
        return cells.rename({"size": "system"}).with_columns(chance=_UNKNOWN)

    conditions = read("systematicity", template=str, condition=[*_MEASURES], consistency=float)
    pairs = read(
        "substitutivity", template=str, synonym=str, consistency=float, synonym_consistency=float
    )
    parts = [
        conditions.rename({"condition": "measure", "consistency": "score"}),
        pairs.with_columns(measure=pl.lit("substitutivity"), score="consistency"),
        pairs.with_columns(measure=pl.lit("synonym"), score="synonym_consistency"),
    ]
    rates = read("overgeneralisation", idiom=[*idioms], epoch=int, rate=float)
    names = pl.col("idiom").replace({key: entry.name for key, entry in idioms.items()})
    return Scores(
        pl.concat(parts, how="diagonal").drop("consistency", "synonym_consistency"),
        rates.rename({"epoch": "checkpoint"}).with_columns(names),
    )


def outcome_of(scores: Scores) -> Outcome:
    main, further, figures = {}, {}, {}
    if len(scores.consistency):
        means = _means(scores.consistency, "system", "measure", "data")
        kinds = pl.col("data").cast(pl.Enum(means["data"].unique(maintain_order=True)))
        means = means.sort(pl.col("measure").cast(pl.Enum(_MEASURES)), kinds, maintain_order=True)
        main["consistency"] = _named(means, "measure", "data")
        further["scores"], figures["consistency"] = scores.consistency, _draw_consistency(means)
    if len(scores.rates):
        curves = _means(scores.rates, "system", "data", "idiom", "checkpoint").sort(
            "checkpoint", maintain_order=True
        )
        idioms = curves.group_by("system", "data", "idiom", maintain_order=True).agg(
            peak=pl.max("rate"), final=pl.last("rate"), chance=pl.mean("chance")
        )
        main["overgeneralisation"] = _named(_means(idioms, "system", "data"), "data")
        further |= {"idioms": idioms, "checkpoints": scores.rates}
        figures["overgeneralisation"] = _draw_idioms(curves, idioms)
    return Outcome(main=main, further=further, figures=figures)


def _means(table: pl.DataFrame, *keys: str) -> pl.DataFrame:
    return table.group_by(keys, maintain_order=True).agg(pl.selectors.float().mean())


def _named(table: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """The system is named only if there are several."""
    names = [*keys, *["system"] * (table["system"].n_unique() > 1)]
    return table.select(pl.concat_str(names, separator=", ").alias("test"), pl.selectors.float())


def _draw_consistency(means: pl.DataFrame) -> Figure:
    systems = means.partition_by("system", maintain_order=True)
    height = 1.6 + 0.28 * len(systems[0])
    figure, grid = panels(
        "How often translations change only where they should", 1, len(systems), 4.8, height
    )
    for axes, own in zip(grid, systems, strict=True):
        draw_scores(
            axes, _named(own, "measure", "data"), "test", "score", "chance", own["system"][0]
        )
        axes.set_xlim(-0.02, 1.02)
    return figure


def _draw_idioms(curves: pl.DataFrame, idioms: pl.DataFrame) -> Figure:
    """Over the checkpoints where there are several, and by idiom where there is one system."""
    systems = curves.partition_by("system", maintain_order=True)
    has_curves, is_alone = curves["checkpoint"].n_unique() > 1, len(systems) == 1
    systems = [] if is_alone and not has_curves else systems
    figure, grid = panels(
        "Idioms that are translated word for word", 1, len(systems) + is_alone, 4.8, 4.6
    )
    for axes, own in zip(grid, systems, strict=False):
        chance = own.with_columns(data=pl.lit("chance"), rate="chance")
        draw_lines(axes, pl.concat([own, chance]), "checkpoint", "rate", "data", own["system"][0])
        axes.set_ylim(-0.02, 1.02)
    if is_alone:
        each = _means(idioms, "idiom").rename({"final": "final_rate"})
        draw_scores(grid[-1], each, "idiom", "final_rate", "chance", "Each idiom", "peak")
        grid[-1].set_xlim(-0.02, 1.02)
    return figure
