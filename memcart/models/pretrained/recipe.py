"""Recipes (the settings that decide what a fine-tuned model learns) and their named presets."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import ceil, inf
from typing import Literal, NamedTuple

from memcart.errors import require
from memcart.formatting import TEMPLATE_FIELD, pluralise
from memcart.models.recipe import require_positive, require_share

SLOT = "{source}"
"""The placeholder for the source text in a prompt template."""

_FEWEST_UPDATES, _SMALLEST_BATCH, _MOST_EPOCHS = 150, 4, 10


class TemplateParts(NamedTuple):
    """A prompt template, cut before its first field and after its last."""

    before: str
    fields: str
    """The part that differs between records. Unless it is `SLOT`, the corpus reader fills it."""
    after: str


def split_template(template: str) -> TemplateParts:
    """Cut a template into its parts, and refuse one that has no field."""
    fields = [found for found in TEMPLATE_FIELD.finditer(template) if found[2]]
    require(
        bool(fields),
        f"prompt.template must contain {SLOT} or a {{column}}, but it is {template!r}.",
    )
    start, end = fields[0].start(), fields[-1].end()
    before, after = (TEMPLATE_FIELD.sub(r"\1", text) for text in (template[:start], template[end:]))
    return TemplateParts(before, template[start:end], after)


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
    """The prompt, with `{source}` or names of columns. The default suits the model."""
    chat: bool = True
    """Whether the prompt becomes the user's turn of the model's chat template, if it has one."""

    def __post_init__(self) -> None:
        if self.template is not None:
            split_template(self.template)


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


def fit_to_corpus(recipe: Recipe, pairs: int) -> Recipe:
    """Adapt a preset to a corpus of `pairs` pairs, so that a model makes enough updates.

    After only a few dozen updates, a model has learnt the format of its task but hardly any single
    pair. Smaller batches come first, because they cost less time than further epochs do.
    """
    training, half = recipe.training, ceil(pairs / 2)
    if training.max_updates:
        return recipe
    largest = max(_SMALLEST_BATCH, training.epochs * half // _FEWEST_UPDATES)
    batch_size = min(training.batch_size, largest)
    needed = ceil(_FEWEST_UPDATES / ceil(half / batch_size))
    epochs = max(training.epochs, min(needed, _MOST_EPOCHS))
    return replace(recipe, training=replace(training, batch_size=batch_size, epochs=epochs))


def describe_tuning(training: Tuning, pairs: int) -> str:
    """Describe in a sentence how long a model trains on half of a corpus of `pairs` pairs."""
    per_epoch = ceil(pairs / 2 / training.batch_size)
    updates = int(min(training.epochs * per_epoch, training.max_updates or inf))
    return (
        f"Each model makes about {pluralise(updates, 'update')}, in "
        f"{pluralise(ceil(updates / per_epoch), 'epoch')} with batches of "
        f"{pluralise(training.batch_size, 'pair')}."
    )
