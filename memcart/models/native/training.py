"""The native training loop, and the state that it saves so that a run resumes bit for bit."""

import json
import time
from dataclasses import asdict
from functools import partial
from math import isfinite, log
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from memcart.errors import DivergedError
from memcart.models.backend import Epoch, Training, TrainingProgress
from memcart.models.device import DTYPES, retry_in_parts
from memcart.models.native.batches import Indices, Sentences, plan_batches
from memcart.models.native.dropout import Dropout
from memcart.models.native.gradients import GradientAccumulator
from memcart.models.native.optimiser import Optimiser, WeightAverage
from memcart.models.native.speed import accelerate, operations_for
from memcart.models.native.transformer import Transformer, save_checkpoint
from memcart.models.recipe import TrainingRecipe, rate_share

_CHECK_EVERY = 100
"""The number of updates between checks of the loss. Each check makes the host wait for a GPU."""

_TENSORS_FILE, _COUNTERS_FILE = "state.safetensors", "state.json"


class TrainingState:
    """The optimiser, weight average, dropout generator and counters of one training run.

    The order of the batches is not stored, because it follows from the seed and the update count.
    """

    def __init__(
        self, model: Transformer, recipe: TrainingRecipe, training: Training, total: int
    ) -> None:
        self._device = model.device
        self.optimiser = Optimiser(model, recipe, DTYPES[training.precision])
        self.average = WeightAverage(self.optimiser.masters, recipe.averaged_share, total)
        self.dropout = Dropout(model.recipe.dropout, training.seed)
        self.progress = TrainingProgress()
        if training.start_from:
            # Trained weights start with a low loss, which even healthy training may double. The
            # loss of a uniform prediction is the baseline for divergence instead.
            self.progress.first_nll = log(len(model.embedding))
        self.epoch_losses = torch.zeros(2, device=model.device)
        """The loss and the NLL, summed over the current epoch."""

    def record_update(self, losses: Tensor, tokens: int) -> None:
        """Record one update in the counters, the epoch's losses and the weight average."""
        self.epoch_losses += losses
        self.progress.epoch_tokens += tokens
        self.progress.updates += 1
        self.average.add(self.progress.updates)
        if not self.progress.first_nll:
            self.progress.first_nll = losses[1].item() / tokens

    def begin_epoch(self) -> None:
        self.progress.epoch_tokens, self.progress.epoch_seconds = 0, 0.0
        self.epoch_losses.zero_()

    def save(self, folder: Path) -> None:
        from safetensors import SafetensorError
        from safetensors.torch import save_file

        tensors = {name: tensor.cpu() for name, tensor in self._tensors().items()}
        if self._device.type == "cuda":
            tensors["cuda_random"] = torch.cuda.get_rng_state(self._device)
        try:
            save_file(tensors, folder / _TENSORS_FILE)
        except SafetensorError as error:  # A full disk is one cause.
            raise OSError(str(error)) from error
        counters = {"tally": asdict(self.progress), "dropout": self.dropout.state}
        (folder / _COUNTERS_FILE).write_text(json.dumps(counters))

    def load(self, folder: Path) -> None:
        from safetensors.torch import load_file

        stored, counters = (
            load_file(folder / _TENSORS_FILE),
            json.loads((folder / _COUNTERS_FILE).read_text()),
        )
        for name, tensor in self._tensors().items():
            tensor.copy_(stored[name])
        if self._device.type == "cuda" and "cuda_random" in stored:
            torch.cuda.set_rng_state(stored["cuda_random"], self._device)
        self.progress, self.dropout.state = (
            TrainingProgress(**counters["tally"]),
            counters["dropout"],
        )
        self.optimiser.resume(self.progress.updates)

    def _tensors(self) -> dict[str, Tensor]:
        means = {f"average.{number}": mean for number, mean in enumerate(self.average.means)}
        return self.optimiser.tensors() | means | {"epoch_losses": self.epoch_losses}


def train(model: Transformer, pairs: pa.Table, recipe: TrainingRecipe, training: Training) -> None:
    """Train `model` in place. Batches are fixed, and come in a new order each epoch."""
    source, target = Sentences(pairs["source"]), Sentences(pairs["target"])
    batches = plan_batches(source.lengths, target.lengths, recipe.batch_tokens, training.seed)
    starts = range(0, len(batches), recipe.batches_per_update)
    total = recipe.epochs * len(starts)
    total = min(total, recipe.max_updates or total)
    last = min(total, training.stop_after or total)
    state = TrainingState(model, recipe, training, total)
    if training.resume_from:
        state.load(training.resume_from)
    progress, parts = state.progress, 1
    ops = operations_for(model, state.dropout)
    gradients = GradientAccumulator(
        model, state.optimiser, source, target, recipe.label_smoothing, ops
    )
    accumulate_rows = accelerate(gradients, batches, total, training.warn)

    def accumulate(update: list[Indices], parts: int) -> Tensor:
        """Accumulate an update's gradient, with each batch split into `parts`. Return the losses.

        The parts add up to the gradient of the whole update, so splitting does not change the
        recipe.
        """
        split = [part for rows in update for part in np.array_split(rows, min(parts, len(rows)))]
        weight = state.optimiser.loss_scale / gradients.tokens(update)
        try:
            return torch.stack([accumulate_rows(rows, weight) for rows in split]).sum(0)
        except RuntimeError:
            state.optimiser.clear()  # Discard the gradients of the parts that did fit.
            raise

    while progress.updates < last:
        epoch, position = progress.updates // len(starts) + 1, progress.updates % len(starts)
        order = np.random.default_rng([training.seed, epoch]).permutation(len(batches))
        for start in starts[position : position + last - progress.updates]:
            training.offer_state(progress.updates, state.save)
            began = time.perf_counter()
            update = [batches[index] for index in order[start : start + recipe.batches_per_update]]
            losses, parts = retry_in_parts(
                partial(accumulate, update), parts, max(map(len, update))
            )
            share = rate_share(recipe, progress.updates, total)
            state.optimiser.step(share)
            state.record_update(losses, gradients.tokens(update))
            if progress.updates % _CHECK_EVERY == 0:
                _require_finite(state.epoch_losses, progress.updates)
            progress.epoch_seconds += time.perf_counter() - began
            training.on_update(progress.updates, last)
        _require_finite(state.epoch_losses, progress.updates)
        loss, nll = (state.epoch_losses / progress.epoch_tokens).tolist()
        tokens, seconds = progress.epoch_tokens, progress.epoch_seconds
        rate = share * recipe.learning_rate
        training.on_epoch(Epoch(epoch, progress.updates, loss, nll, rate, tokens, seconds, parts))
        training.offer_checkpoint(epoch, partial(save_checkpoint, model))
        state.begin_epoch()
    progress.check_divergence(nll)
    state.average.apply(progress.updates)
    state.optimiser.finish()


def _require_finite(losses: Tensor, done: int) -> None:
    loss = losses[0].item()
    if not isfinite(loss):
        raise DivergedError(f"its loss was {loss} by update {done}")
