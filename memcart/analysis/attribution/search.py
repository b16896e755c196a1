"""The search for the training pairs that support an output.

A token that three pairs teach is lost when they are removed, and one that 500 pairs teach does not
move. So each subword n-gram of a case has a fixed amount of credit, which the pairs that contain it
share. docs/attributing.md describes the method.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import sparse

Ids = Sequence[int]
Ints = NDArray[np.int64]

_LINK_WEIGHT = 2.0
ROWS_AT_ONCE = 50_000


def list_ngrams(sentences: pa.Array) -> Ints:
    """Return two rows of keys: one for each token, and one for the bigram that ends with it."""
    tokens = sentences.flatten().to_numpy().astype(np.int64)
    is_first = np.diff(sentences.value_parent_indices().to_numpy(), prepend=-1) > 0
    previous = np.where(is_first, 1, np.roll(tokens, 1) + 2)
    return np.stack([tokens, previous << 32 | tokens])


def _list_ngrams_of(*sentences: Ids) -> Ints:
    return list_ngrams(pa.array(sentences, pa.list_(pa.int64())))


@dataclass(frozen=True)
class Occurrences:
    """The sentences of one side of a corpus in which each of some n-grams occurs."""

    keys: Ints
    matrix: sparse.csc_array
    """A boolean matrix with a row for each sentence and a column for each of the sorted `keys`."""

    @classmethod
    def find(cls, corpus: pa.ChunkedArray, wanted: Iterable[Ids]) -> Self:
        """Find the n-grams of the sentences `wanted` in one pass over `corpus`."""
        keys, parts = np.unique(_list_ngrams_of(*wanted)), []
        for start in range(0, len(corpus), ROWS_AT_ONCE):
            sentences = corpus.slice(start, ROWS_AT_ONCE).combine_chunks()
            found = pc.index_in(list_ngrams(sentences).ravel(), value_set=pa.array(keys))
            rows = np.tile(sentences.value_parent_indices().to_numpy().astype(np.int32), 2)
            cells = rows[np.asarray(found.is_valid())], found.drop_null().to_numpy()
            ones = np.ones(len(cells[0]), bool)
            parts.append(sparse.csr_array((ones, cells), (len(sentences), len(keys))))
        return cls(keys, sparse.vstack(parts).tocsc())

    def select(self, keys: Ints) -> sparse.csc_array:
        """Return the columns of these n-grams, as numbers."""
        return self.matrix[:, np.searchsorted(self.keys, keys)].astype(np.float32)


class Support(NamedTuple):
    """How much each training pair supports one output."""

    scores: NDArray[np.float64]
    credits: sparse.csr_array
    """The credit that each pair gets for each n-gram that `list_ngrams` gives for the output."""

    def find_main_tokens(self, row: int, least_share: float = 0.25) -> NDArray[np.bool_]:
        """Mark the output's tokens in the n-grams for which a pair gets most of its credit."""
        credits = self.credits[[row]].toarray()
        return _mark_tokens(credits >= least_share * credits.max())

    def find_supported_tokens(self) -> NDArray[np.bool_]:
        """Mark the output's tokens in the n-grams for which any pair gets credit."""
        return _mark_tokens(self.credits.sum(axis=0) > 0)


def _mark_tokens(ngrams: NDArray[np.bool_]) -> NDArray[np.bool_]:
    tokens, bigrams = ngrams.reshape(2, -1)
    return np.asarray(tokens | bigrams | np.append(bigrams[1:], False))


@dataclass(frozen=True)
class Search:
    """The occurrences in a corpus of the n-grams of some cases."""

    sources: Occurrences
    targets: Occurrences

    @classmethod
    def prepare(cls, corpus: pa.Table, sources: Iterable[Ids], targets: Iterable[Ids]) -> Self:
        """Prepare to search `corpus`, a table of token ids, for any of these sentences."""
        return cls(
            Occurrences.find(corpus["source"], sources), Occurrences.find(corpus["target"], targets)
        )

    def measure_support(self, source: Ids, output: Ids, instead: Ids = ()) -> Support:
        """Score each pair's support for `output`, less its support for `instead`.

        N-grams that both have do not count.
        """
        credits = self._share_credit(source, output, instead)
        scores = credits.sum(axis=1)
        if instead:
            scores -= self._share_credit(source, instead, output).sum(axis=1)
        return Support(scores, credits)

    def _share_credit(self, source: Ids, target: Ids, ignored: Ids) -> sparse.csr_array:
        """Return the credit of each pair for each n-gram of `target` that `ignored` lacks."""
        keys = _list_ngrams_of(target).ravel()
        in_source = self.sources.select(np.unique(_list_ngrams_of(source)))
        in_target = self.targets.select(keys)
        source_counts, target_counts = in_source.sum(axis=0), in_target.sum(axis=0)
        together = (in_source.T @ in_target).toarray()
        dice = 2 * together / (source_counts[:, None] + target_counts + 1)
        # An n-gram's partner is the one on the other side that it is most associated with.
        source_partners, target_partners = dice.argmax(axis=1), dice.argmax(axis=0)
        links = np.zeros_like(dice)
        cells = target_partners, np.arange(len(keys))
        links[cells] = _LINK_WEIGHT * dice[cells] / (together[cells] + 1)
        links[np.arange(len(dice)), source_partners] += 0.5 / (source_counts + 1)
        linked = in_target * (in_source @ sparse.csc_array(links))
        credits = in_target / (target_counts + 1) + linked
        return sparse.csr_array(credits * ~np.isin(keys, _list_ngrams_of(ignored)))
