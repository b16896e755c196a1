"""The two ranking metrics (pp and tt), and the memorisation map that they are compared with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray

from memcart.corpus.halves import Groups
from memcart.hashing import model_seed
from memcart.maps.table import Round, aggregate
from memcart.models.pretrained.recipe import Tuning
from memcart.models.pretrained.tuning import Rows
from memcart.studies.bottleneck.corpus import TreeCorpus
from memcart.studies.bottleneck.network import Bottleneck
from memcart.studies.bottleneck.options import Options
from memcart.studies.bottleneck.sentiment import Vectors
from memcart.studies.bottleneck.training import TreeTask, train
from memcart.studies.cca import Cca
from memcart.studies.context import Arrays, JobContext, JobSpec, Result, StudyContext

BASE = "base"

Runs = NDArray[Any]
"""An array with a row for each seed and a column for each ranked example."""


@dataclass(frozen=True)
class Rankings:
    """The models' predictions and the metrics' scores for the held-out examples."""

    predicted: dict[str, Runs]
    """The predicted labels by model name, for the models that were trained without a teacher."""
    scores: dict[str, Runs]
    """The scores by bottleneck and metric. A higher score means a less compositional example."""


def build_task(corpus: TreeCorpus, options: Options, study: StudyContext) -> TreeTask:
    """Build the training task, storing the word vectors first if the corpus has any."""
    tuning = Tuning(
        epochs=options.epochs or (5 if corpus.is_sentiment else 30),
        batch_size=options.batch_size,
        learning_rate=options.learning_rate,
    )
    if corpus.vectors is None:
        return TreeTask(corpus.forest, tuning)
    (words,) = study.run("Storing", {"word vectors": JobSpec(0, _stored, corpus.vectors)}).values()
    return TreeTask(corpus.forest, tuning, words)


def _stored(context: JobContext, vectors: Vectors) -> Arrays:
    """Store the word vectors once as a job result, so that they are not sent with every job."""
    return {"vectors": vectors}


def rank(corpus: TreeCorpus, task: TreeTask, options: Options, study: StudyContext) -> Rankings:
    """Train the base and bottleneck models, and score the held-out examples with each metric."""
    bottlenecks, folds = options.parse_bottlenecks(corpus.is_sentiment), corpus.folds
    runs = list(product(range(options.seeds), range(len(folds))))

    def train_all(
        models: Mapping[str, Bottleneck], teachers: list[Result] | None = None
    ) -> dict[str, list[Result]]:
        """Train each model once for each of the `runs`, and return the results by model name.

        The models of one run share a seed, so that they differ only in their bottleneck.
        """
        suffix = ", taught" if teachers else ""
        jobs = {
            f"{name}{suffix}, seed {seed + 1}, fold {fold + 1}": JobSpec(
                model_seed(options.seed, seed),
                train,
                task,
                bottleneck,
                folds[fold].trained,
                teachers and teachers[run],
            )
            for name, bottleneck in models.items()
            for run, (seed, fold) in enumerate(runs)
        }
        results = iter(study.run("Teaching" if teachers else "Training", jobs).values())
        return {name: [next(results) for _ in runs] for name in models}

    def measure_held_out(measure: Callable[..., NDArray[Any]], *models: list[Result]) -> Runs:
        """Apply `measure` to each run's models on the ranked rows of that run's fold."""
        parts = (
            measure(folds[fold].ranked, *run_models)
            for (_, fold), *run_models in zip(runs, *models, strict=True)
        )
        return np.concatenate([*parts]).reshape(options.seeds, -1)

    def score_by_teacher(rows: Rows, *both: Result) -> NDArray[Any]:
        """Return the tt score of each row: the distance between teacher and student."""
        return task.distances(
            *(torch.tensor(model["representations"][rows]) for model in both)
        ).numpy()

    separate = train_all(
        {BASE: Bottleneck(options.width), **(bottlenecks if "pp" in options.metrics else {})}
    )
    students = train_all(bottlenecks, separate[BASE]) if "tt" in options.metrics else {}
    scores = {
        f"{name}, {metric}": measure_held_out(measure, separate[BASE], models[name])
        for metric, measure, models in [
            ("pp", score_by_cca, separate),
            ("tt", score_by_teacher, students),
        ]
        for name in bottlenecks
        if name in models
    }
    return Rankings(
        {
            name: measure_held_out(_select_predictions, results)
            for name, results in separate.items()
        },
        scores,
    )


def _select_predictions(rows: Rows, model: Result) -> NDArray[Any]:
    return np.asarray(model["predicted"][rows])


def score_by_cca(rows: Rows, *both: Result) -> NDArray[Any]:
    """Return each row's pp score: the cosine distance between two models' CCA projections."""
    first, second = (model["representations"][rows] for model in both)
    return 1 - Cca.fit(first, second).similarities(first, second)


def build_map(
    corpus: TreeCorpus, task: TreeTask, options: Options, study: StudyContext
) -> pl.DataFrame:
    """Return TM, GS and CM of the ranked examples.

    They come from base models that are trained on random halves of all examples.
    """
    groups = Groups.from_keys(corpus.examples["group"].to_numpy())
    rounds, base = range(options.map_models // 2), Bottleneck(options.width)
    halves = [groups.draw_halves(options.seed, n) for n in rounds]
    jobs = {
        f"half {n + 1}": JobSpec(
            model_seed(options.seed, n),
            train,
            task,
            base,
            np.flatnonzero(halves[n // 2] == n % 2),
            None,
        )
        for n in range(options.map_models)
    }
    scores = [pl.Series(result["scores"]) for result in study.run("Mapping", jobs).values()]
    mapped = aggregate(Round(pl.Series(halves[n]), *scores[2 * n : 2 * n + 2]) for n in rounds)
    return mapped[corpus.ranked].select("tm", "gs", "cm", "cm_se")
