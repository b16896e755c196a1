"""Keeping a GPU busy: compiled layers make its kernels fewer, and a graph launches them at once."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from memcart.models.memory import is_out_of_memory
from memcart.models.native.batches import Batch, Indices
from memcart.models.native.gradients import Gradients
from memcart.models.native.shapes import Shape, few_shapes

MOST_GRAPHS = 64

Step = Callable[[], Tensor]


def compile_layers(gradients: Gradients, rows: Indices, warn: Callable[[str], None]) -> None:
    """One encoder layer, one decoder layer and the loss, for every shape; tried out on `rows`."""
    model, ops = gradients.model, gradients.ops
    targets = [(layer, "forward") for layer in (*model.encoder, *model.decoder)]
    for owner, name in (*targets, (ops, "smoothed_errors")):
        setattr(owner, name, torch.compile(getattr(owner, name), dynamic=True))
    try:
        torch._dynamo.config.suppress_errors = False
        weight = torch.zeros((), device=model.device)
        # Sizes that are equal in this batch, as without padding, would be taken to be so in all.
        with torch.fx.experimental._config.patch(use_duck_shape=False):  # type: ignore[attr-defined]
            _rehearse(lambda: gradients.of_rows(rows, weight), model.device)
        torch._dynamo.config.suppress_errors = True  # A shape that fails later runs uncompiled.
    except Exception as error:  # A missing compiler or an old card, in any of many types.
        for owner, name in (*targets, (ops, "smoothed_errors")):
            delattr(owner, name)
        warn(f"The layers run uncompiled, which is slower: {_first_line(error)}")
    gradients.optimiser.clear()


class Recorder(Protocol):
    def record(self, step: Step) -> Step:
        """A function that repeats `step` on the same memory. Recording does not run it."""


class CudaGraphs:
    def __init__(self) -> None:
        # Graphs never overlap and hand on nothing but their result, so they can share memory.
        self._pool = torch.cuda.graph_pool_handle()

    def record(self, step: Step) -> Step:
        graph = torch.cuda.CUDAGraph()
        with (
            torch.cuda.stream(torch.cuda.current_stream()),  # A failed capture keeps its own.
            torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"),
        ):
            result = step()

        def replay() -> Tensor:
            graph.replay()
            return result.clone()

        return replay


@dataclass(frozen=True)
class _Graph:
    batch: Batch
    weight: Tensor
    replay: Step


class Replayed:
    """Pads the batches to a few shapes, and records a graph of the step for the commonest."""

    def __init__(
        self,
        gradients: Gradients,
        batches: Sequence[Indices],
        recorder: Recorder,
        warn: Callable[[str], None],
    ) -> None:
        self._gradients, self._warn = gradients, warn
        own = [gradients.shape(rows) for rows in batches]
        self._padded = few_shapes(own)
        examples = {self._padded[shape]: rows for shape, rows in zip(own, batches, strict=True)}
        common = Counter(self._padded[shape] for shape in own).most_common(MOST_GRAPHS)
        try:
            self._graphs = {s: self._record(examples[s], s, recorder) for s, _ in common}
        except RuntimeError as error:
            self._give_up(error)
        gradients.optimiser.clear()

    def _record(self, rows: Indices, shape: Shape, recorder: Recorder) -> _Graph:
        device = self._gradients.model.device
        batch, weight = self._gradients.batch(rows, shape), torch.zeros((), device=device)

        def step() -> Tensor:
            return self._gradients.of_batch(batch, weight)

        _rehearse(step, device)  # Whatever is set up on first use must not end up in the graph.
        return _Graph(batch, weight, recorder.record(step))

    def of_rows(self, rows: Indices, weight: Tensor) -> Tensor:
        shape = self._padded.get(self._gradients.shape(rows))
        try:
            if shape is None or shape not in self._graphs:
                return self._gradients.of_rows(rows, weight)
            graph, batch = self._graphs[shape], self._gradients.batch(rows, shape)
            torch._foreach_copy_([graph.weight, *graph.batch.tensors()], [weight, *batch.tensors()])
            return graph.replay()
        except RuntimeError as error:
            if self._graphs and is_out_of_memory(error):
                self._give_up(error)  # They hold memory that the next try needs.
            raise

    def _give_up(self, error: Exception) -> None:
        self._graphs = {}
        self._warn(f"The steps run without CUDA graphs, which is slower: {_first_line(error)}")


def _rehearse(step: Step, device: torch.device) -> None:
    """Leaves the random numbers where they stood, so that a resumed training goes on the same."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        step()


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".strip().partition("\n")[0]
