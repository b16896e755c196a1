"""The GPU's way through a step. On a CPU, a stand-in for CUDA graphs repeats the step itself."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from memcart.bench.workload import workloads
from memcart.modelling.scoring import likelihood
from memcart.models.backend import Hardware, Training
from memcart.models.device import claim
from memcart.models.native import speed
from memcart.models.native.backend import NativeBackend
from memcart.models.native.batches import Sentences, bucket_shapes, plan_batches, smallest_shape
from memcart.models.native.dropout import Dropout
from memcart.models.native.graphs import MAX_GRAPHS, CudaGraphs, GraphRunner, compile_layers
from memcart.models.native.operations import Operations
from memcart.models.native.transformer import Transformer
from memcart.models.recipe import paper, smoke
from tests.models.steps import gradients_of, take_gradient


class CallLog(TorchDispatchMode):
    """The operations that run, with their plain arguments and their results' shapes."""

    def __enter__(self):
        self.calls, self.largest = [], 0
        return super().__enter__()

    def __torch_dispatch__(self, function, _, arguments=(), options=None):
        result = function(*arguments, **options or {})
        numbers = [argument for argument in arguments if isinstance(argument, int | float)]
        self.calls.append((str(function), numbers, getattr(result, "shape", None)))
        self.largest = max(self.largest, result.numel() if torch.is_tensor(result) else 0)
        return result


class FakeRecorder:
    """A graph replays fixed kernels, so this insists that a step makes the same calls each time."""

    def __init__(self):
        self.replays = 0

    def record(self, step):
        with CallLog() as recorded:
            step()

        def replay():
            with CallLog() as now:
                result = step()
            assert now.calls == recorded.calls
            self.replays += 1
            return result

        return replay


@pytest.fixture
def gradients(pairs, hardware):
    torch.manual_seed(0)
    transformer = Transformer(replace(smoke().model, decoder_layers=2), 400).to(claim(hardware))
    return gradients_of(transformer, pairs, Operations())


def batches_of(pairs, tokens=200):
    return plan_batches(*(Sentences(column).lengths for column in pairs.columns), tokens)


def run_batches(gradients, accumulate_rows, batches):
    weights = torch.linspace(0.01, 0.02, len(batches), device=gradients.model.device)
    return torch.stack([*map(accumulate_rows, batches, weights)]), take_gradient(gradients)


def test_replayed_steps_equal_plain_ones(gradients, pairs, hardware):
    batches, recorder = batches_of(pairs), CudaGraphs() if hardware.gpu else FakeRecorder()
    unplanned = np.arange(3)  # As when a batch is split for lack of memory.
    expected = run_batches(gradients, gradients.accumulate_rows, [*batches, unplanned])
    replayed = GraphRunner(gradients, batches, recorder, pytest.fail)
    found = run_batches(gradients, replayed.accumulate_rows, [*batches, unplanned])
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    assert hardware.gpu or recorder.replays == len(batches)


def test_a_failed_capture_falls_back_and_says_so(gradients, pairs):
    class FailingRecorder:
        def record(self, step):
            raise RuntimeError("operation not permitted when stream is capturing\nand so on")

    batches, warnings = batches_of(pairs)[:3], []
    expected = run_batches(gradients, gradients.accumulate_rows, batches)
    replayed = GraphRunner(gradients, batches, FailingRecorder(), warnings.append)
    torch.testing.assert_close(run_batches(gradients, replayed.accumulate_rows, batches), expected)
    assert [warning.endswith("stream is capturing") for warning in warnings] == [True]


def test_graphs_give_their_memory_up_when_it_runs_out(gradients, pairs):
    class OutOfMemoryRecorder:
        def record(self, step):
            return lambda: (_ for _ in ()).throw(torch.OutOfMemoryError("no room"))

    batches, warnings = batches_of(pairs)[:1], []
    replayed = GraphRunner(gradients, batches, OutOfMemoryRecorder(), warnings.append)
    with pytest.raises(torch.OutOfMemoryError):
        run_batches(gradients, replayed.accumulate_rows, batches)
    assert run_batches(gradients, replayed.accumulate_rows, batches)[1].any()
    assert len(warnings) == 1


@pytest.mark.slow
def test_compiled_layers_equal_plain_ones_without_compiling_for_each_shape(gradients, pairs):
    batches = batches_of(pairs)
    expected = run_batches(gradients, gradients.accumulate_rows, batches)
    torch.compiler.reset()
    with torch._dynamo.error_on_graph_break(True):
        compile_layers(gradients, batches[5], pytest.fail)
    with torch.compiler.set_stance("fail_on_recompile"):
        found = run_batches(gradients, gradients.accumulate_rows, batches)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_a_failed_compilation_falls_back_and_says_so(gradients, pairs, monkeypatch):
    batches, warnings = batches_of(pairs)[:3], []
    expected = run_batches(gradients, gradients.accumulate_rows, batches)
    monkeypatch.setattr(torch, "compile", lambda *_, **__: lambda *_: 1 / 0)
    compile_layers(gradients, batches[0], warnings.append)
    torch.testing.assert_close(run_batches(gradients, gradients.accumulate_rows, batches), expected)
    assert ["not be compiled" in warning for warning in warnings] == [True]


def test_a_later_failure_to_compile_falls_back_and_says_so(gradients, pairs, monkeypatch):
    def compile_for_one_batch(method, **_):
        calls = []

        def compiled(*arguments):
            if calls:
                raise torch._dynamo.exc.TorchDynamoException("no kernel for this shape")
            calls.append(method)
            return method(*arguments)

        return compiled

    batches, warnings = batches_of(pairs)[:3], []
    expected = run_batches(gradients, gradients.accumulate_rows, batches)
    monkeypatch.setattr(torch, "compile", compile_for_one_batch)
    compile_layers(gradients, batches[0], warnings.append)
    assert not warnings
    torch.testing.assert_close(run_batches(gradients, gradients.accumulate_rows, batches), expected)
    assert [warning.endswith("no kernel for this shape") for warning in warnings] == [True]


def test_off_the_cpu_every_batch_is_padded_as_those_of_graphs_are(pairs):
    with torch.device("meta"):
        transformer = Transformer(smoke().model, 400)
    gradients = gradients_of(transformer, pairs, Operations())
    sides = [side for rows in batches_of(pairs) for side in gradients.shape(rows)]
    assert {side.longest % 8 for side in sides} == {0}


def test_tf32_is_turned_off(hardware):
    torch.backends.cuda.matmul.allow_tf32 = True
    device = claim(hardware)
    assert not torch.backends.cuda.matmul.allow_tf32
    a, b = torch.randn(2, 512, 512, device=device)
    assert ((a @ b) - a.double() @ b.double()).abs().max() < 1e-3


def test_a_few_shapes_serve_the_papers_batches_with_little_filler():
    pairs = replace(workloads(True)["base"], training_pairs=500_000).pairs("training")
    source, target = (Sentences(column).lengths for column in pairs.columns)
    batches = plan_batches(source, target, paper().training.batch_tokens)
    unpadded = [smallest_shape(source[rows], target[rows], 1) for rows in batches]
    padded = list(map(bucket_shapes(unpadded).get, unpadded))
    assert all(np.less_equal(unpadded, padded).flatten())
    assert sum(count for _, count in Counter(padded).most_common(MAX_GRAPHS)) > 0.98 * len(batches)
    assert np.sum(padded, (0, 1))[2] < 1.08 * np.sum(unpadded, (0, 1))[2]


def test_the_loss_never_holds_all_logits_of_a_large_vocabulary():
    with torch.device("meta"):
        transformer = Transformer(paper().model, 64_000)
    pairs = pa.table({side: [[5] * 25] * 400 for side in ("source", "target")})
    gradients = gradients_of(transformer, pairs, Operations(Dropout(0.3)), torch.bfloat16)
    with CallLog() as calls:
        gradients.accumulate_rows(np.arange(400), gradients.optimiser.loss_scale)
    assert calls.largest < 0.4 * 10_000 * 64_000


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_on_a_gpu_a_compiled_and_captured_training_learns_and_never_waits_within_an_epoch(
    pairs, tokeniser, tmp_path, monkeypatch, precision
):
    monkeypatch.setattr(speed, "_UPDATES_TO_CAPTURE", 0)
    monkeypatch.setattr(speed, "_UPDATES_TO_COMPILE", 0)
    recipe, hardware = smoke(), Hardware(gpu=True)
    changes = {"epochs": 60, "max_updates": None, "batch_tokens": 512}
    backend = NativeBackend(replace(recipe, training=replace(recipe.training, **changes)))

    def on_update(done, total):
        torch.cuda.set_sync_debug_mode("error" if 2 <= done < 5 else "default")

    training = Training(1, precision, hardware, on_update=on_update, warn=pytest.fail)
    backend.train(pairs.slice(100), tokeniser, training, tmp_path)
    assert likelihood(backend.load(tmp_path, hardware), pairs.slice(0, 100)).mean() > 0.7
