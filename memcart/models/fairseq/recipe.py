"""The conversion of a recipe to `fairseq-train` flags, and the presets that fairseq can train."""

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

_MAX_POSITIONS = 8192
"""The maximum sentence length in tokens.

Sinusoidal positions cost nothing, and fairseq's default of 1,024 would reject pairs that memcart
accepts.
"""


@dataclass(frozen=True, kw_only=True)
class Flags:
    """The `fairseq` section of a recipe."""

    flags: str = ""
    """The user's extra flags, written as on a command line."""

    def __post_init__(self) -> None:
        try:
            shlex.split(self.flags)
        except ValueError as error:
            raise InputError(f"fairseq.flags cannot be split into words: {error}.") from None


@dataclass(frozen=True, kw_only=True)
class FairseqRecipe(Recipe):
    """A recipe that fairseq can train, with any extra flags from the user."""

    fairseq: Flags = Flags()

    def __post_init__(self) -> None:
        require(
            self.training.optimiser == "adam",
            "training.optimiser must be adam for fairseq. Choose another of its optimisers with a "
            "flag, such as fairseq.flags='--optimizer nag'.",
        )
        require(
            self.training.schedule == "inverse_sqrt",
            "training.schedule must be inverse_sqrt for fairseq. Choose another of its schedules "
            "with a flag, such as fairseq.flags='--lr-scheduler cosine'.",
        )
        require(
            not self.training.averaged_share,
            "training.averaged_share must be 0 for fairseq, since its final weights are scored.",
        )

    def flags(self) -> list[str]:
        """Return the flags for the recipe's settings, followed by the user's flags.

        The recipe's flags come in groups. If the user gives a group's main flag, the rest of that
        group takes fairseq's defaults, because an LSTM, for example, would reject the transformer's
        flags. User flags that name both an architecture and an optimiser are a complete recipe, and
        inherit nothing.
        """
        # YAML keeps a line-continuation backslash, which then escapes a space or a line feed.
        user_flags = [word.strip() for word in shlex.split(self.fairseq.flags) if word.strip()]
        named = {word.partition("=")[0] for word in user_flags}
        if "--optimizer" in named and named & {"--arch", "-a"}:
            return user_flags
        groups = _training_groups(self.training) | {("--arch", "-a"): architecture(self.model)}
        kept = [group for main_flags, group in groups.items() if named.isdisjoint(main_flags)]
        return [word for group in kept for word in _to_arguments(group)] + user_flags

    def passes(self, tokens: int) -> float:
        """Estimate how many passes the flags make over a training set of `tokens` tokens."""
        per_update = self._read_number("--max-tokens", 4096) * self._read_number("--update-freq", 1)
        by_updates = self._read_number("--max-update", inf) * per_update / tokens
        return min(self._read_number("--max-epoch", inf), by_updates)

    @property
    def label_smoothing(self) -> float:
        return self._read_number("--label-smoothing", 0)

    def _read_number(self, flag: str, default: float) -> float:
        """Return the value of a numeric flag, or `default` if it is missing, 0 or invalid.

        This does not use fairseq's parser, because only the workers need to have fairseq.
        """
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
        parser.add_argument(flag, dest="value", type=float)
        try:
            return parser.parse_known_args(self.flags())[0].value or default
        except argparse.ArgumentError:
            return default


def architecture(model: ModelRecipe) -> dict[str, Any]:
    """Return the model's settings under their names in fairseq's configuration."""
    settings: dict[str, Any] = {"arch": "transformer", "share_all_embeddings": True}
    for side, layers in ("encoder", model.encoder_layers), ("decoder", model.decoder_layers):
        settings |= {
            f"{side}_layers": layers,
            f"{side}_embed_dim": model.width,
            f"{side}_ffn_embed_dim": model.feed_forward,
            f"{side}_attention_heads": model.heads,
            f"{side}_normalize_before": model.norm == "pre",
        }
    positions = dict.fromkeys(["max_source_positions", "max_target_positions"], _MAX_POSITIONS)
    return settings | positions | {"dropout": model.dropout}


def _training_groups(training: TrainingRecipe) -> dict[tuple[str, ...], dict[str, Any]]:
    """Return the training settings in groups, keyed by the user flags that replace each group."""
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


def _to_arguments(settings: dict[str, Any]) -> list[str]:
    flags = {f"--{name.replace('_', '-')}": v for name, v in settings.items() if v is not False}
    return [flag if value is True else f"{flag}={value}" for flag, value in flags.items()]


def _to_fairseq(recipe: Recipe, **changes: Any) -> FairseqRecipe:
    return FairseqRecipe(**vars(recipe) | changes)


def smoke() -> FairseqRecipe:
    """Return the native `smoke` preset, adapted to Adam and the inverse square root schedule."""
    training = replace(native.smoke().training, optimiser="adam", schedule="inverse_sqrt")
    return _to_fairseq(native.smoke(), training=replace(training, warmup_updates=20))


def tiny() -> FairseqRecipe:
    """Return the baseline with the native `tiny` vocabulary, since fairseq has no Muon."""
    return _to_fairseq(native.fairseq_baseline(), vocabulary=native.tiny().vocabulary)


def small() -> FairseqRecipe:
    """Return the baseline with the native `small` vocabulary, larger batches and more warm-up."""
    training = replace(tiny().training, batch_tokens=2048, warmup_updates=400)
    return replace(tiny(), vocabulary=native.small().vocabulary, training=training)


def auto(text_bytes: int) -> FairseqRecipe:
    """Return the model and vocabulary of the native `auto` preset, with training by Adam."""
    recipe = native_auto(text_bytes)
    training = replace(
        tiny().training,
        epochs=2 * recipe.training.epochs,
        batch_tokens=recipe.training.batch_tokens,
        batches_per_update=recipe.training.batches_per_update,
        learning_rate=round(0.4 / recipe.model.width, 6),
        warmup_updates=2 * recipe.model.width,
    )
    return _to_fairseq(recipe, training=training)


PRESETS: dict[str, Callable[[], FairseqRecipe]] = {
    "smoke": smoke,
    "tiny": tiny,
    "small": small,
    "paper": lambda: _to_fairseq(native.paper()),
    "fairseq-baseline": lambda: _to_fairseq(native.fairseq_baseline()),
}
