"""The user's sentences and keywords, and the labelling of translations by those keywords.

A translation of an idiom is labelled either as a paraphrase or as word for word.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from memcart.errors import InputError, require
from memcart.formatting import pluralise, printable
from memcart.studies.tables import Table

FOLDS = 5

KeywordCheck = Callable[["Keywords", str], bool]
ANNOTATION_COLUMNS = "usage", "mask", "pos"
"""The columns needed to analyse a model's internals. Without them, outputs are only labelled."""

_TEXTS = {"variant": "variant", "reference": "reference", "model_output": "output"}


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


def read_sentences(table: Table) -> pl.DataFrame:
    """Read and check the table of sentences.

    In the result, `number` is the row's number in the user's table, whitespace in the texts is
    normalised to single spaces, and `mask` and `pos` are lists with an entry for each word.
    """
    names = {"idiom": "idiom", "source" if table.has("source") else "sentence": "sentence"}
    names |= {old: new for old, new in _TEXTS.items() if table.has(old)}
    texts = table.columns(**dict.fromkeys(names, str)).rename(names)
    sentences = texts.select(
        pl.Series("number", table.numbers),
        *(pl.Series(column.name, [" ".join(text.split()) for text in column]) for column in texts),
    )
    for row in (sentences["sentence"] == "").arg_true()[:1]:
        raise InputError(f"{table.where(row)}: the sentence is empty.")
    if table.has("usage"):
        sentences = sentences.hstack(table.columns(usage=["figurative", "literal"]))
    if table.has("mask") or table.has("pos"):
        marks = table.columns(mask=str, pos=str).select(pl.all().str.extract_all(r"\S+"))
        sentences = sentences.hstack(marks)
        for row, (text, mask, tags) in enumerate(sentences["sentence", "mask", "pos"].iter_rows()):
            _check_annotations(text, mask, tags, table.where(row))
    return sentences


def _check_annotations(sentence: str, mask: list[str], tags: list[str], where: str) -> None:
    words = len(sentence.split())
    require(
        words == len(mask) == len(tags),
        f"{where}: the sentence has {pluralise(words, 'word')} between spaces, but mask has "
        f"{len(mask)} and pos has {len(tags)}.",
    )
    require(
        {"1"} <= set(mask) <= {"0", "1"},
        f"{where}: mask must be 1 for the idiom's words and 0 for the others, "
        f"not {printable(' '.join(mask), 40)!r}.",
    )


def join_keywords(sentences: pl.DataFrame, keywords: dict[str, Keywords]) -> pl.DataFrame:
    """Return the sentences whose idiom has keywords, with the columns `fold` and `frequent`.

    `frequent` tells whether the idiom is more frequent than the average idiom. An idiom without a
    given frequency uses its number of sentences.
    """
    known = sentences.filter(pl.col("idiom").is_in(list(keywords)))
    idioms = known.group_by("idiom").len().sort("idiom")
    entries = [keywords[idiom] for idiom in idioms["idiom"]]
    given = pl.Series([entry.frequency for entry in entries], dtype=pl.Float64)
    frequencies = given.fill_null(idioms["len"])
    traits = idioms.select(
        "idiom",
        fold=pl.Series([entry.fold for entry in entries], dtype=pl.Int64),
        frequent=frequencies > frequencies.mean(),
    )
    return known.join(traits, "idiom", maintain_order="left")
