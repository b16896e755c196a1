"""Selection of a sample, or of the sources that all corpora share. Rows keep their `line`."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from memcart.corpus.settings import CorpusSettings
from memcart.corpus.table import Corpus, CorpusFacts, batches_of
from memcart.errors import InputError, require
from memcart.formatting import printable
from memcart.hashing import digest, mix
from memcart.storage.location import Location

Rows = NDArray[np.intp]
Keys = NDArray[np.uint64]


def select(corpora: Sequence[Corpus], settings: CorpusSettings) -> list[Corpus]:
    """Apply --sample and --multi-way to the corpora."""
    if settings.sample is None and not settings.multi_way:
        return list(corpora)
    rows = [np.flatnonzero(corpus.usable()) for corpus in corpora]
    sources = [
        c.column("source_fingerprint")[indices] for c, indices in zip(corpora, rows, strict=True)
    ]
    shared = reduce(np.intersect1d, sources) if settings.multi_way else None
    require(shared is None or len(shared) > 0, "--multi-way: no source is in every language pair.")
    selected = []
    for corpus, usable, keys in zip(corpora, rows, sources, strict=True):
        chosen = usable[_chosen(keys, shared, settings.sample, settings.seed_for_samples)]
        # A corpus that is taken whole also keeps the rows that are set aside.
        selected.append(corpus if len(chosen) == len(usable) else keep_rows(corpus, chosen))
    return selected


def read_line_numbers(file: Path, known: ArrayLike, what: str) -> list[int]:
    """Read a file with one corpus line number on each line.

    Each number must be in `known`. `what` describes those lines in the error message.
    """
    try:
        rows = file.read_text("utf-8-sig", errors="replace").split("\n")
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from None
    listed = {number: row for number, row in enumerate(map(str.strip, rows), 1) if row}
    lines = [int(row) if row.isdecimal() and len(row) < 19 else 0 for row in listed.values()]
    for (number, row), is_known in zip(listed.items(), np.isin(lines, known), strict=True):
        if not is_known:
            raise InputError(
                f"{file}, line {number}: {printable(row, 30)} is not the line of {what}."
            )
    return lines


def _chosen(sources: Keys, shared: Keys | None, count: int | None, seed: int) -> Rows:
    """Return the sorted indices of a sample of `count` rows, or of all rows if it is None.

    With `shared`, only the first row of each shared source is eligible. A row's random sort key
    depends only on the seed, its source and how often that source occurred before. Every row is
    therefore equally likely, and corpora with the same sources draw the same ones.
    """
    earlier = _earlier_copies(sources)
    rows = np.arange(len(sources))
    if shared is not None:
        rows = rows[np.isin(sources, shared) & (earlier == 0)]
    sort_keys = mix(mix(sources[rows] ^ np.uint64(int(digest("sample", seed), 16))) + earlier[rows])
    return np.sort(rows[np.argsort(sort_keys, kind="stable")[:count]])


def _earlier_copies(keys: Keys) -> Keys:
    """Count for each key how often it has occurred earlier in the array."""
    order = np.argsort(keys, kind="stable")
    earlier = np.empty(len(keys), np.uint64)
    earlier[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return earlier


def keep_rows(corpus: Corpus, rows: Rows) -> Corpus:
    """Copy these rows, which must be in ascending order, into a new corpus."""
    facts, file = corpus.facts, _taken(corpus.file, rows)
    reasons = Location.of(file).read_table()["set_aside"].drop_null().to_pylist()
    sha256 = hashlib.sha256(facts.sha256.encode() + rows.astype("<i8").tobytes()).hexdigest()
    return replace(
        corpus,
        file=file,
        extra_columns=corpus.extra_columns and _taken(corpus.extra_columns, rows),
        facts=CorpusFacts(sha256, len(rows), dict(Counter(reasons))),
        left_out=corpus.left_out + facts.rows - len(rows),
    )


def _taken(file: Path, rows: Rows) -> Path:
    taken, start = file.with_name(f"selected-{file.name}"), 0
    with pa.ipc.new_file(taken, Location.of(file).read_table().schema) as writer:
        for batch in batches_of(file):
            first, last = np.searchsorted(rows, (start, start + len(batch)))
            if first < last:
                writer.write_batch(batch.take(rows[first:last] - start))
            start += len(batch)
    return taken
