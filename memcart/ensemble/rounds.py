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
            split = self.folder.split(round_).read_table().slice(rows.start, len(rows))
            tables = (self._read(2 * round_ + n, measure, shard, split["line"]) for n in (0, 1))
            yield Round(pl.Series(split["half"]), *(pl.Series(table[column]) for table in tables))

    def _read(self, model: int, measure: Measure, shard: int, lines: pa.Array) -> pa.Table:
        """A shard's lines are in order, so its ends tell whether it is the right one."""
        file = self.folder.scores(model, self.checkpoints[model], measure)[shard]
        table = file.read_table()
        if len(table) != len(lines) or any(table["line"][end] != lines[end] for end in (0, -1)):
            raise RunError(f"{file} holds the wrong lines. Delete it and run the command again.")
        return table
