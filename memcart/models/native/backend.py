"""The native backend. It imports torch only where it computes, so that a driver does without."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from memcart.errors import DivergedError
from memcart.models.backend import Device, Hardware, Training
from memcart.models.recipe import Recipe
from memcart.models.vocabulary import SentencePieceBackend, SentencePieceTokeniser

if TYPE_CHECKING:
    from memcart.models.native.model import NativeModel


@dataclass(frozen=True)
class NativeBackend(SentencePieceBackend):
    recipe: Recipe

    def passes(self, tokens: int) -> float:
        return self.recipe.training.passes(tokens)

    @property
    def score_ceiling(self) -> float:
        return 1 - self.recipe.training.label_smoothing

    def device(self, hardware: Hardware) -> Device:
        from memcart.models.device import describe

        return describe(hardware)

    def train(self, pairs: pa.Table, tokeniser: Path, training: Training, folder: Path) -> None:
        self.train_on_ids(pairs, SentencePieceTokeniser(tokeniser).size, training, folder)

    def train_on_ids(self, pairs: pa.Table, size: int, training: Training, folder: Path) -> None:
        """Train on ids from any vocabulary of `size` entries that has memcart's special ids."""
        import torch

        from memcart.models.device import claim
        from memcart.models.native.training import train
        from memcart.models.native.transformer import Transformer, load_checkpoint, save_checkpoint

        device = claim(training.hardware)
        torch.manual_seed(training.seed)
        model = Transformer(self.recipe.model, size)
        if training.start_from:
            model.load_state_dict(load_checkpoint(training.start_from).state_dict())
        train(model.to(device), pairs, self.recipe.training, training)
        if not all(parameter.isfinite().all() for parameter in model.parameters()):
            raise DivergedError("its last update left weights that are not finite")
        save_checkpoint(model, folder)

    def load(self, checkpoint: Path, hardware: Hardware) -> "NativeModel":
        from memcart.models.native.model import NativeModel
        from memcart.models.native.transformer import load_checkpoint

        return NativeModel.on(hardware, load_checkpoint(checkpoint))
