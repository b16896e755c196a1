"""The 24 features that need no model. docs/explaining.md defines each one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cpdist

from memcart.analysis.words import NUMBER, PUNCTUATION, Lexicon

SIDES = "source", "target"
UNITS = "word", "subword"

Array = NDArray[Any]

_BLOCK = 100_000


@dataclass(frozen=True)
class _Sentences:
    """The token ids of many sentences in one flat array, with the row that each id belongs to."""

    ids: Array
    rows: Array
    lengths: Array

    @classmethod
    def of(cls, lists: pl.Series) -> Self:
        lengths = lists.list.len().to_numpy().astype(np.int64)
        ids = lists.to_arrow().flatten().to_numpy().astype(np.int64)
        return cls(ids, np.repeat(np.arange(len(lists)), lengths), lengths)

    def sum(self, values: Array) -> Array:
        return np.bincount(self.rows, values, len(self.lengths))

    def mean(self, values: Array) -> Array:
        return _ratio(self.sum(values), self.lengths)

    def least(self, values: Array) -> Array:
        least = np.full(len(self.lengths), np.nan)
        np.fmin.at(least, self.rows, values)
        return least

    def are_in(self, other: Self) -> Array:
        """Return, for each id, whether it occurs in the same row of `other`."""
        wanted, held = self.rows << 32 | self.ids, np.sort(other.rows << 32 | other.ids)
        is_held: Array = np.append(held, -1)[held.searchsorted(wanted)] == wanted
        return is_held  # np.isin takes ten times as long.


def surface_features(
    ids: pl.DataFrame, targets: pl.Series, lexicon: Lexicon, mapped: int
) -> pl.DataFrame:
    """Compute the features of the first `mapped` pairs.

    The others count towards frequencies.

    `ids` has the list columns `source_word`, `source_subword`, `target_word` and `target_subword`.
    """
    counts = {column.name: _counts(column) for column in ids}
    kinds = {pattern: lexicon.matches(pattern).to_numpy() for pattern in (NUMBER, PUNCTUATION)}
    blocks = (dict(_of_block(b, counts, kinds)) for b in ids[:mapped].iter_slices(_BLOCK))
    repetitions = pl.len().over(pl.first()).cast(pl.Int64).head(mapped)
    features = pl.concat(map(pl.DataFrame, blocks))
    return features.with_columns(targets.to_frame().select(target_repetitions=repetitions))


def edit_distance(first: pl.Series, second: pl.Series) -> pl.Series:
    """Return the edit distances between lists of ids, each divided by the longer list's length.

    The result is null where `second` is null.
    """
    blocks = pl.DataFrame({"a": first, "b": second.fill_null([])}).iter_slices(_BLOCK)
    distances = [
        cpdist(block["a"].to_list(), block["b"].to_list(), scorer=Levenshtein.normalized_distance)
        for block in blocks
    ]
    return pl.Series(np.concatenate(distances)).set(second.is_null(), None)


def _of_block(
    block: pl.DataFrame, counts: Mapping[str, Array], kinds: Mapping[str, Array]
) -> Iterator[tuple[str, Array | pl.Series]]:
    text = {column.name: _Sentences.of(column) for column in block}
    for name, sentences in text.items():
        frequencies = np.log(counts[name][sentences.ids])
        yield f"{name}s", sentences.lengths
        yield f"{name}_frequency_mean", sentences.mean(frequencies)
        yield f"{name}_frequency_min", sentences.least(frequencies)
    for unit in UNITS:
        source, target = (text[f"{side}_{unit}"] for side in SIDES)
        yield f"{unit}_ratio", _ratio(source.lengths, target.lengths)
        yield f"{unit}_difference", source.lengths - target.lengths
    for side in SIDES:
        words, subwords = (text[f"{side}_{unit}"] for unit in UNITS)
        yield f"{side}_segmentation", 1 - _ratio(words.lengths, subwords.lengths)
    words, subwords = (text[f"source_{unit}"] for unit in UNITS)
    is_mark = kinds[PUNCTUATION][words.ids]
    is_shared = words.are_in(text["target_word"])
    yield "digits", words.mean(kinds[NUMBER][words.ids])
    yield "punctuation", words.mean(is_mark)
    yield "word_overlap", _ratio(words.sum(is_shared & ~is_mark), words.sum(~is_mark))
    yield "subword_overlap", subwords.mean(subwords.are_in(text["target_subword"]))
    yield "edit_distance", edit_distance(block["source_word"], block["target_word"])


def _counts(lists: pl.Series) -> Array:
    return np.bincount(lists.to_arrow().flatten().to_numpy())


def _ratio(numerator: Array, denominator: Array) -> Array:
    return np.asarray(numerator / np.where(denominator > 0, denominator, np.nan))
