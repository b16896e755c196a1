"""The study's tables and figures, built from a system's scores or from the released scores."""

from dataclasses import dataclass, replace
from itertools import compress

import polars as pl
from matplotlib.figure import Figure

from memcart.report.charts import create_panels, draw_lines, draw_scores
from memcart.studies.compositionality.suite import Entries
from memcart.studies.pipeline import StudyResults
from memcart.studies.table_folder import TableFolder

_MEASURES = "np", "vp", "s1prime", "s3", "substitutivity", "synonym"
_UNKNOWN = pl.lit(None, pl.Float64)


@dataclass(frozen=True)
class Scores:
    """The scores of the consistency tests and of the idiom test.

    Both tables also have the columns `system`, `run`, `data` and `chance`. Either may be empty.
    """

    consistency: pl.DataFrame
    """The consistency scores, with the columns `measure`, `template`, `synonym` and `score`."""
    rates: pl.DataFrame
    """The shares of literal translations, with the columns `idiom`, `checkpoint` and `rate`."""


def read_released_scores(tables: TableFolder, idioms: Entries) -> Scores:
    """Read the authors' released scores, treating each size of training set as a system."""

    def read(test: str, **kinds: type | list[str]) -> pl.DataFrame:
        table = tables.table(f"scores_{test}")
        if table.has("rate"):  # An empty rate is undefined, so its row is dropped.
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


def build_results(scores: Scores) -> StudyResults:
    """Average the scores, and build the study's tables and figures from them."""
    main, other_tables, figures = {}, {}, {}
    if len(scores.consistency):
        means = _average_by(scores.consistency, "system", "measure", "data")
        kinds = pl.col("data").cast(pl.Enum(means["data"].unique(maintain_order=True)))
        means = means.sort(pl.col("measure").cast(pl.Enum(_MEASURES)), kinds, maintain_order=True)
        main["consistency"] = _name_rows(means, "measure", "data")
        other_tables["scores"] = scores.consistency
        figures["consistency"] = _draw_consistency(means)
    if len(scores.rates):
        curves = _average_by(scores.rates, "system", "data", "idiom", "checkpoint").sort(
            "checkpoint", maintain_order=True
        )
        idioms = curves.group_by("system", "data", "idiom", maintain_order=True).agg(
            peak=pl.max("rate"), final=pl.last("rate"), chance=pl.mean("chance")
        )
        main["overgeneralisation"] = _name_rows(_average_by(idioms, "system", "data"), "data")
        other_tables |= {"idioms": idioms, "checkpoints": scores.rates}
        figures["overgeneralisation"] = _draw_idioms(curves, idioms)
    return StudyResults(main=main, other_tables=other_tables, figures=figures)


def _average_by(table: pl.DataFrame, *keys: str) -> pl.DataFrame:
    return table.group_by(keys, maintain_order=True).agg(pl.selectors.float().mean())


def _name_rows(table: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """Join the key columns into a column `test`, adding the system only if there are several."""
    names = [*keys, *(["system"] if table["system"].n_unique() > 1 else [])]
    return table.select(pl.concat_str(names, separator=", ").alias("test"), pl.selectors.float())


def _draw_consistency(means: pl.DataFrame) -> Figure:
    systems = means.partition_by("system", maintain_order=True)
    height = 1.6 + 0.28 * len(systems[0])
    figure, grid = create_panels(
        "How often translations change only where they should", 1, len(systems), 4.8, height
    )
    for axes, scores in zip(grid, systems, strict=True):
        draw_scores(
            axes,
            _name_rows(scores, "measure", "data"),
            "test",
            "score",
            "chance",
            scores["system"][0],
        )
        axes.set_xlim(-0.02, 1.02)
    return figure


def _draw_idioms(curves: pl.DataFrame, idioms: pl.DataFrame) -> Figure:
    """Draw the shares of literal translations.

    The figure has curves over the checkpoints, unless there is only one system with one checkpoint.
    If there is only one system, it has a panel with each idiom's rate.
    """
    systems = curves.partition_by("system", maintain_order=True)
    has_curves, one_system = curves["checkpoint"].n_unique() > 1, len(systems) == 1
    systems = [] if one_system and not has_curves else systems
    figure, grid = create_panels(
        "Idioms that are translated word for word", 1, len(systems) + one_system, 4.8, 4.6
    )
    for axes, rates in zip(grid, systems, strict=False):
        chance = rates.with_columns(data=pl.lit("chance"), rate="chance")
        draw_lines(
            axes, pl.concat([rates, chance]), "checkpoint", "rate", "data", rates["system"][0]
        )
        axes.set_ylim(-0.02, 1.02)
    if one_system:
        by_idiom = _average_by(idioms, "idiom").rename({"final": "final_rate"})
        draw_scores(grid[-1], by_idiom, "idiom", "final_rate", "chance", "Each idiom", "peak")
        grid[-1].set_xlim(-0.02, 1.02)
    return figure
