"""The result tables and warnings of the layers study."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import polars as pl

from memcart.studies.layers import measures
from memcart.studies.layers.cases import Case, retraining_name
from memcart.studies.layers.figures import draw_control, draw_depths, draw_weights
from memcart.studies.layers.jobs import MEMORISED
from memcart.studies.layers.measures import Values
from memcart.studies.pipeline import StudyResults
from memcart.studies.probes import macro_f1

_LEAST_CLEAN_ACCURACY = 0.9


def outcome_of(cases: Sequence[Case]) -> StudyResults:
    """Build the study's tables, figures and warnings from the finished cases."""
    free, controls = ([c for c in cases if bool(c.known_layers) == kind] for kind in (False, True))
    other_tables = {
        "weights": _stacked(cases, _weight_rows),
        "windows": _stacked(cases, _errors),
        "centroids": _stacked(free, _centroids),
        "probes": _stacked(free, _probes),
    }
    main = {
        "models": pl.DataFrame(map(_model_row, cases), infer_schema_length=None),
        "centres_of_gravity": _centres(free),
        "events": pl.DataFrame(map(_event_row, free), infer_schema_length=None),
    }
    model, title = free[0].task.base.short_name, "Where {} memorises flipped labels"
    free_tables = {name: table.filter(setting="free") for name, table in other_tables.items()}
    figures = {
        "weights": draw_weights(
            free_tables["weights"], free_tables["windows"], title.format(model)
        ),
        "depths": draw_depths(
            free_tables["centroids"], free_tables["probes"], f"Flipped labels inside {model}"
        ),
    }
    if controls:
        main["control"] = _control(controls)
        known = {case.setting: case.known_layers for case in controls}
        figures["control"] = draw_control(other_tables["weights"], known, model)
    warnings = [warning for case in cases for warning in _warnings(case)]
    return StudyResults(main=main, other_tables=other_tables, figures=figures, warnings=warnings)


def _stacked(cases: Sequence[Case], table_of: Callable[[Case], pl.DataFrame]) -> pl.DataFrame:
    """Concatenate the cases' tables, with columns for the setting and the run in front."""
    return pl.concat(
        table_of(c).select(pl.lit(c.setting).alias("setting"), pl.lit(c.run).alias("run"), pl.all())
        for c in cases
    )


def _errors(case: Case) -> pl.DataFrame:
    """Return the errors of swapping and of retraining, by window size and layer."""
    retrained = np.array([case.found[retraining_name(w)]["accuracies"][0] for w in case.retrained])
    swapped = case.found["swapping"]["accuracies"][:, 0]
    tables = {
        "swapping": measures.by_size_and_layer(measures.windows_of(case.task.depth), 1 - swapped),
        "retraining": measures.by_size_and_layer(
            case.retrained, measures.retraining_errors(retrained)
        ),
    }
    return pl.concat(t.select(pl.lit(name).alias("method"), pl.all()) for name, t in tables.items())


def _weights(case: Case) -> dict[str, Values]:
    """Return each method's layer weights, as shares of their sum."""
    found, errors = case.found, _errors(case)
    weights = {
        "swapping": measures.window_weights(errors.filter(method="swapping")),
        "retraining": measures.window_weights(errors.filter(method="retraining")),
        "probing": measures.probing_weights(found["probing M"]["f1"], found["probing F"]["f1"][0]),
        "gradients": found["M"]["gradients"].astype(float) / found["F"]["gradients"],
    }
    return {method: measures.as_shares(values) for method, values in weights.items()}


def _weight_rows(case: Case) -> pl.DataFrame:
    rows = [
        (method, n, w)
        for method, weights in _weights(case).items()
        for n, w in enumerate(weights, 1)
    ]
    return pl.DataFrame(rows, ["method", "layer", "weight"], orient="row")


def _centroids(case: Case) -> pl.DataFrame:
    task = case.task
    return measures.centroid_positions(
        case.found["M"]["vectors"], task.examples.labels, task.original
    )


def _probes(case: Case) -> pl.DataFrame:
    given, true = (case.found[f"probing {kind} labels"]["f1"] for kind in ("given", "true"))
    curves = {
        "which are flipped": case.found["probing M"]["f1"],
        "given label, of flipped": given[:, 0],
        "true label, of flipped": true[:, 0],
        "true label, of clean": true[:, 1],
    }
    rows = [(name, n, f1) for name, curve in curves.items() for n, f1 in enumerate(curve, 1)]
    return pl.DataFrame(rows, ["probe", "layer", "f1"], orient="row")


def _model_row(case: Case) -> dict[str, object]:
    task, m = case.task, case.found["M"]
    row = {
        "model": str(case),
        "epochs": int(m["epochs"]),
        "macro_f1": macro_f1(task.examples.labels, m["predicted"]),
        "flipped": len(task.noisy),
        "of_them_fitted": np.mean((m["predicted"] == task.examples.labels)[task.noisy]),
        "clean_when_swapped": case.found["swapping"]["accuracies"][:, 1].mean(),
    }
    if case.validation:
        row["validation"] = float(case.found["validation"]["accuracy"])
        row["chance"] = 1 / len(task.examples.classes)
    return row


def _centres(cases: Sequence[Case]) -> pl.DataFrame:
    """Tabulate each method's centre of gravity, and its rank correlation with swapping.

    Both are computed from the mean weights over the runs.
    """
    runs = [_weights(case) for case in cases]
    means = pl.DataFrame({k: np.mean([run[k] for run in runs], 0) for k in runs[0]})
    return pl.DataFrame(
        {
            "method": weights.name,
            "centre": measures.centre_of_gravity(weights.to_numpy()),
            "if_flat": (len(weights) + 1) / 2,
            "spearman_with_swapping": means.select(
                pl.corr(weights, "swapping", method="spearman")
            ).item(),
        }
        for weights in means
    )


def _event_row(case: Case) -> dict[str, object]:
    positions, classes = _centroids(case), len(case.task.examples.classes)
    given, true = (case.found[f"probing {kind} labels"]["f1"] for kind in ("given", "true"))
    return {
        "model": str(case),
        "crossing": measures.crossing(positions),
        "initiation": measures.initiation(positions),
        "memorisation_by_probe": measures.probed_memorisation(given[:, 0], true[:, 0]),
        "initiation_by_probe": measures.probed_initiation(true[:, 1], classes),
    }


def _control(cases: Sequence[Case]) -> pl.DataFrame:
    """Tabulate how often each method's top layer and top two layers are the known ones."""
    rows = [
        (
            method,
            *(measures.accuracy_at(k, weights, case.known_layers) for k in (1, 2)),
            2 / len(weights),
        )
        for case in cases
        for method, weights in _weights(case).items()
    ]
    table = pl.DataFrame(rows, ["method", "accuracy_at_1", "accuracy_at_2", "chance"], orient="row")
    return table.group_by("method", maintain_order=True).mean()


def _warnings(case: Case) -> Iterator[str]:
    row = _model_row(case)
    if not case.found["M"]["memorised_at"]:
        yield (
            f"{case}: the model has not memorised its labels (macro-F1 {row['macro_f1']:.3f}, "
            f"below the required {MEMORISED}), so its results are not valid. Raise --epochs or "
            "--learning-rate. Identical texts with different labels also prevent memorisation."
        )
    elif (clean := case.found["swapping"]["accuracies"][:, 1].mean()) < _LEAST_CLEAN_ACCURACY:
        yield (
            f"{case}: swapping also harms clean examples (accuracy {clean:.2f}), so its weights "
            "reflect general damage as well as memorisation. Lower --learning-rate."
        )
