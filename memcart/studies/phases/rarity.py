"""The tables and figure of the trainings with a rare class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from memcart.report.charts import draw_lines, panels
from memcart.studies.conducting import Outcome
from memcart.studies.lab import Result
from memcart.studies.labelled import Examples
from memcart.studies.phases.measures import first_learnt
from memcart.studies.phases.spans import f1, units_of


@dataclass(frozen=True)
class Rare:
    shots: int
    examples: Examples
    tuned: Result
    prototypes: Result


def with_rarity(
    outcome: Outcome, trainings: Sequence[Rare], validation: Examples, minority: str
) -> Outcome:
    epochs = pl.DataFrame(
        {
            "shots": own.shots,
            "epoch": epoch + 1,
            "training_f1": f1(own.examples, own.tuned["predicted"][epoch], minority),
            "validation_f1": f1(validation, own.tuned["validation"][epoch], minority),
            "first_learnt": np.mean(_firsts(own, minority) == epoch + 1),
        }
        for own in trainings
        for epoch in range(len(own.tuned["predicted"]))
    )
    table = pl.DataFrame(_row(own, validation, minority) for own in trainings)
    return replace(
        outcome,
        main={**outcome.main, "rare_class": table},
        further={**outcome.further, "rare_class_epochs": epochs},
        figures={**outcome.figures, "rare_class": _draw(epochs, table, minority)},
    )


def _firsts(own: Rare, minority: str) -> np.ndarray:
    return first_learnt(own.tuned["right"][:, units_of(own.examples, minority)])


def _row(own: Rare, validation: Examples, minority: str) -> dict[str, object]:
    """Chance is guessing each unit's label by the training labels' shares."""
    firsts = _firsts(own, minority)
    guesses = np.random.default_rng(0).choice(own.examples.labels, len(validation.labels))
    return {
        "shots": own.shots,
        "learnt": np.mean(firsts > 0),
        "in_epoch": float(np.median(firsts[firsts > 0])) if firsts.any() else None,
        "training_f1": f1(own.examples, own.tuned["predicted"][-1], minority),
        "validation_f1": f1(validation, own.tuned["validation"][-1], minority),
        "protobert_f1": f1(validation, own.prototypes["validation"], minority),
        "chance_f1": f1(validation, guesses, minority),
    }


def _draw(epochs: pl.DataFrame, table: pl.DataFrame, minority: str) -> Figure:
    figure, grid = panels(f"Learning the rare class {minority}", 1, 3)
    epochs = epochs.with_columns(group=pl.format("{} sentences", "shots"))
    for axes, kind in zip(grid, ("training", "validation"), strict=False):
        own = epochs.rename({f"{kind}_f1": "F1"})
        draw_lines(axes, own, "epoch", "F1", "group", f"Fine-tuning, on {kind} data")
    names = {"validation_f1": "fine-tuning", "protobert_f1": "ProtoBERT", "chance_f1": "chance"}
    both = table.rename(names | {"shots": "sentences"})
    scores = both.unpivot([*names.values()], index="sentences", value_name="F1")
    draw_lines(grid[2], scores, "sentences", "F1", "variable", "At the end, on validation data")
    for axes in grid:
        axes.set_ylim(-0.02, 1.02)
    return figure
