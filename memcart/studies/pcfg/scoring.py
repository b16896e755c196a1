"""From a system's outputs to the scores of the tests."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import eq
from statistics import fmean

import polars as pl

from memcart.studies.consistency import consistency
from memcart.studies.pcfg.language import Call, is_string, parse, symbols_of

Ask = Callable[[Iterable[str]], Mapping[str, str]]
"""A system's output for each input."""


@dataclass(frozen=True)
class Answered:
    """One system on one test."""

    test: str
    run: int
    items: pl.DataFrame
    """With `output`; for consistency also with `second`, the output that ought to equal it."""
    curve: pl.DataFrame = field(default_factory=pl.DataFrame)
    """For overgeneralisation, as `curve_of` gives it."""

    def scores(self) -> dict[str, object]:
        items, accuracy = self.items, None
        baseline = fmean(map(eq, map(symbols_of, items["source"]), items["target"]))
        if len(self.curve):
            score = max(self.curve["overgeneralisation"])
        elif "second" in items.columns:
            score, baseline = consistency(items["output"].to_list(), items["second"].to_list())
            accuracy = fmean(items["output"] == items["target"])
        else:
            score = fmean(items["output"] == items["target"])
        named = {"test": self.test, "run": self.run, "items": len(items)}
        return named | {"score": score, "baseline": baseline, "accuracy": accuracy}


def inputs_of(items: pl.DataFrame) -> list[str]:
    return [text for column in items.select("^source(_twin)?$") for text in column]


def take(test: str, run: int, items: pl.DataFrame, ask: Ask) -> Answered:
    outputs = ask(inputs_of(items))
    items = items.with_columns(output=pl.col("source").replace_strict(outputs))
    if test == "localism":
        items = items.with_columns(
            second=pl.Series(unrolled(items["source"], ask), dtype=pl.String)
        )
    elif "source_twin" in items.columns:
        items = items.with_columns(second=pl.col("source_twin").replace_strict(outputs))
    return Answered(test, run, items)


def curve_of(items: pl.DataFrame, checkpoints: Sequence[Ask]) -> pl.DataFrame:
    """The shares of the exceptions that get the rule's target, and their own."""
    rows = []
    for number, ask in enumerate(checkpoints, 1):
        outputs = items["source"].replace_strict(ask(items["source"]))
        rows.append((number, *(fmean(outputs == items[c]) for c in ("target", "exception_target"))))
    return pl.DataFrame(rows, ["checkpoint", "overgeneralisation", "memorisation"], orient="row")


def unrolled(sources: Iterable[str], ask: Ask) -> list[str | None]:
    """The outputs when the system evaluates one function at a time, from the inside out.

    Where a step's output is no string of symbols, there is none.
    """
    trees: list[Call | str | None] = [*map(parse, sources)]
    while steps := [step for tree in trees for step in _innermost(tree)]:
        outputs = ask(steps)
        trees = [_reduced(tree, outputs) for tree in trees]
    return [tree and str(tree) for tree in trees]


def _innermost(tree: Call | str | None) -> list[str]:
    if not isinstance(tree, Call):
        return []
    return [step for own in tree.arguments for step in _innermost(own)] or [str(tree)]


def _reduced(tree: Call | str | None, outputs: Mapping[str, str]) -> Call | str | None:
    if not isinstance(tree, Call):
        return tree
    if all(isinstance(own, str) for own in tree.arguments):
        return outputs[str(tree)]
    reduced = [_reduced(own, outputs) for own in tree.arguments]
    sound = tuple(own for own in reduced if isinstance(own, Call) or (own and is_string(own)))
    return Call(tree.function, sound) if len(sound) == len(reduced) else None
