"""Functions that read and check the user's sentences, and join them to their idioms' keywords."""

import polars as pl

from memcart.errors import InputError, require
from memcart.formatting import pluralise, printable
from memcart.studies.idioms.labels import Keywords
from memcart.studies.tables import Table

ANNOTATION_COLUMNS = "usage", "mask", "pos"
"""The columns needed to analyse a model's internals. Without them, outputs are only labelled."""

_TEXTS = {"variant": "variant", "reference": "reference", "model_output": "output"}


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
