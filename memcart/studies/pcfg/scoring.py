"""The scoring of a system's outputs, or the authors' released ones, on the PCFG SET tests."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import eq
from statistics import fmean

import polars as pl

from memcart.errors import require
from memcart.studies.consistency import consistency
from memcart.studies.pcfg.data import TABLES, filter_by_ratio
from memcart.studies.pcfg.language import Call, copy_symbols, is_string, parse
from memcart.studies.table_folder import TableFolder

Predictor = Callable[[Iterable[str]], Mapping[str, str]]
"""A function that returns a system's output for each input."""


@dataclass(frozen=True)
class RunOutputs:
    """The outputs of one system on one test."""

    test: str
    run: int
    items: pl.DataFrame
    """The test's items, with the system's `output` except for overgeneralisation.

    A consistency test also has `second`, the output that ought to equal `output`.
    """
    curve: pl.DataFrame = field(default_factory=pl.DataFrame)
    """The shares by checkpoint for overgeneralisation, and an empty table for other tests."""

    def scores(self) -> dict[str, object]:
        """Return the test's score and its baseline, and for a consistency test the accuracy too."""
        items, accuracy = self.items, None
        baseline = fmean(map(eq, map(copy_symbols, items["source"]), items["target"]))
        if len(self.curve):
            score = max(self.curve["overgeneralisation"])
        elif "second" in items.columns:
            score, baseline = consistency(items["output"].to_list(), items["second"].to_list())
            accuracy = fmean(items["output"] == items["target"])
        else:
            score = fmean(items["output"] == items["target"])
        named = {"test": self.test, "run": self.run, "items": len(items)}
        return named | {"score": score, "baseline": baseline, "accuracy": accuracy}


def list_inputs(items: pl.DataFrame) -> list[str]:
    """Return the items' sources, followed by their versions with synonyms if there are any."""
    return [text for column in items.select("^source(_twin)?$") for text in column]


def collect_outputs(test: str, run: int, items: pl.DataFrame, predict: Predictor) -> RunOutputs:
    """Collect a system's outputs for any test except overgeneralisation."""
    outputs = predict(list_inputs(items))
    items = items.with_columns(output=pl.col("source").replace_strict(outputs))
    if test == "localism":
        items = items.with_columns(
            second=pl.Series(predict_step_by_step(items["source"], predict), dtype=pl.String)
        )
    elif "source_twin" in items.columns:
        items = items.with_columns(second=pl.col("source_twin").replace_strict(outputs))
    return RunOutputs(test, run, items)


def measure_exception_curve(items: pl.DataFrame, checkpoints: Sequence[Predictor]) -> pl.DataFrame:
    """Tabulate how each checkpoint treats the exceptions.

    `overgeneralisation` is the share that get the rule's target, and `memorisation` is the share
    that get their exceptional target.
    """
    rows = []
    for number, predict in enumerate(checkpoints, 1):
        outputs = items["source"].replace_strict(predict(items["source"]))
        rows.append((number, *(fmean(outputs == items[c]) for c in ("target", "exception_target"))))
    return pl.DataFrame(rows, ["checkpoint", "overgeneralisation", "memorisation"], orient="row")


def predict_step_by_step(sources: Iterable[str], predict: Predictor) -> list[str | None]:
    """Return the outputs when the system evaluates one function at a time, from the inside out.

    An output is None if an intermediate step's output is not a string of symbols.
    """
    trees: list[Call | str | None] = [*map(parse, sources)]
    while steps := [step for tree in trees for step in _list_innermost(tree)]:
        outputs = predict(steps)
        trees = [_replace_innermost(tree, outputs) for tree in trees]
    return [tree and str(tree) for tree in trees]


def _list_innermost(tree: Call | str | None) -> list[str]:
    """Return the calls in the tree whose arguments are all strings, as inputs."""
    if not isinstance(tree, Call):
        return []
    return [step for argument in tree.arguments for step in _list_innermost(argument)] or [
        str(tree)
    ]


def _replace_innermost(tree: Call | str | None, outputs: Mapping[str, str]) -> Call | str | None:
    """Replace the innermost calls by their outputs. Return None if an argument becomes invalid."""
    if not isinstance(tree, Call):
        return tree
    if all(isinstance(argument, str) for argument in tree.arguments):
        return outputs[str(tree)]
    reduced = [_replace_innermost(argument, outputs) for argument in tree.arguments]
    valid = tuple(
        argument
        for argument in reduced
        if isinstance(argument, Call) or (argument and is_string(argument))
    )
    return Call(tree.function, valid) if len(valid) == len(reduced) else None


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
