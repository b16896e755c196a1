"""Validation of `features.parquet`, which users may also write themselves."""

from pathlib import Path

import polars as pl

from memcart.errors import DamagedError, InputError, require

_LABELS = pl.String, pl.Categorical, pl.Enum, pl.Boolean, pl.Date, pl.Datetime, pl.Null


def check_features(file: Path, name: object) -> None:
    """Require unique integers in the column `line`, and numbers or labels in the others.

    `name` identifies the file in error messages.
    """
    try:
        features = pl.scan_parquet(file, glob=False)
        schema = features.collect_schema()
        has_lines = "line" in schema and schema["line"].is_integer()
        require(has_lines, f"{name} needs a column `line` of integers, as in map.parquet.")
        lines = features.select("line").collect().to_series()
    except pl.exceptions.PolarsError:
        raise DamagedError(f"{name} is damaged, or is not a Parquet file.") from None
    if len(repeated := lines.filter(lines.is_duplicated())):
        raise InputError(f"{name} has line {repeated[0]} more than once.")
    for column, kind in schema.items():
        require(
            kind.is_numeric() or kind.base_type() in _LABELS,
            f"{name}: the column {column} has the type {kind}, but must hold numbers or labels.",
        )
