"""Differences between groups of models, with intervals for the luck of training."""

from collections.abc import Mapping

import polars as pl

from memcart.maps.uncertainty import errors_each_side


def contrasts(results: pl.DataFrame, controls: Mapping[str, str]) -> pl.DataFrame:
    """Each arm of `controls` less its control, on every measure.

    `results` has a row for each model: its `arm`, its `folder`, and the measures as floats. Two or
    three seeds tell little of their own spread, so the 95% intervals pool it over all arms. Arms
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
    reaches = {
        measure: errors * (squares / freedom) ** 0.5
        for measure, squares, freedom in pooled.iter_rows()
        if (errors := errors_each_side(freedom + 1))
    }
    reach = pl.col("measure").replace_strict(reaches, default=None, return_dtype=pl.Float64)
    reach *= (1 / pl.col("models") + 1 / pl.col("models_control")).sqrt()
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
            low=difference - reach,
            high=difference + reach,
        )
    )
