"""A corpus as an Arrow file: a row per input record, usable or not."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from memcart.corpus.sources import Source
from memcart.corpus.twins import fingerprint, normalise
from memcart.errors import require
from memcart.wording import counted

SCHEMA = pa.schema(
    {
        "line": pa.int64(),
        "source": pa.large_string(),
        "target": pa.large_string(),
        "set_aside": pa.large_string(),
        "pair_fingerprint": pa.uint64(),
        "source_fingerprint": pa.uint64(),
    }
)
FEWEST_GROUPS = 20
"""With fewer, a half is too small to call a training set."""

_BATCH_ROWS = 50_000


@dataclass(frozen=True)
class CorpusFacts:
    sha256: str
    """Of the records, so that format, compression and file names do not count."""
    rows: int
    set_aside: dict[str, int]

    @property
    def pairs(self) -> int:
        return self.rows - sum(self.set_aside.values())


@dataclass(frozen=True)
class Corpus:
    """What reading found. The text itself stays in `file`."""

    source: Source
    file: Path
    facts: CorpusFacts


def read_corpus(source: Source, max_characters: int, file: Path) -> Corpus:
    """Stream `source` into the Arrow file `file`."""
    content = hashlib.sha256()
    reasons: Counter[str] = Counter()

    def rows() -> Iterator[tuple[object, ...]]:
        for line, (left, right) in enumerate(source.records(), 1):
            content.update(f"{len(left)},{len(right)},{left}{right}".encode())
            sides = normalise(left), normalise(right)
            if reason := _unusable(*sides, max_characters):
                reasons[reason] += 1
            yield line, left, right, reason, fingerprint(*sides), fingerprint(sides[0])

    count, remaining = 0, rows()
    with pa.ipc.new_file(file, SCHEMA) as writer:
        while batch := list(islice(remaining, _BATCH_ROWS)):
            writer.write_batch(pa.record_batch(list(zip(*batch, strict=True)), schema=SCHEMA))
            count += len(batch)
    return Corpus(source, file, CorpusFacts(content.hexdigest(), count, dict(reasons)))


def describe_set_aside(set_aside: dict[str, int]) -> str:
    """A parenthesis to end a sentence with, or nothing."""
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in set_aside.items())
    return f" (set aside: {reasons})" if reasons else ""


def require_enough(corpus: Corpus, group_column: str) -> None:
    """Refuse a corpus with too few groups, by `group_column`, to split into halves."""
    facts, aside = corpus.facts, describe_set_aside(corpus.facts.set_aside)
    require(
        facts.pairs > 0,
        f"{corpus.source}: no usable pair in {counted(facts.rows, 'record')}{aside}.",
    )
    table = pa.ipc.open_file(pa.memory_map(str(corpus.file))).read_all()
    groups = len(np.unique(table[group_column].filter(table["set_aside"].is_null())))
    require(
        groups >= FEWEST_GROUPS,
        f"{corpus.source}: too few pairs. A map needs at least {FEWEST_GROUPS} distinct ones, "
        f"and there {'is' if groups == 1 else 'are'} {groups} in "
        f"{counted(facts.pairs, 'usable pair')}{aside}.",
    )


def _unusable(source: str, target: str, max_characters: int) -> str | None:
    if _is_blank(source) or _is_blank(target):
        return "empty"
    if max(len(source), len(target)) > max_characters:
        return "too long"
    return None


def _is_blank(text: str) -> bool:
    """Whether nothing in `text` can be seen: a lone zero-width space is no sentence."""
    return not any(character.isprintable() and character != " " for character in text)
