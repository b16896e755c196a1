"""The consistency between the answers in each sense and those in the sense it was derived from."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import nan
from typing import Any

import polars as pl
from matplotlib.figure import Figure

from memcart.formatting import join_some
from memcart.report.charts import create_panels, draw_scores
from memcart.studies.consistency import Consistency, consistency
from memcart.studies.multisense.answers import Answer, commonest_share
from memcart.studies.pipeline import StudyResults
from memcart.studies.prompting import MAX_INVALID_SHARE

RERUN = "_rerun"

_DERIVED = re.compile(rf"(.+){RERUN}|.+?_from_(.+?)(?:_(?:input|instruction)_only)?")
_MAX_SAME_ANSWER_SHARE = 0.9


@dataclass(frozen=True)
class Sense:
    """The normalised answers in one sense, and the gold answers if they are known."""

    answers: Sequence[Answer]
    gold: Sequence[Answer] | None

    @property
    def are_right(self) -> list[bool] | None:
        if self.gold is None:
            return None
        return [answer == right for answer, right in zip(self.answers, self.gold, strict=True)]


def find_source_sense(name: str) -> str | None:
    """Return the name of the sense from which `name` was derived, or None if it is not derived.

    The source of `en_rerun`, `de_from_en` and `de_from_en_input_only` is `en`.
    """
    return found[1] or found[2] if (found := _DERIVED.fullmatch(name)) else None


def agreement(pairs: Sequence[tuple[Answer, Answer]]) -> Consistency:
    """Return the share of pairs whose answers agree, and its chance level.

    An invalid answer never agrees with another. Pairs in which both are invalid are left out.
    """
    kept = [(first or object(), second or object()) for first, second in pairs if first or second]
    return consistency([first for first, _ in kept], [second for _, second in kept])


def build_results(senses: Mapping[str, Sense], system: str) -> StudyResults:
    """Build the study's tables, figure and warnings from the answers in each sense."""
    compared = pl.DataFrame(
        [
            _compare_with_source(name, source, senses)
            for name in senses
            if (source := find_source_sense(name))
        ]
    )
    answers = pl.DataFrame(
        [{"sense": name} | _summarise_sense(sense) for name, sense in senses.items()]
    )
    shares = [
        {"sense": name, "answer": answer, "share": count / len(sense.answers)}
        for name, sense in senses.items()
        for answer, count in Counter(sense.answers).most_common()
    ]
    return StudyResults(
        main={"consistency": compared, "answers": answers},
        other_tables={"distribution": pl.DataFrame(shares, infer_schema_length=None)},
        figures={"consistency": _draw(compared, f"Consistency across senses: {system}")},
        warnings=_list_warnings(compared, answers),
    )


def _list_warnings(compared: pl.DataFrame, answers: pl.DataFrame) -> list[str]:
    """Return warnings about chance-level consistency, near-constant answers and invalid replies."""
    chance = pl.col("chance")
    error = (chance * (1 - chance) / pl.col("items")).sqrt()
    at_chance = compared.filter(pl.col("consistency") <= chance + 2 * error)
    alike = answers.filter(pl.col("commonest") > _MAX_SAME_ANSWER_SHARE)
    invalid = answers.filter(pl.col("invalid") > MAX_INVALID_SHARE)
    warnings = {
        "Consistency is not clearly above chance in {}. Check the rewordings.": at_chance,
        "Nearly all answers are the same in {}, so compare its consistency with chance.": alike,
        "More than 10% of the replies in {} do not contain a valid answer.": invalid,
    }
    return [
        text.format(join_some([*rows["sense"]])) for text, rows in warnings.items() if len(rows)
    ]


def _compare_with_source(name: str, source: str, senses: Mapping[str, Sense]) -> dict[str, Any]:
    """Return the row of the consistency table that compares a sense with its source."""

    def pairs_with(other: Sense) -> list[tuple[Answer, Answer]]:
        return list(zip(senses[source].answers, other.answers, strict=True))

    pairs, rerun = pairs_with(senses[name]), senses.get(source + RERUN)
    row: dict[str, Any] = {"sense": name, "items": sum(map(any, pairs))}
    row["consistency"], row["chance"] = agreement(pairs)
    row["ceiling"] = agreement(pairs_with(rerun)).share if rerun else nan
    if are_right := senses[source].are_right:
        for word, wanted in ("right", True), ("wrong", False):
            subset = [pair for n, pair in enumerate(pairs) if are_right[n] == wanted]
            row[f"if_{word}"], row[f"chance_if_{word}"] = agreement(subset)
    return row


def _summarise_sense(sense: Sense) -> dict[str, float]:
    """Return a sense's accuracy, if known, and the shares of its commonest and invalid answers."""
    size, row = len(sense.answers), {}
    if sense.gold and (are_right := sense.are_right):
        row = {"accuracy": sum(are_right) / size, "majority": commonest_share(sense.gold)}
    return row | {
        "commonest": commonest_share(sense.answers),
        "invalid": sense.answers.count(None) / size,
    }


def _draw(compared: pl.DataFrame, title: str) -> Figure:
    has_gold = "if_wrong" in compared.columns
    figure, grid = create_panels(title, 1, 2 if has_gold else 1, 6, 1.3 + 0.35 * len(compared))
    draw_scores(grid[0], compared, "sense", "consistency", "chance", "All items", mark="ceiling")
    if has_gold:
        wrong = compared.select("sense", consistency="if_wrong", chance="chance_if_wrong")
        draw_scores(grid[1], wrong, "sense", "consistency", "chance", "Wrong in the source sense")
    for axes in grid:
        axes.set_xlim(0, 1.03)
    return figure
