"""Separation of the mapped pairs from the background, which is used only for training."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from memcart.corpus.selection import keep_rows, read_line_numbers
from memcart.corpus.settings import CorpusSettings
from memcart.corpus.sources import Say
from memcart.corpus.table import SCHEMA, Corpus, CorpusFacts, group_column
from memcart.errors import require
from memcart.formatting import pluralise
from memcart.hashing import digest, mix

Mask = NDArray[np.bool_]


def separate_background(
    corpus: Corpus, extra: Corpus | None, settings: CorpusSettings, say: Say
) -> Corpus:
    """Return the pairs in focus, with the rest of `corpus` and all of `extra` as background."""
    mapped, parts = corpus, [extra] if extra else []
    if settings.focus is not None:
        in_focus = _choose_focus(corpus, settings, say)
        if (corpus.usable() & ~in_focus).any():
            mapped, parts = keep_rows(corpus, np.flatnonzero(in_focus)), [corpus, *parts]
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
    columns = {
        group_column(mapped.schema, "pair" if by == "line" else by) for by in ("pair", group_by)
    }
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
