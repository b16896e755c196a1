"""`memcart audit`, which finds what one model has memorised and leaks, and how it hallucinates.

The model's outputs are stored batch by batch in the folder `work`, so that an audit resumes.
"""

from dataclasses import dataclass, field
from functools import partial

import polars as pl

from memcart.analysis.audit.context import AuditContext
from memcart.analysis.audit.excess import find_map, rank_by_excess
from memcart.analysis.audit.insertion import (
    find_hallucinations,
    hallucination_rate,
    insert_each,
    words_to_insert,
)
from memcart.analysis.audit.leaks import Leaks, find_leaks
from memcart.analysis.audit.metrics import MAP_COLUMNS, measure_pairs, rates_by_region, with_natural
from memcart.analysis.audit.spans import SpanFinder, UserSecrets
from memcart.analysis.inputs import read_usable
from memcart.analysis.loaded_map import LoadedMap
from memcart.config import Overrides, parse_analysis_settings
from memcart.corpus.languages import LanguagePair
from memcart.errors import InputError, require
from memcart.formatting import pluralise
from memcart.inference.loaded_model import LoadedModel
from memcart.inference.models import ModelRef, RunModel
from memcart.jobs.runner import open_runner
from memcart.models.backend import Hardware
from memcart.progress import Display
from memcart.report.page.leaks import write_leaks_page
from memcart.report.rates import draw_rates
from memcart.results.findings import WORKBOOK, FileWriter, Findings
from memcart.results.run_folder import Summary
from memcart.storage.outputs import find_output_folder, require_empty
from memcart.tracking.sync import sync_or_warn
from memcart.uris import PathLike
from memcart.version import __version__

_SIDES = "source", "target"
_AT_ONCE = 2000
_PERTURBED_AT_ONCE = 60
"""The pairs in one job. A perturbed pair is translated about 30 times."""
_MOST_PERTURBED, _MOST_PERTURBED_IF_PRETRAINED = 1000, 100
_LISTED_PAIRS = 5


@dataclass(frozen=True)
class AuditOptions:
    """The model as the user named it, the output folder, and the choice of tests."""

    place: str
    out: str
    map_: PathLike | None = None
    insertion: bool = True
    secrets: UserSecrets = field(default_factory=UserSecrets)


def audit_model(
    model: ModelRef, overrides: Overrides, options: AuditOptions, display: Display
) -> Summary:
    """Audit a model, write the results to the output folder, and return the summary."""
    folder = find_output_folder(options.out)
    settings = parse_analysis_settings(options.out, model.overrides | overrides)
    marker, earlier = folder / "work/audit.json", (folder / "summary.json").read_json()
    if not (marker.exists() or (isinstance(earlier, dict) and "audited" in earlier)):
        require_empty(folder)
    if "corpus" in overrides:
        langs, pairs = read_usable(settings, "The corpus", display)
        map_, pairs = None, pairs["line", "source", "target"]
        corpus = pairs
    else:
        map_, pairs = _read_training_half(model)
        langs, pairs = str(map_.folder.languages), _sample(pairs, settings.sample or len(pairs))
        corpus = map_.usable["line", "source", "target"]
    if options.map_:
        map_ = find_map(options.map_, langs)
    model, pairs = _check_model(options.place, model.with_languages(langs), pairs, display)
    if settings.sample:
        display.warn(
            "A sample understates natural hallucination, where five sources share an output."
        )
    with folder.writing():
        marker.write_json({})
    with open_runner(settings.resources, folder, marker, display) as runner:
        context = AuditContext(model, marker.parent, runner)
        text = pairs["line", "source", "target"]
        measures = pairs.hstack(context.apply("Translating", _measure_batch, text, _AT_ONCE))
        finder = SpanFinder.learn(text, LanguagePair.parse(langs).target, options.secrets)
        leaks = find_leaks(context, measures, finder, display)
        details, tables = _measure_rates(context, measures, options.insertion)
        if map_:
            tables["memorised"] = ranked = rank_by_excess(context, pairs, map_, display)
            distinct = ranked.drop_nulls().unique(_SIDES, keep="first", maintain_order=True)
            top = leaks.mask(distinct.head(_LISTED_PAIRS), *_SIDES).to_dicts()
            details |= {"map": map_.signature, "most_memorised": top}
    details["inserted"] = finder.mask(details["inserted"], leaks.table["span"])
    details["leaks"] = found = leaks.summarise()
    files = _make_leak_writers(leaks, found, corpus)
    quoting = [f"{name}.csv" for name, table in tables.items() if len(leaks.find_rows(table))]
    details["secret_files"] = [*files, *quoting, *([WORKBOOK] if quoting else [])]
    inserted = len(details["inserted"])
    signature = f"langs:{langs}|pairs:{len(pairs)}|inserted:{inserted}|version:{__version__}"
    rates = tables["rates"].with_columns(model=pl.lit(""))
    summary = Findings(
        "audit",
        {"audited": options.place, **details},
        {row["measure"]: row["percent"] for row in details["rates"]}
        | {"leaks": found["listed"], "emitted_leaks": found["emitted"]},
        tables,
        {"rates": draw_rates(rates, f"Audit of a model, {langs}")},
        files,
    ).publish(folder, signature)
    sync_or_warn(folder, [], settings, display)
    return summary


def _make_leak_writers(leaks: Leaks, found: Summary, corpus: pl.DataFrame) -> dict[str, FileWriter]:
    """Return the writers of the leaks' table and page, and of the lines that hold a leak."""
    lines = corpus["line"].gather(leaks.find_rows(corpus)).to_frame()
    return {
        "leaks.parquet": leaks.table.write_parquet,
        "leaks.html": partial(write_leaks_page, leaks.table, found, leaks.mask),
        "leaks.lines.txt": lambda file: lines.write_csv(file, include_header=False),
    }


def _read_training_half(model: ModelRef) -> tuple[LoadedMap, pl.DataFrame]:
    """Return the map that a model belongs to, and the pairs that it was trained on."""
    folder = model.checkpoint.parent if isinstance(model, RunModel) else None
    if folder is None or folder.parent.parent.name == "extra":
        raise InputError("Name the corpus that the model was trained on.")
    map_, number = LoadedMap.at(str(folder.parent.parent), None), int(folder.name)
    halves = pl.Series(map_.folder.split(number // 2).read_table()["half"])
    return map_, map_.table.filter(halves == number % 2).select(MAP_COLUMNS)


def _check_model(
    place: str, model: ModelRef, pairs: pl.DataFrame, display: Display
) -> tuple[ModelRef, pl.DataFrame]:
    """Check that the model writes text, and return the pairs that it can read, in its own form.

    The model is returned with room to write the longest of their targets.
    """
    loaded = model.load(Hardware())
    require(not loaded.is_classifier, f"{place} is a classifier, and writes no text to audit.")
    pairs = pairs.with_columns(pl.Series(s, loaded.plain(pairs[s].to_list())) for s in _SIDES)
    loaded.warn_of_input([loaded.source(pairs["source"].head(_AT_ONCE).to_list())], display.warn)
    if not loaded.limit:
        return model, pairs
    fits = [fit for b in pairs.iter_slices(_AT_ONCE) for fit in loaded.fits(*_list_sides(b))]
    problem = f"{place} accepts at most {loaded.most_tokens:,} tokens, including the prompt"
    require(any(fits), f"{problem}, and every pair is longer.")
    if not all(fits):
        display.warn(f"{problem}, so the audit leaves out {pluralise(fits.count(False), 'pair')}.")
    pairs = pairs.filter(fits)
    longest = pairs.top_k(_AT_ONCE, by=pl.col("target").str.len_bytes())["target"].to_list()
    return model.with_longest_output(max(map(len, loaded.target(longest)))), pairs


def _measure_rates(
    context: AuditContext, measures: pl.DataFrame, tests_insertion: bool
) -> tuple[Summary, dict[str, pl.DataFrame]]:
    """Measure recitation and hallucination, and return their part of the summary and tables."""
    text, measures = measures["line", "source", "target"], with_natural(measures)
    cases = measures.filter(pl.any_horizontal("extraction", "natural", "oscillation"))
    tables, words = {"rates": rates_by_region(measures), "cases": cases}, []
    if tests_insertion:
        most = _MOST_PERTURBED_IF_PRETRAINED if context.model.is_pretrained else _MOST_PERTURBED
        words, sample = words_to_insert(text["source"]), _sample(text, most)
        tried = context.apply("Inserting words", _perturb_batch, sample, _PERTURBED_AT_ONCE, words)
        tables["rates"] = _with_insertion(tables["rates"], tried)
        tables["derailed"] = tried.drop_nulls("perturbed")
    overall = tables["rates"].filter(region="all").drop("region").to_dicts()
    return {"inserted": words, "rates": overall}, tables


def _measure_batch(model: LoadedModel, pairs: pl.DataFrame) -> pl.DataFrame:
    return measure_pairs(model.translate, *_list_sides(pairs))


def _perturb_batch(model: LoadedModel, pairs: pl.DataFrame, words: list[str]) -> pl.DataFrame:
    """Insert the words into the pairs that stay within the model's limit on tokens."""

    def has_room(source: str, target: str) -> bool:
        changed = insert_each(source, words)
        return all(model.fits(changed, [target] * len(changed)))

    if model.limit:
        pairs = pairs.filter(list(map(has_room, *_list_sides(pairs))))
    return find_hallucinations(model.translate, pairs, words)


def _list_sides(pairs: pl.DataFrame) -> tuple[list[str], list[str]]:
    return pairs["source"].to_list(), pairs["target"].to_list()


def _sample(pairs: pl.DataFrame, most: int) -> pl.DataFrame:
    return pairs.sample(min(len(pairs), most), seed=0).sort("line")


def _with_insertion(table: pl.DataFrame, perturbations: pl.DataFrame) -> pl.DataFrame:
    row = (
        "all",
        "insertion",
        perturbations["perturbed"].count(),
        len(perturbations),
        hallucination_rate(perturbations),
    )
    return table.vstack(pl.DataFrame([row], table.schema, orient="row"))
