"""The tables and the figure that compare fine-tuning with ProtoBERT on a rare class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from memcart.report.charts import create_panels, draw_lines
from memcart.studies.context import Result
from memcart.studies.labelled import Examples
from memcart.studies.phases.measures import first_learnt
from memcart.studies.phases.spans import f1, units_of
from memcart.studies.pipeline import StudyResults


@dataclass(frozen=True)
class Rare:
    """A training set with `shots` sentences of the rare class, and both methods' results on it."""

    shots: int
    examples: Examples
    tuned: Result
    prototypes: Result


def with_rarity(
    outcome: StudyResults, trainings: Sequence[Rare], validation: Examples, minority: str
) -> StudyResults:
    """Return the results with the tables and the figure of the rare class added."""
    epochs = pl.DataFrame(
        {
            "shots": training.shots,
            "epoch": epoch + 1,
            "training_f1": f1(training.examples, training.tuned["predicted"][epoch], minority),
            "validation_f1": f1(validation, training.tuned["validation"][epoch], minority),
            "first_learnt": np.mean(_firsts(training, minority) == epoch + 1),
        }
        for training in trainings
        for epoch in range(len(training.tuned["predicted"]))
    )
    table = pl.DataFrame(_row(training, validation, minority) for training in trainings)
    return replace(
        outcome,
        main={**outcome.main, "rare_class": table},
        other_tables={**outcome.other_tables, "rare_class_epochs": epochs},
        figures={**outcome.figures, "rare_class": _draw(epochs, table, minority)},
    )


def _firsts(training: Rare, minority: str) -> np.ndarray:
    """Return the epoch in which each unit of the rare class was first learnt, or 0 for never."""
    return first_learnt(training.tuned["right"][:, units_of(training.examples, minority)])


def _row(training: Rare, validation: Examples, minority: str) -> dict[str, object]:
    """Return the scores for one number of shots.

    The chance baseline guesses each unit's label from the distribution of the training labels.
    """
    firsts = _firsts(training, minority)
    guesses = np.random.default_rng(0).choice(training.examples.labels, len(validation.labels))
    return {
        "shots": training.shots,
        "learnt": np.mean(firsts > 0),
        "in_epoch": float(np.median(firsts[firsts > 0])) if firsts.any() else None,
        "training_f1": f1(training.examples, training.tuned["predicted"][-1], minority),
        "validation_f1": f1(validation, training.tuned["validation"][-1], minority),
        "protobert_f1": f1(validation, training.prototypes["validation"], minority),
        "chance_f1": f1(validation, guesses, minority),
    }


def _draw(epochs: pl.DataFrame, table: pl.DataFrame, minority: str) -> Figure:
    figure, grid = create_panels(f"Learning the rare class {minority}", 1, 3)
    epochs = epochs.with_columns(group=pl.format("{} sentences", "shots"))
    for axes, kind in zip(grid, ("training", "validation"), strict=False):
        curves = epochs.rename({f"{kind}_f1": "F1"})
        draw_lines(axes, curves, "epoch", "F1", "group", f"Fine-tuning, on {kind} data")
    names = {"validation_f1": "fine-tuning", "protobert_f1": "ProtoBERT", "chance_f1": "chance"}
    renamed = table.rename(names | {"shots": "sentences"})
    scores = renamed.unpivot([*names.values()], index="sentences", value_name="F1")
    draw_lines(grid[2], scores, "sentences", "F1", "variable", "At the end, on validation data")
    for axes in grid:
        axes.set_ylim(-0.02, 1.02)
    return figure
