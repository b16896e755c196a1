"""The user's sentences, checked and joined to their idioms."""

import polars as pl

from memcart.errors import InputError, require
from memcart.studies.idioms.labels import Keywords
from memcart.studies.tables import Table
from memcart.wording import counted, printable

MARKS = "usage", "mask", "pos"
"""The columns without which a study can only label."""

_TEXTS = {"variant": "variant", "reference": "reference", "model_output": "output"}


def read_sentences(table: Table) -> pl.DataFrame:
    """`number` is the user's. Texts are spaced once, and `mask` and `pos` are lists."""
    names = {"idiom": "idiom", "source" if table.has("source") else "sentence": "sentence"}
    names |= {own: new for own, new in _TEXTS.items() if table.has(own)}
    texts = table.columns(**dict.fromkeys(names, str)).rename(names)
    sentences = texts.select(
        pl.Series("number", table.numbers),
        *(pl.Series(own.name, [" ".join(text.split()) for text in own]) for own in texts),
    )
    for row in (sentences["sentence"] == "").arg_true()[:1]:
        raise InputError(f"{table.where(row)}: the sentence is empty.")
    if table.has("usage"):
        sentences = sentences.hstack(table.columns(usage=["figurative", "literal"]))
    if table.has("mask") or table.has("pos"):
        marks = table.columns(mask=str, pos=str).select(pl.all().str.extract_all(r"\S+"))
        sentences = sentences.hstack(marks)
        for row, (text, mask, tags) in enumerate(sentences["sentence", "mask", "pos"].iter_rows()):
            _check_marks(text, mask, tags, table.where(row))
    return sentences


def _check_marks(sentence: str, mask: list[str], tags: list[str], where: str) -> None:
    words = len(sentence.split())
    require(
        words == len(mask) == len(tags),
        f"{where}: the sentence has {counted(words, 'word')} between spaces, but mask has "
        f"{len(mask)} and pos has {len(tags)}.",
    )
    require(
        {"1"} <= set(mask) <= {"0", "1"},
        f"{where}: mask must be 1 for the idiom's words and 0 for the others, "
        f"not {printable(' '.join(mask), 40)!r}.",
    )


def with_keywords(sentences: pl.DataFrame, keywords: dict[str, Keywords]) -> pl.DataFrame:
    """Those whose idiom has any, with its fold and whether it is more frequent than average."""
    known = sentences.filter(pl.col("idiom").is_in(list(keywords)))
    idioms = known.group_by("idiom").len().sort("idiom")
    own = [keywords[idiom] for idiom in idioms["idiom"]]
    given = pl.Series([one.frequency for one in own], dtype=pl.Float64)
    frequencies = given.fill_null(idioms["len"])
    traits = idioms.select(
        "idiom",
        fold=pl.Series([one.fold for one in own], dtype=pl.Int64),
        frequent=frequencies > frequencies.mean(),
    )
    return known.join(traits, "idiom", maintain_order="left")
