"""The training loop of `fairseq-train`, built on fairseq's trainer, with memcart's callbacks."""

import time
from collections.abc import Callable
from dataclasses import asdict
from math import ceil, inf, log
from pathlib import Path
from typing import Any

import pyarrow as pa

from memcart.errors import DivergedError, require
from memcart.models.backend import Epoch, Training, TrainingProgress
from memcart.models.fairseq.configuration import FairseqSetup, report_flag_errors
from memcart.models.fairseq.data import require_within_limits, write_training_set
from memcart.models.fairseq.stock import import_fairseq
from memcart.models.fairseq.storage import load_nested, save_nested, weights_of

_STATE = "state.safetensors"


class TrainingLoop:
    """A training loop that updates `setup.model` in place."""

    def __init__(self, setup: FairseqSetup, pairs: pa.Table, training: Training) -> None:
        self._fairseq = fairseq = import_fairseq()
        config, task, model = setup.config, setup.task, setup.model
        self._config, self._training = config, training
        limits = fairseq.utils.resolve_max_positions(
            task.max_positions(), model.max_positions(), config.dataset.max_tokens
        )
        require_within_limits(pairs, limits)
        write_training_set(pairs, Path(config.task.data))
        fairseq.metrics.reset()
        with report_flag_errors():
            criterion = task.build_criterion(config.criterion)
            self._trainer = fairseq.trainer.Trainer(config, task, model, criterion)
            self._trainer.get_lr()  # This builds the optimiser and the schedule.
            self._batches = self._trainer.get_train_iterator(epoch=1)
        self._progress, self._loss, self._nll = TrainingProgress(), 0.0, 0.0
        if training.resume_from:
            self._load(training.resume_from)
        self._trainer.lr_step(self._batches.epoch)
        self._last_update = min(self._count_updates(), training.stop_after or inf)

    def run(self, after_epoch: Callable[[int], None] = lambda epoch: None) -> None:
        """Train to the end, and call `after_epoch` with the number of each finished epoch."""
        limits, nll = self._config.optimization, 0.0
        while (
            self._progress.updates < self._last_update
            and self._batches.next_epoch_idx <= (limits.max_epoch or inf)
            and self._trainer.get_lr() > limits.stop_min_lr
        ):
            nll = self._train_epoch() or nll
            after_epoch(self._batches.epoch)
            self._trainer.lr_step(self._batches.epoch)
            next_epoch = self._batches.next_epoch_idx
            self._batches = self._trainer.get_train_iterator(next_epoch, load_dataset=False)
        require(
            self._progress.updates > 0,
            f"fairseq would stop before its first update: the learning rate starts at "
            f"{self._trainer.get_lr():g}, and --stop-min-lr is {limits.stop_min_lr:g}. "
            "Raise --warmup-init-lr, or remove --stop-min-lr.",
        )
        self._progress.check_divergence(nll)

    def _count_updates(self) -> int:
        limits = self._config.optimization
        epochs = range(1, limits.max_epoch + 1)
        by_epochs = sum(
            ceil(len(self._batches) / self._batches_per_update(epoch)) for epoch in epochs
        )
        return int(min(by_epochs or inf, limits.max_update or inf))

    def _batches_per_update(self, epoch: int) -> int:
        by_epoch = self._config.optimization.update_freq
        return int(by_epoch[min(epoch, len(by_epoch)) - 1])

    def _train_epoch(self) -> float | None:
        """Train for one epoch and return its mean NLL, or None if every update overflowed."""
        progress, epoch = self._progress, self._batches.next_epoch_idx
        batches = self._batches.next_epoch_itr(shuffle=epoch > self._config.dataset.curriculum)
        updates = self._fairseq.data.iterators.GroupedIterator(
            batches, self._batches_per_update(epoch)
        )
        self._trainer.begin_epoch(epoch)
        while updates.has_next() and progress.updates < self._last_update:
            self._training.offer_state(progress.updates, self._save)
            began, rate = time.perf_counter(), self._trainer.get_lr()
            self._update(next(updates))
            progress.epoch_seconds += time.perf_counter() - began
            self._training.on_update(progress.updates, int(self._last_update))
        if not progress.epoch_tokens:
            return None
        loss, nll = self._loss / progress.epoch_tokens, self._nll / progress.epoch_tokens
        tokens, seconds = progress.epoch_tokens, progress.epoch_seconds
        self._training.on_epoch(Epoch(epoch, progress.updates, loss, nll, rate, tokens, seconds))
        progress.epoch_tokens, progress.epoch_seconds, self._loss, self._nll = 0, 0.0, 0.0, 0.0
        return nll

    def _update(self, samples: list[dict[str, Any]]) -> None:
        try:
            with self._fairseq.metrics.aggregate() as meters:
                # When out of memory, fairseq would skip the batch, although its pairs count as
                # trained on.
                logged = self._trainer.train_step(samples, raise_oom=True)
        except ImportError:  # Some tasks need extensions that fairseq's PyPI release lacks.
            with report_flag_errors():
                raise
        except Exception as error:
            # fairseq's search for the NaN's origin can itself fail.
            if FloatingPointError not in (type(error), type(error.__context__)):
                raise
            done = self._progress.updates
            raise DivergedError(f"its gradients were not finite by update {done + 1}") from error
        if logged is None:  # The update was skipped because the fp16 loss scale was too high.
            return
        tokens = sum(sample["ntokens"] for sample in samples)
        in_bits = meters["loss"].sum, meters.get("nll_loss", meters["loss"]).sum
        loss, nll = (float(bits) * log(2) for bits in in_bits)
        self._loss, self._nll = self._loss + loss, self._nll + nll
        self._progress.epoch_tokens += tokens
        self._progress.updates = self._trainer.get_num_updates()
        if self._progress.updates == 1:
            # Trained weights start with a low loss, which even healthy training may double.
            uniform = log(len(self._trainer.task.target_dictionary))
            self._progress.first_nll = uniform if self._training.start_from else nll / tokens

    def _save(self, folder: Path) -> None:
        trainer = self._trainer
        state = {
            "model": weights_of(trainer.get_model()),
            "criterion": trainer.get_criterion().state_dict(),
            "schedule": trainer.lr_scheduler.state_dict(),
            "optimiser": trainer.optimizer.state_dict(),
            # In half precision, these are the optimiser's fp32 copies of the weights.
            "masters": list(trainer.optimizer.params),
            "batches": self._batches.state_dict(),
            "tally": asdict(self._progress),
            "sums": [self._loss, self._nll],
        }
        save_nested(state, folder / _STATE)

    def _load(self, folder: Path) -> None:
        trainer, state = self._trainer, load_nested(folder / _STATE)
        self._progress, (self._loss, self._nll) = TrainingProgress(**state["tally"]), state["sums"]
        trainer.get_model().load_state_dict(state["model"])
        trainer.get_criterion().load_state_dict(state["criterion"])
        trainer.lr_scheduler.load_state_dict(state["schedule"])
        trainer.optimizer.load_state_dict(state["optimiser"])
        for master, stored in zip(trainer.optimizer.params, state["masters"], strict=True):
            master.data.copy_(stored)
        trainer.set_num_updates(self._progress.updates)
        self._batches.load_state_dict(state["batches"])
