"""The input of every analysis: one language pair of a run, with its map."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import polars as pl
import pyarrow as pa

from memcart.ensemble.mapping import Rounds
from memcart.errors import require
from memcart.maps import SCORES
from memcart.maps.table import PREDICTED
from memcart.modelling.dataset import Dataset
from memcart.results.findings import Findings
from memcart.results.identity import Identity
from memcart.results.load import find_pair, load_dataset, read_any_map, read_map
from memcart.results.redraw import load_mapped_pairs
from memcart.results.run_folder import MapFolder, RunFolder, Summary
from memcart.storage.location import Location
from memcart.uris import PathLike


@dataclass(frozen=True)
class LoadedMap:
    """A loaded map, with access to its folder, corpus and dataset."""

    folder: MapFolder
    table: pl.DataFrame
    """The map's table, including the rows that are set aside."""
    signature: str

    @classmethod
    def at(cls, place: PathLike, langs: str | None, may_be_predicted: bool = False) -> Self:
        """Load one map.

        With `may_be_predicted`, a predicted map's scores stand in for measured ones.
        """
        folder = find_pair(Location.of(place), langs)
        read = read_any_map if may_be_predicted else read_map
        table, metadata = read(str(folder.location), None)
        if "cm" not in table.columns:
            table = table.with_columns(**dict(zip(SCORES, PREDICTED, strict=True)))
        return cls(folder, table, metadata["signature"])

    @classmethod
    def each(cls, place: PathLike, langs: str | None) -> list[Self]:
        """Load all of a run's maps, or only those that `place` or `langs` names."""
        run = (named := RunFolder.at(place)).enclosing()
        if langs or run is not named:
            return [
                cls.at(place, name.strip() or None)
                for name in dict.fromkeys((langs or "").split(","))
            ]
        return [cls.at(place, pair.langs) for pair, _ in load_mapped_pairs(run)]

    def publish(self, findings: Findings, signature: str | None = None) -> Summary:
        """Write an analysis's results to the map's `analyses` folder, and return the summary."""
        return findings.publish(self.folder.analyses / findings.name, signature or self.signature)

    @property
    def is_predicted(self) -> bool:
        return PREDICTED[0] in self.table.columns

    @property
    def is_focused(self) -> bool:
        return self.folder.langs in self.folder.design.backgrounds

    @property
    def is_partial(self) -> bool:
        """Whether the map may cover only part of its corpus, as a sampled or focused map does."""
        return self.is_focused or self.table["line"][-1] > len(self.table)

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
        return load_dataset(self.folder, self.identity)

    @cached_property
    def rounds(self) -> Rounds:
        """The rounds of models that the map was made from."""
        checkpoints = {}
        for model in map(int, (self.folder.read_summary() or {}).get("checkpoints", ())):
            if (record := self.folder.model(model).result()) and record.checkpoint:
                checkpoints[model] = record.checkpoint
        rounds = Rounds(self.folder, checkpoints)
        require(
            bool(checkpoints) and len(checkpoints) % 2 == 0 and rounds.have("likelihood"),
            f"{self.folder.location} lacks some of its scores. Run the map's command again.",
        )
        return rounds

    @cached_property
    def usable(self) -> pl.DataFrame:
        """The rows of the map that are not set aside."""
        return self.table.filter(self._is_usable)

    @cached_property
    def twins(self) -> pl.Series:
        """For each usable pair, a fingerprint that it shares with its twins (near-duplicates)."""
        return self._read_column("pair_fingerprint")

    @cached_property
    def sources(self) -> pl.Series:
        """For each usable pair, a fingerprint of its source that all language pairs share."""
        return self._read_column("source_fingerprint")

    @property
    def distinct(self) -> pl.DataFrame:
        """The first pair of each group of twins, since a group counts as one observation."""
        return self.usable.filter(self.twins.is_first_distinct())

    def subwords(self, side: str) -> pl.Series:
        """Return each usable pair's subword ids on one side, without the end-of-sentence id."""
        tokens = read_run_table(
            self.folder.token_ids(self.identity.vocabularies[self.folder.langs].files)
        )
        ids = pl.Series(side, tokens[side]).filter(self._is_usable).to_frame()
        return ids.select(pl.col(side).list.head(pl.col(side).list.len() - 1)).to_series()

    def read_background(self) -> pl.DataFrame:
        """Read the background's text, `source_fingerprint`, `source_subword` and `target_subword`.

        The table is empty unless the map is focused.
        """
        files = self.identity.vocabularies[self.folder.langs].files
        if self.is_focused:
            text, ids = map(
                read_run_table, (self.folder.background, self.folder.background_tokens(files.hash))
            )
        else:
            text, ids = (
                read_run_table(file)[:0]
                for file in (self.folder.corpus, self.folder.token_ids(files))
            )
        subwords = pl.DataFrame(ids).select(
            pl.col(side).list.head(pl.col(side).list.len() - 1).alias(f"{side}_subword")
            for side in ("source", "target")
        )
        return pl.DataFrame(text.select(["source", "target", "source_fingerprint"])).hstack(
            subwords
        )

    def _read_column(self, column: str) -> pl.Series:
        return pl.Series(column, read_run_table(self.folder.corpus)[column]).filter(self._is_usable)

    @property
    def _is_usable(self) -> pl.Series:
        return self.table["set_aside"].is_null()


def read_run_table(file: Location) -> pa.Table:
    """Read an Arrow file of a run, and say how to restore it if it is missing or damaged."""
    require(file.holds_table(), f"{file} is missing or damaged. Run the map's command again.")
    return file.read_table()
