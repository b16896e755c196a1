"""The reading of a second corpus for an analysis, such as a test set."""

import polars as pl

from memcart.corpus.loading import open_corpora
from memcart.corpus.settings import CorpusSettings
from memcart.corpus.table import describe_set_aside
from memcart.errors import require
from memcart.formatting import pluralise
from memcart.progress import Display


def read_usable(settings: CorpusSettings, what: str, display: Display) -> tuple[str, pl.DataFrame]:
    """Read a corpus, and return its language pair and its usable pairs.

    The pairs include their `line` and fingerprints. `what` names the corpus in messages.
    """
    with open_corpora(settings, display.say) as corpora:
        require(len(corpora) == 1, f"{what} holds {', '.join(corpora)}. Name one with --langs.")
        (corpus,) = corpora.values()
        for warning in corpus.warnings:
            display.warn(f"{what}: {warning}")
        aside = describe_set_aside(corpus.facts.set_aside)
        display.say(f"{what}: read {pluralise(corpus.facts.pairs, 'pair')}{aside}.")
        pairs = pl.read_ipc(corpus.file.read_bytes()).filter(pl.col("set_aside").is_null())
        return str(corpus.source.langs), pairs
