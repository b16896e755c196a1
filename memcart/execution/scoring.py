"""Scoring one shard of a dataset with one checkpoint."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from memcart.errors import DivergedError, RunError
from memcart.execution.bleu import sentence_bleu
from memcart.execution.dataset import Dataset, spread
from memcart.models.backend import Hardware, Model, Tokeniser
from memcart.storage.bundle import opened_bundle
from memcart.storage.location import Location

Measure = Literal["likelihood", "bleu"]

_ROUNDING = 0.01


@dataclass(frozen=True)
class ScoringJob:
    dataset: Dataset
    checkpoint: Location
    rows: range
    measure: Measure
    out: Location
    """An Arrow file of `line` and `score`, and for BLEU the greedy `output`."""

    def __call__(self, hardware: Hardware) -> None:
        if self.out.holds_table():
            return  # Another attempt has made it, and the checkpoint may be gone since.
        shard = self.dataset.tokens.read_table().slice(self.rows.start, len(self.rows))
        usable = shard["target"].is_valid()
        with opened_bundle(self.checkpoint) as checkpoint:
            model = self.dataset.backend.load(checkpoint, hardware)
        columns = self._measure(model, shard.filter(usable))
        spread_out = {name: spread(column, usable) for name, column in columns.items()}
        self.out.write_table(pa.table({"line": shard["line"], **spread_out}))

    def _measure(self, model: Model, pairs: pa.Table) -> dict[str, pa.Array]:
        if self.measure == "likelihood":
            return {"score": pa.array(likelihood(model, pairs), pa.float32())}
        outputs, references = translate(model, self.dataset.load_tokeniser(), pairs)
        scores = sentence_bleu(outputs, references, self.dataset.target_language)
        return {"score": pa.array(scores, pa.float32()), "output": pa.array(outputs, pa.string())}


def likelihood(model: Model, pairs: pa.Table) -> NDArray[np.float64]:
    """Per pair, the geometric mean of its target tokens' probabilities."""
    if not len(pairs):
        return np.empty(0)
    log_probs = model.score(pairs)
    if len(log_probs) != len(pairs) or pc.any(pc.equal(log_probs.value_lengths(), 0)).as_py():
        raise RunError("The backend's `score` must give each pair a list that is not empty.")
    values = log_probs.flatten().to_numpy()
    if not np.isfinite(values).all():
        raise DivergedError("its scores are not finite")
    if values.max() > _ROUNDING:
        raise RunError("The backend's `score` must give log-probabilities, but one is above 0.")
    sums = np.bincount(log_probs.value_parent_indices().to_numpy(), values, len(pairs))
    return np.asarray(np.exp(sums / log_probs.value_lengths().to_numpy()), np.float64)


def translate(model: Model, tokeniser: Tokeniser, pairs: pa.Table) -> tuple[list[str], list[str]]:
    """Greedy outputs, and the targets as the tokeniser spells them, so that a copy scores 1."""
    return tokeniser.decode(model.generate(pairs)["ids"]), tokeniser.decode(pairs["target"])
