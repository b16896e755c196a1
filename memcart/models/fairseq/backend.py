"""The backend that trains and loads models with unmodified fairseq."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from memcart.errors import DivergedError
from memcart.models.backend import Device, Hardware, Training
from memcart.models.device import claim, describe
from memcart.models.fairseq.configuration import FairseqSetup
from memcart.models.fairseq.data import write_dictionaries
from memcart.models.fairseq.dictionary import read_dictionary, write_dictionary
from memcart.models.fairseq.model import FairseqModel
from memcart.models.fairseq.recipe import FairseqRecipe
from memcart.models.fairseq.storage import load_nested, save_nested, weights_of
from memcart.models.fairseq.training import TrainingLoop
from memcart.models.vocabulary import SentencePieceBackend, SentencePieceTokeniser

WEIGHTS, _DICTIONARY = "fairseq.safetensors", "dict.txt"


@dataclass(frozen=True)
class FairseqBackend(SentencePieceBackend):
    recipe: FairseqRecipe

    def passes(self, tokens: int) -> float:
        return self.recipe.passes(tokens)

    @property
    def score_ceiling(self) -> float:
        return 1 - self.recipe.label_smoothing

    def device(self, hardware: Hardware) -> Device:
        """Describe the device, with bf16 as the last choice of precision.

        fairseq's users run `--fp16` on a GPU and fp32 on any CPU.
        """
        device = describe(hardware)
        return replace(device, precisions=tuple(sorted(device.precisions, key="bf16".__eq__)))

    def train(self, pairs: pa.Table, tokeniser: Path, training: Training, folder: Path) -> None:
        pieces, device = SentencePieceTokeniser(tokeniser).pieces, claim(training.hardware)
        with tempfile.TemporaryDirectory() as data:
            write_dictionaries(pieces, Path(data))
            setup = FairseqSetup.build(
                self.recipe.flags(), Path(data), device, training.seed, training.precision
            )
            if training.start_from:
                setup.model.load_state_dict(load_nested(training.start_from / WEIGHTS))
            write = partial(_write_checkpoint, setup, pieces)
            TrainingLoop(setup, pairs, training).run(
                lambda epoch: training.offer_checkpoint(epoch, write)
            )
        if not all(parameter.isfinite().all() for parameter in setup.model.parameters()):
            raise DivergedError("its last update left weights that are not finite")
        setup.model.float()
        write(folder)

    def load(self, checkpoint: Path, hardware: Hardware) -> FairseqModel:
        device = claim(hardware)
        with tempfile.TemporaryDirectory() as data:
            write_dictionaries(read_dictionary(checkpoint / _DICTIONARY), Path(data))
            setup = FairseqSetup.build(self.recipe.flags(), Path(data), device)
        setup.model.load_state_dict(load_nested(checkpoint / WEIGHTS))
        setup.prepare_for_inference(device)
        return FairseqModel(setup, 2048 if device.type == "cpu" else 8192)


def _write_checkpoint(setup: FairseqSetup, pieces: Sequence[str], folder: Path) -> None:
    save_nested(weights_of(setup.model), folder / WEIGHTS)
    write_dictionary(pieces, folder / _DICTIONARY)
