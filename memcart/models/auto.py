"""Recipes that depend on corpus size: the preset `auto`, and continuation from a base model.

docs/settings.md gives the rule, and docs/measurements.md the runs that it was fitted on. The size
of a corpus is the number of UTF-8 bytes in both sides of all pairs, which is known before there is
a vocabulary.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, exp, log, sqrt
from typing import Any

from memcart.models.recipe import (
    ModelRecipe,
    Recipe,
    TrainingRecipe,
    VocabularyRecipe,
    rate_share,
    tiny,
)

AUTO = "auto"
TM_RANGE = 0.4, 0.8
"""The range of mean TM in which pairs differ most in how well they are memorised."""

AIMED_TM, AIMED_TM_FROM_BASE = 0.5, 0.7
"""The mean TM that a correction of the number of epochs aims at.

The usual aim is low, where GS is best. Models that continue from a base model are noisy there, so
their aim is higher.
"""

_TM_CEILING = 0.9
_TM_SLOPE = 2.0
"""The slope of the log-odds of TM against the logarithm of the number of epochs."""
_MAX_CORRECTION = 3.0

_BYTES_PER_TOKEN = 6
"""The approximate number of bytes in both sides of a pair per token of its longer side."""
_REPLAY_RATIO, _MIN_REPLAYED_BATCHES = 3, 15
_SHARE_OF_EPOCHS, _SHARE_OF_BATCH = 0.3, 1 / 3


def auto(text_bytes: int) -> Recipe:
    """Derive the recipe for a corpus of `text_bytes` bytes.

    The model has about five parameters for each target token in half of the corpus. Weight decay
    makes a model forget, so it is lowered as the number of updates per epoch grows.
    """
    megabytes = text_bytes / 1e6
    width = _round_to(32, 136 * megabytes**0.27, 64, 1024)
    layers = _round_to(1, 1.5 * megabytes**0.18, 2, 6)
    return Recipe(
        vocabulary=VocabularyRecipe(
            size=_round_to(256, 1280 * sqrt(megabytes), 1024, 32_768), normalise=False
        ),
        model=ModelRecipe(
            encoder_layers=layers - 1,
            decoder_layers=layers,
            width=width,
            feed_forward=2 * width,
            heads=width // 32,
            norm="pre",
            dropout=0.0,
        ),
        training=replace(
            tiny().training,
            epochs=13,
            batch_tokens=_round_to(256, 2048 * sqrt(megabytes), 512, 16_384),
            learning_rate=0.01,
            muon_learning_rate=0.02,
            warmup_updates=20,
            weight_decay=round(min(0.1, 0.1 / sqrt(megabytes)), 4),
        ),
    )


def _round_to(step: int, value: float, lowest: int, highest: int) -> int:
    return min(highest, max(lowest, step * round(value / step)))


def distance_from_range(mean_tm: float) -> float:
    """Return how far `mean_tm` lies outside `TM_RANGE`, or 0 if it lies inside."""
    return max(TM_RANGE[0] - mean_tm, mean_tm - TM_RANGE[1], 0.0)


def correct_epochs(trials: Sequence[tuple[int, float]], aimed_tm: float = AIMED_TM) -> int | None:
    """Choose the number of epochs to try next, given the epochs and mean TM of each trial so far.

    Return None if the last trial is in range, or if there is no better number left to try.
    """
    epochs, mean_tm = trials[-1]
    if distance_from_range(mean_tm) == 0:
        return None
    too_few = [trial for trial in trials if trial[1] < aimed_tm]
    too_many = [trial for trial in trials if trial[1] > aimed_tm]
    if too_few and too_many:
        (fewer, lower_tm), (more, higher_tm) = max(too_few), min(too_many)
        chosen = fewer * (more / fewer) ** ((aimed_tm - lower_tm) / (higher_tm - lower_tm))
    else:
        factor = exp((_log_odds(aimed_tm) - _log_odds(mean_tm)) / _TM_SLOPE)
        chosen = epochs * max(1 / _MAX_CORRECTION, min(_MAX_CORRECTION, factor))
    untried = max(1, round(chosen))
    return None if untried in dict(trials) or _has_stalled(trials) else untried


def correct_continuation(trials: Sequence[tuple[int, float]]) -> int | None:
    """Choose a continuation's epochs as `correct_epochs` does, but never fewer than at first.

    A shorter continuation lowers TM, but agrees less with an ordinary map.
    """
    untried = correct_epochs(trials, AIMED_TM_FROM_BASE)
    return untried if untried and untried > trials[0][0] else None


def _has_stalled(trials: Sequence[tuple[int, float]]) -> bool:
    """Return whether TM is too low and rises so slowly that more epochs would be wasted."""
    if len(trials) < 2 or any(mean_tm >= TM_RANGE[0] for _, mean_tm in trials):
        return False
    (fewer, lower_tm), (more, higher_tm) = trials[-2:]
    slope = (_log_odds(higher_tm) - _log_odds(lower_tm)) / log(more / fewer)
    return _log_odds(higher_tm) + slope * log(_MAX_CORRECTION) < _log_odds(TM_RANGE[0])


def _log_odds(mean_tm: float) -> float:
    share = max(0.001, min(0.99, mean_tm / _TM_CEILING))
    return log(share / (1 - share))


@dataclass(frozen=True)
class Continuation:
    """The settings with which a model continues training from a base model."""

    epochs: int
    replayed_pairs: int
    """The number of the base model's training pairs that are mixed into the model's half."""
    training: dict[str, Any]
    """The other training settings that differ from the base model's."""

    @property
    def changes(self) -> dict[str, Any]:
        """The changes to the base model's recipe, under the keys that `--set` takes."""
        settings = self.training | {"epochs": self.epochs}
        return {f"training.{name}": value for name, value in settings.items()}


def plan_continuation(
    training: TrainingRecipe, focus_bytes: int, background_bytes: int, background_pairs: int
) -> Continuation | None:
    """Plan a short continuation that memorises the same pairs as a full training run would.

    That needs about as much noise in the updates as a full run has, so the continuation keeps the
    learning rate from the middle of training and uses smaller batches. Gentler fine-tuning gives a
    less noisy map, but one that measures something else. Return None if the background corpus is so
    small that base models would save nothing.
    """
    if background_bytes < _REPLAY_RATIO * focus_bytes:
        return None
    batch_tokens = ceil(_SHARE_OF_BATCH * training.batch_tokens)
    bytes_per_batch_token = _BYTES_PER_TOKEN * training.batches_per_update
    replayed_bytes = max(
        _REPLAY_RATIO * focus_bytes / 2,
        _MIN_REPLAYED_BATCHES * batch_tokens * bytes_per_batch_token,
    )
    passes = training.passes(ceil(background_bytes / 2 / _BYTES_PER_TOKEN))
    updates = passes * background_bytes / 2 / (training.batch_tokens * bytes_per_batch_token)
    middle = max(training.warmup_updates, ceil(updates / 2))
    share = rate_share(training, middle, 2 * middle)
    return Continuation(
        epochs=ceil(_SHARE_OF_EPOCHS * passes),
        replayed_pairs=ceil(background_pairs * min(0.5, replayed_bytes / background_bytes)),
        training={
            "max_updates": None,
            "batch_tokens": batch_tokens,
            "learning_rate": round(share * training.learning_rate, 8),
            "muon_learning_rate": round(share * training.muon_learning_rate, 8),
            "initial_learning_rate": 0.0,
            "warmup_updates": 10,
            "schedule": "linear",
            "final_rate_share": 0.9,
            "averaged_share": 0.75,
        },
    )
