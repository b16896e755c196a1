"""The benchmark's ensembles. Each is an ordinary run, so it resumes and stays on disk."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, Self

import polars as pl
import torch

from memcart.corpus.sources import Source
from memcart.corpus.twins import normalise
from memcart.ensemble.folder import RunFolder
from memcart.ensemble.given import from_mapping
from memcart.ensemble.member import survey, whole_rounds
from memcart.ensemble.pipeline import run_request
from memcart.ensemble.rounds import Rounds
from memcart.ensemble.settings import Settings, parse_request
from memcart.errors import require
from memcart.execution.display import Display
from memcart.execution.ledger import Spent
from memcart.maps.aggregate import Round, aggregate
from memcart.maps.smoothing import smoothed
from memcart.maps.traits import traits_of
from memcart.models.backend import Hardware
from memcart.models.device import describe
from memcart.storage.location import Location

_PER_MODEL = "training", "scoring"


@dataclass(frozen=True)
class Ensemble:
    name: str
    rounds: list[Round]
    traits: pl.DataFrame
    seconds_per_run: float
    seconds_per_model: float

    @classmethod
    def run(
        cls, name: str, folder: Location, settings: Mapping[str, Any], display: Display
    ) -> Self:
        display.say(f"\n{name}")
        costs = _Costs(folder / "cost.json")
        given = from_mapping({**settings, "out": str(folder), "gpus_per_model": 0}, "bench cost")
        run_request(parse_request(given), display, costs.book)
        identity = RunFolder(folder).identity()
        assert identity
        (pair,) = RunFolder(folder).pairs(identity.design)
        members = survey([pair], {pair.langs: settings["models"]}, ["likelihood"])
        rounds = list(Rounds(pair, whole_rounds(members)).of("likelihood", 0))
        tokens = pair.tokens(identity.vocabularies[pair.langs].files).read_table()
        return cls(name, rounds, traits_of(tokens), *costs.per_run_and_model())

    def seconds(self, rounds: float) -> float:
        return self.seconds_per_run + 2 * rounds * self.seconds_per_model

    def map_of(self, rounds: Sequence[int] | None = None) -> pl.DataFrame:
        return aggregate(self.rounds if rounds is None else [self.rounds[n] for n in rounds])

    def smoothed_cm(self, rounds: Sequence[int]) -> pl.Series:
        """Raw where there is too little to smooth by. The sample has no twins."""
        scores = self.map_of(rounds)
        groups = pl.int_range(len(scores), eager=True)
        return smoothed(scores, self.traits, groups).fill_null(scores["cm"])


class _Costs:
    """The CPU seconds of a run's tasks, kept with the machine that spent them."""

    def __init__(self, file: Location) -> None:
        stored = file.read_json() or {"machine": machine(), "seconds": {}}
        require(
            stored["machine"] == machine(),
            f"{file.parent} was timed on {stored['machine']}, and this is {machine()}. "
            "Costs can be compared only on one machine: choose a new --out.",
        )
        self._file, self._seconds = file, defaultdict(list, stored["seconds"])

    def book(self, spent: Spent) -> None:
        self._seconds[spent.step].append(spent.cpu_seconds)
        self._file.write_json({"machine": machine(), "seconds": self._seconds})

    def per_run_and_model(self) -> tuple[float, float]:
        """Medians, since a training that was resumed books only its last part."""
        typical = {step: median(seconds) for step, seconds in self._seconds.items()}
        require(
            all(step in typical for step in _PER_MODEL),
            f"{self._file} is missing or damaged. Delete its folder to time it again.",
        )
        per_model = sum(typical.pop(step) for step in _PER_MODEL)
        return sum(typical.values()), per_model


def machine() -> str:
    cpu = torch.cpu.get_capabilities()
    cache = f"{cpu.get('l2_cache_size', 0) >> 10:,} KiB of L2"
    return f"{cpu.get('cpu_name')}, {describe(Hardware()).name}, {cache}, torch {torch.__version__}"


def write_sample(source: Source, count: int, file: Location) -> None:
    """Distinct pairs at random, since many corpora are sorted."""
    pairs = dict.fromkeys((normalise(left), normalise(right)) for left, right in source.records())
    usable = [p for p in pairs if all(0 < len(side) <= Settings.max_characters for side in p)]
    require(len(usable) >= count, f"--pairs is {count:,}, but {source} has {len(usable):,}.")
    lines = (f"{left}\t{right}\n" for left, right in random.Random(0).sample(usable, count))
    with file.publishing() as draft:
        draft.write_text("source\ttarget\n" + "".join(lines), encoding="utf-8")
