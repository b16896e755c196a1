"""The models of an ensemble, and their state as read from the run folder."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

from memcart.hashing import digest, model_seed
from memcart.jobs.model_folder import ModelFolder, ModelRecord
from memcart.modelling.dataset import Selection
from memcart.modelling.scoring import Measure
from memcart.results.run_folder import MapFolder
from memcart.storage.location import Bundle, Location

_REQUESTS_AT_ONCE = 16
_ROUNDS_PER_TWO_BASES = 10


def base_of_round(round_: int) -> int:
    """Return the number of a round's base model. Each two bases alternate for ten rounds."""
    return 2 * (round_ // _ROUNDS_PER_TWO_BASES) + round_ % 2


class Shard(NamedTuple):
    """One score file of a model, with the measure and the rows that it covers."""

    measure: Measure
    rows: range
    file: Location


@dataclass(eq=False)
class Member:
    """One model of an ensemble, with its training record and its unscored shards."""

    pair: MapFolder
    number: int
    measures: Sequence[Measure]
    record: ModelRecord | None = None
    error: str | None = None
    """The error with which a command gave up on it.

    Unlike divergence, the next command retries it.
    """
    unscored: list[Shard] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.pair.langs} model {self.number}"

    @property
    def folder(self) -> ModelFolder:
        return self.pair.model(self.number)

    @property
    def seed(self) -> int:
        return model_seed(self.pair.design.seed, self.number)

    @property
    def halves(self) -> tuple[Selection, Selection]:
        """The rows that the model trains on, and the rows that are held out from it."""
        split, half = self.pair.split(self.number // 2), self.number % 2
        return Selection(split, "half", half), Selection(split, "half", 1 - half)

    @property
    def training_pairs(self) -> float:
        """The approximate number of pairs that the model trains on."""
        design, langs = self.pair.design, self.pair.langs
        return design.corpora[langs].pairs / 2 + self.background_pairs

    @property
    def background_pairs(self) -> float:
        """The approximate number of background pairs that the model trains on."""
        design, langs = self.pair.design, self.pair.langs
        if self.pair.has_bases:
            return design.continuations[langs].replayed_pairs
        return design.backgrounds[langs].pairs / 2 if langs in design.backgrounds else 0

    @property
    def checkpoint(self) -> Bundle | None:
        """The model's checkpoint, or None if it is not trained yet or has diverged."""
        return self.record.checkpoint if self.record and not self.diverged else None

    @property
    def diverged(self) -> str | None:
        return self.record.diverged if self.record else None

    @property
    def failure(self) -> str | None:
        if self.diverged:
            return f"diverged: {self.diverged}"
        return f"failed: {self.error}" if self.error else None

    @property
    def is_mappable(self) -> bool:
        """Whether all likelihood scores exist.

        If another measure is missing, only that is dropped.
        """
        return bool(self.checkpoint) and all(s.measure != "likelihood" for s in self.unscored)

    @property
    def is_done(self) -> bool:
        return bool(self.checkpoint) and not self.unscored

    def has_checkpoint(self, checks_content: bool = True) -> bool:
        """Return whether the checkpoint's files still exist and are undamaged."""
        files = self.checkpoint
        return files is not None and files.is_whole(self.folder.location, checks_content)

    def shards(self) -> list[Shard]:
        return [
            Shard(measure, rows, file)
            for measure in self.measures
            if self.checkpoint
            for rows, file in zip(
                self.pair.shards,
                self.pair.scores(self.number, self.checkpoint, measure),
                strict=True,
            )
        ]

    def read(self, checks_content: bool = True) -> None:
        """Load the model's record, unscored shards and error from the run folder."""
        self.record = self.folder.result() or self.folder.progress()
        self.unscored = [s for s in self.shards() if not s.file.holds_table(checks_content)]
        self.error = None if self.is_done else self.folder.error()


class BaseMember(Member):
    """A base model, which trains on half of the background and which other models continue from."""

    def __str__(self) -> str:
        return f"{self.pair.langs} base model {self.number}"

    @property
    def folder(self) -> ModelFolder:
        return self.pair.base(self.number)

    @property
    def seed(self) -> int:
        return int(digest("base", self.pair.design.seed, self.number), 16) % 2**31

    @property
    def training_pairs(self) -> float:
        return self.background_pairs

    @property
    def background_pairs(self) -> float:
        return self.pair.design.backgrounds[self.pair.langs].pairs / 2


def load_bases(members: Iterable[Member]) -> list[BaseMember]:
    """Read the state of the base models that these members continue from."""
    pairs = {
        (base_of_round(m.number // 2), m.pair.langs): m.pair for m in members if m.pair.has_bases
    }
    bases = [BaseMember(pairs[key], key[0], ()) for key in sorted(pairs)]
    for base in bases:
        base.read()
    return bases


def load_members(
    pairs: Sequence[MapFolder],
    models: Mapping[str, int],
    measures: Sequence[Measure],
    checks_content: bool = True,
) -> list[Member]:
    """Read the state of the models.

    With `checks_content`, this reads every score shard.

    The models are ordered by round and then by language pair, so that an interrupted run can still
    make a map for each language pair.
    """
    members = [
        Member(pair, number, measures)
        for first in range(0, max(models.values(), default=0), 2)
        for pair in pairs
        if first < models[pair.langs]
        for number in (first, first + 1)
    ]
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
        list(threads.map(lambda member: member.read(checks_content), members))
    return members


def whole_rounds(members: Sequence[Member]) -> dict[int, Bundle]:
    """Return the checkpoints, by model number, of the rounds in which both models can be mapped.

    All `members` must belong to one language pair.
    """
    broken = {member.number // 2 for member in members if not member.is_mappable}
    return {m.number: m.checkpoint for m in members if m.checkpoint and m.number // 2 not in broken}
