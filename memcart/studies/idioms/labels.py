"""The keyword heuristic that labels an idiom's translation as a paraphrase or as word for word."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from memcart.errors import require
from memcart.formatting import printable
from memcart.studies.tables import Table

FOLDS = 5

KeywordCheck = Callable[["Keywords", str], bool]


@dataclass(frozen=True)
class Keywords:
    """One idiom's English keywords and their literal translations, with its fold and frequency."""

    words: tuple[str, ...]
    translations: tuple[str, ...]
    fold: int
    frequency: float | None

    def are_copied(self, output: str) -> bool:
        """Tell whether the output contains one of the English keywords as a whole word."""
        text = output.lower()
        return any(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text) for word in self.words)

    def are_absent(self, output: str) -> bool:
        """Tell whether the output is a paraphrase: it neither copies nor translates a keyword.

        A literal translation also counts inside a longer word, such as a compound.
        """
        text = output.lower()
        return not (any(word in text for word in self.translations) or self.are_copied(output))


def read_keywords(table: Table, seed: int) -> dict[str, Keywords]:
    """Read the keywords by idiom, leaving out idioms whose two lists are both empty.

    Folds are assigned at random unless the table has a column `fold`.
    """
    lists = table.columns(idiom=str, english_keywords=str, literal_translations=str)
    folds = (np.random.default_rng(seed).permutation(len(table)) % FOLDS).tolist()
    if table.has("fold"):
        folds = table.columns(fold=map(str, range(FOLDS)))["fold"].cast(int).to_list()
    frequencies = table.columns(frequency=float)["frequency"] if table.has("frequency") else None
    by_idiom: dict[str, Keywords] = {}
    for row, (idiom, words, translations) in enumerate(lists.iter_rows()):
        require(
            idiom.strip() not in by_idiom,
            f"{table.where(row)}: {printable(idiom, 60)!r} occurs in an earlier row.",
        )
        frequency = None if frequencies is None else frequencies[row]
        by_idiom[idiom.strip()] = Keywords(
            _split(words), _split(translations), folds[row], frequency
        )
    return {
        idiom: keywords
        for idiom, keywords in by_idiom.items()
        if keywords.words or keywords.translations
    }


def _split(cell: str) -> tuple[str, ...]:
    return tuple(filter(None, (word.strip() for word in cell.lower().split(";"))))


def label_translations(
    sentences: pl.DataFrame, keywords: Mapping[str, Keywords], seed: int
) -> pl.DataFrame:
    """Return the sentences with label columns for their `output` and, if present, `reference`.

    An empty text is not a paraphrase, and gets a null label. `paraphrased_by_chance` is the label
    according to another idiom's keywords, which shows how often such lists match by accident.
    """
    matching = [keywords[idiom] for idiom in sentences["idiom"]]
    idioms, numbers = np.unique(sentences["idiom"], return_inverse=True)
    shifts = np.random.default_rng(seed).integers(1, max(2, len(idioms)), len(numbers))
    mismatched = [keywords[idiom] for idiom in idioms[(numbers + shifts) % len(idioms)]]

    def label_column(
        column: str, lists: list[Keywords], check: KeywordCheck = Keywords.are_absent
    ) -> pl.Series:
        pairs = zip(lists, sentences[column], strict=True)
        verdicts = [
            check(idiom_keywords, text) if text.strip() else None for idiom_keywords, text in pairs
        ]
        return pl.Series(verdicts, dtype=pl.Boolean)

    columns = {
        "paraphrased": label_column("output", matching),
        "copied": label_column("output", matching, Keywords.are_copied),
        "paraphrased_by_chance": label_column("output", mismatched),
    }
    if "reference" in sentences.columns:
        columns["reference_paraphrased"] = label_column("reference", matching)
    return sentences.with_columns(**columns)
