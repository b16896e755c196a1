"""Splitting of a corpus into two halves, with each group of rows kept in one half."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from memcart.corpus.table import SPLIT_VERSION, Corpus, describe_set_aside, group_column
from memcart.errors import InputError, require
from memcart.formatting import pluralise
from memcart.hashing import digest, mix
from memcart.storage.location import Location

FEWEST_GROUPS = 20
"""The fewest groups in a corpus. With fewer, a half is too small to be a training set."""
_LARGEST_HALF = 0.55
_DRAWS_FOR_CHECK, _MOST_DRAWS = 100, 2000
"""The limits on draws. A round gets far more than the check, so that it also finds a balance."""


@dataclass(frozen=True)
class Groups:
    """The groups of a corpus's usable rows."""

    keys: NDArray[np.uint64]
    sizes: NDArray[Any]
    """The weight of each group when the halves are balanced."""
    of_row: NDArray[np.intp]
    """For each row, the index of its group."""

    @classmethod
    def from_keys(cls, keys: NDArray[Any], sizes: NDArray[Any] | None = None) -> Self:
        """Group the rows that have equal keys. Without the rows' `sizes`, each group counts 1."""
        distinct, of_row = np.unique(keys.astype(np.uint64), return_inverse=True)
        totals = np.ones(len(distinct)) if sizes is None else np.bincount(of_row, sizes)
        return cls(distinct, totals, of_row)

    @classmethod
    def from_table(cls, corpus: pa.Table, group_by: str, split_version: int) -> Self:
        """Group the usable rows, and measure each group in bytes of text."""
        usable = corpus["set_aside"].is_null()
        keys = corpus[group_column(corpus.schema, group_by)].filter(usable).to_numpy()
        if split_version == 1:
            return cls.from_keys(keys)
        sizes = pc.add(pc.binary_length(corpus["source"]), pc.binary_length(corpus["target"]))
        return cls.from_keys(keys, sizes.filter(usable).to_numpy())

    def draw_halves(self, seed: int, round_: int, draws: int = _MOST_DRAWS) -> NDArray[np.int8]:
        """Assign each row to half 0 or 1, independently of the order of the rows.

        The groups are ranked by a hash and cut where the two sides are closest in size. If a large
        group lies across the middle, they are ranked again by another hash.
        """
        salt = np.array([int(digest("split", seed, round_), 16)], np.uint64)
        best, best_share = np.zeros(len(self.keys), np.int8), np.inf
        attainable = max(_LARGEST_HALF, self.largest_share)
        for _ in range(draws):
            order = np.argsort(mix(self.keys ^ salt))
            before = self.sizes[order].cumsum()
            larger = np.maximum(before, before[-1] - before) / before[-1]
            if larger.min() < best_share:
                best_share = larger.min()
                best[order] = np.arange(len(order)) > larger.argmin()
            if best_share <= attainable:
                break
            salt = mix(salt)
        return best[self.of_row]

    @property
    def largest_share(self) -> float:
        """Return the largest group's share of the total size."""
        return float(self.sizes.max() / self.sizes.sum())

    def can_be_balanced(self) -> bool:
        """Tell whether a split can be found in which neither half is much larger than the other."""
        if self.largest_share > _LARGEST_HALF:
            return False
        half_of_group = np.empty(len(self.keys), np.int8)
        half_of_group[self.of_row] = self.draw_halves(0, 0, _DRAWS_FOR_CHECK)
        sizes = np.bincount(half_of_group, self.sizes)
        return bool(sizes.max() / sizes.sum() <= _LARGEST_HALF)


def split_corpus(
    corpus: pa.Table, group_by: str, split_version: int, seed: int, round_: int
) -> pa.Table:
    """Split the corpus into the halves on which models 2r and 2r + 1 train in round r.

    Return the columns `line` and `half`. The half is 0 or 1, or null for a row set aside.
    """
    usable, halves = np.asarray(corpus["set_aside"].is_null()), np.zeros(len(corpus), np.int8)
    halves[usable] = Groups.from_table(corpus, group_by, split_version).draw_halves(seed, round_)
    table = pa.table({"line": corpus["line"], "half": pa.array(halves, mask=~usable)})
    return table.combine_chunks()  # Any shard of it can then be read without a copy.


def require_splittable(corpus: Corpus, group_by: str, split_version: int = SPLIT_VERSION) -> None:
    """Refuse a corpus that has too few groups, or groups too large for balanced halves."""
    table = Location.of(corpus.file).read_table()
    groups = Groups.from_table(table, group_by, split_version)
    pairs = pluralise(corpus.facts.pairs, "usable pair") + describe_set_aside(
        corpus.facts.set_aside
    )
    count = len(groups.keys)
    require(
        count >= FEWEST_GROUPS or group_by in ("pair", "line"),
        f"{corpus.source}: group_by={group_by} gives too few groups. A map needs at least "
        f"{FEWEST_GROUPS}, and there {'is' if count == 1 else 'are'} {count} in {pairs}.",
    )
    require(
        count >= FEWEST_GROUPS,
        f"{corpus.source}: too few pairs. A map needs at least {FEWEST_GROUPS} distinct ones, "
        f"and there {'is' if count == 1 else 'are'} {count} in {pairs}.",
    )
    if not groups.can_be_balanced():
        lines = corpus.column("line")[corpus.usable()][groups.of_row == groups.sizes.argmax()]
        remedy = (
            "Remove the repeated pairs, or add more text."
            if group_by in ("pair", "line")
            else "Choose a group_by with smaller groups, or add more text."
        )
        raise InputError(
            f"{corpus.source}: with group_by={group_by}, the corpus cannot be split into balanced "
            f"halves. A group stays in one half, and the largest holds {groups.largest_share:.0%} "
            f"of the text ({pluralise(len(lines), 'pair')}, starting at line {lines[0]}). {remedy}"
        )
