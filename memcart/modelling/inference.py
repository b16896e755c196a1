"""The job that applies a metric of a model to each pair of a dataset's shard, and two metrics."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from memcart.jobs.job import Job, ModelFunctionJob
from memcart.modelling.bleu import sentence_chrf
from memcart.modelling.dataset import Dataset, Selection
from memcart.modelling.scoring import geometric_means, likelihood
from memcart.models.backend import Hardware, Model, Tokeniser
from memcart.storage.location import Location

Columns = dict[str, pa.Array]


class Metric(Protocol):
    """A function that returns columns with one value per pair."""

    @property
    def key(self) -> str:
        """The text under which its results are cached. Change it only if the results change."""

    def __call__(self, model: Model, tokeniser: Tokeniser, pairs: pa.Table) -> Columns: ...


@dataclass(frozen=True)
class Measurement:
    """A metric, with the model and the pairs to apply it to."""

    dataset: Dataset
    checkpoint: Location
    metric: Metric
    only: Selection | None = None
    """The pairs to measure. The default is all usable pairs."""

    def make_job(self, rows: range, output: Location) -> Job:
        """Return the job that writes `line` and the metric's columns for one shard to `output`."""
        return ModelFunctionJob(self._measure, rows, output, output=output)

    def _measure(self, rows: range, output: Location, hardware: Hardware) -> None:
        if output.holds_table():
            return  # Another attempt wrote the file, and the checkpoint may be deleted by now.
        wanted = (self.only or self.dataset.usable).mask().slice(rows.start, len(rows))
        pairs = self.dataset.read_tokens().slice(rows.start, len(rows)).filter(wanted)
        columns = {}
        if len(pairs):
            model = self.dataset.load_model(self.checkpoint, hardware)
            columns = self.metric(model, self.dataset.load_tokeniser(), pairs)
        output.write_table(pa.table({"line": pairs["line"], **columns}))


@dataclass(frozen=True)
class Likelihood:
    """A metric of each target's likelihood, the geometric mean of its token probabilities."""

    key = "Likelihood()"

    def __call__(self, model: Model, tokeniser: Tokeniser, pairs: pa.Table) -> Columns:
        return {"likelihood": pa.array(likelihood(model, pairs), pa.float32())}


@dataclass(frozen=True)
class Translation:
    """A metric that translates each source.

    Its columns are the `output`, its token `ids`, the model's likelihood of that output as
    `confidence`, and optionally `chrf`.
    """

    beam: int = 1
    with_chrf: bool = False

    @property
    def key(self) -> str:
        return f"Translation(beam={self.beam}, with_chrf={self.with_chrf})"

    def __call__(self, model: Model, tokeniser: Tokeniser, pairs: pa.Table) -> Columns:
        generated = model.generate(pairs, self.beam)
        outputs = tokeniser.decode(generated["ids"])
        columns = {
            "output": pa.array(outputs, pa.string()),
            "ids": generated["ids"],
            "confidence": geometric_means(generated["log_probs"].combine_chunks()).astype(
                np.float32
            ),
        }
        if self.with_chrf:
            columns["chrf"] = sentence_chrf(outputs, tokeniser.decode(pairs["target"]))
        return columns
