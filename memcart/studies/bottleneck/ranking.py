"""The two metrics, and the map that they are compared with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray

from memcart.corpus.halves import Groups
from memcart.ensemble.splits import model_seed
from memcart.maps.aggregate import Round, aggregate
from memcart.models.pretrained.recipe import Tuning
from memcart.models.pretrained.tuning import Rows
from memcart.studies.bottleneck.corpus import Corpus
from memcart.studies.bottleneck.network import Channel
from memcart.studies.bottleneck.options import Options
from memcart.studies.bottleneck.sentiment import Vectors
from memcart.studies.bottleneck.training import Task, train
from memcart.studies.cca import Cca
from memcart.studies.lab import Arrays, Desk, Job, Lab, Result

BASE = "base"

Runs = NDArray[Any]
"""A row for each seed, and a column for each ranked example."""


@dataclass(frozen=True)
class Rankings:
    predicted: dict[str, Runs]
    """By model, for those that had no teacher."""
    scores: dict[str, Runs]
    """By bottleneck and metric. Higher is less compositional."""


def task_of(corpus: Corpus, options: Options, lab: Lab) -> Task:
    tuning = Tuning(
        epochs=options.epochs or (5 if corpus.is_sentiment else 30),
        batch_size=options.batch_size,
        learning_rate=options.learning_rate,
    )
    if corpus.vectors is None:
        return Task(corpus.forest, tuning)
    (words,) = lab.run("Storing", {"word vectors": Job(0, _stored, corpus.vectors)}).values()
    return Task(corpus.forest, tuning, words)


def _stored(desk: Desk, vectors: Vectors) -> Arrays:
    """Once, so that they do not travel with each job."""
    return {"vectors": vectors}


def rank(corpus: Corpus, task: Task, options: Options, lab: Lab) -> Rankings:
    channels, folds = options.channels(corpus.is_sentiment), corpus.folds
    runs = list(product(range(options.seeds), range(len(folds))))

    def trained(
        models: Mapping[str, Channel], teachers: list[Result] | None = None
    ) -> dict[str, list[Result]]:
        """For each of the `runs`. A run's models share a seed, so only the bottleneck differs."""
        suffix = ", taught" if teachers else ""
        jobs = {
            f"{name}{suffix}, seed {seed + 1}, fold {fold + 1}": Job(
                model_seed(options.seed, seed),
                *(train, task, channel, folds[fold].trained, teachers and teachers[run]),
            )
            for name, channel in models.items()
            for run, (seed, fold) in enumerate(runs)
        }
        results = iter(lab.run("Teaching" if teachers else "Training", jobs).values())
        return {name: [next(results) for _ in runs] for name in models}

    def held_out(measure: Callable[..., NDArray[Any]], *models: list[Result]) -> Runs:
        parts = (
            measure(folds[fold].ranked, *own) for (_, fold), *own in zip(runs, *models, strict=True)
        )
        return np.concatenate([*parts]).reshape(options.seeds, -1)

    def by_teacher(rows: Rows, *both: Result) -> NDArray[Any]:
        return task.distances(*(torch.tensor(own["representations"][rows]) for own in both)).numpy()

    alone = trained({BASE: Channel(options.width), **(channels if "pp" in options.metrics else {})})
    taught = trained(channels, alone[BASE]) if "tt" in options.metrics else {}
    scores = {
        f"{name}, {metric}": held_out(measure, alone[BASE], models[name])
        for metric, measure, models in [("pp", by_cca, alone), ("tt", by_teacher, taught)]
        for name in channels
        if name in models
    }
    return Rankings({name: held_out(_predicted, own) for name, own in alone.items()}, scores)


def _predicted(rows: Rows, model: Result) -> NDArray[Any]:
    return np.asarray(model["predicted"][rows])


def by_cca(rows: Rows, *both: Result) -> NDArray[Any]:
    """The cosine distance between the two models' projections."""
    first, second = (own["representations"][rows] for own in both)
    return 1 - Cca.fit(first, second).similarities(first, second)


def map_of(corpus: Corpus, task: Task, options: Options, lab: Lab) -> pl.DataFrame:
    """TM, GS and CM of the ranked examples, from base models on halves of all examples."""
    groups = Groups.from_keys(corpus.examples["group"].to_numpy())
    rounds, base = range(options.map_models // 2), Channel(options.width)
    halves = [groups.draw_halves(options.seed, n) for n in rounds]
    jobs = {
        f"half {n + 1}": Job(
            model_seed(options.seed, n),
            *(train, task, base, np.flatnonzero(halves[n // 2] == n % 2), None),
        )
        for n in range(options.map_models)
    }
    scores = [pl.Series(own["scores"]) for own in lab.run("Mapping", jobs).values()]
    found = aggregate(Round(pl.Series(halves[n]), *scores[2 * n : 2 * n + 2]) for n in rounds)
    return found[corpus.ranked].select("tm", "gs", "cm", "cm_se")
