"""A corpus as an Arrow file: a row per input record, usable or not."""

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

from memcart.corpus.further import FurtherColumns
from memcart.corpus.readers.reading import Record
from memcart.corpus.settings import CorpusSettings
from memcart.corpus.sources import Source
from memcart.corpus.twins import fingerprint, normalise, simplify
from memcart.errors import require
from memcart.storage.location import Location
from memcart.wording import counted, listed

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
"""Names the rules for twins and halves. A run keeps those that it began with.

In version 1, twins may differ only in normalisation and spacing, and the halves have equally many
groups instead of equally much text.
"""

_GROUP_COLUMNS = {"pair": "pair_fingerprint", "source": "source_fingerprint", "line": "line"}
_OWN_GROUPS = pa.field("group_fingerprint", pa.uint64())
_BATCH_ROWS, _BATCH_CHARACTERS = 50_000, 20_000_000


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
    further: Path | None = None
    """The user's other columns, row for row."""
    warnings: Sequence[str] = ()
    left_out: int = 0
    """Records that a sample, the focus or the demand for shared sources did not keep."""
    background: "Corpus | None" = None
    """The pairs that the models also learn from, but that are not mapped. All are usable."""

    @property
    def schema(self) -> pa.Schema:
        with pa.OSFile(str(self.file)) as opened:
            return pa.ipc.open_file(opened).schema

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Read and not mapped, so that each is let go of."""
        return batches_of(self.file)

    def column(self, name: str) -> NDArray[Any]:
        return np.concatenate([np.array(b[name]) for b in self.batches()] or [np.zeros(0, int)])

    def count_text_bytes(self) -> int:
        """Count the bytes on both sides of the usable pairs, in UTF-8."""
        usable = (batch.filter(batch["set_aside"].is_null()) for batch in self.batches())
        sides = (batch[side] for batch in usable for side in ("source", "target"))
        return sum(pc.sum(pc.binary_length(side), min_count=0).as_py() for side in sides)

    def usable(self) -> NDArray[np.bool_]:
        masks = [np.array(batch["set_aside"].is_null()) for batch in self.batches()]
        return np.concatenate(masks or [np.zeros(0, bool)])


def batches_of(file: Path) -> Iterator[pa.RecordBatch]:
    with pa.OSFile(str(file)) as opened:
        reader = pa.ipc.open_file(opened)
        yield from map(reader.get_batch, range(reader.num_record_batches))


def group_column(schema: pa.Schema, group_by: str) -> str:
    """Name the column on which rows must agree to share a half."""
    if group_by == "source" and _OWN_GROUPS.name in schema.names:
        return str(_OWN_GROUPS.name)
    return _GROUP_COLUMNS.get(group_by, _OWN_GROUPS.name)


def read_corpus(source: Source, settings: CorpusSettings, split_version: int, file: Path) -> Corpus:
    """Stream `source` into the Arrow file `file`."""
    content, reasons, count = hashlib.sha256(), Counter[str](), 0
    further = FurtherColumns(file.with_suffix(".further"), source)
    own_groups = settings.group_by not in _GROUP_COLUMNS
    source_groups = settings.group_by == "source" and split_version > 1
    schema = SCHEMA.append(_OWN_GROUPS) if own_groups or source_groups else SCHEMA
    with pa.ipc.new_file(file, schema) as writer:
        for records in _batched(source.records()):
            rows = [_row(record, settings.max_characters, split_version) for record in records]
            columns: list[Any] = [range(count + 1, count + len(rows) + 1), *zip(*rows, strict=True)]
            if own_groups:
                columns.append(_groups(records, settings.group_by, columns[4]))
                content.update(str(columns[-1]).encode())
            if source_groups:
                columns.append([fingerprint(simplify(normalise(r.source))) for r in records])
            for left, right, _, reason in records:
                content.update(f"{len(left)},{len(right)},{left}{right}{reason or ''}".encode())
            writer.write_batch(pa.record_batch(columns, schema=schema))
            further.add([record.further for record in records])
            reasons.update(filter(None, columns[3]))
            count += len(rows)
    facts = CorpusFacts(content.hexdigest(), count, dict(reasons))
    return Corpus(source, file, facts, further.finish())


def require_group_column(corpus: Corpus, group_by: str) -> None:
    require(
        group_by in _GROUP_COLUMNS or group_by in further_names(corpus),
        f"group_by must be pair, source, line or a further column, not {group_by!r}. "
        f"{corpus.source} has {listed(further_names(corpus), most=20) or 'none'}.",
    )


def further_names(corpus: Corpus) -> list[str]:
    return Location.of(corpus.further).read_table().column_names if corpus.further else []


def _batched(records: Iterator[Record]) -> Iterator[list[Record]]:
    batch, size = [], 0
    for record in records:
        batch.append(record)
        size += len(record.source) + len(record.target)
        if record.further:
            size += sum(20 + length_hint(value) for value in record.further.values())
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
    """A row with no value in `column` stays with its twins."""
    values = (record.further.get(column) for record in records)
    return [
        own if value is None else fingerprint(ascii(value))
        for value, own in zip(values, twins, strict=True)
    ]


def describe_set_aside(set_aside: dict[str, int]) -> str:
    """A parenthesis to end a sentence with, or nothing."""
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in set_aside.items())
    return f" (set aside: {reasons})" if reasons else ""


def require_any(corpus: Corpus) -> None:
    facts, aside = corpus.facts, describe_set_aside(corpus.facts.set_aside)
    require(
        facts.pairs > 0,
        f"{corpus.source}: no usable pair in {counted(facts.rows, 'record')}{aside}.",
    )


def _unusable(source: str, target: str, max_characters: int) -> str | None:
    if _is_blank(source) or _is_blank(target):
        return "empty"
    if max(len(source), len(target)) > max_characters:
        return "too long"
    return None


def _is_blank(text: str) -> bool:
    """Whether nothing in normalised `text` can be seen: a lone zero-width space is no sentence."""
    if text and text[0].isprintable():
        return False
    return not any(character.isprintable() and character != " " for character in text)
