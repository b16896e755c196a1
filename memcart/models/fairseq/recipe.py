"""A recipe as the flags of `fairseq-train`, and the presets that fairseq can train."""

import argparse
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf
from typing import Any

from memcart.errors import InputError, require
from memcart.models import recipe as native
from memcart.models.auto import auto as native_auto
from memcart.models.recipe import ModelRecipe, Recipe, TrainingRecipe

_MOST_POSITIONS = 8192
"""Sinusoids cost nothing, and fairseq's own 1,024 would turn away pairs that memcart admits."""


@dataclass(frozen=True, kw_only=True)
class Flags:
    flags: str = ""
    """The user's own, as on a command line."""

    def __post_init__(self) -> None:
        try:
            shlex.split(self.flags)
        except ValueError as error:
            raise InputError(f"fairseq.flags cannot be split into words: {error}.") from None


@dataclass(frozen=True, kw_only=True)
class FairseqRecipe(Recipe):
    fairseq: Flags = Flags()

    def __post_init__(self) -> None:
        require(
            self.training.optimiser == "adam",
            "training.optimiser must be adam for fairseq. Name any of its other optimisers as in "
            "fairseq.flags='--optimizer nag'.",
        )
        require(
            self.training.schedule == "inverse_sqrt",
            "training.schedule must be inverse_sqrt for fairseq. Name any of its other schedules "
            "as in fairseq.flags='--lr-scheduler cosine'.",
        )
        require(
            not self.training.averaged_share,
            "training.averaged_share must be 0 for fairseq, whose last weights are scored.",
        )

    def flags(self) -> list[str]:
        """The settings' flags, then the user's.

        A user who names a group's subject gets fairseq's defaults for the rest of that group: an
        LSTM would refuse the transformer's flags. Flags that name both an architecture and an
        optimiser are a whole recipe, and inherit nothing.
        """
        # YAML leaves the backslash that continued a line before a space or a line feed.
        own = [word.strip() for word in shlex.split(self.fairseq.flags) if word.strip()]
        named = {word.partition("=")[0] for word in own}
        if "--optimizer" in named and named & {"--arch", "-a"}:
            return own
        groups = _training_groups(self.training) | {("--arch", "-a"): architecture(self.model)}
        kept = [group for subjects, group in groups.items() if named.isdisjoint(subjects)]
        return [word for group in kept for word in _words(group)] + own

    def passes(self, tokens: int) -> float:
        per_update = self._number("--max-tokens", 4096) * self._number("--update-freq", 1)
        by_updates = self._number("--max-update", inf) * per_update / tokens
        return min(self._number("--max-epoch", inf), by_updates)

    @property
    def label_smoothing(self) -> float:
        return self._number("--label-smoothing", 0)

    def _number(self, flag: str, otherwise: float) -> float:
        """Read without fairseq, which only the workers need to have."""
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
        parser.add_argument(flag, dest="value", type=float)
        try:
            return parser.parse_known_args(self.flags())[0].value or otherwise
        except argparse.ArgumentError:
            return otherwise


def architecture(model: ModelRecipe) -> dict[str, Any]:
    """By the names in fairseq's own configuration."""
    settings: dict[str, Any] = {"arch": "transformer", "share_all_embeddings": True}
    for side, layers in ("encoder", model.encoder_layers), ("decoder", model.decoder_layers):
        settings |= {
            f"{side}_layers": layers,
            f"{side}_embed_dim": model.width,
            f"{side}_ffn_embed_dim": model.feed_forward,
            f"{side}_attention_heads": model.heads,
            f"{side}_normalize_before": model.norm == "pre",
        }
    positions = dict.fromkeys(["max_source_positions", "max_target_positions"], _MOST_POSITIONS)
    return settings | positions | {"dropout": model.dropout}


def _training_groups(training: TrainingRecipe) -> dict[tuple[str, ...], dict[str, Any]]:
    return {
        ("--criterion",): {
            "criterion": "label_smoothed_cross_entropy",
            "label_smoothing": training.label_smoothing,
        },
        ("--optimizer",): {
            "optimizer": "adam",
            "adam_betas": "(0.9,0.98)",
            "weight_decay": training.weight_decay,
        },
        ("--lr",): {"lr": training.learning_rate},
        ("--lr-scheduler",): {
            "lr_scheduler": "inverse_sqrt",
            "warmup_updates": training.warmup_updates,
            "warmup_init_lr": training.initial_learning_rate,
        },
        ("--max-tokens", "--batch-size", "--max-sentences"): {
            "max_tokens": training.batch_tokens,
            "update_freq": training.batches_per_update,
        },
        ("--max-epoch", "--max-update"): {
            "max_epoch": training.epochs,
            "max_update": training.max_updates or 0,
        },
    }


def _words(settings: dict[str, Any]) -> list[str]:
    flags = {f"--{name.replace('_', '-')}": v for name, v in settings.items() if v is not False}
    return [flag if value is True else f"{flag}={value}" for flag, value in flags.items()]


def _of(recipe: Recipe, **changes: Any) -> FairseqRecipe:
    return FairseqRecipe(**vars(recipe) | changes)


def smoke() -> FairseqRecipe:
    training = replace(native.smoke().training, optimiser="adam", schedule="inverse_sqrt")
    return _of(native.smoke(), training=replace(training, warmup_updates=20))


def tiny() -> FairseqRecipe:
    """fairseq has no Muon, so this and `small` are the baseline with their own vocabularies."""
    return _of(native.fairseq_baseline(), vocabulary=native.tiny().vocabulary)


def small() -> FairseqRecipe:
    training = replace(tiny().training, batch_tokens=2048, warmup_updates=400)
    return replace(tiny(), vocabulary=native.small().vocabulary, training=training)


def auto(text_bytes: int) -> FairseqRecipe:
    """Derive the native rule's model and vocabulary, and train them with Adam."""
    recipe = native_auto(text_bytes)
    training = replace(
        tiny().training,
        epochs=2 * recipe.training.epochs,
        batch_tokens=recipe.training.batch_tokens,
        batches_per_update=recipe.training.batches_per_update,
        learning_rate=round(0.4 / recipe.model.width, 6),
        warmup_updates=2 * recipe.model.width,
    )
    return _of(recipe, training=training)


PRESETS: dict[str, Callable[[], FairseqRecipe]] = {
    "smoke": smoke,
    "tiny": tiny,
    "small": small,
    "paper": lambda: _of(native.paper()),
    "fairseq-baseline": lambda: _of(native.fairseq_baseline()),
}
