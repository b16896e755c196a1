"""The tables and figures of the models that are fine-tuned on noisy labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from sklearn.metrics import average_precision_score, precision_recall_fscore_support

from memcart.report.charts import create_panels, draw_lines
from memcart.report.style import FAINT, MUTED
from memcart.studies.context import Result
from memcart.studies.labelled import LabelledData
from memcart.studies.noise import Labels
from memcart.studies.phases import measures
from memcart.studies.phases.measures import Flags, Phases
from memcart.studies.phases.spans import f1
from memcart.studies.pipeline import StudyResults

_PANELS_PER_ROW = 3
_CURVES = "training_f1", "validation_f1", "noisy_accuracy", "detection_f1"


@dataclass(frozen=True)
class NoisyRun:
    """One fine-tuning run at one noise level."""

    level: float
    examples: LabelledData
    """The training examples, with the noise applied to their labels."""
    true: Labels
    """The labels before the noise was applied."""
    record: Result
    """The result of the `follow` job."""

    @property
    def name(self) -> str:
        return f"{self.level:g}"

    @property
    def is_noisy(self) -> Flags:
        return np.asarray(self.examples.labels != self.true)


def build_results(runs: Sequence[NoisyRun], validation: LabelledData, model: str) -> StudyResults:
    """Build the study's tables, figures and warnings from the runs at all noise levels."""
    curves = [_tabulate_epochs(run, validation) for run in runs]
    phases = [_find_phases(table) for table in curves]
    commonest = np.full(len(validation.labels), np.bincount(runs[0].true).argmax())
    rows = [
        {"noise": run.name, "changed": run.is_noisy.mean(), **bounds._asdict()}
        | {"best_f1": table["validation_f1"].max(), "last_f1": table["validation_f1"][-1]}
        | {"majority_f1": f1(validation, commonest)}
        for run, table, bounds in zip(runs, curves, phases, strict=True)
    ]
    ends = [(run, bounds.fitting_ends) for run, bounds in zip(runs, phases, strict=True)]
    units = pl.concat(_tabulate_units(run, epoch) for run, epoch in ends)
    main = {
        "phases": pl.DataFrame(rows),
        "forgetting": _tabulate_forgetting(units),
        "detection": pl.DataFrame(
            [_score_detection(run, n) for run, n in ends if run.is_noisy.any()]
        ),
    }
    firsts = _tabulate_first_learnt(units, len(curves[0]))
    return StudyResults(
        main=main,
        other_tables={"epochs": pl.concat(curves), "first_learnt": firsts, "examples": units},
        figures={
            "phases": _draw_phases(curves, phases, f"The phases of fine-tuning {model}"),
            "first_learnt": _draw_first_learnt(firsts),
        },
        warnings=[
            f"With noise {run.name}, memorisation did not begin. Raise --epochs to see it."
            for run, bounds in zip(runs, phases, strict=True)
            if run.is_noisy.any() and bounds.memorising_starts is None
        ],
    )


def _tabulate_epochs(run: NoisyRun, validation: LabelledData) -> pl.DataFrame:
    """Tabulate a run's scores by epoch. The scores about noise are null if no label changed."""
    rows = []
    for epoch, predicted in enumerate(run.record["predicted"], 1):
        scores = (f1(run.examples, predicted), f1(validation, run.record["validation"][epoch - 1]))
        noise_scores: Sequence[object] = None, None
        if run.is_noisy.any():
            fitted = (predicted == run.examples.labels)[run.is_noisy].mean()
            noise_scores = fitted, _score_detection(run, epoch)["f1"]
        rows.append((run.name, epoch, *scores, *noise_scores))
    schema = {"noise": pl.String, "epoch": pl.Int64} | dict.fromkeys(_CURVES, pl.Float64)
    return pl.DataFrame(rows, schema, orient="row")


def _find_phases(curves: pl.DataFrame) -> Phases:
    noisy = curves["noisy_accuracy"]
    return Phases.find(
        curves["validation_f1"].to_numpy(), noisy.to_numpy() if noisy.count() else None
    )


def _score_detection(run: NoisyRun, epoch: int) -> dict[str, object]:
    """Score how well the losses at the end of `epoch` detect the noisy labels."""
    losses = run.record["losses"][epoch - 1]
    flagged = measures.flag_by_loss(losses)
    scores = precision_recall_fscore_support(
        run.is_noisy, flagged, average="binary", zero_division=0
    )
    return {
        "noise": run.name,
        "epoch": epoch,
        **dict(zip(("precision", "recall", "f1"), scores[:3], strict=True)),
        "average_precision": average_precision_score(run.is_noisy, losses),
        "chance_precision": run.is_noisy.mean(),
    }


def _tabulate_units(run: NoisyRun, epoch: int) -> pl.DataFrame:
    """Return a table with a row for each unit, including its loss at the end of `epoch`."""
    examples, right = run.examples, run.record["right"]
    losses = run.record["losses"][epoch - 1]
    classes = pl.Series(examples.classes)
    return pl.DataFrame(
        {
            "noise": run.name,
            "line": np.concatenate(
                [
                    line + np.arange(len(t))
                    for line, t in zip(examples.lines, examples.texts, strict=True)
                ]
            ),
            "text": [text for texts in examples.texts for text in texts],
            "label": classes.gather(examples.labels),
            "true_label": classes.gather(run.true),
            "first_learnt": pl.Series(measures.find_first_learnt(right)).replace(0, None),
            "forgetting_events": measures.count_forgetting_events(right),
            "loss": losses,
            "flagged": measures.flag_by_loss(losses),
        }
    )


def _tabulate_forgetting(units: pl.DataFrame) -> pl.DataFrame:
    events, is_learnt = pl.col("forgetting_events"), pl.col("first_learnt").is_not_null()
    is_noisy = pl.col("label") != pl.col("true_label")
    return units.group_by("noise", maintain_order=True).agg(
        learnt=is_learnt.mean(),
        forgettable=(events > 0).mean(),
        unforgettable=(is_learnt & (events == 0)).mean(),
        events_if_clean=events.filter(~is_noisy).mean(),
        events_if_noisy=events.filter(is_noisy).mean(),
    )


def _tabulate_first_learnt(units: pl.DataFrame, epochs: int) -> pl.DataFrame:
    """Tabulate the shares of clean and of noisy units that are first learnt in each epoch."""
    kind = (
        pl.when(pl.col("label") == pl.col("true_label"))
        .then(pl.lit("clean"))
        .otherwise(pl.lit("noisy"))
    )
    groups = (
        units.group_by("noise", kind.alias("labels")).agg("first_learnt").sort("noise", "labels")
    )
    rows = [
        (noise, labels, epoch, firsts.count(epoch) / len(firsts))
        for noise, labels, firsts in groups.iter_rows()
        for epoch in range(1, epochs + 1)
    ]
    return pl.DataFrame(rows, ["noise", "labels", "epoch", "share"], orient="row")


def _draw_phases(curves: Sequence[pl.DataFrame], phases: Sequence[Phases], title: str) -> Figure:
    rows = ceil(len(curves) / _PANELS_PER_ROW)
    figure, grid = create_panels(title, rows, ceil(len(curves) / rows), width=4.8, height=4.2)
    for axes, table, (end, start) in zip(grid, curves, phases, strict=False):
        scores = table.unpivot(_CURVES, index="epoch", value_name="score").with_columns(
            pl.col("variable").str.replace_many(["_f1", "_"], [" F1", " "], leftmost=True)
        )
        draw_lines(axes, scores, "epoch", "score", "variable", f"Noise {table['noise'][0]}")
        bounds = [0.5, end + 0.5, (start or len(table) + 1) - 0.5, len(table) + 0.5]
        axes.axvspan(bounds[1], bounds[2], color=FAINT, alpha=0.25, linewidth=0)
        for index, name in enumerate(("fitting", "settling", "memorising")):
            left, right = bounds[index : index + 2]
            if right - left > len(table) / 7:
                axes.text((left + right) / 2, 1.05, name, ha="center", size=8.5, color=MUTED)
        axes.set(xlim=(bounds[0], bounds[3]), ylim=(-0.02, 1.11))
    for axes in grid[len(curves) :]:
        axes.remove()
    return figure


def _draw_first_learnt(firsts: pl.DataFrame) -> Figure:
    figure, (axes,) = create_panels("When an example is first right in training", 1, 1, height=4.2)
    named = firsts.with_columns(group=pl.format("{} labels, noise {}", "labels", "noise"))
    draw_lines(axes, named, "epoch", "share", "group", "Share of each group")
    return figure
