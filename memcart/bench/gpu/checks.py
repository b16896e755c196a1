"""The tests of what only a GPU does: CUDA graphs, compiled layers and half precision.

They are plain functions, since a GPU machine may lack pytest. Where it has pytest and a checkout of
memcart, the engine's other tests run on the GPU too.
"""

import os
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from subprocess import PIPE, STDOUT
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from memcart.errors import RunError
from memcart.modelling.scoring import likelihood
from memcart.models.backend import Epoch, Hardware, Precision, Training
from memcart.models.device import claim, describe
from memcart.models.native.backend import NativeBackend
from memcart.models.native.batches import Sentences
from memcart.models.native.dropout import Dropout
from memcart.models.native.gradients import GradientAccumulator
from memcart.models.native.graphs import CudaGraphs, GraphRunner, compile_layers
from memcart.models.native.operations import Operations
from memcart.models.native.optimiser import Optimiser
from memcart.models.native.transformer import Transformer
from memcart.models.recipe import Recipe, paper, smoke
from memcart.models.vocabulary import EOS, SPECIALS

_VOCABULARY = 64
_ENGINE_TESTS = "graphs", "scoring", "decoding", "recovery", "training"


def check_scores_are_exact(hardware: Hardware, quick: bool) -> str:
    """Require the CPU's scores from the device, even if the environment has turned TF32 on."""
    recipe, pairs = _change(smoke(), max_updates=30), _make_pairs(200)
    backend = NativeBackend(replace(recipe, model=replace(recipe.model, width=256)))
    with tempfile.TemporaryDirectory() as folder:
        backend.train_on_ids(pairs, _VOCABULARY, Training(1, hardware=hardware), Path(folder))
        expected = backend.load(Path(folder), Hardware()).score(pairs).flatten().to_numpy()
        torch.backends.cuda.matmul.allow_tf32 = True
        found = backend.load(Path(folder), hardware).score(pairs).flatten().to_numpy()
    error = np.abs(found - expected).max()
    _expect(not torch.backends.cuda.matmul.allow_tf32, "TF32 is still on.")
    _expect(error < 1e-4, f"A log-probability differs from the CPU's by {error:.1e}.")
    return f"the largest difference from the CPU is {error:.1e}"


def check_dropout_differs_between_replays(hardware: Hardware, quick: bool) -> str:
    """Require another dropout mask each time that a step is repeated, on a GPU from a graph."""
    for is_compiled in (False, True) if hardware.gpu else (False,):
        pairs, rows, recipe = _make_pairs(32), np.arange(32), smoke()
        model = Transformer(recipe.model, _VOCABULARY).to(claim(hardware))
        optimiser = Optimiser(model, recipe.training, torch.float32)
        sides = Sentences(pairs["source"]), Sentences(pairs["target"])
        gradients = GradientAccumulator(model, optimiser, *sides, 0.1, Operations(Dropout(0.3)))
        step = gradients.accumulate_rows
        if is_compiled:
            compile_layers(gradients, rows, _fail)
        if hardware.gpu:
            step = GraphRunner(gradients, [rows], CudaGraphs(), _fail).accumulate_rows
        losses = [step(rows, optimiser.loss_scale)[0].item() for _ in range(3)]
        _expect(len(set(losses)) == 3, f"Three repetitions gave the losses {losses}.")
    return "three repetitions of a step gave three losses"


def check_bf16_follows_fp32(hardware: Hardware, quick: bool) -> str:
    """Require that the deep post-norm model of `paper` learns in bf16 as it does in fp32."""
    recipe = _change(paper(), batch_tokens=512, batches_per_update=1, warmup_updates=200)
    recipe, updates = _change(recipe, epochs=1000, learning_rate=3e-4), 20 if quick else 1200
    if quick or not hardware.gpu:
        recipe = replace(recipe, model=replace(recipe.model, width=32, feed_forward=64, heads=2))
        recipe = _change(recipe, warmup_updates=5 if quick else 200, learning_rate=2e-3)
    pairs = _make_pairs(150 if quick else 4000)
    # The training in bf16 is planned to be long, so that it is compiled as that of `paper` is.
    fp32, _ = _train(_change(recipe, max_updates=updates), pairs, "fp32", hardware)
    bf16, _ = _train(recipe, pairs, "bf16", hardware, stop_after=updates)
    first, last, last_in_bf16 = fp32[0].nll, fp32[-1].nll, bf16[-1].nll
    # A model that has learnt only how frequent each token is would stay at this entropy.
    shares = np.unique(pairs["target"].combine_chunks().flatten(), return_counts=True)[1]
    entropy = -np.average(np.log(shares / shares.sum()), weights=shares)
    start = first if quick else entropy
    _expect(last < start - 0.1, f"In fp32, the NLL ends at {last:.3f}, against {start:.3f}.")
    is_close = abs(last_in_bf16 - last) < 0.1 * (first - last)
    _expect(is_close, f"The NLL ends at {last_in_bf16:.3f}, and not at {last:.3f}.")
    return f"the NLL fell from {first:.3f} to {last:.3f}, or to {last_in_bf16:.3f} in bf16"


def check_a_long_training_learns(hardware: Hardware, quick: bool) -> str:
    """Require that a training which is long enough to be compiled and captured learns its task."""
    recipe, pairs = _change(smoke(), epochs=1000, max_updates=None), _make_pairs(1100)
    recipe = _change(recipe, batch_tokens=512, schedule="inverse_sqrt")
    precision = describe(hardware).fastest_precision
    _, score = _train(recipe, pairs, precision, hardware, stop_after=400)
    _expect(score > 0.7, f"The likelihood of held-out pairs is only {score:.2f}.")
    return f"the likelihood of held-out pairs is {score:.2f} in {precision}"


CHECKS: list[Callable[[Hardware, bool], str]] = [
    check_scores_are_exact,
    check_dropout_differs_between_replays,
    check_a_long_training_learns,
    check_bf16_follows_fp32,
]


def run_checks(hardware: Hardware, quick: bool) -> Iterator[str]:
    """Run every test, and yield its result. Raise an error at the end if any has failed."""
    failures = 0
    for check in CHECKS:
        name, began = check.__name__.removeprefix("check_").replace("_", " "), time.monotonic()
        try:
            yield f"passed  {name}: {check(hardware, quick)} ({time.monotonic() - began:.0f} s)"
        except Exception:
            failures += 1
            yield f"FAILED  {name}\n{traceback.format_exc()}"
    tests = Path(__file__).parents[3] / "tests/models"
    if not (tests.is_dir() and find_spec("pytest")):
        yield "The engine's other tests did not run. They need pytest and a checkout of memcart."
    else:
        with _start_engine_tests(tests, hardware, quick) as process:
            yield from map(str.rstrip, process.stdout or ())
        failures += bool(process.returncode)
    if failures:
        raise RunError("Some tests have failed.")


def _start_engine_tests(tests: Path, hardware: Hardware, quick: bool) -> subprocess.Popen[str]:
    """Start pytest without the project's settings and shared fixtures, which need more packages."""
    chosen = "cuda or on_a_gpu" if hardware.gpu else "cpu"
    options = ["-v", "-o", "addopts=", "--import-mode=importlib", "-p", "no:cacheprovider"]
    options += ["--confcutdir", str(tests), "-k", f"({chosen}) and scoring" if quick else chosen]
    files = [str(tests / f"test_{name}.py") for name in _ENGINE_TESTS]
    command = [sys.executable, "-m", "pytest", *options, *files]
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.Popen(command, stdout=PIPE, stderr=STDOUT, text=True, env=env)


def _train(
    recipe: Recipe,
    pairs: pa.Table,
    precision: Precision,
    hardware: Hardware,
    stop_after: int | None = None,
) -> tuple[list[Epoch], float]:
    """Train on all but 100 pairs. Return the loss curve, and the likelihood of those 100."""
    backend, epochs = NativeBackend(recipe), list[Epoch]()
    warn = _fail if hardware.gpu else print
    training = Training(1, precision, hardware, stop_after, on_epoch=epochs.append, warn=warn)
    with tempfile.TemporaryDirectory() as folder:
        backend.train_on_ids(pairs[100:], _VOCABULARY, training, Path(folder))
        return epochs, likelihood(backend.load(Path(folder), hardware), pairs[:100]).mean()


def _make_pairs(count: int) -> pa.Table:
    """Generate pairs in which each target token follows from the source token at its place."""
    rng, words = np.random.default_rng(0), np.arange(len(SPECIALS), _VOCABULARY)
    meanings, zipf = rng.permutation(words), 1 / np.arange(1, len(words) + 1)
    drawn = [rng.choice(len(words), n, p=zipf / zipf.sum()) for n in rng.integers(3, 12, count)]
    sides = {"source": words, "target": meanings}
    return pa.table(
        {
            side: pa.array([[*ids[places], EOS] for places in drawn], pa.list_(pa.int32()))
            for side, ids in sides.items()
        }
    )


def _change(recipe: Recipe, **training: Any) -> Recipe:
    return replace(recipe, training=replace(recipe.training, **training))


def _expect(condition: bool, message: str) -> None:
    if not condition:
        _fail(message)


def _fail(message: str) -> None:
    raise AssertionError(message)
