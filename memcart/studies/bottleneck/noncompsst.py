"""The NonCompSST benchmark, which rates how non-compositional a phrase's sentiment is.

Each phrase has two parts, and control phrases in which one part is replaced. Its rating (MaxAbs) is
the larger of the two absolute differences between its sentiment and that of the controls.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from memcart.errors import require
from memcart.formatting import printable
from memcart.report.charts import create_panels, draw_lines, draw_scores
from memcart.report.style import DASHED
from memcart.studies.bottleneck.judges import MAX_SENTIMENT, SentimentSystem, load_sentiment_system
from memcart.studies.bottleneck.options import Options
from memcart.studies.bottleneck.sentiment import NEUTRAL, read_trees
from memcart.studies.context import StudyContext
from memcart.studies.pipeline import StudyResults
from memcart.studies.tables import Table

_KINDS = "natural", "a_replaced", "b_replaced"
_MIDDLE, _NEUTRAL_REACH = MAX_SENTIMENT / 2, MAX_SENTIMENT / 10
"""The midpoint of the scale, and the distance from it within which a sentiment is neutral.

As in the treebank, the middle fifth of the scale is neutral.
"""
_HIGH_RATING, _PARTS = 1, 4


@dataclass(frozen=True)
class NonCompSst:
    """NonCompSST's data, together with the sentiment system under test."""

    phrases: pl.DataFrame
    """The rated phrases, with their `id` and `text` and the human `maxabs` and `sentiment`."""
    stimuli: pl.DataFrame
    """The phrases and their controls, with the columns `id`, `kind`, `text` and `ungrammatical`."""
    ordinary: pl.DataFrame
    """The `text` and `sentiment` of the ordinary sentences in --validation, if it is given."""
    system: SentimentSystem

    @classmethod
    def read(cls, options: Options) -> Self:
        require(
            options.ratings is not None and options.stimuli is not None,
            "--ratings and --stimuli must be given together.",
        )
        require(options.data is None, "--ratings tests a sentiment system, so FILE does not apply.")
        phrases, stimuli = _read_benchmark_tables(
            Table.read(options.ratings, options), Table.read(options.stimuli, options)
        )
        trees = [] if options.validation is None else read_trees(options.validation, options)
        ordinary = pl.DataFrame(
            [(example.text, example.tree[-1].label * _MIDDLE / NEUTRAL) for example in trees],
            {"text": pl.String, "sentiment": pl.Float64},
            orient="row",
        )
        texts = sorted({*stimuli["text"], *ordinary["text"]})
        return cls(phrases, stimuli, ordinary, load_sentiment_system(texts, options))

    def run(self, study: StudyContext) -> StudyResults:
        """Run the system on all texts and evaluate its predictions."""
        return self.build_results(self.system(study))

    def build_results(self, sentiments: Mapping[str, float]) -> StudyResults:
        """Build the tables and the figure from the system's sentiment for each text."""
        predicted = pl.col("text").replace_strict(sentiments, return_dtype=pl.Float64)
        rated = rate(self.stimuli.with_columns(predicted=predicted))
        phrases = self.phrases.join(rated, "id", maintain_order="left")
        sets = {
            "ordinary sentences": self.ordinary.with_columns(predicted=predicted),
            "all phrases": phrases,
            f"phrases rated over {_HIGH_RATING}": phrases.filter(pl.col("maxabs") > _HIGH_RATING),
        }
        accuracy = pl.concat(
            _measure_polarity_accuracy(name, texts) for name, texts in sets.items() if len(texts)
        )
        columns = {"human": "maxabs", "system": "system_maxabs", "system, clean": "system_clean"}
        ratings = pl.concat(
            _summarise_ratings(name, column, phrases) for name, column in columns.items()
        )
        return StudyResults(
            main={"ratings": ratings, "polarity": accuracy},
            other_tables={"phrases": phrases},
            figures={"noncompsst": _draw(phrases, accuracy)},
        )


def _read_benchmark_tables(ratings: Table, controls: Table) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Check the two tables, and return the rated phrases and the stimuli that belong to them."""
    phrases = ratings.columns(id=str, maxabs=float, sentiment=float)
    stimuli = controls.columns(id=str, kind=_KINDS, text=str, ungrammatical=("0", "1"))
    kinds = dict(stimuli.group_by("id").agg("kind").iter_rows())
    is_repeated = ~phrases["id"].is_first_distinct()
    for row, (id_, maxabs, sentiment) in enumerate(phrases.iter_rows()):
        where, phrase_kinds = f"{ratings.where(row)}, id {printable(id_, 30)}", kinds.get(id_, [])
        require(not is_repeated[row], f"{where}: this id already occurs in an earlier row.")
        require(
            0 <= maxabs <= MAX_SENTIMENT and 0 <= sentiment <= MAX_SENTIMENT,
            f"{where}: maxabs and sentiment must lie between 0 and {MAX_SENTIMENT}.",
        )
        require(
            set(phrase_kinds) == set(_KINDS) and phrase_kinds.count("natural") == 1,
            f"{where}: {controls.name} must have one natural phrase for it, and controls of both "
            "a_replaced and b_replaced.",
        )
    natural = stimuli.filter(kind="natural")["id", "text"]
    phrases = natural.join(phrases, "id", maintain_order="right")
    return phrases, stimuli.join(phrases, "id", "semi", maintain_order="left")


def rate(stimuli: pl.DataFrame) -> pl.DataFrame:
    """Compute the system's rating of each phrase from the stimuli's `predicted` sentiments.

    The rating `system_clean` leaves out the ungrammatical stimuli.
    """

    def shifts(counts: pl.Expr) -> list[pl.Expr]:
        """Return the natural phrase's sentiment minus the mean of each kind of control."""
        natural, *sides = (
            pl.col("predicted").filter(counts & (pl.col("kind") == kind)).mean() for kind in _KINDS
        )
        return [natural - side for side in sides]

    def larger(a: pl.Expr, b: pl.Expr) -> pl.Expr:
        """Return the value with the larger magnitude, or null if either is null."""
        return pl.when(a.abs() >= b.abs()).then(a).when(a.abs() < b.abs()).then(b)

    a, b = shifts(pl.lit(True))
    return stimuli.group_by("id").agg(
        pl.col("predicted").filter(kind="natural").first(),
        shift_a=a,
        shift_b=b,
        system_max=larger(a, b),
        system_maxabs=larger(a, b).abs(),
        system_clean=larger(*shifts(pl.col("ungrammatical") == "0")).abs(),
    )


def _summarise_ratings(name: str, column: str, phrases: pl.DataFrame) -> pl.DataFrame:
    """Summarise one column of ratings, including its Pearson's r with the human ratings.

    Unrelated ratings have a correlation within `chance` of 0 in 95% of cases.
    """
    rating = pl.col(column)
    return phrases.drop_nulls(column).select(
        rating=pl.lit(name),
        phrases=pl.len(),
        mean_maxabs=rating.mean(),
        highest=rating.max(),
        over_1=(rating > _HIGH_RATING).sum(),
        r_with_human=pl.corr(column, "maxabs"),
        chance=1.96 / (pl.len() - 1.0).sqrt(),
    )


def _measure_polarity_accuracy(name: str, texts: pl.DataFrame) -> pl.DataFrame:
    """Compute the accuracy of the predicted polarity on the texts not rated neutral by people."""
    true, predicted = pl.col("sentiment") - _MIDDLE, pl.col("predicted") - _MIDDLE
    return texts.filter(true.abs() > _NEUTRAL_REACH).select(
        texts=pl.lit(name),
        not_neutral=pl.len(),
        accuracy=(true * predicted > 0).mean(),
        majority=pl.max_horizontal((true > 0).mean(), (true < 0).mean()),
    )


def _draw(phrases: pl.DataFrame, accuracy: pl.DataFrame) -> Figure:
    figure, (left, right) = create_panels(
        "Phrases whose sentiment is not that of their parts", 1, 2, 5
    )
    quarter = (pl.col("maxabs").rank("ordinal") - 1) * _PARTS // pl.len() + 1
    ratings = phrases.select(quarter=quarter, people="maxabs", system="system_maxabs")
    both = ratings.unpivot(index="quarter", value_name="MaxAbs")
    draw_lines(left, both, "quarter", "MaxAbs", "variable", "Mean rating. Dashed is chance.")
    left.set(xlabel="Quarter of the phrases, by their human rating", ylim=(0, None))
    left.axhline(np.mean(ratings["system"].to_numpy()), **DASHED)
    draw_scores(right, accuracy, "texts", "accuracy", "majority", "Positive or negative")
    right.set_xlim(0, 1)
    return figure
