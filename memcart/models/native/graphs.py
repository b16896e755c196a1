"""Faster GPU training through compiled layers, which need fewer kernels, and CUDA graphs.

A CUDA graph launches all the kernels of a training step at once.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from memcart.models.device import is_out_of_memory
from memcart.models.native.batches import Indices, PackedBatch, Shape, bucket_shapes
from memcart.models.native.gradients import GradientAccumulator

MAX_GRAPHS = 64

Step = Callable[[], Tensor]


def compile_layers(
    gradients: GradientAccumulator, rows: Indices, warn: Callable[[str], None]
) -> None:
    """Compile the layers and the loss for dynamic shapes, and test them on the batch `rows`.

    One encoder layer, one decoder layer and the loss are compiled, and serve every shape. If the
    test fails, or a later shape cannot be compiled, the compilation is undone with a warning.
    """
    model, ops = gradients.model, gradients.ops
    targets: list[tuple[object, str]] = [
        (layer, "forward") for layer in (*model.encoder, *model.decoder)
    ]
    targets.append((ops, "smoothed_errors"))

    def undo(error: Exception) -> None:
        for owner, name in targets:
            vars(owner).pop(name, None)
        warn(f"The layers could not be compiled, so training is slower: {_first_line(error)}")

    def compile_method(method: Callable[..., Any], is_loss: bool) -> Callable[..., Any]:
        compiled = torch.compile(method, dynamic=True)

        def call(*arguments: Any, **options: Any) -> Any:
            if is_loss:  # The kernel is vectorised only if the vocabulary's size is a constant.
                torch._dynamo.mark_static(arguments[0], 1)
            try:
                return compiled(*arguments, **options)
            except torch._dynamo.exc.TorchDynamoException as error:
                undo(error)
                return method(*arguments, **options)

        return call

    for owner, name in targets:
        setattr(owner, name, compile_method(getattr(owner, name), owner is ops))
    # Without this, the cache refuses the layers, and each process traces them again.
    torch._functorch.config.autograd_cache_allow_custom_autograd_functions = True
    try:
        weight = torch.zeros((), device=model.device)
        # With duck shaping, sizes that are equal in this batch, as they are without padding, would
        # be assumed to be equal in all batches.
        with torch.fx.experimental._config.patch(use_duck_shape=False):  # type: ignore[attr-defined]
            _dry_run(lambda: gradients.accumulate_rows(rows, weight), model.device)
    except Exception as error:  # A missing compiler or an old GPU can raise many types of error.
        undo(error)
    gradients.optimiser.clear()


class Recorder(Protocol):
    """An object that records a training step so that it can be replayed."""

    def record(self, step: Step) -> Step:
        """Return a function that repeats `step` on the same memory. Recording does not run it."""


class CudaGraphs:
    """A `Recorder` that captures steps as CUDA graphs."""

    def __init__(self) -> None:
        # The graphs never run concurrently and keep only their result, so they can share memory.
        self._pool = torch.cuda.graph_pool_handle()

    def record(self, step: Step) -> Step:
        graph = torch.cuda.CUDAGraph()
        with (
            # This restores the current stream, which a failed capture does not do.
            torch.cuda.stream(torch.cuda.current_stream()),
            torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"),
        ):
            result = step()

        def replay() -> Tensor:
            graph.replay()
            return result.clone()

        return replay


@dataclass(frozen=True)
class _Graph:
    batch: PackedBatch
    weight: Tensor
    replay: Step


class GraphRunner:
    """A replacement for `GradientAccumulator.accumulate_rows` that replays recorded graphs.

    It pads the batches to a few shapes, and records a graph of the step for the most common shapes.
    """

    def __init__(
        self,
        gradients: GradientAccumulator,
        batches: Sequence[Indices],
        recorder: Recorder,
        warn: Callable[[str], None],
    ) -> None:
        self._gradients, self._warn = gradients, warn
        shapes = [gradients.shape(rows) for rows in batches]
        self._bucket_of = bucket_shapes(shapes)
        examples = {
            self._bucket_of[shape]: rows for shape, rows in zip(shapes, batches, strict=True)
        }
        common = Counter(self._bucket_of[shape] for shape in shapes).most_common(MAX_GRAPHS)
        try:
            self._graphs = {s: self._record(examples[s], s, recorder) for s, _ in common}
        except RuntimeError as error:
            self._disable_graphs(error)
        gradients.optimiser.clear()

    def _record(self, rows: Indices, shape: Shape, recorder: Recorder) -> _Graph:
        device = self._gradients.model.device
        batch, weight = self._gradients.batch(rows, shape), torch.zeros((), device=device)

        def step() -> Tensor:
            return self._gradients.accumulate_batch(batch, weight)

        # Run the step once, so that no initialisation ends up in the graph.
        _dry_run(step, device)
        return _Graph(batch, weight, recorder.record(step))

    def accumulate_rows(self, rows: Indices, weight: Tensor) -> Tensor:
        shape = self._bucket_of.get(self._gradients.shape(rows))
        try:
            if shape is None or shape not in self._graphs:
                return self._gradients.accumulate_rows(rows, weight)
            graph, batch = self._graphs[shape], self._gradients.batch(rows, shape)
            torch._foreach_copy_([graph.weight, *graph.batch.tensors()], [weight, *batch.tensors()])
            return graph.replay()
        except RuntimeError as error:
            if self._graphs and is_out_of_memory(error):
                self._disable_graphs(error)  # The graphs hold memory that the retry needs.
            raise

    def _disable_graphs(self, error: Exception) -> None:
        self._graphs = {}
        self._warn(f"CUDA graphs could not be used, so training is slower: {_first_line(error)}")


def _dry_run(step: Step, device: torch.device) -> None:
    """Run `step` and restore the random state, so that a resumed run continues identically."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        step()


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".strip().partition("\n")[0]
