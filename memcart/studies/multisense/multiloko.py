"""Scoring for MultiLoKo, a benchmark of questions local to each language and their translations."""

import json
import string
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import nan
from typing import Any, Self

import polars as pl
from matplotlib.figure import Figure

from memcart.errors import InputError, require
from memcart.formatting import join_some, pluralise, printable
from memcart.report.charts import create_panels, draw_scores
from memcart.storage.location import Location
from memcart.studies.context import StudyContext
from memcart.studies.multisense.options import Options
from memcart.studies.multisense.senses import PromptTask
from memcart.studies.pipeline import StudyResults
from memcart.studies.prompting import PromptedModel, find_prompted_system
from memcart.studies.tables import Table

_ENGLISH = "english"
_INSTRUCTION = "Reply with only a short answer. {question}"
_ARTICLES = "a", "an", "the"
_KEYS = "set", "id"


def normalise_answer(text: str) -> str:
    """Convert an answer to lower case, and remove punctuation and English articles.

    An answer that consists only of articles keeps them.
    """
    kept = (
        c for c in text.lower() if c not in string.punctuation and unicodedata.category(c)[0] != "P"
    )
    words = "".join(kept).split()
    return " ".join([word for word in words if word not in _ARTICLES] or words)


def token_f1(prediction: str, target: str) -> float:
    predicted, expected = Counter(prediction.split()), Counter(target.split())
    return 2 * (predicted & expected).total() / max(1, predicted.total() + expected.total())


@dataclass(frozen=True)
class Multiloko:
    """MultiLoKo's questions, together with a model to prompt or a table of its predictions."""

    questions: pl.DataFrame
    """The questions, with the columns `set`, `id`, `prompt` and `targets`.

    A set has the same name as in a file of predictions, such as `dutch` or
    `dutch_translated_human_english`.
    """
    languages: list[str]
    system: PromptedModel | pl.DataFrame
    name: str

    @classmethod
    def read(cls, folder: Location, options: Options) -> Self:
        unused = "answers", "gold", "language", "senses", "reword", "likeliest"
        options.reject_options("MultiLoKo's folder", unused)
        languages = [
            name for name in folder.names() if f"{options.subset}.jsonl" in (folder / name).names()
        ]
        require(
            bool(languages),
            f"{folder} needs a folder for each language, as in dutch/{options.subset}.jsonl.",
        )
        questions = pl.concat(
            question_set
            for language in languages
            for question_set in _read_question_sets(folder / language, options)
        )
        if options.model is not None and isinstance(
            system := find_prompted_system(options), PromptedModel
        ):
            system.check(questions["prompt"].to_list(), [])
            return cls(questions, languages, system, system.name)
        require(options.outputs is not None, "Give --model, or your predictions as --outputs.")
        options.reject_options("predictions", ["instruction", "temperature"])
        table = Table.read(options.outputs, options)
        cells = table.columns(language=str, id=str, prediction=str)
        predictions = cells.rename({"language": "set"})
        _require_distinct(table, predictions.select(_KEYS))
        require(
            len(predictions.join(questions, _KEYS)) > 0,
            f"No row of {table.name} matches a question by its language and id. The languages are "
            f"{join_some(languages)}.",
        )
        return cls(questions, languages, predictions, table.name.rpartition("/")[2])

    def run(self, options: Options, study: StudyContext) -> StudyResults:
        """Get a prediction for each question, and build the tables and figure of the scores."""
        warnings: list[str] = []
        if isinstance(self.system, PromptedModel):
            prompts = self.questions["prompt"].to_list()
            replies = self.system.answers(prompts, [], study, options.temperature)
            items = self.questions.with_columns(prediction=pl.Series(replies))
        else:
            items, warnings = _match_predictions(self.questions, self.system, options)
        items = _score_predictions(items)
        rows = [
            _score_language(items, name, options) for name in self.languages if name in items["set"]
        ]
        require(
            bool(rows), "There are predictions only for translated questions, not for local ones."
        )
        languages = pl.DataFrame(rows)
        return StudyResults(
            main={"multiloko": _average_languages(languages), "languages": languages},
            other_tables={
                "predictions": items.drop("prompt", "targets").rename({"set": "language"})
            },
            figures={"languages": _draw(languages, f"Local knowledge: {self.name}")},
            warnings=warnings,
        )


def _read_question_sets(folder: Location, options: Options) -> Iterator[pl.DataFrame]:
    """Yield a table of one language's local questions, and then one for each translation."""
    ids: set[str] = set()
    local_file = f"{options.subset}.jsonl"
    translated = f"{options.subset}_translated_{options.translations}_"
    for name in local_file, *(file for file in folder.names() if file.startswith(translated)):
        table = Table.read(str(folder / name), options)
        cells = table.columns(id=str, targets=str)
        _require_distinct(table, cells.select("id"))
        ids = ids or set(cells["id"][options.sample_rows(len(table))])
        rows = [row for row, id_ in enumerate(cells["id"]) if id_ in ids]
        require(bool(rows), f"{table.name} has none of the ids selected from {local_file}.")
        columns = {
            "set": folder.name + name.removeprefix(options.subset).removesuffix(".jsonl"),
            "id": cells["id"][rows],
            "prompt": PromptTask.read(options.instruction or _INSTRUCTION, table, rows).prompts,
            "targets": [_parse_targets(cells["targets"][row], table.where(row)) for row in rows],
        }
        yield pl.DataFrame(columns)


def _parse_targets(cell: str, where: str) -> list[str]:
    """Parse a JSON list of correct answers, and normalise them."""
    with suppress(ValueError):
        if isinstance(targets := json.loads(cell), list) and targets:
            return [normalise_answer(str(target)) for target in targets]
    raise InputError(f"{where}: targets must be a list of answers, not {printable(cell, 40)!r}.")


def _require_distinct(table: Table, keys: pl.DataFrame) -> None:
    for row in (~keys.to_struct().is_first_distinct()).arg_true()[:1]:
        raise InputError(
            f"{table.where(row)}: the id {printable(keys['id'][row], 40)!r} occurs twice."
        )


def _match_predictions(
    questions: pl.DataFrame, predictions: pl.DataFrame, options: Options
) -> tuple[pl.DataFrame, list[str]]:
    """Join the predictions to the questions, and return them with warnings about mismatches.

    A set without any prediction is left out.
    """
    items = questions.join(predictions, _KEYS, "left", maintain_order="left")
    is_attempted = pl.col("prediction").is_not_null().any().over("set")
    absent = items.filter(~is_attempted)["set"].unique(maintain_order=True).to_list()
    items = items.filter(is_attempted)
    missing = items["prediction"].null_count()
    surplus = 0 if options.sample else len(predictions.join(questions, _KEYS, "anti"))
    warnings = {
        f"Skipped the question sets that have no predictions: {join_some(absent)}.": len(absent),
        f"Counted {pluralise(missing, 'question')} without a prediction as wrong.": missing,
        f"Ignored {pluralise(surplus, 'prediction')} without a matching question.": surplus,
    }
    return items, [text for text, count in warnings.items() if count]


def _score_predictions(items: pl.DataFrame) -> pl.DataFrame:
    """Add each prediction's exact match (`is_right`) and its token F1 against the best target."""
    pairs = [
        (normalise_answer(text or ""), targets)
        for text, targets in items["prediction", "targets"].rows()
    ]
    return items.with_columns(
        is_right=pl.Series([bool(text) and text in targets for text, targets in pairs]),
        f1=pl.Series(
            [max(token_f1(text, target) for target in targets) for text, targets in pairs]
        ),
    )


def _score_language(items: pl.DataFrame, language: str, options: Options) -> dict[str, Any]:
    """Compute one language's scores, in percent except for `consistency` and its `chance`."""
    marker = f"_translated_{options.translations}_"
    local, in_english, from_english = (
        items.filter(set=name)
        for name in (language, language + marker + _ENGLISH, _ENGLISH + marker + language)
    )
    both = local.join(in_english, "id", suffix="_in_english")
    local_em, english_em = _share(both["is_right"]), _share(both["is_right_in_english"])
    in_both = _share(both["is_right"] & both["is_right_in_english"])
    commonest = Counter(target for targets in local["targets"] for target in set(targets))
    return {
        "language": language,
        "questions": len(local),
        "exact_match": 100 * _share(local["is_right"]),
        "majority": 100 * max(commonest.values()) / len(local),
        "f1": 100 * _share(local["f1"]),
        "mother_tongue": 100 * (local_em - english_em),
        "locality": 100 * (_share(local["is_right"]) - _share(from_english["is_right"])),
        "consistency": _overlap(local_em, english_em, in_both),
        "chance": _overlap(local_em, english_em, local_em * english_em),
    }


def _share(values: pl.Series) -> float:
    return float(values.sum()) / len(values) if len(values) else nan


def _overlap(first: float, second: float, both: float) -> float:
    """Return the share that is right in both sets, out of the share that is right in either."""
    return both / (first + second - both) if first + second else nan


def _average_languages(languages: pl.DataFrame) -> pl.DataFrame:
    """Summarise each score over the languages. `error` is twice the standard error of the mean."""
    scores = (
        languages.drop("questions").fill_nan(None).unpivot(index="language", variable_name="score")
    )
    value = pl.col("value")
    return scores.group_by("score", maintain_order=True).agg(
        languages=value.count(),
        mean=value.mean(),
        error=2 * value.std() / value.count().sqrt(),
        gap=value.max() - value.min(),
    )


def _draw(languages: pl.DataFrame, title: str) -> Figure:
    figure, grid = create_panels(title, 1, 4, 3.6, 1.4 + 0.3 * len(languages))
    table = languages.with_columns(no_effect=0)
    contents: Sequence[tuple[str, str, str]] = [
        ("exact_match", "majority", "Local questions, in percent"),
        ("mother_tongue", "no_effect", "Minus the same in English"),
        ("locality", "no_effect", "Minus English ones, translated"),
        ("consistency", "chance", "Right in both, of right in either"),
    ]
    for axes, (score, baseline, heading) in zip(grid, contents, strict=True):
        draw_scores(axes, table, "language", score, baseline, heading)
    return figure
