"""What the rest of memcart asks of a backend.

A backend works on local folders and Arrow tables and knows nothing of Ray, storage or splits.
`pairs` is always a table whose `source` and `target` columns hold its own tokeniser's ids.
`memcart.backend` names those that are public.
"""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol, runtime_checkable

import pyarrow as pa

Precision = Literal["fp32", "bf16", "fp16"]

_MOST_VOCABULARY_PAIRS = 2_000_000
"""Beyond this many pairs, an even sample of them decides the vocabulary, to bound memory."""


@dataclass(frozen=True)
class Hardware:
    """What the scheduler has granted to one task."""

    gpu: bool = False
    threads: int = 1


@dataclass(frozen=True)
class Device:
    """What a backend makes of that grant."""

    name: str
    is_gpu: bool
    precisions: tuple[Precision, ...] = ("fp32",)
    """Those that it has in silicon, the best first."""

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
    """Into how many parts a batch was split to fit the memory."""


@dataclass(frozen=True)
class Training:
    """How to train one model, beyond what the recipe says."""

    seed: int
    precision: Precision = "fp32"
    hardware: Hardware = Hardware()
    stop_after: int | None = None
    """End after this many updates, without changing the learning-rate schedule."""
    resume_from: Path | None = None
    """A folder with a saved state of this very training, to go on from."""
    offer_state: Callable[[int, Callable[[Path], None]], None] = lambda done, write: None
    """Call this between updates, with their number so far and a function that writes the whole
    state into a folder. A backend that never does is retried from its start."""
    on_update: Callable[[int, int], None] = lambda done, total: None
    on_epoch: Callable[[Epoch], None] = lambda epoch: None
    warn: Callable[[str], None] = lambda message: None
    """Tell the user of something that does not stop the training."""
    offer_checkpoint: Callable[[int, Callable[[Path], None]], None] = lambda epoch, write: None
    """Call this after each epoch, with its number and a function that writes the model as `load`
    reads it. The training signals need it."""
    start_from: Path | None = None
    """A checkpoint whose weights take the place of random ones, for adaptive distillation."""


class Language(Protocol):
    @property
    def name(self) -> str:
        """In English."""

    def among(self, codes: Collection[str], where: str) -> str | None:
        """Its own, of a model's language codes."""


@dataclass(frozen=True)
class Texts:
    """The sentences of both sides, to iterate over as often as need be."""

    corpus: pa.Table
    languages: tuple[Language, Language] | None = None
    """None for pairs that are no translations."""

    def __iter__(self) -> Iterator[str]:
        step = -(-len(self.corpus) // _MOST_VOCABULARY_PAIRS)
        for side in "source", "target":
            for batch in self.usable():
                yield from batch[side].to_pylist()[::step]

    def usable(self) -> Iterator[pa.RecordBatch]:
        """With `line`, `source` and `target`."""
        return (batch.filter(batch["set_aside"].is_null()) for batch in self.corpus.to_batches())


class Tokeniser(Protocol):
    @property
    def size(self) -> int:
        """The number of distinct ids."""

    def encode(self, texts: Sequence[str]) -> pa.Array:
        """A list of ids per text, the end-of-sentence token included."""

    def decode(self, ids: pa.Array) -> list[str]:
        """Plain text per list of ids."""


@runtime_checkable
class LocatingTokeniser(Tokeniser, Protocol):
    """Only `--tokens` asks for this much."""

    def spans(self, texts: Sequence[str]) -> list[list[tuple[int, int]]]:
        """For each id of `encode`, the slice of its text's characters that it stands for."""


@runtime_checkable
class TwoSidedTokeniser(Tokeniser, Protocol):
    """Its other methods are for targets."""

    @property
    def labels(self) -> Sequence[str]:
        """If it has any, a target is one of them and has one id."""

    def encode_sources(self, texts: Sequence[str]) -> pa.Array: ...


def source_encoder(tokeniser: Tokeniser) -> Callable[[Sequence[str]], pa.Array]:
    if isinstance(tokeniser, TwoSidedTokeniser):
        return tokeniser.encode_sources
    return tokeniser.encode


def labels_of(tokeniser: Tokeniser) -> Sequence[str]:
    return tokeniser.labels if isinstance(tokeniser, TwoSidedTokeniser) else ()


class Model(Protocol):
    def score(self, pairs: pa.Table) -> pa.Array:
        """The teacher-forced natural log-probability of each target token, a list per pair."""

    def generate(self, pairs: pa.Table, beam: int = 1) -> pa.Table:
        """Translate the sources into the list columns `ids` and `log_probs`."""


class Backend(Protocol):
    """One recipe of one trainer. Its first three members have defaults."""

    def passes(self, tokens: int) -> float:
        """About how often training goes through a set of `tokens`, to estimate the time left."""
        return 10

    @property
    def score_ceiling(self) -> float:
        """The likelihood that training pulls a pair towards: below 1 with label smoothing."""
        return 1

    def device(self, hardware: Hardware) -> Device:
        return Device("GPU" if hardware.gpu else "CPU", hardware.gpu)

    @abstractmethod
    def learn_tokeniser(self, texts: Texts, folder: Path) -> list[str]:
        """Write a tokeniser into `folder`, and return whatever the user should be told.

        `texts` is an iterable of strings, which may be read more than once.
        """

    @abstractmethod
    def load_tokeniser(self, folder: Path) -> Tokeniser:
        """Read all that is needed now: the folder may be gone afterwards."""

    @abstractmethod
    def train(self, pairs: pa.Table, tokeniser: Path, training: Training, folder: Path) -> None:
        """Write a checkpoint into `folder`, or raise `DivergedError`."""

    @abstractmethod
    def load(self, checkpoint: Path, hardware: Hardware) -> Model:
        """Read all that is needed now: the folder may be gone afterwards."""


@runtime_checkable
class Pretrained(Protocol):
    """A backend whose models know something before they are trained."""

    def load_untuned(self, tokeniser: Path, hardware: Hardware) -> Model: ...
