"""The job that scores one shard of a dataset with one checkpoint."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from memcart.errors import DivergedError, RunError
from memcart.execution.bleu import sentence_bleu
from memcart.execution.dataset import Dataset, Selection, sample, spread
from memcart.execution.decoys import no_longer_than, with_decoy_sources
from memcart.models.backend import Hardware, Model, Pretrained, Tokeniser
from memcart.storage.bundle import open_bundle
from memcart.storage.location import Location

Measure = Literal["likelihood", "bleu", "tokens"]

SCORING_PASSES: dict[Measure, float] = {"likelihood": 1.5, "tokens": 1.0, "bleu": 3.0}
TRAINING_PASS = 3.0
"""The rough costs of scoring and training, in forward passes. Only time estimates use them."""

_ROUNDING = 0.01
_DECOYS = 20_000
"""The number of sources from which decoys are chosen.

They are sampled across the whole corpus, so that the shard size does not affect the scores.
"""


@dataclass(frozen=True)
class ScoringJob:
    """A job that computes one measure for the rows of one shard, and stores it."""

    dataset: Dataset
    checkpoint: Location
    rows: range
    measure: Measure
    out: Location
    """An Arrow file of `line` and `score`. docs/run-folder.md lists each measure's columns."""
    held_out: Selection
    seed: int

    def __call__(self, hardware: Hardware) -> None:
        if self.out.holds_table():
            return  # Another attempt wrote the file, and the checkpoint may be deleted by now.
        tokens = self.dataset.read_tokens()
        shard = tokens.slice(self.rows.start, len(self.rows))
        usable = shard["target"].is_valid()
        with open_bundle(self.checkpoint) as checkpoint:
            model = self.dataset.backend.load(checkpoint, hardware)
        columns = self._measure(model, shard.filter(usable))
        spread_out = {name: spread(column, usable) for name, column in columns.items()}
        if self.measure == "likelihood":
            spread_out["decoy"] = self._after_decoys(model, shard, tokens["source"])
        self.out.write_table(pa.table({"line": shard["line"], **spread_out}))

    def _after_decoys(self, model: Model, shard: pa.Table, sources: pa.ChunkedArray) -> pa.Array:
        """Return each held-out target's likelihood given a decoy source, and null elsewhere."""
        all_held_out = self.held_out.mask()
        held_out = all_held_out.slice(self.rows.start, len(self.rows))
        # Given an unrelated text, a classifier can only score at chance level.
        if labels := self.dataset.labels():
            return pc.if_else(held_out, pa.scalar(1 / len(labels), pa.float32()), None)
        pool = sources.take(sample(pc.indices_nonzero(all_held_out), _DECOYS, self.seed))
        if (decoys := with_decoy_sources(shard.filter(held_out), pool, self.seed)) is None:
            return pa.nulls(len(shard), pa.float32())
        # The true pair may already be at the pretrained model's length limit.
        if isinstance(self.dataset.backend, Pretrained):
            decoys = no_longer_than(shard.filter(held_out), decoys)
        return spread(pa.array(likelihood(model, decoys), pa.float32()), held_out)

    def _measure(self, model: Model, pairs: pa.Table) -> dict[str, pa.Array]:
        if self.measure == "likelihood":
            return {"score": pa.array(likelihood(model, pairs), pa.float32())}
        if self.measure == "tokens":
            return {"score": _token_probabilities(model, pairs)}
        outputs, references = translate(model, self.dataset.load_tokeniser(), pairs)
        scores = sentence_bleu(outputs, references, self.dataset.target_language)
        return {"score": pa.array(scores, pa.float32()), "output": pa.array(outputs, pa.string())}


def score_as_it_is(dataset: Dataset, rows: range, out: Location, hardware: Hardware) -> None:
    """Score `rows` with the pretrained model before fine-tuning, and write `line` and `score`."""
    assert isinstance(dataset.backend, Pretrained)
    shard = dataset.read_tokens().slice(rows.start, len(rows))
    usable = shard["target"].is_valid()
    with open_bundle(dataset.tokeniser) as tokeniser:
        model = dataset.backend.load_untuned(tokeniser, hardware)
    scores = pa.array(likelihood(model, shard.filter(usable)), pa.float32())
    out.write_table(pa.table({"line": shard["line"], "score": spread(scores, usable)}))


def likelihood(model: Model, pairs: pa.Table) -> NDArray[np.float64]:
    """Return, for each pair, the geometric mean of its target tokens' probabilities."""
    return geometric_means(_log_probs(model, pairs))


def geometric_means(log_probs: pa.Array) -> NDArray[np.float64]:
    """Return the geometric mean probability for each list of log-probabilities."""
    values = log_probs.flatten().to_numpy()
    sums = np.bincount(log_probs.value_parent_indices().to_numpy(), values, len(log_probs))
    return np.asarray(np.exp(sums / log_probs.value_lengths().to_numpy()), np.float64)


def _token_probabilities(model: Model, pairs: pa.Table) -> pa.Array:
    log_probs = _log_probs(model, pairs)
    if log_probs.value_lengths().to_pylist() != pc.list_value_length(pairs["target"]).to_pylist():
        raise RunError("For --tokens, the backend's `score` must give a value per target id.")
    offsets = np.append(0, log_probs.value_lengths().to_numpy().cumsum())
    return pa.LargeListArray.from_arrays(offsets, pc.exp(log_probs.flatten()).cast(pa.float32()))


def _log_probs(model: Model, pairs: pa.Table) -> pa.Array:
    if not len(pairs):
        return pa.array([], pa.list_(pa.float32()))
    log_probs = model.score(pairs)
    if len(log_probs) != len(pairs) or pc.any(pc.equal(log_probs.value_lengths(), 0)).as_py():
        raise RunError("The backend's `score` must give each pair a list that is not empty.")
    values = log_probs.flatten().to_numpy()
    if not np.isfinite(values).all():
        raise DivergedError("its scores are not finite")
    if values.max() > _ROUNDING:
        raise RunError("The backend's `score` must give log-probabilities, but one is above 0.")
    return log_probs


def measures_for(bleu: bool, tokens: bool) -> list[Measure]:
    """List the measures to compute. Likelihood is always among them."""
    wanted: dict[Measure, bool] = {"likelihood": True, "bleu": bleu, "tokens": tokens}
    return [measure for measure, is_wanted in wanted.items() if is_wanted]


def translate(model: Model, tokeniser: Tokeniser, pairs: pa.Table) -> tuple[list[str], list[str]]:
    """Return the greedy translations and the references.

    The references are decoded from their token ids, so that an exact copy scores 1.
    """
    return tokeniser.decode(model.generate(pairs)["ids"]), tokeniser.decode(pairs["target"])
