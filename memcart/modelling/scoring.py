"""The job that scores one shard of a dataset with one checkpoint."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from memcart.errors import DivergedError, RunError
from memcart.hashing import mix
from memcart.jobs.job import Job
from memcart.modelling.bleu import sentence_bleu
from memcart.modelling.dataset import Dataset, Selection, sample, spread
from memcart.models.backend import Hardware, Model, Pretrained, Tokeniser
from memcart.storage.location import Bundle, Location, open_bundle

Measure = Literal["likelihood", "bleu", "tokens"]

SCORING_PASSES: dict[Measure, float] = {"likelihood": 1.5, "tokens": 0.0, "bleu": 3.0}
TRAINING_PASS = 3.0
"""The rough costs of scoring and training, in forward passes. Only time estimates use them."""

_ROUNDING = 0.01
_DECOYS = 20_000
"""The number of sources from which decoys are chosen.

They are sampled across the whole corpus, so that the shard size does not affect the scores.
"""


@dataclass(frozen=True)
class ScoringJob(Job):
    """A job that scores the rows of one shard with one model, and stores one file per measure."""

    dataset: Dataset
    checkpoint: Location | None
    """The model's checkpoint, or None for a pretrained model before fine-tuning."""
    rows: range
    outputs: dict[Measure, Location]
    """Arrow files of `line` and `score`. docs/run-folder.md lists each measure's columns."""
    held_out: Selection | None = None
    """The pairs that the model has not seen, which are also scored with decoy sources."""
    seed: int = 0

    def is_done(self) -> bool:
        return all(file.holds_table() for file in self.outputs.values())

    def run(self, hardware: Hardware) -> None:
        missing = {
            measure: file for measure, file in self.outputs.items() if not file.holds_table()
        }
        if not missing:
            return  # Another attempt wrote the files, and the checkpoint may be deleted by now.
        tokens, model = self.dataset.read_tokens(), self._load_model(hardware)
        shard = tokens.slice(self.rows.start, len(self.rows))
        usable = shard["target"].is_valid()
        pairs = shard.filter(usable)
        log_probs = cache(partial(_log_probs, model, pairs))  # Two measures share this pass.
        for measure, file in missing.items():
            if measure == "likelihood":
                columns = {"score": pa.array(geometric_means(log_probs()), pa.float32())}
            elif measure == "tokens":
                columns = {"score": _token_probabilities(log_probs(), pairs)}
            else:
                columns = self._measure_bleu(model, pairs)
            columns = {name: spread(column, usable) for name, column in columns.items()}
            if measure == "likelihood" and self.held_out:
                columns["decoy"] = self._score_decoys(model, tokens, self.held_out.mask())
            file.write_table(pa.table({"line": shard["line"], **columns}))

    def _load_model(self, hardware: Hardware) -> Model:
        if self.checkpoint:
            return self.dataset.load_model(self.checkpoint, hardware)
        assert isinstance(self.dataset.backend, Pretrained)
        with open_bundle(self.dataset.tokeniser) as tokeniser:
            return self.dataset.backend.load_untuned(tokeniser, hardware)

    def _score_decoys(self, model: Model, tokens: pa.Table, mask: pa.ChunkedArray) -> pa.Array:
        """Return each held-out target's likelihood given a decoy source, and null elsewhere."""
        shard, held_out = (c.slice(self.rows.start, len(self.rows)) for c in (tokens, mask))
        if self.dataset.labels():
            return spread(_score_rival_labels(model, shard.filter(held_out)), held_out)
        pool = tokens["source"].take(sample(pc.indices_nonzero(mask), _DECOYS, self.seed))
        if (decoys := with_decoy_sources(shard.filter(held_out), pool, self.seed)) is None:
            return pa.nulls(len(shard), pa.float32())
        # The true pair may already be at the pretrained model's length limit.
        if isinstance(self.dataset.backend, Pretrained):
            decoys = no_longer_than(shard.filter(held_out), decoys)
        return spread(pa.array(likelihood(model, decoys), pa.float32()), held_out)

    def _measure_bleu(self, model: Model, pairs: pa.Table) -> dict[str, pa.Array]:
        outputs, references = translate(model, self.dataset.load_tokeniser(), pairs)
        scores = sentence_bleu(outputs, references, self.dataset.target_language)
        return {"score": pa.array(scores, pa.float32()), "output": pa.array(outputs, pa.string())}


def _score_rival_labels(classifier: Any, pairs: pa.Table) -> pa.Array:
    """Return for each text the probability of the likeliest label other than its own."""
    if not len(pairs):
        return pa.array([], pa.float32())
    log_probs = np.array(classifier.predict(pairs["source"].to_pylist()).tolist())
    np.put_along_axis(log_probs, np.array(pairs["target"].to_pylist()), -np.inf, 1)
    return pa.array(np.exp(log_probs.max(1)), pa.float32())


def score_file(scores: Location, checkpoint: Bundle, measure: Measure, shard: int) -> Location:
    """Return the file for one shard, within the folder of a model's scores.

    The path includes the checkpoint's hash, so the scores of two attempts can never mix.
    """
    return scores / checkpoint.hash / f"{measure}-{shard:04}.arrow"


def likelihood(model: Model, pairs: pa.Table) -> NDArray[np.float64]:
    """Return, for each pair, the geometric mean of its target tokens' probabilities."""
    return geometric_means(_log_probs(model, pairs))


def geometric_means(log_probs: pa.Array) -> NDArray[np.float64]:
    """Return the geometric mean probability for each list of log-probabilities."""
    values = log_probs.flatten().to_numpy()
    sums = np.bincount(log_probs.value_parent_indices().to_numpy(), values, len(log_probs))
    return np.asarray(np.exp(sums / log_probs.value_lengths().to_numpy()), np.float64)


def _token_probabilities(log_probs: pa.Array, pairs: pa.Table) -> pa.Array:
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


def with_decoy_sources(pairs: pa.Table, pool: pa.ChunkedArray, seed: int) -> pa.Table | None:
    """Replace the source of each pair by a different one of similar length from `pool`.

    A target's score after such a decoy shows how much its true source helps. Return None if the
    pool has fewer than two distinct sources.
    """
    keys, examples = np.unique(_decoy_keys(pool, seed), return_index=True)
    if len(keys) < 2:
        return None
    true_keys = _decoy_keys(pairs["source"], seed)
    before = np.searchsorted(keys, true_keys) - 1
    chosen = np.where(before >= 0, before, true_keys == keys[0])
    return pa.table({"source": pool.take(examples[chosen]), "target": pairs["target"]})


def no_longer_than(pairs: pa.Table, decoys: pa.Table) -> pa.Table:
    """Truncate each decoy source to the length of the true source, by dropping its beginning.

    Only the shortest sources have longer decoys.
    """
    sources_and_decoys = zip(pairs["source"].to_pylist(), decoys["source"].to_pylist(), strict=True)
    truncated = pa.array(
        [decoy[-len(source) :] for source, decoy in sources_and_decoys], pairs["source"].type
    )
    return pa.table({"source": truncated, "target": decoys["target"]})


def _decoy_keys(sources: pa.ChunkedArray, seed: int) -> NDArray[np.uint64]:
    """Return keys that sort the sources by length and then by a hash.

    The hash is used instead of the position, because neighbours in a sorted corpus are similar.
    """
    lists = sources.combine_chunks()
    lengths = lists.value_lengths().to_numpy().astype(np.int64)
    starts = lengths.cumsum() - lengths
    positions = np.arange(lengths.sum()) - np.repeat(starts, lengths)
    cells = (positions << 32 | lists.flatten().to_numpy()).astype(np.uint64)
    sums = np.append(np.uint64(0), mix(mix(cells) ^ np.uint64(seed)).cumsum())
    hashes = sums[starts + lengths] - sums[starts]
    return np.asarray(lengths.astype(np.uint64) << np.uint64(48) | hashes >> np.uint64(16))
