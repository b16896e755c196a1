"""The tables, warnings and figures of the layers study. Figures show means over the runs."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from memcart.report.charts import create_panels, draw_bars, draw_heat, draw_lines
from memcart.report.style import DASHED
from memcart.studies.layers import measures
from memcart.studies.layers.cases import LayerCase, retraining_name
from memcart.studies.layers.jobs import MEMORISED
from memcart.studies.layers.measures import Values
from memcart.studies.pipeline import StudyResults
from memcart.studies.probes import macro_f1

_LEAST_CLEAN_ACCURACY = 0.9


def build_results(cases: Sequence[LayerCase]) -> StudyResults:
    """Build the study's tables, figures and warnings from the finished cases."""
    free, controls = (
        [case for case in cases if bool(case.known_layers) == kind] for kind in (False, True)
    )
    other_tables = {
        "weights": _stack_tables(cases, _tabulate_weights),
        "windows": _stack_tables(cases, _tabulate_errors),
        "centroids": _stack_tables(free, _tabulate_centroids),
        "probes": _stack_tables(free, _tabulate_probes),
    }
    main = {
        "models": pl.DataFrame(map(_summarise_model, cases), infer_schema_length=None),
        "centres_of_gravity": _tabulate_centres(free),
        "events": pl.DataFrame(map(_find_events, free), infer_schema_length=None),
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
        main["control"] = _tabulate_control(controls)
        known = {case.setting: case.known_layers for case in controls}
        figures["control"] = draw_control(other_tables["weights"], known, model)
    warnings = [warning for case in cases for warning in _list_warnings(case)]
    return StudyResults(main=main, other_tables=other_tables, figures=figures, warnings=warnings)


def _stack_tables(
    cases: Sequence[LayerCase], table_of: Callable[[LayerCase], pl.DataFrame]
) -> pl.DataFrame:
    """Concatenate the cases' tables, with columns for the setting and the run in front."""
    return pl.concat(
        table_of(case).select(
            pl.lit(case.setting).alias("setting"), pl.lit(case.run).alias("run"), pl.all()
        )
        for case in cases
    )


def _tabulate_errors(case: LayerCase) -> pl.DataFrame:
    """Return the errors of swapping and of retraining, by window size and layer."""
    retrained = np.array(
        [case.results[retraining_name(w)]["accuracies"][0] for w in case.retrained]
    )
    swapped = case.results["swapping"]["accuracies"][:, 0]
    tables = {
        "swapping": measures.average_by_size_and_layer(
            measures.list_windows(case.task.depth), 1 - swapped
        ),
        "retraining": measures.average_by_size_and_layer(
            case.retrained, measures.retraining_errors(retrained)
        ),
    }
    return pl.concat(t.select(pl.lit(name).alias("method"), pl.all()) for name, t in tables.items())


def _compute_weights(case: LayerCase) -> dict[str, Values]:
    """Return each method's layer weights, as shares of their sum."""
    results, errors = case.results, _tabulate_errors(case)
    weights = {
        "swapping": measures.window_weights(errors.filter(method="swapping")),
        "retraining": measures.window_weights(errors.filter(method="retraining")),
        "probing": measures.probing_weights(
            results["probing M"]["f1"], results["probing F"]["f1"][0]
        ),
        "gradients": results["M"]["gradients"].astype(float) / results["F"]["gradients"],
    }
    return {method: measures.normalise(values) for method, values in weights.items()}


def _tabulate_weights(case: LayerCase) -> pl.DataFrame:
    rows = [
        (method, n, w)
        for method, weights in _compute_weights(case).items()
        for n, w in enumerate(weights, 1)
    ]
    return pl.DataFrame(rows, ["method", "layer", "weight"], orient="row")


def _tabulate_centroids(case: LayerCase) -> pl.DataFrame:
    task = case.task
    return measures.centroid_positions(
        case.results["M"]["vectors"], task.examples.labels, task.original
    )


def _tabulate_probes(case: LayerCase) -> pl.DataFrame:
    given, true = (case.results[f"probing {kind} labels"]["f1"] for kind in ("given", "true"))
    curves = {
        "which are flipped": case.results["probing M"]["f1"],
        "given label, of flipped": given[:, 0],
        "true label, of flipped": true[:, 0],
        "true label, of clean": true[:, 1],
    }
    rows = [(name, n, f1) for name, curve in curves.items() for n, f1 in enumerate(curve, 1)]
    return pl.DataFrame(rows, ["probe", "layer", "f1"], orient="row")


def _summarise_model(case: LayerCase) -> dict[str, object]:
    task, m = case.task, case.results["M"]
    row = {
        "model": str(case),
        "epochs": int(m["epochs"]),
        "macro_f1": macro_f1(task.examples.labels, m["predicted"]),
        "flipped": len(task.noisy),
        "of_them_fitted": np.mean((m["predicted"] == task.examples.labels)[task.noisy]),
        "clean_when_swapped": case.results["swapping"]["accuracies"][:, 1].mean(),
    }
    if case.validation:
        row["validation"] = float(case.results["validation"]["accuracy"])
        row["chance"] = 1 / len(task.examples.classes)
    return row


def _tabulate_centres(cases: Sequence[LayerCase]) -> pl.DataFrame:
    """Tabulate each method's centre of gravity, and its rank correlation with swapping.

    Both are computed from the mean weights over the runs.
    """
    runs = [_compute_weights(case) for case in cases]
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


def _find_events(case: LayerCase) -> dict[str, object]:
    positions, classes = _tabulate_centroids(case), len(case.task.examples.classes)
    given, true = (case.results[f"probing {kind} labels"]["f1"] for kind in ("given", "true"))
    return {
        "model": str(case),
        "crossing": measures.find_crossing(positions),
        "initiation": measures.find_initiation(positions),
        "memorisation_by_probe": measures.find_memorisation_by_probe(given[:, 0], true[:, 0]),
        "initiation_by_probe": measures.find_initiation_by_probe(true[:, 1], classes),
    }


def _tabulate_control(cases: Sequence[LayerCase]) -> pl.DataFrame:
    """Tabulate how often each method's top layer and top two layers are the known ones."""
    rows = [
        (
            method,
            *(measures.accuracy_at(k, weights, case.known_layers) for k in (1, 2)),
            2 / len(weights),
        )
        for case in cases
        for method, weights in _compute_weights(case).items()
    ]
    table = pl.DataFrame(rows, ["method", "accuracy_at_1", "accuracy_at_2", "chance"], orient="row")
    return table.group_by("method", maintain_order=True).mean()


def _list_warnings(case: LayerCase) -> Iterator[str]:
    row = _summarise_model(case)
    if not case.results["M"]["memorised_at"]:
        yield (
            f"{case}: the model has not memorised its labels (macro-F1 {row['macro_f1']:.3f}, "
            f"below the required {MEMORISED}), so its results are not valid. Raise --epochs or "
            "--learning-rate. Identical texts with different labels also prevent memorisation."
        )
    elif (clean := case.results["swapping"]["accuracies"][:, 1].mean()) < _LEAST_CLEAN_ACCURACY:
        yield (
            f"{case}: swapping also harms clean examples (accuracy {clean:.2f}), so its "
            "weights reflect general damage as well as memorisation. Lower --learning-rate."
        )


def draw_weights(weights: pl.DataFrame, windows: pl.DataFrame, title: str) -> Figure:
    """Draw each method's layer weights, and heat maps of the swapping and retraining errors."""
    figure, (first, *others) = create_panels(title, 1, 3)
    draw_lines(first, weights, "layer", "weight", "method", "Each layer's share of the weight")
    first.axhline(1 / weights["layer"].n_unique(), **DASHED)
    first.set_ylim(0)
    for axes, errors in zip(others, windows.partition_by("method"), strict=True):
        heading = f"{errors['method'][0].capitalize()}: share of flipped labels lost"
        draw_heat(
            axes,
            errors.rename({"size": "layers in the window"}),
            "layer",
            "layers in the window",
            "error",
            heading,
        )
    return figure


def draw_depths(centroids: pl.DataFrame, probes: pl.DataFrame, title: str) -> Figure:
    """Draw the examples' positions between class centroids, and the probes' F1, by layer."""
    figure, (left, right) = create_panels(title, 1, 2, width=5.2)
    positions = centroids.rename({"mean": "position"})
    draw_lines(
        left, positions, "layer", "position", "group", "Between centroids: mean, central 75%"
    )
    left.axhline(0.5, **DASHED)
    left.set_ylabel("From the given label (0) to the true one (1)")
    draw_lines(right, probes.rename({"f1": "F1"}), "layer", "F1", "probe", "What a probe can tell")
    right.set_ylim(0, 1.02)
    return figure


def draw_control(weights: pl.DataFrame, known: Mapping[str, tuple[int, ...]], model: str) -> Figure:
    """Draw each method's layer weights in each control, with the known layers highlighted."""
    methods = weights["method"].unique(maintain_order=True)
    title = f"The control on {model}: only the red layers could memorise"
    figure, grid = create_panels(title, len(known), len(methods), width=2.8, height=2.1)
    cells = ((setting, method) for setting in known for method in methods)
    for axes, (setting, method) in zip(grid, cells, strict=True):
        cell_weights = weights.filter(setting=setting, method=method)
        draw_bars(axes, cell_weights, "layer", "weight", known[setting], method.capitalize())
        axes.set_ylim(0, max(0.5, axes.get_ylim()[1]))
    return figure
