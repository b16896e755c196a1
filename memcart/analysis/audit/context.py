"""The means by which each part of an audit applies a model to text, in jobs that resume."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import polars as pl

from memcart.hashing import digest
from memcart.inference.models import ModelRef
from memcart.jobs.job import FunctionJob, ModelFunctionJob
from memcart.jobs.runner import Runner
from memcart.models.backend import Hardware
from memcart.storage.location import Location
from memcart.version import __version__

BatchFunction = Callable[..., pl.DataFrame]
"""A function of a `LoadedModel`, some rows of a table and further arguments."""

_PRETRAINED_SLOWDOWN = 10


@dataclass(frozen=True)
class AuditContext:
    """The audited model, with a runner and the folder that stores the outputs of its jobs."""

    model: ModelRef
    work: Location
    runner: Runner

    def apply(
        self, step: str, function: BatchFunction, table: pl.DataFrame, rows: int, *arguments: Any
    ) -> pl.DataFrame:
        """Call `function` on batches of `rows` rows, and return its results as one table.

        A pretrained model is slower, so it gets smaller batches. A result is stored under a hash of
        memcart's version, the function's name and its inputs, and is never computed again.
        """
        if self.model.is_pretrained:
            rows = max(1, rows // _PRETRAINED_SLOWDOWN)
        return self._run(step, function, self.model, table, rows, arguments)

    def apply_without_model(
        self, step: str, function: BatchFunction, table: pl.DataFrame, rows: int, *arguments: Any
    ) -> pl.DataFrame:
        """Do as `apply` does, for a function that takes no model and so needs only one CPU."""
        return self._run(step, function, None, table, rows, arguments)

    def _run(
        self,
        step: str,
        function: BatchFunction,
        model: ModelRef | None,
        table: pl.DataFrame,
        rows: int,
        arguments: tuple[Any, ...],
    ) -> pl.DataFrame:
        jobs, files, job = {}, [], ModelFunctionJob if model else FunctionJob
        for start in range(0, max(1, len(table)), rows):
            batch = table.slice(start, rows)
            inputs = model and model.identity, batch.rows(), arguments
            key = digest(__version__, function.__name__, *inputs)
            files.append(file := self.work / f"{key}.arrow")
            jobs[f"batch {len(files):,}"] = job(
                _store_result, function, model, batch, arguments, file, output=file
            )
        self.runner.run(step, jobs)
        return pl.concat(pl.DataFrame(file.read_table()) for file in files)


def _store_result(
    function: BatchFunction,
    model: ModelRef | None,
    batch: pl.DataFrame,
    arguments: tuple[Any, ...],
    output: Location,
    hardware: Hardware = Hardware(),  # noqa: B008
) -> None:
    loaded = [model.load(hardware)] if model else []
    output.write_table(function(*loaded, batch, *arguments).to_arrow())
