"""A language pair's stored scores, round by round."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl
import pyarrow as pa

from memcart.ensemble.folder import PairFolder
from memcart.errors import RunError
from memcart.execution.scoring import Measure
from memcart.maps.aggregate import Round
from memcart.storage.bundle import Bundle


@dataclass(frozen=True)
class Rounds:
    folder: PairFolder
    checkpoints: dict[int, Bundle]
    """By model, for whole rounds only."""

    @property
    def numbers(self) -> list[int]:
        return sorted({model // 2 for model in self.checkpoints})

    def have(self, measure: Measure) -> bool:
        return all(
            shard.holds_table()
            for model, checkpoint in self.checkpoints.items()
            for shard in self.folder.scores(model, checkpoint, measure)
        )

    def of(self, measure: Measure, shard: int, column: str = "score") -> Iterator[Round]:
        rows = self.folder.shards[shard]
        for round_ in self.numbers:
            half = self.folder.split(round_).read_table()["half"].slice(rows.start, len(rows))
            tables = (self._read(model, measure, shard) for model in (2 * round_, 2 * round_ + 1))
            yield Round(pl.Series(half), *(_column(table, column) for table in tables))

    def _read(self, model: int, measure: Measure, shard: int) -> pa.Table:
        """A shard's lines are consecutive, so its ends tell whether it is the right one."""
        file = self.folder.scores(model, self.checkpoints[model], measure)[shard]
        table, rows = file.read_table(), self.folder.shards[shard]
        lines = table["line"]
        if len(lines) != len(rows) or (lines[0].as_py(), lines[-1].as_py()) != (
            rows[0] + 1,
            rows.stop,
        ):
            raise RunError(f"{file} holds the wrong lines. Delete it and run the command again.")
        return table


def _column(table: pa.Table, name: str) -> pl.Series:
    """Not every release has written `decoy`."""
    is_there = name in table.column_names
    return pl.Series(table[name] if is_there else pa.nulls(len(table), pa.float32()))
