"""Tokenisation of raw text into words, by the same rules for every language."""

from collections.abc import Sequence

import polars as pl

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTERS = rf"[\w--[{_UNSPACED}]]+"
_WORD = rf"\d+(?:[.,:]\d+)+|{_LETTERS}(?:['-]{_LETTERS})*|\S\p{{M}}*"

NUMBER = r"^\d+(?:[.,:]\d+)*$"
PUNCTUATION = r"^[\p{P}\p{S}]"


def words_of(text: pl.Expr) -> pl.Expr:
    """Split text into words.

    Each punctuation mark is a word, and so is each character of a script without spaces.
    """
    plain = text.str.normalize("NFKC").str.replace_all("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return plain.str.extract_all(_WORD)


def lower_words(texts: Sequence[str]) -> list[list[str]]:
    column = pl.Series(texts, dtype=pl.String).to_frame()
    return column.select(words_of(pl.first().str.to_lowercase())).to_series().to_list()


class Lexicon:
    """A mapping from words to ids from 0, which is shared by all the texts that it is given."""

    def __init__(self) -> None:
        self._categories = pl.Categories.random()
        self._kept: list[pl.Series] = []  # Polars forgets categories that no series uses.

    def ids(self, texts: pl.Series) -> pl.Series:
        words = words_of(pl.first()).cast(pl.List(pl.Categorical(self._categories)))
        self._kept.append(texts.to_frame().lazy().select(words).collect(engine="streaming")[:, 0])
        return self._kept[-1].to_physical()

    def matches(self, pattern: str) -> pl.Series:
        """Return whether each word matches `pattern`, indexed by word id."""
        return self._categories.to_series().str.contains(pattern).fill_null(False)
