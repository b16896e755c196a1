"""The memorisation map of the training set that contains the exceptions."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from memcart.corpus.halves import Groups
from memcart.hashing import model_seed
from memcart.maps.table import Round, aggregate
from memcart.modelling.scoring import likelihood
from memcart.studies.context import Arrays, JobContext, JobSpec, Result
from memcart.studies.from_scratch import Pairs, TrainingSetup, encode_pairs


class MapEnsemble:
    """The models of the map, which train in pairs on complementary halves of the training set."""

    def __init__(self, setup: TrainingSetup, models: int, seed: int) -> None:
        self._setup, self._seed, size = setup, seed, len(setup.pairs)
        lines = Groups.from_keys(np.arange(1, size + 1))
        self._halves = [pl.Series(lines.draw_halves(seed, n)) for n in range(models // 2)]

    def jobs(self) -> dict[str, JobSpec]:
        """Return a job for each model, which trains on its half and then scores all examples."""
        jobs, pairs = {}, self._setup.pairs
        for model in range(2 * len(self._halves)):
            half = [pairs[row] for row in (self._halves[model // 2] == model % 2).arg_true()]
            setup = replace(self._setup, pairs=half)
            jobs[_name(model)] = JobSpec(model_seed(self._seed, model), _score, setup, pairs)
        return jobs

    def map(self, results: Mapping[str, Result], exceptions: Collection[str]) -> pl.DataFrame:
        """Return the map: each example, whether it is an exception, and its memorisation scores."""
        rounds = [
            Round(half, *(pl.Series(results[_name(2 * n + k)]["scores"]) for k in (0, 1)))
            for n, half in enumerate(self._halves)
        ]
        examples = pl.DataFrame(self._setup.pairs, ["source", "target"], orient="row")
        marked = examples.with_columns(exception=pl.col("source").is_in(exceptions))
        return marked.hstack(aggregate(rounds))


def _name(model: int) -> str:
    return f"map, model {model}"


def _score(context: JobContext, setup: TrainingSetup, pairs: Pairs) -> Arrays:
    trained = setup.train(context)
    return {"scores": likelihood(trained.model, encode_pairs(pairs, trained.source))}
