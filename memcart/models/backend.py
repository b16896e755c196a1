"""The protocols that a backend implements, and the types that they use.

A backend works on local folders and Arrow tables and knows nothing of Ray, storage or splits.
`pairs` is always a table whose `source` and `target` columns hold ids from the backend's tokeniser.
`memcart.backend` exports the names that are public.
"""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, runtime_checkable

import pyarrow as pa

from memcart.errors import DivergedError

Precision = Literal["fp32", "bf16", "fp16"]

_MAX_VOCABULARY_PAIRS = 2_000_000
"""The most pairs to learn a vocabulary from. A larger corpus is sampled evenly to bound memory."""

_DIVERGENCE_FACTOR = 2.0
"""The factor by which the final NLL must exceed the first for a model to count as diverged."""


@dataclass(frozen=True)
class Hardware:
    """The resources that the scheduler has granted to one task."""

    gpu: bool = False
    threads: int = 1


@dataclass(frozen=True)
class Device:
    """The device that a backend computes on, given the granted `Hardware`."""

    name: str
    is_gpu: bool
    precisions: tuple[Precision, ...] = ("fp32",)
    """The precisions that the device supports in hardware, with the preferred one first."""

    @property
    def fastest_precision(self) -> Precision:
        return self.precisions[0]


@dataclass(frozen=True)
class Epoch:
    """One point of a loss curve. The losses are means over the epoch, in nats per token."""

    number: int
    updates: int
    loss: float
    nll: float
    learning_rate: float
    tokens: int
    seconds: float
    batch_parts: int = 1
    """The number of parts into which a batch was split to fit in memory."""


@dataclass
class TrainingProgress:
    """The number of updates, the initial NLL, and the current epoch's tokens and seconds."""

    updates: int = 0
    first_nll: float = 0.0
    epoch_tokens: int = 0
    epoch_seconds: float = 0.0

    def check_divergence(self, last_nll: float) -> None:
        """Raise `DivergedError` if the last epoch's NLL is far above the initial NLL.

        The loss of a diverged model can stay finite. A temporary spike is harmless, so only the
        last epoch is checked.
        """
        if last_nll > _DIVERGENCE_FACTOR * self.first_nll:
            raise DivergedError(f"its loss rose from {self.first_nll:.3g} to {last_nll:.3g}")


@dataclass(frozen=True)
class Training:
    """The options and callbacks for training one model, apart from its recipe."""

    seed: int
    precision: Precision = "fp32"
    hardware: Hardware = Hardware()
    stop_after: int | None = None
    """The number of updates after which to stop. It does not change the learning-rate schedule."""
    resume_from: Path | None = None
    """A folder with a saved state of this same training run, from which to resume."""
    offer_state: Callable[[int, Callable[[Path], None]], None] = lambda done, write: None
    """A callback that lets memcart save the training state.

    Call it between updates, with the number of updates so far and a function that writes the whole
    state into a folder. If a backend never calls it, a retry starts from the beginning.
    """
    on_update: Callable[[int, int], None] = lambda done, total: None
    on_epoch: Callable[[Epoch], None] = lambda epoch: None
    warn: Callable[[str], None] = lambda message: None
    """A callback that warns the user of a problem that does not stop the training."""
    offer_checkpoint: Callable[[int, Callable[[Path], None]], None] = lambda epoch, write: None
    """A callback that lets memcart save a checkpoint, which the training signals need.

    Call it after each epoch, with the epoch's number and a function that writes the model in the
    format that `load` reads.
    """
    start_from: Path | None = None
    """A checkpoint whose weights replace the random initial ones, as in adaptive distillation."""


class Language(Protocol):
    """The language of one side of a corpus."""

    @property
    def name(self) -> str:
        """The language's name in English."""

    def among(self, codes: Collection[str], where: str) -> str | None:
        """Return the code for this language among a model's `codes`, or None if there is none.

        If several codes fit equally well, raise an input error that names `where`.
        """


@dataclass(frozen=True)
class Texts:
    """The sentences of both sides of a corpus, as an iterable that can be read repeatedly."""

    corpus: pa.Table
    languages: tuple[Language, Language] | None = None
    """The source and target languages, or None if the pairs are not translations."""

    def __iter__(self) -> Iterator[str]:
        step = -(-len(self.corpus) // _MAX_VOCABULARY_PAIRS)
        for side in "source", "target":
            for batch in self.usable():
                yield from batch[side].to_pylist()[::step]

    def usable(self) -> Iterator[pa.RecordBatch]:
        """Return the pairs that are not set aside, as record batches.

        The batches have the columns `line`, `source` and `target`.
        """
        return (batch.filter(batch["set_aside"].is_null()) for batch in self.corpus.to_batches())


class Tokeniser(Protocol):
    @property
    def size(self) -> int:
        """The number of distinct ids."""

    def encode(self, texts: Sequence[str]) -> pa.Array:
        """Return a list of ids for each text, including the end-of-sentence token."""

    def decode(self, ids: pa.Array) -> list[str]:
        """Return the plain text for each list of ids."""


@runtime_checkable
class LocatingTokeniser(Tokeniser, Protocol):
    """A tokeniser that can also locate each token in its text. Only `--tokens` needs this."""

    def spans(self, texts: Sequence[str]) -> list[list[tuple[int, int]]]:
        """Return the start and end in the text's characters of each id that `encode` gives."""


@runtime_checkable
class TwoSidedTokeniser(Tokeniser, Protocol):
    """A tokeniser with a separate encoding for sources. Its inherited methods are for targets."""

    @property
    def labels(self) -> Sequence[str]:
        """The class labels. If there are any, each target is a label and is encoded as one id."""

    def encode_sources(self, texts: Sequence[str]) -> pa.Array: ...


def source_encoder(tokeniser: Tokeniser) -> Callable[[Sequence[str]], pa.Array]:
    """Return the method of `tokeniser` that encodes source texts."""
    if isinstance(tokeniser, TwoSidedTokeniser):
        return tokeniser.encode_sources
    return tokeniser.encode


def encode_pairs(
    tokeniser: Tokeniser, sources: Sequence[str], targets: Sequence[str]
) -> tuple[pa.Array, pa.Array]:
    """Encode both sides, with the tokeniser's own `encode_pairs` if they affect each other."""
    together = getattr(tokeniser, "encode_pairs", None)
    if together is None:
        return source_encoder(tokeniser)(sources), tokeniser.encode(targets)
    source_ids, target_ids = together(sources, targets)
    return source_ids, target_ids


def labels_of(tokeniser: Tokeniser) -> Sequence[str]:
    """Return the class labels of `tokeniser`, which are empty unless the task is classification."""
    return tokeniser.labels if isinstance(tokeniser, TwoSidedTokeniser) else ()


class Model(Protocol):
    """A loaded model that scores and translates tokenised pairs."""

    def score(self, pairs: pa.Table) -> pa.Array:
        """Return each target token's teacher-forced natural log-probability, as a list per pair."""

    def generate(self, pairs: pa.Table, beam: int = 1) -> pa.Table:
        """Translate the sources into the list columns `ids` and `log_probs`."""


class Backend(Protocol):
    """A trainer that is configured with one recipe.

    `passes`, `score_ceiling` and `device` have default implementations.
    """

    def passes(self, tokens: int) -> float:
        """Estimate how many passes training makes over a training set of `tokens` tokens.

        The result is used to estimate the remaining time.
        """
        return 10

    @property
    def score_ceiling(self) -> float:
        """The likelihood that training aims at for a pair. It is below 1 with label smoothing."""
        return 1

    def device(self, hardware: Hardware) -> Device:
        """Describe the device that the backend would compute on, given `hardware`."""
        return Device("GPU" if hardware.gpu else "CPU", hardware.gpu)

    @abstractmethod
    def learn_tokeniser(self, texts: Texts, folder: Path) -> list[str]:
        """Write a tokeniser into `folder`, and return any messages for the user.

        `texts` is an iterable of strings, which may be read more than once.
        """

    @abstractmethod
    def load_tokeniser(self, folder: Path) -> Tokeniser:
        """Load the tokeniser in `folder` completely, since the folder may be deleted afterwards."""

    @abstractmethod
    def train(self, pairs: pa.Table, tokeniser: Path, training: Training, folder: Path) -> None:
        """Train a model on `pairs` and write it into `folder`, or raise `DivergedError`."""

    @abstractmethod
    def load(self, checkpoint: Path, hardware: Hardware) -> Model:
        """Load the model in `checkpoint` completely, since the folder may be deleted afterwards."""


@runtime_checkable
class Pretrained(Protocol):
    """A backend that fine-tunes a pretrained model."""

    def load_untuned(self, tokeniser: Path, hardware: Hardware) -> Model:
        """Load the pretrained model without any fine-tuning."""


class TokenLimit(NamedTuple):
    """The most tokens that a model accepts, and a function that counts those of some pairs."""

    count_tokens: Callable[[Sequence[str], Sequence[str]], Sequence[int]]
    most: int
    model: str


class LimitedBackend(Protocol):
    """A backend whose models limit the length of a pair, so that `max_characters` need not."""

    def token_limit(
        self, languages: tuple[Language, Language] | None, tokeniser: Path | None
    ) -> TokenLimit:
        """Return the limit, counted by the stored `tokeniser` if the run has one."""
