"""Access to a language pair's stored scores, round by round."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from memcart.errors import RunError
from memcart.maps.advice import ScoreLevel
from memcart.maps.aggregate import Round, aggregate
from memcart.maps.shared_noise import correct_errors, estimate_base_shares
from memcart.modelling.dataset import Dataset
from memcart.modelling.scoring import Measure
from memcart.results.members import base_of_round
from memcart.results.run_folder import MapFolder
from memcart.storage.bundle import Bundle


@dataclass(frozen=True)
class Rounds:
    """The complete rounds of a language pair. A round is two models with complementary halves."""

    folder: MapFolder
    checkpoints: dict[int, Bundle]
    """The checkpoints by model number, for complete rounds only."""

    @property
    def numbers(self) -> list[int]:
        return sorted({model // 2 for model in self.checkpoints})

    def have(self, measure: Measure) -> bool:
        """Return whether every model has all its score shards for `measure`."""
        return all(
            shard.holds_table()
            for model, checkpoint in self.checkpoints.items()
            for shard in self.folder.scores(model, checkpoint, measure)
        )

    def of(self, measure: Measure, shard: int, column: str = "score") -> Iterator[Round]:
        """Yield each round's split and the scores of its two models, for one shard."""
        rows = self.folder.shards[shard]
        for round_ in self.numbers:
            split = self.folder.split(round_).read_table().slice(rows.start, len(rows))
            tables = (self._read(2 * round_ + n, measure, shard, split["line"]) for n in (0, 1))
            yield Round(pl.Series(split["half"]), *(pl.Series(table[column]) for table in tables))

    @property
    def bases(self) -> list[int]:
        """The base model of each round.

        Without base models, each round gets a number of its own.
        """
        return [base_of_round(n) for n in self.numbers] if self.folder.has_bases else self.numbers

    def estimate_base_shares(self, measure: Measure) -> dict[str, float]:
        shards = (self.of(measure, shard) for shard in range(len(self.folder.shards)))
        return estimate_base_shares(shards, self.bases)

    def correct_errors(self, scores: pl.DataFrame, base_shares: dict[str, float]) -> pl.DataFrame:
        """Widen the standard errors for the noise that rounds with the same base model share."""
        return correct_errors(scores, self.bases, base_shares) if self.folder.has_bases else scores

    def measure_level(self, dataset: Dataset) -> ScoreLevel:
        """Measure the overall level of the scores, without making a map."""
        shards = range(len(self.folder.shards))
        scores = pl.concat(aggregate(self.of("likelihood", n)).select("tm", "gs") for n in shards)
        files = self.folder.untuned_scores(dataset.tokeniser.name)
        untuned = None
        if files[0].exists():
            untuned = pc.mean(pa.concat_tables(f.read_table() for f in files)["score"]).as_py()
        mean_tm, median_gs = scores.select(pl.mean("tm"), pl.median("gs")).row(0)
        return ScoreLevel(mean_tm, median_gs, untuned, dataset.chance_score())

    def _read(self, model: int, measure: Measure, shard: int, lines: pa.Array) -> pa.Table:
        """Read a score shard.

        Its lines are sorted, so checking the first and last identifies it.
        """
        file = self.folder.scores(model, self.checkpoints[model], measure)[shard]
        table = file.read_table()
        if len(table) != len(lines) or any(table["line"][end] != lines[end] for end in (0, -1)):
            raise RunError(f"{file} holds the wrong lines. Delete it and run the command again.")
        return table
