"""The NonCompSST benchmark, which rates how non-compositional a phrase's sentiment is.

Each phrase has two parts, and control phrases in which one part is replaced. Its rating (MaxAbs) is
the larger of the two absolute differences between its sentiment and that of the controls.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import polars as pl
import torch
from matplotlib.figure import Figure

from memcart.errors import require
from memcart.formatting import join_some, printable
from memcart.models.pretrained.batching import Ids, map_in_batches, pad_batch
from memcart.models.pretrained.frame import build_plain_frame
from memcart.models.pretrained.hub import ModelSource
from memcart.models.pretrained.tokeniser import bare_ids
from memcart.report.charts import create_panels, draw_lines, draw_scores
from memcart.report.style import DASHED
from memcart.studies.bottleneck.options import Options
from memcart.studies.bottleneck.sentiment import NEUTRAL, read_trees
from memcart.studies.context import Arrays, JobContext, JobSpec, StudyContext
from memcart.studies.pipeline import StudyResults
from memcart.studies.systems import Recorded
from memcart.studies.tables import Table

SentimentSystem = Callable[[StudyContext], dict[str, float]]
"""A function that returns the sentiment of each text, from 0 to `MAX_SENTIMENT`."""

MAX_SENTIMENT = 6

_SCALE = "very negative", "negative", "neutral", "positive", "very positive"
_KINDS = "natural", "a_replaced", "b_replaced"
_MIDDLE, _NEUTRAL_REACH = MAX_SENTIMENT / 2, MAX_SENTIMENT / 10
"""The midpoint of the scale, and the distance from it within which a sentiment is neutral.

As in the treebank, the middle fifth of the scale is neutral.
"""
_HIGH_RATING = 1
_QUARTILES = 4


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

    def shifts(is_included: pl.Expr) -> list[pl.Expr]:
        """Return the natural phrase's sentiment minus the mean of each kind of control."""
        natural, *sides = (
            pl.col("predicted").filter(is_included & (pl.col("kind") == kind)).mean()
            for kind in _KINDS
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
    quarter = (pl.col("maxabs").rank("ordinal") - 1) * _QUARTILES // pl.len() + 1
    ratings = phrases.select(quarter=quarter, people="maxabs", system="system_maxabs")
    both = ratings.unpivot(index="quarter", value_name="MaxAbs")
    draw_lines(left, both, "quarter", "MaxAbs", "variable", "Mean rating. Dashed is chance.")
    left.set(xlabel="Quarter of the phrases, by their human rating", ylim=(0, None))
    left.axhline(np.mean(ratings["system"].to_numpy()), **DASHED)
    draw_scores(right, accuracy, "texts", "accuracy", "majority", "Positive or negative")
    right.set_xlim(0, 1)
    return figure


def load_sentiment_system(texts: list[str], options: Options) -> SentimentSystem:
    """Check the system in --model or --outputs, and return a function that rates `texts`."""
    require(
        bool(options.model) != (options.outputs is not None),
        "--ratings needs a system to test: either --model or --outputs.",
    )
    if options.model:
        return partial(
            _run_classifiers,
            texts,
            {name: _build_classifier_job(name, texts) for name in options.model},
        )
    table = Table.read(options.outputs, options)
    for row, value in enumerate(table.columns(source=str, output=float)["output"]):
        require(
            0 <= value <= MAX_SENTIMENT,
            f"{table.where(row)}: output must be from 0 to {MAX_SENTIMENT}.",
        )
    system = Recorded.read(options.outputs, options)
    return lambda study: {
        text: float(output) for text, output in system.answers(texts, study).items()
    }


def _run_classifiers(
    texts: list[str], jobs: dict[str, JobSpec], study: StudyContext
) -> dict[str, float]:
    """Run the classifiers' jobs, and return each text's mean sentiment over the classifiers."""
    runs = [result["sentiments"] for result in study.run("Classifying", jobs).values()]
    return dict(zip(texts, np.mean(runs, 0).tolist(), strict=True))


def _build_classifier_job(name: str, texts: list[str]) -> JobSpec:
    """Check the named classifier, tokenise the texts, and return the job that classifies them."""
    base = ModelSource.find(name)
    require(base.kind == "encoder", f"--model must be an encoder, but {name} is not.")
    labels, tokenizer = base.classifier().config.id2label, base.tokenizer()
    frame = build_plain_frame(base, tokenizer)
    ids = [[*frame.before, *text_ids, *frame.after] for text_ids in bare_ids(tokenizer, texts)]
    for text, input_ids in zip(texts, ids, strict=True):
        require(
            len(input_ids) <= frame.positions,
            f"{printable(text, 40)!r} has {len(input_ids):,} tokens, but {name} accepts at most "
            f"{frame.positions:,}.",
        )
    return JobSpec(0, classify, base, ids, order_classes([labels[n] for n in sorted(labels)], name))


def order_classes(labels: Sequence[str], model: str) -> list[int]:
    """Return the class indices in order from most negative to most positive.

    The order follows the numbers in the labels if all have one, and otherwise their names.
    """
    names = [raw.lower().replace("_", " ") for raw in labels]
    numbers = ["".join(filter(str.isdecimal, name)) for name in names]
    require(
        len(names) > 1 and (set(names) <= set(_SCALE) or all(numbers)),
        f"{model} has the classes {join_some([printable(raw, 30) for raw in labels], most=7)}. "
        "They must be numbered from negative to positive, or have names such as negative, neutral "
        "and positive. Give the model's predictions as --outputs instead.",
    )
    ranks = [*map(int, numbers)] if all(numbers) else [*map(_SCALE.index, names)]
    return sorted(range(len(names)), key=ranks.__getitem__)


def classify(context: JobContext, base: ModelSource, ids: Ids, classes: list[int]) -> Arrays:
    """Predict the sentiment of each tokenised text, on a scale from 0 to `MAX_SENTIMENT`.

    The most likely class is placed on that scale. That would be too coarse with two classes, so in
    that case the probability of the positive class is scaled instead.
    """
    model = base.classifier().to(context.device).eval()

    def work(rows: Any) -> Any:
        batch, mask = pad_batch([ids[row] for row in rows], context.device)
        return model(batch, attention_mask=mask).logits[:, classes].cpu()

    logits = torch.stack(map_in_batches([*map(len, ids)], work, context.device))
    positivity = (
        logits.softmax(1)[:, 1] if len(classes) == 2 else logits.argmax(1) / (len(classes) - 1)
    )
    return {"sentiments": MAX_SENTIMENT * positivity}
