"""The input of every analysis: one language pair of a run, with its map."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import polars as pl
import pyarrow as pa

from memcart.ensemble.folder import PairFolder, RunFolder
from memcart.ensemble.identity import Identity
from memcart.ensemble.reporting import mapped_pairs
from memcart.ensemble.results import Place, dataset_of, find_pair, read_any_map, read_map
from memcart.errors import require
from memcart.execution.dataset import Dataset
from memcart.maps import SCORES
from memcart.maps.table import PREDICTED
from memcart.storage.location import Location


@dataclass(frozen=True)
class Subject:
    """A loaded map, with access to its folder, corpus and dataset."""

    folder: PairFolder
    whole: pl.DataFrame
    """The map's table, including the rows that are set aside."""
    signature: str

    @classmethod
    def at(cls, place: Place, langs: str | None, may_be_predicted: bool = False) -> Self:
        """Load one map.

        With `may_be_predicted`, a predicted map's scores stand in for measured ones.
        """
        folder = find_pair(Location.of(place), langs)
        read = read_any_map if may_be_predicted else read_map
        whole, metadata = read(str(folder.location), None)
        if "cm" not in whole.columns:
            whole = whole.with_columns(**dict(zip(SCORES, PREDICTED, strict=True)))
        return cls(folder, whole, metadata["signature"])

    @classmethod
    def each(cls, place: Place, langs: str | None) -> list[Self]:
        """Load all of a run's maps, or only those that `place` or `langs` names."""
        run = (named := RunFolder.at(place)).enclosing()
        if langs or run is not named:
            return [
                cls.at(place, name.strip() or None)
                for name in dict.fromkeys((langs or "").split(","))
            ]
        return [cls.at(place, pair.langs) for pair, _ in mapped_pairs(run)]

    @property
    def is_predicted(self) -> bool:
        return PREDICTED[0] in self.whole.columns

    @property
    def is_focused(self) -> bool:
        return self.folder.langs in self.folder.design.backgrounds

    @property
    def is_partial(self) -> bool:
        """Whether the map may cover only part of its corpus, as a sampled or focused map does."""
        return self.is_focused or self.whole["line"][-1] > len(self.whole)

    @property
    def run(self) -> RunFolder:
        return RunFolder(self.folder.location.parent)

    @cached_property
    def identity(self) -> Identity:
        identity = self.run.identity()
        assert identity
        return identity

    @cached_property
    def dataset(self) -> Dataset:
        return dataset_of(self.folder, self.identity)

    @cached_property
    def usable(self) -> pl.DataFrame:
        """The rows of the map that are not set aside."""
        return self.whole.filter(self._is_usable)

    @cached_property
    def twins(self) -> pl.Series:
        """For each usable pair, a fingerprint that it shares with its twins (near-duplicates)."""
        return self._of_corpus("pair_fingerprint")

    @cached_property
    def sources(self) -> pl.Series:
        """For each usable pair, a fingerprint of its source that all language pairs share."""
        return self._of_corpus("source_fingerprint")

    @property
    def distinct(self) -> pl.DataFrame:
        """The first pair of each group of twins, since a group counts as one observation."""
        return self.usable.filter(self.twins.is_first_distinct())

    def subwords(self, side: str) -> pl.Series:
        """Return each usable pair's subword ids on one side, without the end-of-sentence id."""
        tokens = _stored(self.folder.tokens(self.identity.vocabularies[self.folder.langs].files))
        ids = pl.Series(side, tokens[side]).filter(self._is_usable).to_frame()
        return ids.select(pl.col(side).list.head(pl.col(side).list.len() - 1)).to_series()

    def read_background(self) -> pl.DataFrame:
        """Read the background's text, `source_fingerprint`, `source_subword` and `target_subword`.

        The table is empty unless the map is focused.
        """
        files = self.identity.vocabularies[self.folder.langs].files
        if self.is_focused:
            text, ids = map(
                _stored, (self.folder.background, self.folder.background_tokens(files.hash))
            )
        else:
            text, ids = (
                _stored(file)[:0] for file in (self.folder.corpus, self.folder.tokens(files))
            )
        subwords = pl.DataFrame(ids).select(
            pl.col(side).list.head(pl.col(side).list.len() - 1).alias(f"{side}_subword")
            for side in ("source", "target")
        )
        return pl.DataFrame(text.select(["source", "target", "source_fingerprint"])).hstack(
            subwords
        )

    def _of_corpus(self, column: str) -> pl.Series:
        return pl.Series(column, _stored(self.folder.corpus)[column]).filter(self._is_usable)

    @property
    def _is_usable(self) -> pl.Series:
        return self.whole["set_aside"].is_null()


def _stored(file: Location) -> pa.Table:
    require(file.holds_table(), f"{file} is missing or damaged. Run the map's command again.")
    return file.read_table()
