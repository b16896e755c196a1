"""Whether a translation renders an idiom word for word, judged by the idiom's keywords."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from memcart.errors import require
from memcart.studies.tables import Table
from memcart.wording import printable

FOLDS = 5

Judge = Callable[["Keywords", str], bool]


@dataclass(frozen=True)
class Keywords:
    words: tuple[str, ...]
    translations: tuple[str, ...]
    fold: int
    frequency: float | None

    def are_copied(self, output: str) -> bool:
        text = output.lower()
        return any(re.search(rf"(?<!\w){re.escape(own)}(?!\w)", text) for own in self.words)

    def are_absent(self, output: str) -> bool:
        """Then it is a paraphrase. A translation counts inside a word too, as in a compound."""
        text = output.lower()
        return not (any(own in text for own in self.translations) or self.are_copied(output))


def read_keywords(table: Table, seed: int) -> dict[str, Keywords]:
    """By idiom. One with two empty lists has none."""
    lists = table.columns(idiom=str, english_keywords=str, literal_translations=str)
    folds = (np.random.default_rng(seed).permutation(len(table)) % FOLDS).tolist()
    if table.has("fold"):
        folds = table.columns(fold=map(str, range(FOLDS)))["fold"].cast(int).to_list()
    frequencies = table.columns(frequency=float)["frequency"] if table.has("frequency") else None
    found: dict[str, Keywords] = {}
    for row, (idiom, words, translations) in enumerate(lists.iter_rows()):
        require(
            idiom.strip() not in found,
            f"{table.where(row)}: {printable(idiom, 60)!r} has a row further up already.",
        )
        frequency = None if frequencies is None else frequencies[row]
        found[idiom.strip()] = Keywords(_split(words), _split(translations), folds[row], frequency)
    return {idiom: own for idiom, own in found.items() if own.words or own.translations}


def _split(cell: str) -> tuple[str, ...]:
    return tuple(filter(None, (own.strip() for own in cell.lower().split(";"))))


def labelled(sentences: pl.DataFrame, keywords: Mapping[str, Keywords], seed: int) -> pl.DataFrame:
    """Judges `output`, and any `reference`. An empty text is no paraphrase, and gets no label.

    Chance is the verdict of another idiom's keywords, which shows how often such lists misfire.
    """
    own = [keywords[idiom] for idiom in sentences["idiom"]]
    idioms, numbers = np.unique(sentences["idiom"], return_inverse=True)
    shifts = np.random.default_rng(seed).integers(1, max(2, len(idioms)), len(numbers))
    others = [keywords[idiom] for idiom in idioms[(numbers + shifts) % len(idioms)]]

    def judged(column: str, lists: list[Keywords], judge: Judge = Keywords.are_absent) -> pl.Series:
        pairs = zip(lists, sentences[column], strict=True)
        verdicts = [judge(own, text) if text.strip() else None for own, text in pairs]
        return pl.Series(verdicts, dtype=pl.Boolean)

    columns = {
        "paraphrased": judged("output", own),
        "copied": judged("output", own, Keywords.are_copied),
        "paraphrased_by_chance": judged("output", others),
    }
    if "reference" in sentences.columns:
        columns["reference_paraphrased"] = judged("reference", own)
    return sentences.with_columns(**columns)
