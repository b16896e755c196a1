"""The tables and figures that report on the rankings."""

from collections.abc import Mapping
from math import nan
from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from memcart.analysis.correlation import correlations
from memcart.maps import SCORES
from memcart.maps.uncertainty import reliability
from memcart.report.charts import create_panels, draw_lines, draw_scores
from memcart.report.style import DASHED
from memcart.studies.bottleneck.corpus import TreeCorpus
from memcart.studies.bottleneck.ranking import BASE, Rankings
from memcart.studies.pipeline import StudyResults

_CHANCE, _PARTS = 0.5, 5
_KIND = pl.when("exception").then(pl.lit("exceptions")).otherwise(pl.lit("regular")).alias("kind")


def build_results(
    corpus: TreeCorpus, rankings: Rankings, mapped: pl.DataFrame | None
) -> StudyResults:
    """Build the study's tables, figures and warnings from the rankings and the optional map."""
    scores = {name: runs.mean(0) for name, runs in rankings.scores.items()}
    examples = corpus.examples[corpus.ranked].drop("group").with_columns(**scores)
    models, warnings = _tabulate_errors(corpus, rankings.predicted), []
    main = {"error_rate" if corpus.is_sentiment else "squared_error": models}
    if not examples["exception"].any():
        warnings.append("No ranked example is an exception, so the rankings cannot be evaluated.")
    elif not _has_learnt(models):
        warnings.append(
            "The base model has not learnt the exceptions, so the rankings may be noise. Give it "
            "more examples, or raise --epochs."
        )
    baselines = {"length alone": examples["length"].to_numpy()}
    if mapped is not None:
        examples = examples.hstack(mapped)
        baselines = {"CM": examples["cm"].to_numpy()} | baselines
    main["rankings"] = pl.DataFrame(
        [_evaluate_ranking(name, values, examples) for name, values in (scores | baselines).items()]
    )
    figures = {"rankings": _draw_rankings(models, main["rankings"], corpus.is_sentiment)}
    if mapped is not None:
        main |= {
            "map": _summarise_map(examples),
            "against_map": correlate_with_map(examples, [*scores]),
        }
        figures["map"] = _draw_map(examples, [*scores])
    return StudyResults(
        main=main,
        other_tables={"examples": examples.sort("line")},
        figures=figures,
        warnings=warnings,
    )


def _tabulate_errors(corpus: TreeCorpus, predicted: Mapping[str, NDArray[Any]]) -> pl.DataFrame:
    """Tabulate each model's error on the held-out examples.

    The last two rows are baselines that need no model.
    """
    examples, seen = corpus.examples[corpus.ranked], corpus.examples[corpus.folds[0].trained]
    label, ordinary, is_exception = (
        examples[name].to_numpy() for name in ("label", "ordinary", "exception")
    )
    if corpus.is_sentiment:
        baselines = {"sum of words": ordinary, "commonest label": seen["label"].mode().min()}
    else:
        baselines = {"ordinary arithmetic": ordinary, "mean value": seen["label"].mean()}

    def error(guess: Any, wanted: NDArray[Any], among: NDArray[np.bool_]) -> float:
        errors = guess != wanted if corpus.is_sentiment else (guess - wanted) ** 2
        return float(errors[..., among].mean()) if among.any() else nan

    return pl.DataFrame(
        {
            "model": name,
            "regular": error(guess, label, ~is_exception),
            "exceptions": error(guess, label, is_exception),
            "exceptions_as_ordinary": error(guess, ordinary, is_exception),
        }
        for name, guess in {**predicted, **baselines}.items()
    )


def _has_learnt(models: pl.DataFrame) -> bool:
    """Tell whether the base model's error on exceptions is below that on their ordinary labels."""
    base = models.row(by_predicate=pl.col("model") == BASE, named=True)
    return bool(base["exceptions"] < base["exceptions_as_ordinary"])


def _evaluate_ranking(name: str, scores: NDArray[Any], examples: pl.DataFrame) -> dict[str, object]:
    """Return a table row with the ranking's ROC areas, overall and among equal lengths.

    The ROC area is the probability that an exception is ranked above a regular example.
    """
    is_exception, lengths = examples["exception"].to_numpy(), examples["length"].to_numpy()

    def area(groups: NDArray[Any]) -> float:
        right, pairs = 0.0, 0
        for rows in (groups == group for group in set(groups)):
            if count := is_exception[rows].sum() * (~is_exception[rows]).sum():
                right += count * roc_auc_score(is_exception[rows], scores[rows])
                pairs += count
        return right / pairs if pairs else nan

    return {
        "ranking": name,
        "roc_area": area(np.zeros(len(lengths))),
        "within_lengths": area(lengths),
        "chance": _CHANCE,
    }


def _summarise_map(examples: pl.DataFrame) -> pl.DataFrame:
    """Summarise TM, GS and CM for the regular examples and for the exceptions."""
    return (
        examples.group_by(_KIND)
        .agg(
            pl.len().alias("examples"),
            *(pl.mean(score) for score in SCORES),
            cm_error=pl.std("cm") / pl.len().sqrt(),
            cm_reliability=reliability(pl.col("cm"), pl.col("cm_se")),
        )
        .sort("kind", descending=True)
    )


def correlate_with_map(examples: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    """Return Spearman's rho of each named ranking, and of length, with TM, GS and CM.

    An unrelated ranking has a correlation within `chance` of 0 in 95% of cases.
    """
    columns = [*names, "length"]
    rhos = correlations(examples["line", *columns], examples, "spearman")
    quantiles = examples.with_columns(pl.col("cm").clip(0)).select(
        ((pl.col(*columns, "cm").rank() - 0.5) / pl.len()).over("length")
    )
    return rhos.select(
        pl.col("name").replace("length", "length alone").alias("ranking"),
        *SCORES,
        cm_within_lengths=pl.Series(
            quantiles.select(pl.corr(column, "cm") for column in columns).row(0)
        ),
        chance=1.96 / (pl.col("pairs") - 1).sqrt(),
    )


def _draw_rankings(models: pl.DataFrame, rankings: pl.DataFrame, is_sentiment: bool) -> Figure:
    title = f"Bottlenecks on {'sentiment' if is_sentiment else 'arithmetic'}"
    figure, (left, right) = create_panels(title, 1, 2, width=5, height=max(3.9, len(rankings) / 3))
    error = "Share of wrong root labels" if is_sentiment else "Squared error"
    draw_scores(left, models, "model", "exceptions", "regular", f"{error}, held out")
    named = rankings.rename({"roc_area": "ROC area"})
    draw_scores(right, named, "ranking", "ROC area", "chance", "Exceptions against regular ones")
    right.set_xlim(0, 1)
    return figure


def _draw_map(examples: pl.DataFrame, names: list[str]) -> Figure:
    figure, grid = create_panels(
        "The rankings against the map. Dashed is chance.", 1, 3, height=4.4
    )
    ranks = pl.col("value").rank("ordinal").over("ranking")
    parts = examples.unpivot(names, index=[*SCORES], variable_name="ranking").with_columns(
        fifth=(ranks - 1) * _PARTS // len(examples) + 1
    )
    for axes, score in zip(grid, SCORES, strict=True):
        name = score.upper()
        draw_lines(axes, parts.rename({score: name}), "fifth", name, "ranking", f"Mean {name}")
        axes.set_xlabel("Fifth of the ranking; 5 is least compositional")
        axes.axhline(examples[score].to_numpy().mean(), **DASHED)
    return figure
