"""The stages of `memcart clean`: read the pairs, judge them, and write those that are kept."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import polars as pl

from memcart.analysis.cleaned_files import CleanedFiles
from memcart.analysis.dropping import Policy, choose_dropped, summarise_dropped
from memcart.analysis.loaded_map import LoadedMap
from memcart.analysis.similarity import measure_similarities
from memcart.analysis.writing import Writer, files_for, write_all
from memcart.cleaning.decisions import read_decisions
from memcart.cleaning.scorer import judge_text
from memcart.cleaning.words import Ints
from memcart.config import Settings
from memcart.corpus import opus
from memcart.corpus.files import MOST_CHARACTERS, CorpusFile
from memcart.corpus.inspection import drift_warnings
from memcart.corpus.languages import LanguagePair
from memcart.corpus.sources import Source, find_source
from memcart.corpus.table import SPLIT_VERSION, read_corpus, require_any
from memcart.ensemble.mapping import judge_with_models, spread_rows
from memcart.errors import require
from memcart.hashing import digest
from memcart.maps.table import BLEU_PREFIX, COLUMNS, UNTUNED, rename_extra_columns
from memcart.progress import Display
from memcart.storage.location import Location

_REPORT_ENDINGS = ".tsv", ".csv", ".jsonl", ".parquet", ".xlsx"
_REPORT_COLUMNS = "line", "suspect", "dropped", "reason", "source", "target"


@dataclass(frozen=True)
class Outputs:
    """The files that the user asked for."""

    to: str | None
    report: str | None
    overwrite: bool


def clean_corpus(
    settings: Settings, encoder: str | None, policy: Policy, outputs: Outputs, display: Display
) -> tuple[pl.DataFrame, dict[str, Any]]:
    """Clean a corpus or a run's pairs, write the outputs, and return the report and a summary."""
    require(settings.sample is None, "--sample does not apply, since every record is judged.")
    map_ = _find_map(settings, display)
    source = None if map_ else find_source(settings, display.say)
    langs = map_.folder.languages if map_ else source and source.langs
    assert langs
    cleaned, report_files = _plan_files(outputs, langs, source, map_, settings)
    _protect_inputs(cleaned, report_files, source, policy.decisions)
    display.step("Reading the corpus")
    with _open_records(source, map_, settings, display) as (table, extra_columns, rows):
        units = cleaned.find_units(rows)
        is_usable = table["set_aside"].is_null()
        pairs = table.filter(is_usable)
        decided = pl.repeat(None, len(pairs), dtype=pl.Boolean, eager=True)
        if policy.decisions is not None:
            decided = read_decisions(policy.decisions, pairs["line"], pairs["twin"])
        pairs = pairs.select("source", "target")
        if encoder is not None:
            require(
                not (map_ and map_.dataset.labels()),
                "--encoder compares translations, but this map's models classify.",
            )
            pairs = _add_similarities(pairs, encoder, cleaned, settings, display)
        if map_:
            judged = judge_with_models(pairs, is_usable, map_.rounds, map_.dataset, display)
        else:
            judged = judge_text(pairs, langs, display)
        table = table.hstack(spread_rows(judged.with_columns(decided=decided), is_usable))
        table = choose_dropped(table, policy, units, is_converted=bool(cleaned.tables))
        display.step("Writing")
        report, is_kept = table.select(_REPORT_COLUMNS), ~table["dropped"]
        kept = table.select("source", "target").hstack(extra_columns).filter(is_kept & is_usable)
        writers = cleaned.make_writers(is_kept.to_numpy(), rows, units)
        write_all([(kept, writers), (report, report_files)], display.warn)
    files = {"files": [str(file) for file in cleaned.files], "report": outputs.report}
    return report, files | summarise_dropped(table, policy)


def _find_map(settings: Settings, display: Display) -> LoadedMap | None:
    """Return the map that the corpus argument names, or None if it names files or data."""
    place, *others = settings.corpus
    if others or not isinstance(place, str) or place == "-" or place.startswith(opus.PREFIX):
        return None
    location = Location.of(place)
    try:
        is_folder = location.size() is None and location.exists()
        if not (is_folder and any((f / "run.json").exists() for f in (location, location.parent))):
            return None
    except OSError:
        return None  # The reader will say why it cannot be read.
    require(len(settings.langs) < 2, "Name one language pair in --langs.")
    map_ = LoadedMap.at(place, settings.langs[0] if settings.langs else None)
    if map_.is_partial:
        display.warn("This map covers part of its corpus. To clean all of it, give its files.")
    return map_


def _plan_files(
    outputs: Outputs,
    langs: LanguagePair,
    source: Source | None,
    map_: LoadedMap | None,
    settings: Settings,
) -> tuple[CleanedFiles, dict[Location, Writer]]:
    """Return the files of the cleaned corpus and of the report, having checked their names."""
    cleaned, report = CleanedFiles(), {}
    if outputs.to is not None:
        cleaned = CleanedFiles.plan(outputs.to, str(langs), source, settings, outputs.overwrite)
    if outputs.report is not None:
        require(
            PurePosixPath(outputs.report).suffix.lower() in _REPORT_ENDINGS,
            f"--report {outputs.report} must end in {', '.join(_REPORT_ENDINGS)}.",
        )
        report = files_for(outputs.report, str(langs), outputs.overwrite)
    require(not report.keys() & set(cleaned.files), "--to and --report name the same file.")
    if map_:
        folder = map_.folder
        for file in folder.map, folder.predicted, folder.features, folder.signals, folder.token_map:
            is_free = file not in (*cleaned.files, *report)
            require(is_free, f"{file} belongs to the run. Choose another name.")
    return cleaned, report


def _protect_inputs(
    cleaned: CleanedFiles, report: Iterable[Location], source: Source | None, decisions: str | None
) -> None:
    """Refuse, even with `--overwrite`, to replace an input by a file that has other content."""
    origins = [origin for part in source.parts for origin in part.origins] if source else []
    inputs = [origin for origin in origins if isinstance(origin, CorpusFile) and not origin.copy]
    corpus = {Location.of(file.address) for file in inputs}
    archives = {Location.of(file.address) for file in inputs if file.member}
    for file in report:
        require(file not in corpus, f"{file} is the corpus. Give --report another name.")
    for file in cleaned.files:
        require(file not in archives, f"{file} is the corpus's archive. Give --to another name.")
    if decisions is not None:
        is_free = Location.of(decisions) not in (*cleaned.files, *report)
        require(is_free, f"{decisions} holds your decisions. Choose another name for the output.")


@contextmanager
def _open_records(
    source: Source | None, map_: LoadedMap | None, settings: Settings, display: Display
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame, Ints]]:
    """Yield the records' `line`, text, `set_aside` and `twin`, their extra columns and their rows.

    The turns of a conversation share a row of the input. No pair is set aside for its length, since
    a long pair may be good.
    """
    continues = None
    with tempfile.TemporaryDirectory(prefix="memcart-") as scratch:
        if source:
            unlimited = replace(settings, max_characters=MOST_CHARACTERS)
            corpus = read_corpus(source, unlimited, SPLIT_VERSION, Path(scratch, "corpus.arrow"))
            require_any(corpus)
            for warning in source.warnings + drift_warnings(corpus):
                display.warn(warning)
            table, extra = pl.concat(map(pl.DataFrame, corpus.batches())), pl.DataFrame()
            continues = corpus.continues
            if corpus.extra_columns:
                extra = rename_extra_columns(Location.of(corpus.extra_columns).read_table())
        else:
            assert map_
            table = pl.DataFrame(map_.folder.corpus.read_table())
            extra = map_.table.drop(*COLUMNS, UNTUNED, f"^{BLEU_PREFIX}.*$", strict=False)
            if not map_.dataset.labels():
                table = table.with_columns(pl.col("set_aside").replace("too long", None))
        table = table.select("line", "source", "target", "set_aside", twin="pair_fingerprint")
        rows = np.arange(len(table)) if continues is None else (~continues).cumsum() - 1
        yield table, extra, rows


def _add_similarities(
    pairs: pl.DataFrame, encoder: str, cleaned: CleanedFiles, settings: Settings, display: Display
) -> pl.DataFrame:
    """Add a sentence encoder's evidence, whose work is kept beside the output until it is done."""
    beside = cleaned.files[0].parent if cleaned.files else Location.of(".")
    work = beside / f".memcart-encoder-{digest(encoder, len(pairs), pairs.head(100).rows())}"
    return pairs.hstack(measure_similarities(pairs, encoder, work, settings.resources, display))
