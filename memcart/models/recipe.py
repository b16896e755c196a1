"""Everything that decides what a transformer learns, and the named presets."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import inf, sqrt
from typing import Literal

from memcart.errors import require


def require_positive(section: str, settings: object, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        require(0 < value < inf, f"{section}.{name} must be above 0, not {value}.")


def require_share(section: str, settings: object, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        require(0 <= value < 1, f"{section}.{name} must be at least 0 and below 1, not {value}.")


@dataclass(frozen=True, kw_only=True)
class VocabularyRecipe:
    """One SentencePiece BPE vocabulary for both languages."""

    size: int
    byte_fallback: bool = True
    """Spell a character that has no piece as UTF-8 bytes, instead of as `<unk>`."""
    character_coverage: float = 1.0
    """The share of the text whose characters each get a piece, commonest first."""
    normalise: bool = field(default=True, repr=False)
    """Apply SentencePiece's stock NFKC rule, which also deletes invisible characters.

    A stored recipe without this setting had it on. It is left out of `repr`, from which the stored
    models of analyses take their names.
    """

    def __post_init__(self) -> None:
        require(8 <= self.size <= 10**7, f"vocabulary.size must be 8 to 10^7, not {self.size}.")
        require(
            0.98 <= self.character_coverage <= 1,
            f"vocabulary.character_coverage must be 0.98 to 1, not {self.character_coverage}.",
        )


@dataclass(frozen=True, kw_only=True)
class ModelRecipe:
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
    epochs: int
    max_updates: int | None = None
    batch_tokens: int
    """The bound on a batch's sentences times its longest side."""
    batches_per_update: int = 1
    optimiser: Literal["adam", "muon"]
    """Muon trains the layers' matrices and leaves embeddings, biases and norms to Adam."""
    learning_rate: float
    """Adam's peak rate."""
    muon_learning_rate: float = 0.02
    muon_momentum: float = 0.95
    muon_steps: int = 5
    """Of Newton-Schulz, in each update."""
    schedule: Literal["inverse_sqrt", "linear"]
    """How the rate falls after the warm-up."""
    warmup_updates: int
    initial_learning_rate: float = 0.0
    final_rate_share: float = 0.0
    """Where the linear schedule ends, as a share of the peak."""
    averaged_share: float = 0.0
    """The model is the mean of the weights after each of this last share of the updates."""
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
        """About how often training goes through a set of `tokens`."""
        per_update = self.batch_tokens * self.batches_per_update
        return min(self.epochs, (self.max_updates or inf) * per_update / tokens)


def rate_share(recipe: TrainingRecipe, done: int, total: int) -> float:
    """Return the share of the peak learning rate to use after `done` of `total` updates."""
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
    vocabulary: VocabularyRecipe
    model: ModelRecipe
    training: TrainingRecipe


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
    """For a few thousand pairs: minutes on a laptop.

    Averaging the weights at a high rate lifts GS as dropout would, but without slowing TM's rise.
    Larger batches would be cheaper, but their CM is further from `fairseq-baseline`'s.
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
    """Seconds: it shows that a set-up works, and its map means little."""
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
    """For ten thousand pairs and more."""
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
    """The transformer-base of Dankers, Titov and Hupkes (2023), trained as they trained it."""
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
    """A small stock fairseq transformer, as the yardstick for cost and agreement."""
    return Recipe(
        vocabulary=VocabularyRecipe(size=1501, byte_fallback=False),  # 1,500 and the pad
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
