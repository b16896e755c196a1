"""The word of an output that departs from the corpus's usual translation.

Such a word is likelier to be what the user asks about than the output's rarest words are.
docs/attributing.md describes the rule.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from rapidfuzz.distance import Indel
from scipy import sparse
from scipy.special import xlogy

from memcart.analysis.attribution.search import ROWS_AT_ONCE, Ints

_WORD = r"\w+"
_STEM_LETTERS, _FEWEST_LETTERS = 5, 4
_FEWEST_PAIRS, _MOST_PAIRS = 10, 50
"""A rarer link gets much credit anyway, and a commoner one is itself a usual translation."""
_WEAKEST_LINK, _WEAKEST_RIVAL = 40, 30
"""Log-likelihood ratios."""
_INFLECTION_SIMILARITY = 0.6


class Departure(NamedTuple):
    """A word of the source, the word that the output has for it, and the pairs that have both."""

    source: str
    output: str
    rows: Ints


def _stem(words: pl.Series) -> pl.Series:
    return words.str.to_lowercase().str.head(_STEM_LETTERS)


def _associate(both: Ints, left: Ints, right: Ints, total: int) -> NDArray[np.float64]:
    """Return Dunning's log-likelihood ratio, which is made negative for a negative association."""
    cells = both, left - both, right - both, total - left - right + both, total
    margins = left, total - left, right, total - right
    ratio = 2 * (sum(xlogy(n, n) for n in cells) - sum(xlogy(n, n) for n in margins))
    return np.asarray(ratio * np.sign(both * total - left * right))


@dataclass(frozen=True)
class Stems:
    """The stems in each sentence of one side of a corpus."""

    numbers: dict[str, int]
    names: list[str]
    by_sentence: sparse.csr_array
    by_stem: sparse.csc_array
    """The same boolean matrix, with a row for each sentence and a column for each stem."""

    @classmethod
    def find(cls, texts: pl.Series) -> Self:
        numbers, columns, lengths = dict[str, int](), [], []
        for start in range(0, len(texts), ROWS_AT_ONCE):
            words = texts.slice(start, ROWS_AT_ONCE).str.extract_all(_WORD)
            stems = _stem(words.explode().drop_nulls()).to_arrow().dictionary_encode()
            known = [numbers.setdefault(stem, len(numbers)) for stem in stems.dictionary.tolist()]
            columns.append(np.array(known, np.int32)[stems.indices.to_numpy()])
            lengths.append(words.list.len().to_numpy())
        rows = np.repeat(np.arange(len(texts), dtype=np.int32), np.concatenate(lengths))
        cells = np.ones(len(rows), bool), (rows, np.concatenate(columns))
        matrix = sparse.csr_array(cells, (len(texts), len(numbers)))
        return cls(numbers, list(numbers), matrix, matrix.tocsc())

    def look_up(self, text: str) -> dict[int, str]:
        """Return the words of a text that the corpus has, by the numbers of their stems."""
        words = pl.Series([text]).str.extract_all(_WORD)[0]
        stems = zip(_stem(words), words, strict=True)
        return {self.numbers[stem]: word for stem, word in stems if stem in self.numbers}

    def count(self, stems: list[int] | Ints) -> Ints:
        """Return the number of sentences that have each of these stems."""
        return np.asarray(np.diff(self.by_stem.indptr)[stems], np.int64)

    def find_rows(self, stem: int) -> Ints:
        return np.asarray(self.by_stem[:, [stem]].indices)

    def count_rival(self, stem: int, case: dict[int, str], linked: Ints, others: Ints) -> int:
        """Count the sentences `others` that have their most typical stem, if that is a rival.

        A rival stands in place of `stem`, so it is unlike it, absent from the case, and rare in the
        sentences `linked`.
        """
        stems, counts = np.unique(self.by_sentence[others].indices, return_counts=True)
        if not len(stems):
            return 0
        total = self.by_stem.shape[0]
        strengths = _associate(counts, np.array(len(others)), self.count(stems), total)
        rival = stems[best := strengths.argmax()]
        similarity = Indel.normalized_similarity(self.names[stem], self.names[rival])
        is_rival = (
            strengths[best] >= _WEAKEST_RIVAL
            and similarity < _INFLECTION_SIMILARITY
            and rival not in case
            and 5 * np.isin(linked, self.find_rows(rival)).sum() <= len(linked)
        )
        return int(counts[best]) if is_rival else 0


def find_departures(sides: tuple[Stems, Stems], source: str, output: str) -> Iterator[Departure]:
    """Yield the departures of an output, beginning with the one whose words are linked the most."""
    sources, targets = sides
    left, right = sources.look_up(source), targets.look_up(output)
    if not (left and right):
        return
    lefts, rights = list(left), list(right)
    together = (sources.by_stem[:, lefts].T.astype(np.int64) @ targets.by_stem[:, rights]).toarray()
    counts = sources.count(lefts)[:, None], targets.count(rights)
    strengths = _associate(together, *counts, sources.by_stem.shape[0])
    for column in np.argsort(-strengths.max(axis=0), kind="stable"):
        row = strengths[:, column].argmax()
        word, translation = lefts[row], rights[column]
        if (
            strengths[row, column] >= _WEAKEST_LINK
            and _FEWEST_PAIRS <= together[row, column] <= _MOST_PAIRS
            and min(len(left[word]), len(right[translation])) >= _FEWEST_LETTERS
        ):
            rows = sources.find_rows(word), targets.find_rows(translation)
            linked = np.intersect1d(*rows)
            only_word, only_translation = (np.setdiff1d(of_side, linked) for of_side in rows)
            rivals = targets.count_rival(translation, right, linked, only_word)
            rivals += sources.count_rival(word, left, linked, only_translation)
            if rivals >= max(len(linked), (len(only_word) + len(only_translation)) / 3):
                yield Departure(left[word], right[translation], linked)
