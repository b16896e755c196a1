"""The inputs of an analysis besides its map: a few settings, and sometimes another corpus."""

from dataclasses import fields

import polars as pl

from memcart.corpus.loading import open_corpora
from memcart.corpus.settings import CorpusSettings
from memcart.corpus.table import describe_set_aside
from memcart.ensemble.given import Given, require_known, validate
from memcart.ensemble.results import Place
from memcart.ensemble.settings import Settings
from memcart.errors import require
from memcart.execution.display import Display
from memcart.formatting import pluralise

_ONLY_FOR_RUNS = {"multi_way", "seed", "group_by", "background", "focus"}
_READING = {field.name for field in fields(CorpusSettings)} - _ONLY_FOR_RUNS
_RUNNING = {"cpus_per_model", "gpus_per_model", "node_wait_seconds", "save_every_seconds"}


def analysis_settings(place: Place, given: Given) -> Settings:
    """Validate the settings of an analysis, refusing those that apply only to runs.

    The corpus defaults to `place` itself.
    """
    known = sorted({"tracking_uri", "log_text", *_READING, *_RUNNING})
    for key, (_, origin) in given.items():
        require_known("setting for this command", key, known, origin)
    return validate(Settings, given, {"corpus": place, "out": place})


def read_usable(settings: CorpusSettings, what: str, display: Display) -> tuple[str, pl.DataFrame]:
    """Read a corpus, and return its language pair and its usable pairs.

    The pairs include their `line` and fingerprints. `what` names the corpus in messages.
    """
    with open_corpora(settings, display.say) as corpora:
        require(len(corpora) == 1, f"{what} holds {', '.join(corpora)}. Name one with --langs.")
        ((langs, corpus),) = corpora.items()
        for warning in corpus.warnings:
            display.warn(f"{what}: {warning}")
        aside = describe_set_aside(corpus.facts.set_aside)
        display.say(f"{what}: read {pluralise(corpus.facts.pairs, 'pair')}{aside}.")
        return langs, pl.read_ipc(corpus.file.read_bytes()).filter(pl.col("set_aside").is_null())
