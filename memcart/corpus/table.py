"""Storage of a corpus as an Arrow file with one row per input record, usable or not."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import length_hint
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from memcart.corpus.extra_columns import ExtraColumns
from memcart.corpus.readers.reading import Record
from memcart.corpus.settings import CorpusSettings
from memcart.corpus.sources import Source
from memcart.corpus.twins import fingerprint, normalise, simplify
from memcart.errors import require
from memcart.formatting import join_some, pluralise
from memcart.storage.location import Location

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
SPLIT_VERSION = 2
"""The version of the rules for twins and halves. A run keeps the version that it began with.

In version 1, twins may differ only in normalisation and spacing, and the halves have equally many
groups instead of equally much text.
"""

_GROUP_COLUMNS = {"pair": "pair_fingerprint", "source": "source_fingerprint", "line": "line"}
_OWN_GROUPS = pa.field("group_fingerprint", pa.uint64())
_BATCH_ROWS, _BATCH_CHARACTERS = 50_000, 20_000_000


@dataclass(frozen=True)
class CorpusFacts:
    """The hash of a corpus, its number of rows, and how many were set aside for each reason."""

    sha256: str
    """The hash of the records, which ignores format, compression and file names."""
    rows: int
    set_aside: dict[str, int]

    @property
    def pairs(self) -> int:
        """Return the number of usable pairs."""
        return self.rows - sum(self.set_aside.values())


@dataclass(frozen=True)
class Corpus:
    """A corpus that has been read. Its text stays on disk, in `file`."""

    source: Source
    file: Path
    facts: CorpusFacts
    extra_columns: Path | None = None
    """The Arrow file of the user's extra columns, with the same rows as `file`."""
    warnings: Sequence[str] = ()
    left_out: int = 0
    """The number of records that --sample, --focus or --multi-way did not keep."""
    background: "Corpus | None" = None
    """The pairs that the models also learn from, but that are not mapped. All are usable."""

    @property
    def schema(self) -> pa.Schema:
        with pa.OSFile(str(self.file)) as opened:
            return pa.ipc.open_file(opened).schema

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Yield the record batches. They are read, not memory-mapped, so each can be freed."""
        return batches_of(self.file)

    def column(self, name: str) -> NDArray[Any]:
        return np.concatenate([np.array(b[name]) for b in self.batches()] or [np.zeros(0, int)])

    def count_text_bytes(self) -> int:
        """Count the bytes on both sides of the usable pairs, in UTF-8."""
        usable = (batch.filter(batch["set_aside"].is_null()) for batch in self.batches())
        sides = (batch[side] for batch in usable for side in ("source", "target"))
        return sum(pc.sum(pc.binary_length(side), min_count=0).as_py() for side in sides)

    def usable(self) -> NDArray[np.bool_]:
        """Return a mask of the rows that are not set aside."""
        masks = [np.array(batch["set_aside"].is_null()) for batch in self.batches()]
        return np.concatenate(masks or [np.zeros(0, bool)])


def batches_of(file: Path) -> Iterator[pa.RecordBatch]:
    with pa.OSFile(str(file)) as opened:
        reader = pa.ipc.open_file(opened)
        yield from map(reader.get_batch, range(reader.num_record_batches))


def group_column(schema: pa.Schema, group_by: str) -> str:
    """Return the name of the column whose equal values keep rows in the same half."""
    if group_by == "source" and _OWN_GROUPS.name in schema.names:
        return str(_OWN_GROUPS.name)
    return _GROUP_COLUMNS.get(group_by, _OWN_GROUPS.name)


def read_corpus(source: Source, settings: CorpusSettings, split_version: int, file: Path) -> Corpus:
    """Stream `source` into the Arrow file `file`."""
    content, reasons, count = hashlib.sha256(), Counter[str](), 0
    extra_columns = ExtraColumns(file.with_suffix(".further"), source)
    column_groups = settings.group_by not in _GROUP_COLUMNS
    source_groups = settings.group_by == "source" and split_version > 1
    schema = SCHEMA.append(_OWN_GROUPS) if column_groups or source_groups else SCHEMA
    with pa.ipc.new_file(file, schema) as writer:
        for records in _batched(source.records()):
            rows = [_row(record, settings.max_characters, split_version) for record in records]
            columns: list[Any] = [range(count + 1, count + len(rows) + 1), *zip(*rows, strict=True)]
            if column_groups:
                columns.append(_groups(records, settings.group_by, columns[4]))
                content.update(str(columns[-1]).encode())
            if source_groups:
                columns.append([fingerprint(simplify(normalise(r.source))) for r in records])
            for left, right, _, reason in records:
                content.update(f"{len(left)},{len(right)},{left}{right}{reason or ''}".encode())
            writer.write_batch(pa.record_batch(columns, schema=schema))
            extra_columns.add([record.extra_columns for record in records])
            reasons.update(filter(None, columns[3]))
            count += len(rows)
    facts = CorpusFacts(content.hexdigest(), count, dict(reasons))
    return Corpus(source, file, facts, extra_columns.finish())


def require_group_column(corpus: Corpus, group_by: str) -> None:
    """Refuse a `group_by` that is neither built in nor one of the corpus's extra columns."""
    require(
        group_by in _GROUP_COLUMNS or group_by in further_names(corpus),
        f"group_by must be pair, source, line or a further column, not {group_by!r}. "
        f"{corpus.source} has {join_some(further_names(corpus), most=20) or 'none'}.",
    )


def further_names(corpus: Corpus) -> list[str]:
    """Return the names of the corpus's extra columns."""
    return (
        Location.of(corpus.extra_columns).read_table().column_names if corpus.extra_columns else []
    )


def _batched(records: Iterator[Record]) -> Iterator[list[Record]]:
    batch, size = [], 0
    for record in records:
        batch.append(record)
        size += len(record.source) + len(record.target)
        if record.extra_columns:
            size += sum(20 + length_hint(value) for value in record.extra_columns.values())
        if len(batch) == _BATCH_ROWS or size > _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _row(
    record: Record, max_characters: int, split_version: int
) -> tuple[str, str, str | None, int, int]:
    left, right = normalise(record.source), normalise(record.target)
    reason = record.set_aside or _unusable(left, right, max_characters)
    twin_key = (left, right) if split_version == 1 else (simplify(left), simplify(right))
    return record.source, record.target, reason, fingerprint(*twin_key), fingerprint(left)


def _groups(records: list[Record], column: str, twins: Sequence[int]) -> list[int]:
    """Return each record's group key. A record with no value in `column` stays with its twins."""
    values = (record.extra_columns.get(column) for record in records)
    return [
        twin_key if value is None else fingerprint(ascii(value))
        for value, twin_key in zip(values, twins, strict=True)
    ]


def describe_set_aside(set_aside: dict[str, int]) -> str:
    """Describe the set-aside rows in parentheses, to end a sentence, or return an empty string."""
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in set_aside.items())
    return f" (set aside: {reasons})" if reasons else ""


def require_any(corpus: Corpus) -> None:
    """Refuse a corpus that has no usable pair."""
    facts, aside = corpus.facts, describe_set_aside(corpus.facts.set_aside)
    require(
        facts.pairs > 0,
        f"{corpus.source}: no usable pair in {pluralise(facts.rows, 'record')}{aside}.",
    )


def _unusable(source: str, target: str, max_characters: int) -> str | None:
    """Return the reason to set a pair aside, or None if it is usable."""
    if _is_blank(source) or _is_blank(target):
        return "empty"
    if max(len(source), len(target)) > max_characters:
        return "too long"
    return None


def _is_blank(text: str) -> bool:
    """Tell whether normalised text has no visible character, as with a lone zero-width space."""
    if text and text[0].isprintable():
        return False
    return not any(character.isprintable() and character != " " for character in text)
