"""A bilingual lexicon that is learnt from the corpus itself, and the links that it finds.

The lexicon is IBM Model 1 in both directions, with a preference for similar spellings and
positions. A misaligned pair would teach it that the pair's own rare words translate each other. It
is therefore kept once for each fold, without the counts from that fold's pairs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from rapidfuzz.distance import Indel
from rapidfuzz.process import cpdist

from memcart.cleaning.words import Batch, Floats, Ints, Side

FOLDS = 16

_ITERATIONS = 4
_TENSION = 2.0
"""How strongly words at similar positions are preferred."""
_COGNATE_BONUS = 10.0
_UNALIGNED = 0.01
_SMOOTHING = 0.5
_WEAKEST = 0.02
"""The association below which two words are left out of the lexicon."""
_FULL_LINK = 0.3
"""The association from which two words count as fully linked."""


class Links(NamedTuple):
    """How well each word of one side is matched on the other side, between 0 and 1."""

    stem: Ints
    """The number of the word's stem. All stems that the lexicon lacks share the last number."""
    strength: Floats
    is_copied: Floats
    """1 for a word that is spelt the same on the other side."""


@dataclass(frozen=True)
class Lexicon:
    """The associations between the stems of the two languages."""

    stems: tuple[dict[str, int], dict[str, int]]
    keys: pa.Array
    """The pairs of stems that are associated."""
    associations: Floats
    """The geometric mean of both translation probabilities, by fold and key."""

    @classmethod
    def learn(cls, batches: Sequence[Batch]) -> Self:
        source, target = (
            {stem: n for n, stem in enumerate(sorted({f.stem for s in side for f in s.forms}))}
            for side in zip(*(batch.sides for batch in batches), strict=True)
        )
        stems = source, target
        distinct = [np.unique(_list_keys(stems, batch), return_inverse=True) for batch in batches]
        distinct = [(keys, entry.astype(np.int32)) for keys, entry in distinct]
        keys = np.unique(np.concatenate([keys for keys, _ in distinct]), sorted=True)
        entries = [np.searchsorted(keys, k).astype(np.int32)[entry] for k, entry in distinct]
        del distinct
        owners = np.divmod(keys, len(target) + 1)
        priors = [_compute_prior(batch) for batch in batches]
        counts = np.ones(len(keys))
        for iteration in range(_ITERATIONS):
            tables = [_normalise(counts, owner, owner) for owner in owners]
            if not iteration:
                tables = [np.full(len(keys), 0.1, np.float32)] * 2
            shares = [_align(*each, tables) for each in zip(batches, entries, priors, strict=True)]
            counts = np.zeros(len(keys))
            for entry, share in zip(entries, shares, strict=True):
                counts += np.bincount(entry, share, len(keys))
        kept = np.flatnonzero(_associate(counts, owners, slice(None)) > _WEAKEST / 2)
        folds = [batch.fold[batch.source.row][batch.cells[0]].astype(np.int8) for batch in batches]
        associations = np.zeros((FOLDS, len(kept) + 1), np.float32)
        for fold in range(FOLDS):
            masks = [of_cell == fold for of_cell in folds]
            own_entries, own_shares = (
                np.concatenate([values[mask] for values, mask in zip(column, masks, strict=True)])
                for column in (entries, shares)
            )
            others = (counts - np.bincount(own_entries, own_shares, len(keys))).clip(0)
            associations[fold, :-1] = _associate(others, owners, kept)
        return cls(stems, pa.array(keys[kept]), associations)

    def link(self, batch: Batch) -> tuple[Links, Links]:
        """Find the best counterpart of each source word, and of each target word."""
        found = pc.index_in(_list_keys(self.stems, batch), value_set=self.keys)
        fold = batch.fold[batch.source.row][batch.cells[0]]
        association = self.associations[fold, found.fill_null(-1).to_numpy()]
        likeness = _compare_spellings(batch)
        learnt = np.log(association.clip(_WEAKEST) / _WEAKEST) / np.log(_FULL_LINK / _WEAKEST)
        strength = np.maximum(learnt.clip(0, 1), (likeness * 1.5).clip(0, 1))
        linked, same = np.flatnonzero(strength > 0.01), np.flatnonzero(likeness == 1)
        links = []
        for side, stems, words in zip(batch.sides, self.stems, batch.cells, strict=True):
            best, is_copied = np.zeros((2, len(side.form)))
            np.maximum.at(best, words[linked], strength[linked].astype(float))
            is_copied[words[same]] = 1
            links.append(Links(_number_stems(side, stems), best, is_copied))
        return links[0], links[1]


def _number_stems(side: Side, stems: dict[str, int]) -> Ints:
    return np.array([stems.get(form.stem, len(stems)) for form in side.forms], np.int64)[side.form]


def _list_keys(stems: Sequence[dict[str, int]], batch: Batch) -> Ints:
    """Return one number for the two stems of each of the batch's cells."""
    source, target = map(_number_stems, batch.sides, stems)
    return (source * (len(stems[1]) + 1))[batch.cells[0]] + target[batch.cells[1]]


def _compare_spellings(batch: Batch) -> Floats:
    """Return for each cell 1 if its words are spelt alike, less for cognates, and otherwise 0."""
    numbers: dict[str, int] = {}
    spellings, bits = [], []
    for side, words in zip(batch.sides, batch.cells, strict=True):
        of_form = [numbers.setdefault(form.spelling, len(numbers)) for form in side.forms]
        spellings.append(np.array(of_form, np.int32)[side.form][words])
        bits.append(np.array([form.bigrams for form in side.forms], np.uint64)[side.form][words])
    is_same = spellings[0] == spellings[1]
    shared = np.bitwise_count(bits[0] & bits[1])
    near = np.flatnonzero((shared > 1) & ~is_same)
    near = near[4 * shared[near] >= np.bitwise_count(bits[0][near] | bits[1][near])]
    likeness, texts = is_same.astype(np.float32), np.array(list(numbers), object)
    if len(near):
        left, right = (texts[of_cell[near]].tolist() for of_cell in spellings)
        similarity = cpdist(left, right, scorer=Indel.normalized_similarity)
        likeness[near] = ((similarity - 0.55) / 0.45).clip(0, 0.99)
    return np.asarray(likeness)


def _compute_prior(batch: Batch) -> Floats:
    """Weigh each cell by the positions and spellings of its words."""
    left, right = batch.cells
    distance = np.abs(batch.source.position[left] - batch.target.position[right])
    weights = np.exp(-_TENSION * distance) * (1 + _COGNATE_BONUS * _compare_spellings(batch))
    return np.asarray(weights, np.float16)


def _align(batch: Batch, entry: Ints, prior: Floats, tables: Sequence[Floats]) -> Floats:
    """Return how likely each cell's words are to be aligned, in both directions at once."""
    agreement = np.ones(len(entry), np.float32)
    for table, words in zip(tables, reversed(batch.cells), strict=True):
        weights = table[entry] * prior
        agreement *= weights / (np.bincount(words, weights) + _UNALIGNED).astype(np.float32)[words]
    return np.sqrt(agreement)


def _normalise(counts: Floats, owner: Ints, of: Ints, at: Ints | slice = slice(None)) -> Floats:
    totals = np.bincount(owner, counts) + _SMOOTHING
    return (counts[at] / totals[of]).astype(np.float32)


def _associate(counts: Floats, owners: Sequence[Ints], at: Ints | slice) -> Floats:
    forward, backward = (_normalise(counts, owner, owner[at], at) for owner in owners)
    return np.sqrt(forward * backward)
