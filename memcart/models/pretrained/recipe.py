"""Recipes (the settings that decide what a fine-tuned model learns) and their named presets."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from memcart.errors import require
from memcart.models.recipe import require_positive, require_share

SLOT = "{source}"
"""The placeholder for the source text in a prompt template."""


@dataclass(frozen=True, kw_only=True)
class ModelRecipe:
    task: Literal["auto", "generate", "classify"] = "auto"
    """The task. With `auto`, an encoder classifies and any other model generates."""
    lora_rank: int = 0
    """The rank of the LoRA adapters, or 0 to train all weights."""

    def __post_init__(self) -> None:
        require(self.lora_rank >= 0, f"model.lora_rank must be 0 or more, not {self.lora_rank}.")


@dataclass(frozen=True, kw_only=True)
class PromptRecipe:
    template: str | None = None
    """The prompt, containing `{source}`. The default suits the model and names the languages."""
    chat: bool = True
    """Whether the prompt becomes the user's turn of the model's chat template, if it has one."""

    def __post_init__(self) -> None:
        require(
            self.template is None or self.template.count(SLOT) == 1,
            f"prompt.template must contain {SLOT} exactly once, but it is {self.template!r}.",
        )


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """The settings for fine-tuning with AdamW, linear warm-up and decay, and clipping at norm 1."""

    epochs: int = 3
    max_updates: int | None = None
    batch_size: int = 16
    learning_rate: float | None = None
    """The peak learning rate. The default is the usual one for the kind of model."""
    warmup_share: float = 0.1
    weight_decay: float = 0.01

    def __post_init__(self) -> None:
        given = [k for k in ("max_updates", "learning_rate") if getattr(self, k) is not None]
        require_positive("training", self, "epochs", "batch_size", *given)
        require_share("training", self, "warmup_share", "weight_decay")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    model: ModelRecipe = field(default_factory=ModelRecipe)
    prompt: PromptRecipe = field(default_factory=PromptRecipe)
    training: Tuning = field(default_factory=Tuning)


PRESETS: dict[str, Callable[[], Recipe]] = {
    "smoke": lambda: Recipe(
        model=ModelRecipe(lora_rank=4), training=Tuning(max_updates=4, batch_size=4)
    ),
    "full": Recipe,
    "lora": lambda: Recipe(model=ModelRecipe(lora_rank=16)),
}
