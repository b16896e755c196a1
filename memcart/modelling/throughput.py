"""A short benchmark of a recipe on a worker, which takes a few seconds."""

import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from memcart.memory import peak_bytes
from memcart.modelling.dataset import Dataset
from memcart.modelling.scoring import likelihood
from memcart.modelling.training import train_into
from memcart.models.backend import Epoch, Hardware, Precision, Training

_TRAINING_SECONDS, _SCORING_SECONDS = 8.0, 1.5
_FIRST_PAIRS, _MOST_PAIRS, _MOST_GROWTH = 8, 30_000, 16


@dataclass(frozen=True)
class Throughput:
    """The speed, checkpoint size and memory use of a recipe on one worker."""

    device: str
    precision: Precision
    training: float
    """The training speed in target tokens per second. `scoring` has the same unit."""
    scoring: float
    loading_seconds: float
    checkpoint_bytes: int
    peak_bytes: int


class _TimedError(Exception):
    """Raised to stop training once it has been timed for long enough."""


def measure_throughput(
    dataset: Dataset, precision: Precision | None, hardware: Hardware
) -> Throughput:
    """Measure how fast the dataset's recipe trains and scores on this worker."""
    device, rows = dataset.backend.device(hardware), dataset.usable.rows()
    precision = precision or device.fastest_precision
    pairs = dataset.read_tokens().take(np.random.default_rng(0).permutation(rows)[:_MOST_PAIRS])
    with tempfile.TemporaryDirectory() as scratch:
        folder, one_update = Path(scratch), Training(0, precision, hardware, stop_after=1)
        train_into(dataset, pairs[:_FIRST_PAIRS], one_update, folder)
        began = time.perf_counter()
        model = dataset.backend.load(folder, hardware)
        loading, size = time.perf_counter() - began, sum(f.stat().st_size for f in folder.iterdir())

    def score(some: pa.Table, _: bool) -> tuple[float, float]:
        began = time.perf_counter()
        likelihood(model, some)
        return target_tokens(some), time.perf_counter() - began

    scoring = _measure_speed(score, pairs, _SCORING_SECONDS)
    train = partial(_train, dataset, precision, hardware)
    training = _measure_speed(train, pairs[: len(pairs) // 2], _TRAINING_SECONDS)
    return Throughput(device.name, precision, training, scoring, loading, size, peak_bytes())


def target_tokens(pairs: pa.Table) -> int:
    return int(pc.sum(pc.list_value_length(pairs["target"])).as_py())


def _measure_speed(
    work: Callable[[pa.Table, bool], tuple[float, float]], pairs: pa.Table, seconds: float
) -> float:
    """Measure the tokens per second of `work`, on growing samples until one takes about `seconds`.

    The second argument of `work` says whether it has been given all the pairs.
    """
    count = _FIRST_PAIRS
    while True:
        has_all = count >= len(pairs)
        tokens, spent = work(pairs[:count], has_all)
        if has_all or spent > seconds / 2:
            return tokens / spent
        count = round(count * min(_MOST_GROWTH, seconds / spent))


def _train(
    dataset: Dataset, precision: Precision, hardware: Hardware, pairs: pa.Table, continues: bool
) -> tuple[float, float]:
    """Train briefly, and return the number of target tokens and the seconds taken.

    Training stops after one epoch or, if `continues` is set, after enough epochs to time it.
    """
    epochs: list[Epoch] = []

    def on_epoch(epoch: Epoch) -> None:
        epochs.append(epoch)
        if not continues or sum(e.seconds for e in epochs) > _TRAINING_SECONDS:
            raise _TimedError

    began = time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch, suppress(_TimedError):
        training = Training(0, precision, hardware, on_epoch=on_epoch)
        train_into(dataset, pairs, training, Path(scratch))
    if seconds := sum(epoch.seconds for epoch in epochs):
        return sum(epoch.tokens for epoch in epochs), seconds
    tokens = target_tokens(pairs)  # A backend need not report its epochs.
    return tokens * (len(epochs) or dataset.backend.passes(tokens)), time.perf_counter() - began
