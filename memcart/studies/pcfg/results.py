"""The tables and figures of the PCFG SET study."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

from memcart.report.charts import create_panels, draw_lines, draw_scores
from memcart.studies.pcfg.language import count_functions
from memcart.studies.pcfg.scoring import RunOutputs
from memcart.studies.pipeline import StudyResults

_NAMES = {"equal": "substitutivity, equal", "primitive": "substitutivity, primitive"}
_LEAST_ACCURACY = 0.5


def build_results(run_outputs: Sequence[RunOutputs], title: str) -> StudyResults:
    """Build the study's tables, figures and warnings from the outputs of all tests and runs."""
    runs = pl.DataFrame([result.scores() for result in run_outputs], infer_schema_length=None)
    runs = runs.with_columns(pl.col("test").replace(_NAMES), pl.col("accuracy").cast(pl.Float64))
    tests = runs.group_by("test", maintain_order=True).agg(
        pl.mean("score", "baseline", "accuracy"), pl.first("items"), runs=pl.len()
    )
    other_tables = {"runs": runs}
    if curves := [
        result.curve.with_columns(run=result.run) for result in run_outputs if len(result.curve)
    ]:
        other_tables["checkpoints"] = pl.concat(curves)
    if items := [_tabulate_items(result) for result in run_outputs if not len(result.curve)]:
        other_tables["items"] = pl.concat(items, how="diagonal")
    weak = tests.filter(pl.col("test") == "task", pl.col("score") < _LEAST_ACCURACY)
    return StudyResults(
        main={"tests": tests},
        other_tables=other_tables,
        figures={"tests": _draw_tests(tests, other_tables, title)},
        warnings=[
            f"The accuracy on the basic task is only {score:.0%}, so the other tests say little "
            "about compositionality. Train for longer, or on more examples."
            for score in weak["score"]
        ],
    )


def add_map_results(results: StudyResults, scores: pl.DataFrame) -> StudyResults:
    """Return the results with the memorisation map added, and how well it detects exceptions."""
    kind = pl.when("exception").then(pl.lit("exception")).otherwise(pl.lit("regular"))
    kinds = scores.with_columns(kind=kind).sort("exception")
    means = kinds.group_by("kind", maintain_order=True).agg(
        pl.len().alias("examples"), pl.mean("tm", "gs", "cm")
    )
    signals = {
        "high CM": scores["cm"],
        "low TM": -scores["tm"],
        "low GS": -scores["gs"],
        # This is a baseline, since inputs with many functions are hard even if they are regular.
        "many functions": [*map(count_functions, scores["source"])],
    }
    detection = [
        (by, roc_auc_score(scores["exception"], signal), 0.5) for by, signal in signals.items()
    ]
    detection_table = pl.DataFrame(detection, ["by", "auc", "chance"], orient="row")
    return replace(
        results,
        main={**results.main, "memorisation": means, "finding_exceptions": detection_table},
        other_tables={**results.other_tables, "map": scores},
        figures={**results.figures, "map": _draw_map(kinds)},
    )


def _tabulate_items(result: RunOutputs) -> pl.DataFrame:
    return result.items.select(
        pl.lit(_NAMES.get(result.test, result.test)).alias("test"),
        pl.lit(result.run).alias("run"),
        pl.Series("functions", map(count_functions, result.items["source"])),
        pl.all(),
    )


def _draw_tests(tests: pl.DataFrame, other_tables: dict[str, pl.DataFrame], title: str) -> Figure:
    figure, grid = create_panels(title, 1, len(other_tables), width=4.8, height=4.4)
    draw_scores(grid[0], tests, "test", "score", "baseline", "The tests")
    grid[0].set_xlim(-0.02, 1.02)
    if "items" in other_tables:
        is_right = pl.col("output") == pl.col("target")
        items = other_tables["items"].with_columns(accuracy=is_right.cast(pl.Float64))
        draw_lines(grid[1], items, "functions", "accuracy", "test", "Accuracy by size of input")
    if "checkpoints" in other_tables:
        shares = (
            other_tables["checkpoints"].drop("run").unpivot(index="checkpoint", value_name="share")
        )
        draw_lines(grid[-1], shares, "checkpoint", "share", "variable", "Outputs for exceptions")
    for axes in grid[1:]:
        axes.set_ylim(-0.02, 1.02)
    return figure


def _draw_map(kinds: pl.DataFrame) -> Figure:
    figure, grid = create_panels("Exceptions and regular examples on the map", 1, 3, height=4.2)
    share = pl.col("score").rank("max").over("kind") / pl.len().over("kind")
    for axes, name in zip(grid, ("tm", "gs", "cm"), strict=True):
        scores = kinds.select("kind", score=pl.col(name).round(2))
        scores = scores.with_columns(cumulative_share=share)
        draw_lines(axes, scores, "score", "cumulative_share", "kind", name.upper())
        axes.set(xlim=(-0.22 if name == "cm" else -0.02, 1.02), xticks=[0, 0.25, 0.5, 0.75, 1])
    return figure
