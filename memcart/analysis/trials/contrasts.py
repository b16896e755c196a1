"""Differences between groups of models, with confidence intervals for the variation over seeds."""

from collections.abc import Mapping

import polars as pl

from memcart.maps.uncertainty import t_multiplier


def contrasts(results: pl.DataFrame, controls: Mapping[str, str]) -> pl.DataFrame:
    """Return the difference between each arm in `controls` and its control, on every measure.

    `results` has a row for each model, with its `arm`, its `folder`, and the measures as floats.
    Two or three seeds estimate a variance poorly, so the 95% intervals pool it over all arms. Arms
    that share their models count once.
    """
    long = results.unpivot(pl.selectors.float(), index=["arm", "folder"], variable_name="measure")
    value = pl.col("value")
    arms = long.group_by("measure", "arm", maintain_order=True).agg(
        mean=value.mean(),
        models=value.count(),
        squares=((value - value.mean()) ** 2).sum(),
        folder=pl.first("folder"),
    )
    pooled = (
        arms.filter(pl.col("models") > 0)
        .unique(["measure", "folder"], maintain_order=True)
        .group_by("measure")
        .agg(pl.sum("squares"), freedom=(pl.col("models") - 1).sum())
    )
    margins = {
        measure: errors * (squares / freedom) ** 0.5
        for measure, squares, freedom in pooled.iter_rows()
        if (errors := t_multiplier(freedom + 1))
    }
    margin = pl.col("measure").replace_strict(margins, default=None, return_dtype=pl.Float64)
    margin *= (1 / pl.col("models") + 1 / pl.col("models_control")).sqrt()
    difference = pl.col("mean") - pl.col("mean_control")
    return (
        arms.filter(pl.col("arm").is_in(list(controls)))
        .with_columns(control=pl.col("arm").replace(dict(controls)))
        .join(
            arms.rename({"arm": "control"}),
            ["measure", "control"],
            suffix="_control",
            maintain_order="left",
        )
        .select(
            *("measure", "arm", "control", "models", "mean", "mean_control"),
            difference=difference,
            low=difference - margin,
            high=difference + margin,
        )
    )
