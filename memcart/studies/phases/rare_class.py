"""The tables and the figure that compare fine-tuning with ProtoBERT on a rare class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from memcart.report.charts import create_panels, draw_lines
from memcart.studies.context import Result
from memcart.studies.labelled import LabelledData
from memcart.studies.phases.measures import find_first_learnt
from memcart.studies.phases.spans import f1, mask_units_with
from memcart.studies.pipeline import StudyResults


@dataclass(frozen=True)
class RareClassRun:
    """A training set with `shots` sentences of the rare class, and both methods' results on it."""

    shots: int
    examples: LabelledData
    tuned: Result
    prototypes: Result


def add_rare_class_results(
    results: StudyResults, runs: Sequence[RareClassRun], validation: LabelledData, minority: str
) -> StudyResults:
    """Return the results with the tables and the figure of the rare class added."""
    epochs = pl.DataFrame(
        {
            "shots": run.shots,
            "epoch": epoch + 1,
            "training_f1": f1(run.examples, run.tuned["predicted"][epoch], minority),
            "validation_f1": f1(validation, run.tuned["validation"][epoch], minority),
            "first_learnt": np.mean(_find_first_epochs(run, minority) == epoch + 1),
        }
        for run in runs
        for epoch in range(len(run.tuned["predicted"]))
    )
    table = pl.DataFrame(_score_run(run, validation, minority) for run in runs)
    return replace(
        results,
        main={**results.main, "rare_class": table},
        other_tables={**results.other_tables, "rare_class_epochs": epochs},
        figures={**results.figures, "rare_class": _draw(epochs, table, minority)},
    )


def _find_first_epochs(run: RareClassRun, minority: str) -> np.ndarray:
    """Return the epoch in which each unit of the rare class was first learnt, or 0 for never."""
    return find_first_learnt(run.tuned["right"][:, mask_units_with(run.examples, minority)])


def _score_run(run: RareClassRun, validation: LabelledData, minority: str) -> dict[str, object]:
    """Return the scores for one number of shots.

    The chance baseline guesses each unit's label from the distribution of the training labels.
    """
    firsts = _find_first_epochs(run, minority)
    guesses = np.random.default_rng(0).choice(run.examples.labels, len(validation.labels))
    return {
        "shots": run.shots,
        "learnt": np.mean(firsts > 0),
        "in_epoch": float(np.median(firsts[firsts > 0])) if firsts.any() else None,
        "training_f1": f1(run.examples, run.tuned["predicted"][-1], minority),
        "validation_f1": f1(validation, run.tuned["validation"][-1], minority),
        "protobert_f1": f1(validation, run.prototypes["validation"], minority),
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
