"""Recipes (the settings that decide what a transformer learns) and their named presets."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import inf, sqrt
from typing import Literal

from memcart.errors import require


def require_positive(section: str, settings: object, *names: str) -> None:
    """Raise an input error unless each named setting is finite and above 0."""
    for name in names:
        value = getattr(settings, name)
        require(0 < value < inf, f"{section}.{name} must be above 0, not {value}.")


def require_share(section: str, settings: object, *names: str) -> None:
    """Raise an input error unless each named setting is at least 0 and below 1."""
    for name in names:
        value = getattr(settings, name)
        require(0 <= value < 1, f"{section}.{name} must be at least 0 and below 1, not {value}.")


@dataclass(frozen=True, kw_only=True)
class VocabularyRecipe:
    """The settings of the SentencePiece BPE vocabulary that both languages share."""

    size: int
    byte_fallback: bool = True
    """Whether a character that has no piece is encoded as UTF-8 bytes instead of as `<unk>`."""
    character_coverage: float = 1.0
    """The fraction of the text whose characters each get a piece, most frequent first."""
    normalise: bool = field(default=True, repr=False)
    """Whether to apply SentencePiece's default NFKC rule, which also deletes invisible characters.

    It was on in stored recipes that lack this setting. It is left out of `repr` because the stored
    models of analyses are named after the recipe's `repr`.
    """

    def __post_init__(self) -> None:
        require(
            8 <= self.size <= 10**7, f"vocabulary.size must be from 8 to 10^7, not {self.size}."
        )
        require(
            0.98 <= self.character_coverage <= 1,
            f"vocabulary.character_coverage must be from 0.98 to 1, not {self.character_coverage}.",
        )


@dataclass(frozen=True, kw_only=True)
class ModelRecipe:
    """The architecture of an encoder-decoder transformer."""

    encoder_layers: int
    decoder_layers: int
    width: int
    feed_forward: int
    heads: int
    norm: Literal["post", "pre"]
    dropout: float

    def __post_init__(self) -> None:
        require_positive(
            "model", self, "encoder_layers", "decoder_layers", "width", "feed_forward", "heads"
        )
        require_share("model", self, "dropout")
        require(
            self.width >= 4 and self.width % 2 == 0 and self.width % self.heads == 0,
            f"model.width ({self.width}) must be even, at least 4, "
            f"and a multiple of model.heads ({self.heads}).",
        )


@dataclass(frozen=True, kw_only=True)
class TrainingRecipe:
    """The settings for the length of training, the batches, the optimiser and its schedule."""

    epochs: int
    max_updates: int | None = None
    batch_tokens: int
    """The limit on a batch's number of sentences times the length of its longest sentence."""
    batches_per_update: int = 1
    optimiser: Literal["adam", "muon"]
    """The optimiser. With Muon, Adam still trains the embeddings, biases and norms.

    Muon trains only the layers' matrices.
    """
    learning_rate: float
    """Adam's peak learning rate."""
    muon_learning_rate: float = 0.02
    muon_momentum: float = 0.95
    muon_steps: int = 5
    """The number of Newton-Schulz iterations in each update."""
    schedule: Literal["inverse_sqrt", "linear"]
    """How the learning rate decays after the warm-up."""
    warmup_updates: int
    initial_learning_rate: float = 0.0
    final_rate_share: float = 0.0
    """The learning rate at the end of the linear schedule, as a fraction of the peak."""
    averaged_share: float = 0.0
    """The final fraction of the updates over which the weights are averaged to give the model."""
    weight_decay: float = 0.0
    label_smoothing: float = 0.1

    def __post_init__(self) -> None:
        require_positive("training", self, "epochs", "batch_tokens", "batches_per_update")
        require_positive("training", self, "learning_rate", "muon_learning_rate", "warmup_updates")
        require_share("training", self, "initial_learning_rate", "weight_decay", "label_smoothing")
        require_positive("training", self, "muon_steps")
        require_share("training", self, "muon_momentum", "final_rate_share", "averaged_share")
        if self.max_updates is not None:
            require_positive("training", self, "max_updates")

    def passes(self, tokens: int) -> float:
        """Estimate how many passes training makes over a training set of `tokens` tokens."""
        per_update = self.batch_tokens * self.batches_per_update
        return min(self.epochs, (self.max_updates or inf) * per_update / tokens)


def rate_share(recipe: TrainingRecipe, done: int, total: int) -> float:
    """Return the fraction of the peak learning rate to use after `done` of `total` updates."""
    warmup = recipe.warmup_updates
    if done < warmup:
        first = recipe.initial_learning_rate / recipe.learning_rate
        return first + (1 - first) * done / warmup
    if recipe.schedule == "inverse_sqrt":
        return sqrt(warmup / done)
    last = recipe.final_rate_share
    return last + (1 - last) * (total - done) / (total - warmup)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """All settings of a model that is trained from scratch."""

    vocabulary: VocabularyRecipe
    model: ModelRecipe
    training: TrainingRecipe


_GPU_SHARES = {2e6: 1 / 8, 8e6: 1 / 4, 20e6: 1 / 2}
"""The share of a GPU for a model with up to this many weights."""


def choose_gpu_share(recipe: Recipe) -> float:
    """Return the share of a GPU for one model. A small model cannot keep a whole GPU busy.

    A batch counts as much as the weights that would take the same memory, so that a small model
    with very large batches still gets enough.
    """
    model, tokens = recipe.model, recipe.training.batch_tokens
    attentions = model.encoder_layers + 2 * model.decoder_layers
    layers = model.encoder_layers + model.decoder_layers
    weights = model.width * (
        recipe.vocabulary.size + 4 * attentions * model.width + 2 * layers * model.feed_forward
    )
    size = max(weights, tokens * layers * model.width / 2)
    return next((share for most, share in _GPU_SHARES.items() if size <= most), 1.0)


def _transformer(layers: int, width: int, heads: int, dropout: float) -> ModelRecipe:
    return ModelRecipe(
        encoder_layers=layers,
        decoder_layers=layers,
        width=width,
        feed_forward=4 * width,
        heads=heads,
        norm="pre",
        dropout=dropout,
    )


def tiny() -> Recipe:
    """Return the preset for a few thousand pairs, which takes minutes on a laptop.

    Averaging the weights at a high learning rate raises GS as dropout would, but does not slow the
    rise of TM. Larger batches would be cheaper, but their CM is further from that of
    `fairseq-baseline`.
    """
    model = _transformer(layers=2, width=64, heads=2, dropout=0.0)
    return Recipe(
        vocabulary=VocabularyRecipe(size=1792, normalise=False),
        model=replace(model, encoder_layers=1, feed_forward=128),
        training=TrainingRecipe(
            epochs=12,
            batch_tokens=1024,
            optimiser="muon",
            learning_rate=0.015,
            muon_learning_rate=0.03,
            muon_momentum=0.9,
            muon_steps=3,
            schedule="linear",
            warmup_updates=10,
            final_rate_share=0.7,
            averaged_share=0.3,
            weight_decay=0.15,
        ),
    )


def smoke() -> Recipe:
    """Return the preset that checks a set-up in seconds. Its map has little meaning."""
    return Recipe(
        vocabulary=VocabularyRecipe(size=1024, character_coverage=0.9995, normalise=False),
        model=_transformer(layers=1, width=32, heads=2, dropout=0.0),
        training=TrainingRecipe(
            epochs=10,
            max_updates=100,
            batch_tokens=1024,
            optimiser="muon",
            learning_rate=1e-2,
            schedule="linear",
            warmup_updates=5,
            weight_decay=0.1,
        ),
    )


def small() -> Recipe:
    """Return the preset for ten thousand pairs or more."""
    return Recipe(
        vocabulary=VocabularyRecipe(size=4096, normalise=False),
        model=replace(_transformer(layers=2, width=128, heads=4, dropout=0.0), feed_forward=256),
        training=replace(
            tiny().training,
            epochs=10,
            batch_tokens=4096,
            learning_rate=0.01,
            warmup_updates=30,
            weight_decay=0.1,
        ),
    )


def paper() -> Recipe:
    """Return the transformer-base of Dankers, Titov and Hupkes (2023), with their training."""
    return Recipe(
        vocabulary=VocabularyRecipe(size=64_000, normalise=False),
        model=replace(_transformer(layers=6, width=512, heads=8, dropout=0.3), norm="post"),
        training=TrainingRecipe(
            epochs=100,
            max_updates=200_000,
            batch_tokens=10_000,
            batches_per_update=2,
            optimiser="adam",
            learning_rate=5e-4,
            schedule="inverse_sqrt",
            warmup_updates=4000,
            initial_learning_rate=1e-7,
            weight_decay=1e-4,
        ),
    )


def fairseq_baseline() -> Recipe:
    """Return a small standard fairseq transformer, the baseline for cost and agreement."""
    return Recipe(
        vocabulary=VocabularyRecipe(size=1501, byte_fallback=False),  # 1,500 plus padding
        model=replace(_transformer(layers=2, width=128, heads=4, dropout=0.1), norm="post"),
        training=TrainingRecipe(
            epochs=20,
            batch_tokens=1024,
            optimiser="adam",
            learning_rate=2e-3,
            schedule="inverse_sqrt",
            warmup_updates=200,
        ),
    )


PRESETS: dict[str, Callable[[], Recipe]] = {
    "smoke": smoke,
    "tiny": tiny,
    "small": small,
    "paper": paper,
    "fairseq-baseline": fairseq_baseline,
}
