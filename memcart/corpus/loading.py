"""From the user's settings to each language pair's table."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from memcart.corpus.drift import drift_warnings
from memcart.corpus.selection import select
from memcart.corpus.settings import CorpusSettings
from memcart.corpus.sources import Say, find_sources
from memcart.corpus.table import Corpus, read_corpus, require_any
from memcart.errors import require


@contextmanager
def loaded(settings: CorpusSettings, say: Say) -> Iterator[dict[str, Corpus]]:
    """By language pair, or by --name. The corpora's files last as long as the block."""
    with tempfile.TemporaryDirectory(prefix="memcart-") as scratch:
        corpora, sources = [], find_sources(settings, say)
        require(
            not settings.name or len(sources) == 1,
            f"--name is for one map, but there are {len(sources)} language pairs.",
        )
        for source in sources:
            corpus = read_corpus(source, settings, Path(scratch, f"{source.langs}.arrow"))
            require_any(corpus)
            corpora.append(replace(corpus, warnings=source.doubts + drift_warnings(corpus)))
        yield {
            settings.name or str(c.source.langs): _noting_shortfall(c, settings)
            for c in select(corpora, settings)
        }


def _noting_shortfall(corpus: Corpus, settings: CorpusSettings) -> Corpus:
    pairs = corpus.facts.pairs
    if settings.sample is None or pairs >= settings.sample:
        return corpus
    warning = f"--sample is {settings.sample:,}, but there are only {pairs:,} pairs. All are taken."
    return replace(corpus, warnings=[*corpus.warnings, warning])
