"""The training loop."""

import time
from collections.abc import Sequence
from math import isfinite

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from memcart.errors import DivergedError
from memcart.models.backend import Epoch, Training
from memcart.models.native.batches import Batch, Sentences, plan_batches
from memcart.models.native.device import DTYPES
from memcart.models.native.dropout import Dropout
from memcart.models.native.loss import smoothed_loss
from memcart.models.native.optimiser import Optimiser, rate_share
from memcart.models.native.recipe import TrainingRecipe
from memcart.models.native.transformer import Transformer

_EXPLODED = 2.0
_CHECK_EVERY = 100
"""Updates between looks at the loss within an epoch; each look makes the host wait for a GPU."""


def train(model: Transformer, pairs: pa.Table, recipe: TrainingRecipe, training: Training) -> None:
    """Train `model` in place. Batches are fixed, and come in a new order each epoch."""
    source, target = Sentences(pairs["source"]), Sentences(pairs["target"])
    batches = plan_batches(source.lengths, target.lengths, recipe.batch_tokens, training.seed)
    starts = range(0, len(batches), recipe.batches_per_update)
    total = recipe.epochs * len(starts)
    total = min(total, recipe.max_updates or total)
    last = min(total, training.stop_after or total)
    optimiser = Optimiser(model, recipe, DTYPES[training.precision])
    dropout = Dropout(model.recipe.dropout, training.seed)

    done = 0
    for epoch in range(1, -(-last // len(starts)) + 1):
        order = np.random.default_rng([training.seed, epoch]).permutation(len(batches))
        began, tokens, losses = time.perf_counter(), 0, torch.zeros(2, device=model.device)
        for start in starts[: last - done]:
            update = [
                Batch.build(source, target, batches[index], model.device)
                for index in order[start : start + recipe.batches_per_update]
            ]
            losses += accumulate_gradients(model, update, recipe.label_smoothing, dropout)
            share = rate_share(recipe, done, total)
            optimiser.step(share)
            tokens += sum(len(batch.target) for batch in update)
            done += 1
            if done == 1:
                first_loss = losses[0].item() / tokens
            if done % _CHECK_EVERY == 0:
                _require_finite(losses, done)
            training.on_update(done, last)
        _require_finite(losses, done)
        loss, nll = (losses / tokens).tolist()
        rate, seconds = share * recipe.learning_rate, time.perf_counter() - began
        training.on_epoch(Epoch(epoch, done, loss, nll, rate, tokens, seconds))
    # An exploded model can stay finite. A passing spike is fine, so only the last epoch counts.
    if loss > _EXPLODED * first_loss:
        raise DivergedError(f"its loss rose from {first_loss:.3g} to {loss:.3g}")
    optimiser.finish()


def accumulate_gradients(
    model: Transformer, batches: Sequence[Batch], smoothing: float, dropout: Dropout
) -> Tensor:
    """Take the gradient of the mean loss per token; return the summed loss and NLL."""
    tokens = sum(len(batch.target) for batch in batches)
    sums = []
    for batch in batches:
        loss, nll = smoothed_loss(model(batch, dropout), model.embedding, batch.target, smoothing)
        (loss / tokens).backward()
        sums.append(torch.stack([loss.detach(), nll]))
    return torch.stack(sums).sum(0)


def _require_finite(losses: Tensor, done: int) -> None:
    loss = losses[0].item()
    if not isfinite(loss):
        raise DivergedError(f"its loss was {loss} by update {done}")
