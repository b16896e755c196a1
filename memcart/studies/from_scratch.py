"""Support for studies that test the user's checkpoints or train small word-level transformers."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass, replace
from pathlib import Path
from typing import Annotated, Any, cast

import pyarrow as pa
from pydantic import Field

from memcart.corpus.settings import Count
from memcart.errors import require
from memcart.inference.loaded_model import LoadedModel
from memcart.inference.models import ModelRef
from memcart.models.backend import Hardware
from memcart.models.fairseq.dictionary import Dictionary, write_dictionary
from memcart.models.lengths import USUAL_LIMIT
from memcart.models.native.backend import NativeBackend
from memcart.models.native.model import NativeModel
from memcart.models.native.transformer import load_checkpoint
from memcart.models.recipe import Recipe, small
from memcart.models.vocabulary import SPECIALS, UNK
from memcart.studies.context import Arrays, JobContext, Result
from memcart.studies.options import Place, Seeds, Several
from memcart.studies.systems import ModelSystem, Recorded, System, SystemOptions

Pairs = Sequence[tuple[str, str]]

_DICTIONARY = "dict.txt"
_HEAD_WIDTH = 32


class ScratchOptions(SystemOptions, frozen=True):
    """The options of the studies that train transformers from scratch unless given a system."""

    model: Annotated[Several[Place], Field(title="MODEL,...")] = ()
    """Your model to test, or its checkpoints from first to last.  [default: train small
    transformers]"""
    outputs: Annotated[Several[Place], Field(title="FILE,...")] = ()
    """Tables of any system's outputs to test instead of a model, one for each checkpoint, with the
    columns `source` and `output`."""
    released: bool = False
    """Score the authors' released results, which DIR holds, instead of a system of your own."""
    seeds: Seeds = 1
    """Number of times that each transformer is trained, each with another seed."""
    epochs: Count = 10
    """Number of epochs for which each transformer trains."""
    layers: Count = 2
    """Number of layers in each transformer's encoder, and in its decoder."""
    width: int = Field(64, gt=0, multiple_of=_HEAD_WIDTH)
    """Hidden size of the transformers. Must be a multiple of 32."""
    batch_tokens: Count = 1024

    @property
    def recipe(self) -> Recipe:
        """The architecture and training settings of the small transformers.

        The learning rate decays to 0 and no weights are averaged, so the model of the last epoch is
        the final model.
        """
        recipe, width = small(), self.width
        model = replace(
            recipe.model,
            encoder_layers=self.layers,
            decoder_layers=self.layers,
            width=width,
            feed_forward=2 * width,
            heads=width // _HEAD_WIDTH,
        )
        training = replace(
            recipe.training,
            epochs=self.epochs,
            batch_tokens=self.batch_tokens,
            learning_rate=0.002,
            final_rate_share=0,
            averaged_share=0,
        )
        return replace(recipe, model=model, training=training)

    def find_checkpoints(self) -> list[System]:
        """Return the systems that --model or --outputs names. The list may be empty."""
        require(
            sum(map(bool, (self.model, self.outputs, self.released))) <= 1,
            "Give only one of --model, --outputs and --released.",
        )
        models = [ModelSystem.find(place, self) for place in self.model]
        return [*models, *(Recorded.read(place, self) for place in self.outputs)]


@dataclass(frozen=True)
class TrainingSetup:
    """The training data and the recipe of one transformer."""

    pairs: Pairs
    recipe: Recipe

    def train(self, context: JobContext) -> LoadedModel:
        """Build a word vocabulary, train the transformer in the job's folder, and return it."""
        words = {word for pair in self.pairs for text in pair for word in text.split()}
        write_dictionary([*SPECIALS, *sorted(words - {*SPECIALS})], context.folder / _DICTIONARY)
        dictionary = Dictionary(context.folder / _DICTIONARY)
        ids = encode_pairs(self.pairs, dictionary.encode)
        NativeBackend(self.recipe).train_on_ids(
            ids, dictionary.size, context.training, context.folder
        )
        return _load(context.folder, context.folder, context.training.hardware)


def encode_pairs(pairs: Pairs, encode: Callable[[Sequence[str]], pa.Array]) -> pa.Table:
    """Return a table of the token ids of the pairs' sources and targets."""
    sources, targets = zip(*pairs, strict=True)
    return pa.table({"source": encode(sources), "target": encode(targets)})


def learn(context: JobContext, setup: TrainingSetup, watched: Sequence[str], beam: int) -> Arrays:
    """Train a transformer as a job, and translate the inputs `watched` after each epoch."""
    outputs: list[str] = []
    longest = max(len(target.split()) for _, target in setup.pairs)

    def watch(epoch: int, write: Callable[[Path], None]) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            write(Path(scratch))
            trained = _load(Path(scratch), context.folder, context.training.hardware)
        outputs.extend(_allow_longer_outputs(trained, longest).translate(watched, beam))

    if watched:
        # A saved state would lack the outputs so far, so this training saves none to resume from.
        training = replace(context.training, offer_checkpoint=watch, offer_state=lambda *_: None)
        context = replace(context, training=training)
    setup.train(context)
    return {"watched": list(watched), "outputs": outputs}


@dataclass(frozen=True)
class ScratchModel(ModelRef):
    """A transformer that a `learn` job trained."""

    result: Result

    @property
    def identity(self) -> tuple[object, ...]:
        return (self.result,)

    def load(self, hardware: Hardware) -> LoadedModel:
        with self.result.files() as folder:
            return _load(folder, folder, hardware)


def list_epoch_systems(name: str, result: Result) -> list[System]:
    """Return a system for each epoch of a `learn` job, with outputs only for the watched inputs."""
    watched, outputs = result.texts("watched"), result.texts("outputs")
    return [
        Recorded(name, dict(zip(watched, outputs[start:], strict=False)))
        for start in range(0, len(outputs), len(watched))
    ]


@dataclass(frozen=True)
class WithLongerOutputs(ModelRef):
    """A model whose limit on output length is `extra_tokens` above that for a translation."""

    model: ModelRef
    extra_tokens: int

    @property
    def identity(self) -> tuple[object, ...]:
        return *self.model.identity, self.extra_tokens

    def load(self, hardware: Hardware) -> LoadedModel:
        return _allow_longer_outputs(self.model.load(hardware), self.extra_tokens)


def _allow_longer_outputs(trained: LoadedModel, tokens: int) -> LoadedModel:
    """Return the model with a limit on output length that is `tokens` above the usual one."""
    model: Any = trained.model
    # A backend that the user wrote sets its own limit.
    if not (is_dataclass(model) and hasattr(model, "limit")):
        return trained
    limit = USUAL_LIMIT._replace(slack=USUAL_LIMIT.slack + tokens)
    return replace(trained, model=replace(cast(Any, model), limit=limit))


def _load(checkpoint: Path, dictionary: Path, hardware: Hardware) -> LoadedModel:
    words = Dictionary(dictionary / _DICTIONARY)
    model = NativeModel.on(hardware, load_checkpoint(checkpoint))
    return LoadedModel(model, words.encode, words.encode, words.decode, UNK)
