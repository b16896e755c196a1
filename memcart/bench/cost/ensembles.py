"""The cost benchmark's ensembles. Each is an ordinary run, so it resumes and stays on disk."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from memcart.bench.cost.meter import run_and_time
from memcart.corpus.settings import USUAL_MAX_CHARACTERS
from memcart.corpus.sources import Source
from memcart.corpus.table import normalise
from memcart.ensemble.mapping import Rounds
from memcart.errors import require
from memcart.maps.smoothing import compute_token_features, smooth_cm
from memcart.maps.table import Round, aggregate
from memcart.progress import Display
from memcart.results.members import load_members, whole_rounds
from memcart.results.run_folder import RunFolder
from memcart.storage.location import Location
from memcart.storage.outputs import require_replaceable


@dataclass(frozen=True)
class Ensemble:
    """The scores of a finished run, by round, and the run's cost in CPU seconds."""

    name: str
    rounds: list[Round]
    traits: pl.DataFrame
    seconds_per_run: float
    seconds_per_model: float

    @classmethod
    def run(
        cls, name: str, folder: Location, settings: Mapping[str, Any], display: Display
    ) -> Self:
        """Run or resume an ensemble in `folder`, and load its scores and costs."""
        display.say(f"\n{name}")
        costs = run_and_time(folder, settings)
        identity = RunFolder(folder).identity()
        assert identity
        (pair,) = RunFolder(folder).pairs(identity.design)
        members = load_members([pair], {pair.langs: settings["models"]}, ["likelihood"])
        rounds = list(Rounds(pair, whole_rounds(members)).of("likelihood", 0))
        tokens = pair.token_ids(identity.vocabularies[pair.langs].files).read_table()
        return cls(name, rounds, compute_token_features(tokens), *costs)

    def seconds(self, rounds: float) -> float:
        """Return the CPU seconds of a run with `rounds` rounds of two models each."""
        return self.seconds_per_run + 2 * rounds * self.seconds_per_model

    def map_of(self, rounds: Sequence[int] | None = None) -> pl.DataFrame:
        """Aggregate the given rounds, by default all of them, into a map."""
        return aggregate(self.rounds if rounds is None else [self.rounds[n] for n in rounds])

    def smoothed_cm(self, rounds: Sequence[int]) -> pl.Series:
        """Return the smoothed CM from `rounds`, or the raw CM if there is too little to fit.

        Each pair is a group by itself, because the sample has no twins.
        """
        scores = self.map_of(rounds)
        groups = pl.int_range(len(scores), eager=True)
        return smooth_cm(scores, self.traits, groups).fill_null(scores["cm"])


def write_sample(source: Source, count: int, file: Location) -> None:
    """Write `count` distinct pairs to `file`, chosen at random because many corpora are sorted."""
    pairs = dict.fromkeys((normalise(left), normalise(right)) for left, right in source.pairs())
    usable = [p for p in pairs if all(0 < len(side) <= USUAL_MAX_CHARACTERS for side in p)]
    require(len(usable) >= count, f"--sample is {count:,}, but {source} has {len(usable):,}.")
    lines = (f"{left}\t{right}\n" for left, right in random.Random(0).sample(usable, count))
    content = ("source\ttarget\n" + "".join(lines)).encode()
    require_replaceable([file], lambda _: file.open().read() == content)
    with file.publishing() as draft:
        draft.write_bytes(content)
