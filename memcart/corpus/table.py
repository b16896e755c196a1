"""Storage of a corpus as Arrow files with one row per input record, usable or not.

Each row has a fingerprint that it shares with its twins, which are pairs with the same text.
Differences in Unicode normalisation, spacing, case, punctuation and invisible characters do not
count, except within a number. A model that trains on one twin has in effect seen the others.
"""

from __future__ import annotations

import hashlib
import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import length_hint
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from memcart.errors import require
from memcart.formatting import join_some, pluralise
from memcart.storage.location import Location

if TYPE_CHECKING:  # The GPU benchmark splits corpora on machines without the readers' libraries.
    from memcart.corpus.readers.records import PairRecord
    from memcart.corpus.settings import CorpusSettings
    from memcart.corpus.sources import Source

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
CONVERSATION_FIELD = pa.field("conversation_fingerprint", pa.uint64())
"""The groups of a corpus that has conversations of several turns, which none of them divides."""

_GROUP_COLUMNS = {"pair": "pair_fingerprint", "source": "source_fingerprint", "line": "line"}
_GROUP_FIELD = pa.field("group_fingerprint", pa.uint64())
_UNHASHED_REASONS = None, "metadata", "no label"
"""The reasons that follow from the text, as "empty" does, and so add nothing to its hash."""
_BATCH_ROWS, _BATCH_CHARACTERS = 50_000, 20_000_000
_IGNORED_CATEGORIES = "P", "Z", "Cc", "Cf"
_VARIATION_SELECTORS = range(0xFE00, 0xFE10)
_NUMBER = re.compile(r"(?:(?<!\w)-)?\d+(?:[-.,:/]\d+)*%?")
_MOST_COLUMNS = 1000
_TEXT = pa.large_string()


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
    background: Corpus | None = None
    """The pairs that the models also learn from, but that are not mapped. All are usable."""
    continues: NDArray[np.bool_] | None = None
    """For each record that was read, whether it continues a conversation. None if none does."""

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
    if CONVERSATION_FIELD.name in schema.names:
        return str(CONVERSATION_FIELD.name)
    if group_by == "source" and _GROUP_FIELD.name in schema.names:
        return str(_GROUP_FIELD.name)
    return _GROUP_COLUMNS.get(group_by, _GROUP_FIELD.name)


def read_corpus(source: Source, settings: CorpusSettings, split_version: int, file: Path) -> Corpus:
    """Stream `source` into the Arrow file `file`."""
    content, reasons, count = hashlib.sha256(), Counter[str](), 0
    continues, limit = bytearray(), settings.character_limit
    extra_columns = _ExtraColumnWriter(file.with_suffix(".extra"), source)
    column_groups = settings.group_by not in _GROUP_COLUMNS
    source_groups = settings.group_by == "source" and split_version > 1
    schema = SCHEMA.append(_GROUP_FIELD) if column_groups or source_groups else SCHEMA
    with pa.ipc.new_file(file, schema) as writer:
        for records in _split_into_batches(source.records()):
            rows = [_make_row(record, limit, split_version) for record in records]
            columns: list[Any] = [range(count + 1, count + len(rows) + 1), *zip(*rows, strict=True)]
            if column_groups:
                columns.append(_compute_group_keys(records, settings.group_by, columns[4]))
                content.update(str(columns[-1]).encode())
            if source_groups:
                columns.append([fingerprint(simplify(normalise(r.source))) for r in records])
            for left, right, _, reason, is_later_turn in records:
                marks = ("" if reason in _UNHASHED_REASONS else str(reason)) + "+" * is_later_turn
                content.update(f"{len(left)},{len(right)},{left}{right}{marks}".encode())
                continues.append(is_later_turn)
            writer.write_batch(pa.record_batch(columns, schema=schema))
            extra_columns.add([record.extra_columns for record in records])
            reasons.update(filter(None, columns[3]))
            count += len(rows)
    if settings.missing_label is not None and "no label" in reasons:
        content.update(settings.missing_label.encode())
    facts = CorpusFacts(content.hexdigest(), count, dict(reasons))
    later_turns = np.frombuffer(continues, bool) if 1 in continues else None
    return Corpus(source, file, facts, extra_columns.finish(), continues=later_turns)


def require_group_column(corpus: Corpus, group_by: str) -> None:
    """Refuse a `group_by` that is neither built in nor one of the corpus's extra columns."""
    require(
        group_by in _GROUP_COLUMNS or group_by in extra_column_names(corpus),
        f"group_by must be pair, source, line or an extra column, not {group_by!r}. "
        f"{corpus.source} has {join_some(extra_column_names(corpus), most=20) or 'none'}.",
    )


def extra_column_names(corpus: Corpus) -> list[str]:
    return (
        Location.of(corpus.extra_columns).read_table().column_names if corpus.extra_columns else []
    )


def _split_into_batches(records: Iterator[PairRecord]) -> Iterator[list[PairRecord]]:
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


def _make_row(
    record: PairRecord, max_characters: int, split_version: int
) -> tuple[str, str, str | None, int, int]:
    left, right = normalise(record.source), normalise(record.target)
    reason = record.set_aside or _find_set_aside_reason(left, right, max_characters)
    twins = fingerprint_twins(left, right, split_version)
    return record.source, record.target, reason, twins, fingerprint(left)


def fingerprint_twins(source: str, target: str, split_version: int) -> int:
    """Return the fingerprint that a normalised pair shares with its twins."""
    sides = source, target
    return fingerprint(*(sides if split_version == 1 else map(simplify, sides)))


def _compute_group_keys(records: list[PairRecord], column: str, twins: Sequence[int]) -> list[int]:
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


def require_any(corpus: Corpus, causes: Sequence[str] = ()) -> None:
    """Refuse a corpus that has no usable pair, and add the sentences in `causes` to the error."""
    facts, aside = corpus.facts, describe_set_aside(corpus.facts.set_aside)
    require(
        facts.pairs > 0,
        f"{corpus.source}: no usable pair in {pluralise(facts.rows, 'record')}{aside}."
        + "".join(f" {cause}" for cause in causes),
    )


def _find_set_aside_reason(source: str, target: str, max_characters: int) -> str | None:
    """Return the reason to set a pair aside, or None if it is usable."""
    if _is_blank(source) or _is_blank(target):
        return "empty"
    if not source.strip("\ufffd ") or not target.strip("\ufffd "):
        return "damaged"
    if max(len(source), len(target)) > max_characters:
        return "too long"
    return None


def _is_blank(text: str) -> bool:
    """Tell whether normalised text has no visible character, as with a lone zero-width space."""
    if text and text[0].isprintable():
        return False
    return not any(character.isprintable() and character != " " for character in text)


class _TranslationTable(dict[int, int | None]):
    """A table for `str.translate` that deletes the characters in which twins may differ."""

    def __missing__(self, code: int) -> int | None:
        is_ignored = unicodedata.category(chr(code)).startswith(_IGNORED_CATEGORIES)
        self[code] = None if is_ignored or code in _VARIATION_SELECTORS else code
        return self[code]


_TRANSLATION_TABLE = _TranslationTable()


def normalise(text: str) -> str:
    """Apply NFKC and collapse white space."""
    return " ".join(unicodedata.normalize("NFKC", text).split())


def simplify(normalised: str) -> str:
    """Remove case, spaces, punctuation and invisible characters, so that twins become equal.

    Numbers are appended as they were written, so that punctuation within them still counts.
    """
    simplified = normalised.casefold().translate(_TRANSLATION_TABLE) or normalised
    return " ".join([simplified, *_NUMBER.findall(normalised)])


def fingerprint(*texts: str) -> int:
    """Hash the texts to 64 bits, which are the same on every machine."""
    return int.from_bytes(hashlib.blake2b("\n".join(texts).encode(), digest_size=8).digest())


class _ExtraColumnWriter:
    """A writer that collects the extra columns batch by batch.

    A column's type is known only after the last batch, so each batch is kept in a separate file
    until `finish` merges them.
    """

    def __init__(self, file: Path, where: object) -> None:
        self._file, self._where = file, where
        self._types: dict[str, set[pa.DataType]] = defaultdict(set)
        self._lengths: list[int] = []

    def add(self, rows: Sequence[Mapping[str, Any]]) -> None:
        names = dict.fromkeys(name for row in rows for name in row)
        require(
            len(names.keys() | self._types.keys()) <= _MOST_COLUMNS,
            f"{self._where} has more than the limit of {_MOST_COLUMNS:,} columns.",
        )
        arrays = {
            _replace_surrogates(name): _to_array([row.get(name) for row in rows]) for name in names
        }
        batch = pa.table({n: array for n, array in arrays.items() if array.null_count < len(rows)})
        for field in batch.schema:
            self._types[field.name].add(field.type)
        with pa.ipc.new_file(self._batch_file(len(self._lengths)), batch.schema) as writer:
            writer.write_table(batch)
        self._lengths.append(len(rows))

    def finish(self) -> Path | None:
        """Merge the batches into one file and return it, or None if no column has a value."""
        if not self._types:
            return None
        schema = pa.schema({name: _common_type(types) for name, types in self._types.items()})
        with pa.ipc.new_file(self._file, schema) as writer:
            for number, length in enumerate(self._lengths):
                with pa.OSFile(str(self._batch_file(number))) as part:
                    batch = pa.ipc.open_file(part).read_all()
                columns = [
                    batch[n] if n in batch.column_names else pa.nulls(length) for n in schema.names
                ]
                writer.write_table(pa.table(columns, schema.names).cast(schema, safe=False))
                self._batch_file(number).unlink()
        return self._file

    def _batch_file(self, number: int) -> Path:
        return self._file.with_suffix(f".{number}")


def _to_array(values: list[Any]) -> pa.Array:
    """Convert values to Arrow. Numbers, dates and booleans keep their type; others become text."""
    try:
        array = pa.array(values)
        if pa.types.is_primitive(array.type):
            return array
        if pa.types.is_string(array.type):
            return array.cast(_TEXT)
    except (pa.ArrowException, OverflowError, UnicodeError):
        pass
    return pa.array([None if value is None else _to_text(value) for value in values], _TEXT)


def _to_text(value: object) -> str:
    is_nested = isinstance(value, list | tuple | dict)
    return _replace_surrogates(
        json.dumps(value, ensure_ascii=False, default=str) if is_nested else str(value)
    )


def _replace_surrogates(text: str) -> str:
    """Replace the characters that UTF-8 cannot encode, which are lone surrogates."""
    return text.encode(errors="replace").decode()


def _common_type(types: set[pa.DataType]) -> pa.DataType:
    """Return one type for a column whose batches have these types."""
    if types == {pa.int64(), pa.float64()}:
        return pa.float64()
    return next(iter(types)) if len(types) == 1 else _TEXT
