"""The backend that fine-tunes a pretrained model."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from memcart.models.backend import Device, Hardware, Texts, TokenLimit, Training
from memcart.models.device import claim, describe
from memcart.models.pretrained.classifier import MAIN, Classifier, ClassifierModel
from memcart.models.pretrained.frame import Languages, PromptFrame
from memcart.models.pretrained.generative import GenerativeModel
from memcart.models.pretrained.preparation import (
    build_tokeniser,
    find_token_limit,
    prepare_tokeniser,
)
from memcart.models.pretrained.recipe import Recipe
from memcart.models.pretrained.tokeniser import PretrainedTokeniser
from memcart.models.pretrained.tuning import Rows, Tuner, TuningTask, make_batches
from memcart.models.pretrained.weights import (
    add_lora,
    read_weights,
    restore,
    trainable_parameters,
    write_weights,
)

_LORA_RATE = 1e-3


@dataclass(frozen=True)
class PretrainedBackend:
    name: str
    recipe: Recipe

    def passes(self, tokens: int) -> float:
        return self.recipe.training.epochs

    @property
    def score_ceiling(self) -> float:
        return 1

    def device(self, hardware: Hardware) -> Device:
        """Describe the device, with fp16 as the last choice of precision.

        Models that were pretrained in bf16, such as T5, overflow in fp16.
        """
        device = describe(hardware)
        precisions = sorted(device.precisions, key=lambda precision: precision == "fp16")
        return Device(device.name, device.is_gpu, tuple(precisions))

    def token_limit(self, languages: Languages, tokeniser: Path | None) -> TokenLimit:
        if tokeniser:
            return find_token_limit(self.load_tokeniser(tokeniser))
        return find_token_limit(build_tokeniser(self.name, self.recipe, languages))

    def learn_tokeniser(self, texts: Texts, folder: Path) -> list[str]:
        tokeniser, notes = prepare_tokeniser(self.name, self.recipe, texts)
        tokeniser.write(folder)
        return notes

    def load_tokeniser(self, folder: Path) -> PretrainedTokeniser:
        return PretrainedTokeniser.read(folder)

    def train(self, pairs: pa.Table, tokeniser: Path, training: Training, folder: Path) -> None:
        frame = PromptFrame.read(tokeniser)
        recipe, rank = self.recipe.training, self.recipe.model.lora_rank
        torch.manual_seed(training.seed)
        model = _build_model(frame, rank, training.hardware)
        if training.start_from:
            restore(model.network, read_weights(training.start_from))
        sources, targets = pairs["source"].to_pylist(), pairs["target"].to_pylist()

        def losses(rows: Rows) -> Tensor:
            return model.losses([sources[row] for row in rows], [targets[row] for row in rows])

        def write(folder: Path) -> None:
            write_weights(model.network, folder)
            frame.write(folder)

        def offer(epoch: int) -> None:
            training.offer_checkpoint(epoch, write)

        lengths = np.array(frame.lengths(sources, targets))
        batches = partial(make_batches, lengths, recipe.batch_size)
        rate = recipe.learning_rate or (_LORA_RATE if rank else frame.usual_rate)
        task = TuningTask(batches, losses, trainable_parameters(model.network), rate)
        Tuner(model.network, [task], recipe, training, after_epoch=offer).run()
        write(folder)

    def load(self, checkpoint: Path, hardware: Hardware) -> GenerativeModel | ClassifierModel:
        model = _build_model(PromptFrame.read(checkpoint), self.recipe.model.lora_rank, hardware)
        restore(model.network, read_weights(checkpoint))
        return model

    def load_untuned(
        self, tokeniser: Path, hardware: Hardware
    ) -> GenerativeModel | ClassifierModel:
        return _build_model(PromptFrame.read(tokeniser), 0, hardware)


def _build_model(
    frame: PromptFrame, lora_rank: int, hardware: Hardware
) -> GenerativeModel | ClassifierModel:
    """Load the pretrained model as a classifier or a generator, with LoRA if the rank is not 0."""
    device = claim(hardware)
    model: GenerativeModel | ClassifierModel
    if frame.labels:
        model = ClassifierModel(Classifier(frame.base, {MAIN: len(frame.labels)}), frame)
    else:
        model = GenerativeModel(frame.base.generator(), frame)
    if lora_rank:
        add_lora(model.network.body if frame.labels else model.network, lora_rank)
    model.network.to(device).eval()
    return model
