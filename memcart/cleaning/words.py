"""The words of a batch of pairs in any script, as flat arrays."""

import re
import unicodedata
import zlib
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from anyascii import anyascii
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Ints = NDArray[np.integer]
Mask = NDArray[np.bool_]

MOST_WORDS = 200
"""The number of words of a side that are compared. The cost grows with its square."""

_STEM_LETTERS = 5
_UNSPACED = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
PLACEHOLDER = r"%\(\w+\)[a-z]|%(?:\d\$)?(?:\.\d+)?l*[sdiuf]\b|\{[\w.]*\}"
_MARKUP = rf"{PLACEHOLDER}|</?\w+/?>|(?:https?://|www\.)[!-~]+"
_WORD = "|".join(
    [
        _MARKUP,
        r"\p{Nd}+",
        r"\p{Han}",
        r"\p{Hiragana}{1,3}",
        r"[\p{Katakana}ー]+",
        rf"(?:[\p{{L}}&&[{_UNSPACED}]]\p{{M}}*){{1,2}}",
        rf"[\p{{L}}\p{{M}}--[\p{{Han}}\p{{Hiragana}}\p{{Katakana}}{_UNSPACED}]]+",
        r"[^\s\p{C}]",
    ]
)
_FIRST_HEBREW = "\u0590"
_ARABIC_ARTICLE = "\u0627\u0644"
_SPELLINGS = str.maketrans("kqzyjw", "ccsiiv")


class Shape(IntEnum):
    """The kinds of word, which differ in how often they have a counterpart in a translation."""

    PLAIN = 0
    CAPITALISED = 1
    FIRST = 2
    """A capitalised word that begins the text, which need not be a name."""
    CODE = 3
    """A word with a capital after its first letter, such as an acronym."""
    NUMBER = 4
    """A number, or something else that is in no language, such as a URL or a placeholder."""
    SYMBOL = 5


class Form(NamedTuple):
    """What is compared of a word."""

    stem: str
    spelling: str
    """The word in Latin letters, with similar letters merged, in which cognates look alike."""
    bigrams: int
    """A set of 64 bits, in which each pair of neighbouring letters of the spelling sets one."""
    shape: Shape


@lru_cache(maxsize=200_000)
def describe_word(word: str) -> Form:
    latin = anyascii(word).lower() or word
    if word.isdecimal():
        digits = "".join(str(unicodedata.decimal(digit)) for digit in word).lstrip("0") or "0"
        return Form(digits, digits, 0, Shape.NUMBER)
    if re.fullmatch(_MARKUP, word):
        return Form(word, word, 0, Shape.NUMBER)
    if not word[0].isalpha():
        return Form(latin, latin, 0, Shape.SYMBOL)
    shape = Shape.CAPITALISED if word[0].isupper() else Shape.PLAIN
    if any(map(str.isupper, word[1:])):
        shape = Shape.CODE
    # Transliteration would merge Han homophones. In Korean, particles follow a short stem.
    if (len(word) < 3 and not word.isascii()) or "가" <= word[0] <= "힣":
        return Form(word[:2].lower(), word.lower(), 0, shape)
    if word.startswith(_ARABIC_ARTICLE) and len(word) > 4:
        word = word.removeprefix(_ARABIC_ARTICLE)
        latin = anyascii(word).lower()
    letters = re.sub(r"\W", "", latin) or latin
    spelling = re.sub(r"(.)\1+", r"\1", letters.replace("ph", "f").replace("th", "t"))
    spelling = spelling.translate(_SPELLINGS)[:30]
    bits = {zlib.crc32(f"{a}{b}".encode()) % 64 for a, b in pairwise(f" {spelling}")}
    bigrams = sum(1 << bit for bit in bits) if len(spelling) > 3 else 0
    # Beyond the European alphabets, transliteration merges too many letters to make a stem.
    stem = letters if word[0] < _FIRST_HEBREW else word.lower()
    return Form(stem[:_STEM_LETTERS], spelling, bigrams, shape)


@dataclass(frozen=True)
class Side:
    """The sources or the targets of a batch. Most arrays have one entry for each word."""

    text: pl.Series
    counts: Ints
    """The number of words in each text."""
    words: pl.Series
    forms: list[Form]
    """The forms of the distinct words."""
    form: Ints
    """The index of each word in `forms`."""

    @classmethod
    def split(cls, text: pl.Series) -> Self:
        text = text.str.normalize("NFKC").str.replace_all(r"\p{Cf}", "").str.strip_chars()
        lists = text.str.extract_all(_WORD).list.head(MOST_WORDS)
        counts = lists.list.len().to_numpy().astype(np.int64)
        words = lists.filter(counts > 0).explode().drop_nulls()
        encoded = words.to_arrow().cast("large_string").dictionary_encode()
        forms = [describe_word(word) for word in encoded.dictionary.to_pylist()]
        return cls(text, counts, words, forms, encoded.indices.to_numpy())

    @cached_property
    def starts(self) -> Ints:
        """The index of each text's first word."""
        return np.asarray(self.counts.cumsum() - self.counts)

    @cached_property
    def row(self) -> Ints:
        """The index of each word's text."""
        return np.repeat(np.arange(len(self.counts), dtype=np.int32), self.counts)

    @cached_property
    def position(self) -> Floats:
        """Each word's position in its text, between 0 and 1."""
        index = np.arange(len(self.row)) - self.starts[self.row]
        return ((index + 0.5) / self.counts[self.row]).astype(np.float32)

    @cached_property
    def shape(self) -> Ints:
        shapes = np.array([form.shape for form in self.forms], np.int8)[self.form]
        first = self.starts[self.counts > 0]
        shapes[first[shapes[first] == Shape.CAPITALISED]] = Shape.FIRST
        return shapes

    @cached_property
    def characters(self) -> Floats:
        return self.text.str.len_chars().to_numpy().astype(float)

    def total(self, values: Floats | Mask) -> Floats:
        """Sum a value of each word within each text."""
        return np.bincount(self.row, values, len(self.counts)).astype(float)


@dataclass(frozen=True)
class Batch:
    """Some pairs, split into words."""

    source: Side
    target: Side
    fold: Ints
    """Each pair's fold. A pair is judged only by what was learnt from the other folds."""

    @classmethod
    def split(cls, pairs: pl.DataFrame) -> Self:
        """Split a frame that has the columns `source`, `target` and `fold`."""
        sides = Side.split(pairs["source"]), Side.split(pairs["target"])
        return cls(*sides, pairs["fold"].to_numpy())

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.source, self.target

    @cached_property
    def cells(self) -> tuple[Ints, Ints]:
        """The indices of the source word and target word of each combination within a pair."""
        widths = self.target.counts[self.source.row]
        left = np.repeat(np.arange(len(widths), dtype=np.int32), widths)
        shift = self.target.starts[self.source.row] - (widths.cumsum() - widths)
        return left, np.arange(len(left), dtype=np.int32) + shift.astype(np.int32)[left]


def count_cells(pairs: pl.DataFrame) -> Ints:
    """Count the combinations of a source word and a target word in each pair."""
    source, target = (
        pairs[side].str.count_matches(_WORD).clip(1, MOST_WORDS) for side in ("source", "target")
    )
    return (source * target).to_numpy().astype(np.int64)


def cut_into_batches(pairs: pl.DataFrame, cells: int = 2_000_000) -> list[pl.DataFrame]:
    """Cut the pairs into slices that each have about this many combinations of words."""
    number = (count_cells(pairs) + 50).cumsum() // cells
    ends = [0, *(np.flatnonzero(np.diff(number)) + 1).tolist(), len(pairs)]
    return [pairs[start:end] for start, end in pairwise(ends)]
