"""The training loop."""

import time
from functools import partial
from math import isfinite

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from memcart.errors import DivergedError
from memcart.models.backend import Epoch, Training
from memcart.models.memory import in_parts
from memcart.models.native.batches import Indices, Sentences, plan_batches
from memcart.models.native.checkpoint import save_checkpoint
from memcart.models.native.gradients import Gradients
from memcart.models.native.speed import accelerated, operations_for
from memcart.models.native.state import TrainingState
from memcart.models.native.transformer import Transformer
from memcart.models.recipe import TrainingRecipe, rate_share

_CHECK_EVERY = 100
"""The number of updates between checks of the loss. Each check makes the host wait for a GPU."""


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
    tally, parts = state.tally, 1
    ops = operations_for(model, state.dropout)
    gradients = Gradients(model, state.optimiser, source, target, recipe.label_smoothing, ops)
    of_rows = accelerated(gradients, batches, total, training.warn)

    def accumulate(update: list[Indices], parts: int) -> Tensor:
        """Accumulate an update's gradient, with each batch split into `parts`. Return the losses.

        The parts add up to the gradient of the whole update, so splitting does not change the
        recipe.
        """
        split = [part for rows in update for part in np.array_split(rows, min(parts, len(rows)))]
        weight = state.optimiser.loss_scale / gradients.tokens(update)
        try:
            return torch.stack([of_rows(rows, weight) for rows in split]).sum(0)
        except RuntimeError:
            state.optimiser.clear()  # Discard the gradients of the parts that did fit.
            raise

    while tally.updates < last:
        epoch, place = tally.updates // len(starts) + 1, tally.updates % len(starts)
        order = np.random.default_rng([training.seed, epoch]).permutation(len(batches))
        for start in starts[place : place + last - tally.updates]:
            training.offer_state(tally.updates, state.save)
            began = time.perf_counter()
            update = [batches[index] for index in order[start : start + recipe.batches_per_update]]
            losses, parts = in_parts(partial(accumulate, update), parts, max(map(len, update)))
            share = rate_share(recipe, tally.updates, total)
            state.optimiser.step(share)
            state.count(losses, gradients.tokens(update))
            if tally.updates % _CHECK_EVERY == 0:
                _require_finite(state.epoch_losses, tally.updates)
            tally.epoch_seconds += time.perf_counter() - began
            training.on_update(tally.updates, last)
        _require_finite(state.epoch_losses, tally.updates)
        loss, nll = (state.epoch_losses / tally.epoch_tokens).tolist()
        rate, pace = share * recipe.learning_rate, (tally.epoch_tokens, tally.epoch_seconds)
        training.on_epoch(Epoch(epoch, tally.updates, loss, nll, rate, *pace, parts))
        training.offer_checkpoint(epoch, partial(save_checkpoint, model))
        state.begin_epoch()
    tally.require_sound(nll)
    state.average.apply(tally.updates)
    state.optimiser.finish()


def _require_finite(losses: Tensor, done: int) -> None:
    loss = losses[0].item()
    if not isfinite(loss):
        raise DivergedError(f"its loss was {loss} by update {done}")
