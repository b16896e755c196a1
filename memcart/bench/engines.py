"""The engines that the speed benchmark times, each with random weights."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from memcart.bench.workload import OUTPUT_LIMIT, Workload
from memcart.models.backend import Hardware, Model, Precision, Training
from memcart.models.device import DTYPES, claim
from memcart.models.native.model import NativeModel
from memcart.models.native.training import train
from memcart.models.native.transformer import Transformer
from memcart.models.recipe import Recipe

_EPOCHS = 100_000
"""The number of epochs to plan. It is large, so that an engine prepares as for a real run."""


class Engine(Protocol):
    """A transformer implementation that the benchmark can train and run."""

    def train(self, pairs: pa.Table, training: Training) -> None:
        """Train until `training.on_epoch` raises an exception."""

    def model(self, hardware: Hardware, precision: Precision) -> Model:
        """Return the model to time for scoring and decoding."""


def _make_endless(workload: Workload) -> Recipe:
    """Return the recipe with practically endless training at a tiny learning rate.

    The rate is kept tiny because random targets could make a model diverge.
    """
    recipe, updates = workload.recipe, workload.planned_updates
    training = replace(recipe.training, epochs=_EPOCHS, max_updates=updates, warmup_updates=10**6)
    return replace(recipe, training=training)


class NativeEngine:
    def __init__(self, workload: Workload) -> None:
        self._workload, self._recipe = workload, _make_endless(workload)
        self._transformer = Transformer(self._recipe.model, self._recipe.vocabulary.size)

    def train(self, pairs: pa.Table, training: Training) -> None:
        model = self._transformer.to(claim(training.hardware))
        train(model, pairs, self._recipe.training, training)

    def model(self, hardware: Hardware, precision: Precision) -> Model:
        transformer = self._transformer.to(claim(hardware), DTYPES[precision])
        return NativeModel(transformer, self._workload.inference_batch_tokens, OUTPUT_LIMIT)


class FairseqEngine:
    """The benchmark's adapter for fairseq.

    fairseq also gets the native engine's process settings, which tune malloc and flush denormals.
    """

    def __init__(self, workload: Workload) -> None:
        self._workload, self._data = workload, tempfile.TemporaryDirectory()

    def _setup(self, training: Training) -> Any:
        from memcart.models.fairseq.configuration import FairseqSetup
        from memcart.models.fairseq.data import write_dictionaries
        from memcart.models.fairseq.recipe import FairseqRecipe

        recipe, data = (
            FairseqRecipe(**vars(_make_endless(self._workload))),
            Path(self._data.name),
        )
        write_dictionaries([str(number) for number in range(recipe.vocabulary.size)], data)
        device = claim(training.hardware)
        return FairseqSetup.build(recipe.flags(), data, device, training.seed, training.precision)

    def train(self, pairs: pa.Table, training: Training) -> None:
        from memcart.models.fairseq.training import TrainingLoop

        TrainingLoop(self._setup(training), pairs, training).run()

    def model(self, hardware: Hardware, precision: Precision) -> Model:
        from memcart.models.fairseq.model import FairseqModel

        setup = self._setup(Training(1, hardware=hardware))
        setup.prepare_for_inference(claim(hardware), precision)
        return FairseqModel(setup, self._workload.inference_batch_tokens, OUTPUT_LIMIT)


def _build_torch_engine(workload: Workload) -> Engine:
    from memcart.bench.torch_transformer import TorchTransformer

    return TorchTransformer(workload)


ENGINES: dict[str, Callable[[Workload], Engine]] = {
    "native": NativeEngine,
    "fairseq": FairseqEngine,
    "torch": _build_torch_engine,
}
