"""Jobs that apply any measurement of a model to each pair of a dataset, shard by shard."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from memcart.execution.bleu import sentence_chrf
from memcart.execution.dataset import Dataset, Selection
from memcart.execution.scoring import geometric_means, likelihood
from memcart.models.backend import Hardware, Model, Tokeniser
from memcart.storage.bundle import open_bundle
from memcart.storage.location import Location

Columns = dict[str, pa.Array]
Instrument = Callable[[Model, Tokeniser, pa.Table], Columns]
"""A function that returns columns with one value per pair.

Its `repr` identifies its stored results.
"""


@dataclass(frozen=True)
class Reading:
    """A job that applies one measurement to a checkpoint, on the pairs of a dataset."""

    dataset: Dataset
    checkpoint: Location
    instrument: Instrument
    only: Selection | None = None
    """The pairs to measure. The default is all usable pairs."""

    def take(self, rows: range, out: Location, hardware: Hardware) -> None:
        """Measure the pairs in `rows`, unless the Arrow file `out` holds the result already.

        The file has the column `line`, followed by the measurement's columns.
        """
        if out.holds_table():
            return
        span, wanted = (rows.start, len(rows)), (self.only or self.dataset.usable).mask()
        pairs = self.dataset.read_tokens().slice(*span).filter(wanted.slice(*span))
        columns = {}
        if len(pairs):
            with open_bundle(self.checkpoint) as checkpoint:
                model = self.dataset.backend.load(checkpoint, hardware)
            columns = self.instrument(model, self.dataset.load_tokeniser(), pairs)
        out.write_table(pa.table({"line": pairs["line"], **columns}))


@dataclass(frozen=True)
class Likelihood:
    """A measurement of each target's likelihood, the geometric mean of its token probabilities."""

    def __call__(self, model: Model, _: Tokeniser, pairs: pa.Table) -> Columns:
        return {"likelihood": pa.array(likelihood(model, pairs), pa.float32())}


@dataclass(frozen=True)
class Translation:
    """A measurement that translates each source.

    Its columns are the `output`, its token `ids`, the model's likelihood of that output as
    `confidence`, and optionally `chrf`.
    """

    beam: int = 1
    with_chrf: bool = False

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
