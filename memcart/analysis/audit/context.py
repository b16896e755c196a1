"""The means by which each part of an audit applies a model to text, in jobs that resume."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import polars as pl

from memcart.hashing import digest
from memcart.inference.models import ModelRef
from memcart.jobs.job import ModelFunctionJob
from memcart.jobs.runner import Runner
from memcart.models.backend import Hardware
from memcart.storage.location import Location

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
        the function's name, the model, the batch and the arguments, and is never computed again.
        """
        if self.model.is_pretrained:
            rows = max(1, rows // _PRETRAINED_SLOWDOWN)
        jobs, files = {}, []
        for start in range(0, max(1, len(table)), rows):
            batch = table.slice(start, rows)
            key = digest(function.__name__, self.model.identity, batch.rows(), arguments)
            files.append(file := self.work / f"{key}.arrow")
            jobs[f"batch {len(files):,}"] = ModelFunctionJob(
                _store_result, function, self.model, batch, arguments, file, output=file
            )
        self.runner.run(step, jobs)
        return pl.concat(pl.DataFrame(file.read_table()) for file in files)


def _store_result(
    function: BatchFunction,
    model: ModelRef,
    batch: pl.DataFrame,
    arguments: tuple[Any, ...],
    output: Location,
    hardware: Hardware,
) -> None:
    output.write_table(function(model.load(hardware), batch, *arguments).to_arrow())
