"""Loading of each language pair's corpus, and selection of its sample, focus and background."""

import hashlib
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from memcart.corpus.files import lines_of
from memcart.corpus.inspection import drift_warnings, length_warnings, text_warnings
from memcart.corpus.revision import group_conversations
from memcart.corpus.settings import CorpusSettings
from memcart.corpus.sources import Say, Source, find_sources
from memcart.corpus.table import (
    SCHEMA,
    SPLIT_VERSION,
    Corpus,
    CorpusFacts,
    batches_of,
    group_column,
    read_corpus,
    require_any,
    require_group_column,
)
from memcart.errors import InputError, naming_full_folder, require
from memcart.formatting import pluralise, printable
from memcart.hashing import digest, mix
from memcart.storage.location import Location

Rows = NDArray[np.intp]
Keys = NDArray[np.uint64]
Mask = NDArray[np.bool_]


@contextmanager
def open_corpora(
    settings: CorpusSettings, say: Say, split_version: int = SPLIT_VERSION
) -> Iterator[dict[str, Corpus]]:
    """Read the corpora, and yield them keyed by language pair or by --name.

    Their files are temporary, and are deleted when the block ends.
    """
    with naming_full_folder(), tempfile.TemporaryDirectory(prefix="memcart-") as scratch:
        sources = find_sources(settings, say)
        require(
            not settings.name or len(sources) == 1,
            f"--name is for one map, but there are {len(sources)} language pairs.",
        )
        corpora = _read_all(sources, settings, split_version, Path(scratch))
        for corpus in corpora:
            require_group_column(corpus, settings.group_by)
        corpora = _select(corpora, settings)
        extras = _read_backgrounds(sources, settings, Path(scratch, "background"), say)
        by_name = {}
        for corpus in corpora:
            langs, warnings = str(corpus.source.langs), _sample_warnings(corpus, settings)
            extra = extras.get(langs)
            warnings = [*corpus.warnings, *warnings, *(extra.warnings if extra else ())]
            mapped = _separate_background(corpus, extra, settings, say)
            by_name[settings.name or langs] = replace(mapped, warnings=warnings)
        yield by_name


def _read_all(
    sources: Sequence[Source], settings: CorpusSettings, split_version: int, folder: Path
) -> list[Corpus]:
    corpora = []
    for source in sources:
        corpus = read_corpus(source, settings, split_version, folder / f"{source.langs}.arrow")
        too_long = length_warnings(corpus, settings.character_limit)
        require_any(corpus, too_long)
        warnings = [*source.warnings, *too_long, *text_warnings(corpus), *drift_warnings(corpus)]
        corpora.append(replace(group_conversations(corpus, settings.group_by), warnings=warnings))
    return corpora


def _read_backgrounds(
    sources: Sequence[Source], settings: CorpusSettings, folder: Path, say: Say
) -> dict[str, Corpus]:
    """Read the --background files in the corpus's languages."""
    if not settings.background:
        return {}
    folder.mkdir()
    langs = tuple(str(source.langs) for source in sources)
    settings = replace(settings, corpus=settings.background, langs=langs)
    corpora = _read_all(_find_backgrounds(settings, say), settings, SPLIT_VERSION, folder)
    return {str(corpus.source.langs): corpus for corpus in corpora}


def _find_backgrounds(settings: CorpusSettings, say: Say) -> list[Source]:
    """Find the background's sources with the corpus's table options, or else without them.

    The second attempt is for a background whose format differs from that of the corpus.
    """
    try:
        return find_sources(settings, say)
    except InputError:
        if settings.reads_pipe:
            raise
    table_options: dict[str, Any] = dict.fromkeys(
        ("format", "delimiter", "header", "quoted", "sheet")
    )
    return find_sources(replace(settings, columns=(), **table_options), say)


def _sample_warnings(corpus: Corpus, settings: CorpusSettings) -> list[str]:
    pairs = corpus.facts.pairs
    if settings.sample is None or pairs >= settings.sample:
        return []
    return [f"--sample is {settings.sample:,}, but there are only {pairs:,} pairs. All are used."]


def _select(corpora: Sequence[Corpus], settings: CorpusSettings) -> list[Corpus]:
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
        chosen = usable[_draw_sample(keys, shared, settings.sample, settings.seed_for_samples)]
        # A corpus that is taken whole also keeps the rows that are set aside.
        selected.append(corpus if len(chosen) == len(usable) else _keep_rows(corpus, chosen))
    return selected


def read_line_numbers(file: Path, known: ArrayLike, what: str) -> list[int]:
    """Read a file with one corpus line number on each line.

    Each number must be in `known`. `what` describes those lines in the error message.
    """
    rows = lines_of(str(file), CorpusSettings(corpus=(str(file),), replace_bad_bytes=True))
    listed = {number: row for number, row in enumerate(map(str.strip, rows), 1) if row}
    lines = [int(row) if row.isdecimal() and len(row) < 19 else 0 for row in listed.values()]
    for (number, row), is_known in zip(listed.items(), np.isin(lines, known), strict=True):
        if not is_known:
            raise InputError(
                f"{file}, line {number}: {printable(row, 30)} is not the line of {what}."
            )
    return lines


def _draw_sample(sources: Keys, shared: Keys | None, count: int | None, seed: int) -> Rows:
    """Return the sorted indices of a sample of `count` rows, or of all rows if it is None.

    With `shared`, only the first row of each shared source is eligible. A row's random sort key
    depends only on the seed, its source and how often that source occurred before. Every row is
    therefore equally likely, and corpora with the same sources draw the same ones.
    """
    earlier = _count_earlier_copies(sources)
    rows = np.arange(len(sources))
    if shared is not None:
        rows = rows[np.isin(sources, shared) & (earlier == 0)]
    sort_keys = mix(mix(sources[rows] ^ np.uint64(int(digest("sample", seed), 16))) + earlier[rows])
    return np.sort(rows[np.argsort(sort_keys, kind="stable")[:count]])


def _count_earlier_copies(keys: Keys) -> Keys:
    """Count for each key how often it has occurred earlier in the array."""
    order = np.argsort(keys, kind="stable")
    earlier = np.empty(len(keys), np.uint64)
    earlier[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return earlier


def _keep_rows(corpus: Corpus, rows: Rows) -> Corpus:
    """Copy these rows, which must be in ascending order, into a new corpus."""
    facts, file = corpus.facts, _copy_rows(corpus.file, rows)
    reasons = Location.of(file).read_table()["set_aside"].drop_null().to_pylist()
    sha256 = hashlib.sha256(facts.sha256.encode() + rows.astype("<i8").tobytes()).hexdigest()
    return replace(
        corpus,
        file=file,
        extra_columns=corpus.extra_columns and _copy_rows(corpus.extra_columns, rows),
        facts=CorpusFacts(sha256, len(rows), dict(Counter(reasons))),
        left_out=corpus.left_out + facts.rows - len(rows),
    )


def _copy_rows(file: Path, rows: Rows) -> Path:
    taken, start = file.with_name(f"selected-{file.name}"), 0
    with pa.ipc.new_file(taken, Location.of(file).read_table().schema) as writer:
        for batch in batches_of(file):
            first, last = np.searchsorted(rows, (start, start + len(batch)))
            if first < last:
                writer.write_batch(batch.take(rows[first:last] - start))
            start += len(batch)
    return taken


def _separate_background(
    corpus: Corpus, extra: Corpus | None, settings: CorpusSettings, say: Say
) -> Corpus:
    """Return the pairs in focus, with the rest of `corpus` and all of `extra` as background."""
    mapped, parts = corpus, [extra] if extra else []
    if settings.focus is not None:
        in_focus = _choose_focus(corpus, settings, say)
        if (corpus.usable() & ~in_focus).any():
            mapped, parts = _keep_rows(corpus, np.flatnonzero(in_focus)), [corpus, *parts]
        else:
            say(f"{corpus.source}: --focus covers every pair, so all of them are mapped.")
    if not parts:
        return corpus
    kept = [part.usable() & ~_is_related(part, mapped, settings.group_by) for part in parts]
    if extra and (dropped := extra.facts.pairs - int(kept[-1].sum())):
        say(f"{extra.source}: left out {pluralise(dropped, 'pair')} with a mapped twin or group.")
    require(
        any(mask.any() for mask in kept),
        f"{parts[-1].source}: no background is left, since each pair is a twin of a mapped pair.",
    )
    background = _concatenate(parts, kept, corpus.file.with_suffix(".background"))
    return replace(mapped, background=background)


def _choose_focus(corpus: Corpus, settings: CorpusSettings, say: Say) -> Mask:
    """Return a mask of the rows in focus. Groups are kept whole, so a pair keeps its twins."""
    usable = corpus.usable()
    group_by = "pair" if settings.group_by == "line" else settings.group_by
    groups = corpus.column(group_column(corpus.schema, group_by))
    if isinstance(settings.focus, int):
        sort_keys = corpus.column("source_fingerprint")[usable]
        sort_keys = mix(sort_keys ^ np.uint64(int(digest("focus", settings.seed_for_samples), 16)))
        chosen = _draw_groups(groups[usable], sort_keys, settings.focus)
        require(
            len(chosen) > 0,
            f"--focus {settings.focus} is smaller than any group of group_by={group_by}.",
        )
        return usable & np.isin(groups, chosen)
    lines, file = corpus.column("line"), Path(str(settings.focus))
    is_listed = np.isin(lines, read_line_numbers(file, lines, f"a record in {corpus.source}"))
    require(bool((is_listed & usable).any()), f"--focus {file} lists no usable pair.")
    is_added = usable & ~is_listed & np.isin(groups, groups[is_listed & usable])
    if is_added.any():
        added = pluralise(int(is_added.sum()), "more pair")
        say(f"{corpus.source}: mapping {added}, to keep twins and groups together.")
    return np.asarray(is_listed | is_added)


def _draw_groups(
    groups: NDArray[np.uint64], sort_keys: NDArray[np.uint64], rows: int
) -> NDArray[np.uint64]:
    """Choose groups with at most `rows` rows in total, skipping any that no longer fit.

    Groups are taken in the order of their first rows' `sort_keys`.
    """
    distinct, first, sizes = np.unique(groups, return_index=True, return_counts=True)
    chosen = []
    for group in np.argsort(sort_keys[first], kind="stable"):
        if sizes[group] <= rows:
            chosen.append(group)
            rows -= sizes[group]
        if rows == 0:
            break
    return distinct[chosen]


def _is_related(part: Corpus, mapped: Corpus, group_by: str) -> Mask:
    """Mark the rows that would leak a mapped pair: its twins and the rest of its group."""
    group = group_column(mapped.schema, "pair" if group_by == "line" else group_by)
    columns = {"pair_fingerprint", group} & {*part.schema.names}
    shared = [np.isin(part.column(c), mapped.column(c)[mapped.usable()]) for c in columns]
    return np.asarray(np.any(shared, axis=0))


def _concatenate(parts: Sequence[Corpus], kept: Sequence[Mask], file: Path) -> Corpus:
    content = hashlib.sha256()
    with pa.ipc.new_file(file, SCHEMA) as writer:
        for part, mask in zip(parts, kept, strict=True):
            content.update(part.facts.sha256.encode() + mask.tobytes())
            start = 0
            for batch in part.batches():
                writer.write_batch(batch.select(SCHEMA.names).filter(mask[start:][: len(batch)]))
                start += len(batch)
    facts = CorpusFacts(content.hexdigest(), int(sum(mask.sum() for mask in kept)), {})
    return Corpus(parts[-1].source, file, facts)
