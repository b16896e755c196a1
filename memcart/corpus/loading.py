"""Loading of each language pair's corpus as an Arrow table, according to the user's settings."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from memcart.corpus.drift import drift_warnings
from memcart.corpus.focus import separate_background
from memcart.corpus.selection import select
from memcart.corpus.settings import CorpusSettings
from memcart.corpus.sources import Say, Source, find_sources
from memcart.corpus.table import (
    SPLIT_VERSION,
    Corpus,
    read_corpus,
    require_any,
    require_group_column,
)
from memcart.errors import InputError, naming_full_folder, require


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
        corpora = select(corpora, settings)
        extras = _read_backgrounds(sources, settings, Path(scratch, "background"), say)
        by_name = {}
        for corpus in corpora:
            langs, warnings = str(corpus.source.langs), _sample_warnings(corpus, settings)
            extra = extras.get(langs)
            warnings = [*corpus.warnings, *warnings, *(extra.warnings if extra else ())]
            mapped = separate_background(corpus, extra, settings, say)
            by_name[settings.name or langs] = replace(mapped, warnings=warnings)
        yield by_name


def _read_all(
    sources: Sequence[Source], settings: CorpusSettings, split_version: int, folder: Path
) -> list[Corpus]:
    corpora = []
    for source in sources:
        corpus = read_corpus(source, settings, split_version, folder / f"{source.langs}.arrow")
        require_any(corpus)
        corpora.append(replace(corpus, warnings=source.warnings + drift_warnings(corpus)))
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
        paths = [Path(given) for given in settings.corpus if isinstance(given, str)]
        if any(path.name == "-" or path.is_fifo() for path in paths):
            raise  # A pipe cannot be read twice.
    table_options: dict[str, Any] = dict.fromkeys(
        ("format", "delimiter", "header", "quoted", "sheet")
    )
    return find_sources(replace(settings, columns=(), **table_options), say)


def _sample_warnings(corpus: Corpus, settings: CorpusSettings) -> list[str]:
    pairs = corpus.facts.pairs
    if settings.sample is None or pairs >= settings.sample:
        return []
    return [f"--sample is {settings.sample:,}, but there are only {pairs:,} pairs. All are taken."]
