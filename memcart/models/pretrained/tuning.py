"""The fine-tuning loop, which both maps and studies use."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from math import ceil, inf, isfinite
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from memcart.errors import DivergedError
from memcart.hashing import digest
from memcart.models.backend import Epoch, Training
from memcart.models.device import DTYPES, retry_in_parts
from memcart.models.pretrained.recipe import Tuning
from memcart.models.pretrained.weights import restore, trainable_weights

Rows = NDArray[np.int64]

_STATE = "state.safetensors"
_SORTED_TOGETHER = 16
"""The number of batches whose examples are sorted by length together.

More would save more padding, but would keep the same examples together in every epoch.
"""


@dataclass(frozen=True)
class TuningTask:
    """One training task. Several can alternate on one model, each with a separate optimiser."""

    batches: Callable[[np.random.Generator], Sequence[Rows]]
    """A function that returns one epoch's batches. It must return the same number every time."""
    losses: Callable[[Rows], Tensor]
    """A function that returns the loss of each token or label of the given examples."""
    parameters: Sequence[nn.Parameter]
    rate: float
    """The peak learning rate."""
    is_divisible: bool = True
    """Whether a batch may be split into parts if it does not fit in GPU memory."""


def make_batches(lengths: Rows, size: int, random: np.random.Generator) -> list[Rows]:
    """Return batches in random order, each with examples of similar length to reduce padding."""
    order = random.permutation(len(lengths))
    pools = _split(order, size * _SORTED_TOGETHER)
    batches = [
        b for pool in pools for b in _split(pool[lengths[pool].argsort(kind="stable")], size)
    ]
    return [batches[index] for index in random.permutation(len(batches))]


def _split(rows: Rows, size: int) -> list[Rows]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


@dataclass
class Tuner:
    """A loop that fine-tunes a model on one or more tasks.

    Every update is seeded by its number, so a resumed run equals an uninterrupted one.
    """

    model: nn.Module
    lessons: Sequence[TuningTask]
    """The tasks to train on. The reported loss curve is that of the first."""
    recipe: Tuning
    training: Training
    journal: dict[str, Tensor] = field(default_factory=dict)
    """The tensors that the caller records in training, which are saved with the state."""
    after_epoch: Callable[[int], bool | None] = lambda number: None
    """A callback that gets each finished epoch's number, and returns True to stop early."""

    def __post_init__(self) -> None:
        self._device = next(self.model.parameters()).device
        decay = self.recipe.weight_decay
        self._optimisers = [
            torch.optim.AdamW(task.parameters, weight_decay=decay, fused=True)
            for task in self.lessons
        ]
        is_fp16 = self.training.precision == "fp16"
        self._scaler = torch.GradScaler(self._device.type, 1024.0, enabled=is_fp16)
        self._updates, self._parts = 0, 1
        self._sums = torch.zeros(3, dtype=torch.float64)
        """The current epoch's total loss, tokens and seconds."""

    def run(self) -> int:
        """Train the model, and return the number of epochs that it was trained for."""
        if self.training.resume_from:
            self._resume(self.training.resume_from)
        per_epoch = len(self._plan_epoch(1))
        total = int(min(self.recipe.epochs * per_epoch, self.recipe.max_updates or inf))
        last = min(total, self.training.stop_after or total)
        for number in range(self._updates // per_epoch + 1, ceil(last / per_epoch) + 1):
            self.model.train()
            steps = self._plan_epoch(number)[self._updates % per_epoch :][: last - self._updates]
            for index, (task, rows) in enumerate(steps):
                if index or number > 1:
                    self.training.offer_state(self._updates, self._save)
                rate = self._update(task, rows, self._rate_share(total))
                self.training.on_update(self._updates, total)
            loss, tokens, seconds = self._sums.tolist()
            loss /= max(1, tokens)
            self._sums.zero_()
            self.training.on_epoch(
                Epoch(number, self._updates, loss, loss, rate, int(tokens), seconds, self._parts)
            )
            self.model.eval()
            if self.after_epoch(number):
                break
        return ceil(self._updates / per_epoch)

    def _plan_epoch(self, epoch: int) -> list[tuple[int, Rows]]:
        """Return the steps of `epoch` in random order, each as a task's index and a batch."""
        random = np.random.default_rng([self.training.seed, epoch])
        steps = [(n, rows) for n, task in enumerate(self.lessons) for rows in task.batches(random)]
        return [steps[index] for index in random.permutation(len(steps))]

    def _rate_share(self, total: int) -> float:
        warmup = ceil(self.recipe.warmup_share * total)
        if self._updates < warmup:
            return (self._updates + 1) / warmup
        return (total - self._updates) / (total - warmup)

    def _update(self, number: int, rows: Rows, rate_share: float) -> float:
        task, optimiser, began = self.lessons[number], self._optimisers[number], time.monotonic()
        max_parts = len(rows) if task.is_divisible else 1
        (loss, tokens), self._parts = retry_in_parts(
            partial(self._backward, task, rows), self._parts, max_parts
        )
        if not isfinite(loss):
            raise DivergedError(f"its loss was not finite at update {self._updates + 1}")
        self._scaler.unscale_(optimiser)
        gradients = [parameter.grad for parameter in task.parameters if parameter.grad is not None]
        to_unit_norm = 1 / nn.utils.get_total_norm(gradients)
        # This converts the gradient to a mean per token, and clips its norm at 1.
        torch._foreach_mul_(gradients, to_unit_norm.clamp(max=len(rows) / tokens))
        optimiser.param_groups[0]["lr"] = task.rate * rate_share
        self._scaler.step(optimiser)
        self._scaler.update()
        self._updates += 1
        if number > 0:  # Only the first task counts towards the loss curve.
            loss, tokens = 0.0, 0
        self._sums += torch.tensor([loss, tokens, time.monotonic() - began])
        return self.lessons[0].rate * rate_share

    def _backward(self, task: TuningTask, rows: Rows, parts: int) -> tuple[float, int]:
        """Compute a batch's gradient, and return its summed loss and number of tokens.

        The gradient is of the mean loss per example, because the number of tokens is known only
        afterwards.
        """
        torch.manual_seed(int(digest(self.training.seed, self._updates), 16) >> 1)
        self.model.zero_grad()
        precision, loss, tokens = self.training.precision, 0.0, 0
        for part in np.array_split(rows, min(parts, len(rows)) if task.is_divisible else 1):
            with torch.autocast(self._device.type, DTYPES[precision], precision != "fp32"):
                losses = task.losses(part).float()
            self._scaler.scale(losses.sum() / len(rows)).backward(inputs=task.parameters)
            loss, tokens = loss + losses.sum().item(), tokens + len(losses)
        return loss, tokens

    def _save(self, folder: Path) -> None:
        moments = (
            (f"optimiser/{number}/{index}/{name}", value)
            for number, optimiser in enumerate(self._optimisers)
            for index, parameter_state in optimiser.state_dict()["state"].items()
            for name, value in parameter_state.items()
        )
        scaler = self._scaler.state_dict()  # This is empty unless the precision is fp16.
        tensors = chain(
            moments,
            ((f"scaler/{name}", torch.tensor(value)) for name, value in scaler.items()),
            ((f"model/{name}", value) for name, value in trainable_weights(self.model).items()),
            ((f"journal/{name}", value.clone()) for name, value in self.journal.items()),
            [("updates", torch.tensor(self._updates)), ("sums", self._sums)],
        )
        save_file(dict(tensors), folder / _STATE)

    def _resume(self, folder: Path) -> None:
        stored = load_file(folder / _STATE)

        def entries_under(prefix: str) -> dict[str, Tensor]:
            return {k.removeprefix(prefix): v for k, v in stored.items() if k.startswith(prefix)}

        restore(self.model, entries_under("model/"))
        self.journal.update(entries_under("journal/"))
        self._updates, self._sums = int(stored["updates"]), stored["sums"]
        if scaler := entries_under("scaler/"):  # Older states have none.
            self._scaler.load_state_dict({name: value.item() for name, value in scaler.items()})
        for number, optimiser in enumerate(self._optimisers):
            state: dict[int, Any] = {}
            for key, value in entries_under(f"optimiser/{number}/").items():
                index, _, name = key.partition("/")
                state.setdefault(int(index), {})[name] = value
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
