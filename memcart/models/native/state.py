"""The state that changes during training, saved so that a run resumes bit for bit.

The order of the batches is not stored, because it follows from the seed and the number of updates.
"""

import json
from dataclasses import asdict
from math import log
from pathlib import Path

import torch
from torch import Tensor

from memcart.models.backend import Training
from memcart.models.device import DTYPES
from memcart.models.native.averaging import Average
from memcart.models.native.dropout import Dropout
from memcart.models.native.optimiser import Optimiser
from memcart.models.native.transformer import Transformer
from memcart.models.recipe import TrainingRecipe
from memcart.models.tally import Tally

_TENSORS, _FACTS = "state.safetensors", "state.json"


class TrainingState:
    """The optimiser, weight average, dropout generator and counters of one training run."""

    def __init__(
        self, model: Transformer, recipe: TrainingRecipe, training: Training, total: int
    ) -> None:
        self._device = model.device
        self.optimiser = Optimiser(model, recipe, DTYPES[training.precision])
        self.average = Average(self.optimiser.masters, recipe.averaged_share, total)
        self.dropout = Dropout(model.recipe.dropout, training.seed)
        self.tally = Tally()
        if training.start_from:
            # Trained weights start with a low loss, which even healthy training may double. The
            # loss of a uniform prediction is the baseline for divergence instead.
            self.tally.first_nll = log(len(model.embedding))
        self.epoch_losses = torch.zeros(2, device=model.device)
        """The loss and the NLL, summed over the current epoch."""

    def count(self, losses: Tensor, tokens: int) -> None:
        """Record one update in the counters, the epoch's losses and the weight average."""
        self.epoch_losses += losses
        self.tally.epoch_tokens += tokens
        self.tally.updates += 1
        self.average.add(self.tally.updates)
        if not self.tally.first_nll:
            self.tally.first_nll = losses[1].item() / tokens

    def begin_epoch(self) -> None:
        self.tally.epoch_tokens, self.tally.epoch_seconds = 0, 0.0
        self.epoch_losses.zero_()

    def save(self, folder: Path) -> None:
        from safetensors import SafetensorError
        from safetensors.torch import save_file

        tensors = {name: tensor.cpu() for name, tensor in self._tensors().items()}
        if self._device.type == "cuda":
            tensors["cuda_random"] = torch.cuda.get_rng_state(self._device)
        try:
            save_file(tensors, folder / _TENSORS)
        except SafetensorError as error:  # A full disk is one cause.
            raise OSError(str(error)) from error
        facts = {"tally": asdict(self.tally), "dropout": self.dropout.state}
        (folder / _FACTS).write_text(json.dumps(facts))

    def load(self, folder: Path) -> None:
        from safetensors.torch import load_file

        stored, facts = load_file(folder / _TENSORS), json.loads((folder / _FACTS).read_text())
        for name, tensor in self._tensors().items():
            tensor.copy_(stored[name])
        if self._device.type == "cuda" and "cuda_random" in stored:
            torch.cuda.set_rng_state(stored["cuda_random"], self._device)
        self.tally, self.dropout.state = Tally(**facts["tally"]), facts["dropout"]
        self.optimiser.take_up(self.tally.updates)

    def _tensors(self) -> dict[str, Tensor]:
        means = {f"average.{number}": mean for number, mean in enumerate(self.average.means)}
        return self.optimiser.tensors() | means | {"epoch_losses": self.epoch_losses}
