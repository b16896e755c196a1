"""The released outputs of the authors' Transformer, which are stored in the folder of the items."""

import re
from collections.abc import Iterator

import polars as pl

from memcart.errors import require
from memcart.studies.pcfg.data import TABLES, filter_by_ratio
from memcart.studies.pcfg.scoring import RunOutputs
from memcart.studies.table_folder import TableFolder


def read_released_outputs(
    test: str, items: pl.DataFrame, tables: TableFolder, ratio: float | None
) -> Iterator[RunOutputs]:
    """Yield the authors' results on one test, one for each of their runs."""
    if test == "overgeneralisation":
        table = tables.table("overgeneralisation_curves")
        shares = dict.fromkeys(["overgeneralisation", "memorisation"], float)
        curves = filter_by_ratio(
            table.columns(ratio=float, run=int, epoch=int, **shares), ratio, table
        )
        for (run,), curve in curves.group_by("run", maintain_order=True):
            yield RunOutputs(
                test, run, items, curve.select(pl.col("epoch").alias("checkpoint"), *shares)
            )
        return
    table, is_paired = tables.table(TABLES[test]), "source_twin" in items.columns
    prefix = f"{test}_run" if is_paired else "run"
    columns = [name for name in table.cells.columns if re.fullmatch(rf"{prefix}\d+", name)]
    require(bool(columns), f"--released: {table.name} has no outputs in a column {prefix}1.")

    def outputs(column: str) -> pl.Expr:
        cells = pl.lit(table.columns(**{column: str})[column].str.strip_chars())
        return pl.when(cells == "=").then("target").otherwise(cells)

    for run, column in enumerate(columns, 1):
        second = {"second": outputs(f"{column}_twin")} if is_paired else {}
        yield RunOutputs(test, run, items.with_columns(output=outputs(column), **second))
