"""`memcart audit`, which measures how often one model recites training pairs or hallucinates.

The model's outputs are stored batch by batch in the folder `work`, so that an audit resumes.
"""

import polars as pl

from memcart.analysis.audit.insertion import (
    find_hallucinations,
    hallucination_rate,
    words_to_insert,
)
from memcart.analysis.audit.metrics import MAP_COLUMNS, measure_pairs, rates_by_region, with_natural
from memcart.analysis.inputs import read_usable
from memcart.analysis.loaded_map import LoadedMap
from memcart.config import Overrides, parse_analysis_settings
from memcart.errors import InputError, require
from memcart.hashing import digest
from memcart.inference.models import ModelRef, RunModel
from memcart.jobs.job import ModelFunctionJob
from memcart.jobs.runner import Runner, open_runner
from memcart.models.backend import Hardware
from memcart.progress import Display
from memcart.report.rates import draw_rates
from memcart.results.findings import Findings
from memcart.results.run_folder import Summary
from memcart.storage.location import Location
from memcart.storage.outputs import find_output_folder, require_empty
from memcart.tracking.sync import sync_or_warn
from memcart.version import __version__

_SIDES = "source", "target"
_AT_ONCE = 2000
_PERTURBED_AT_ONCE = 60
"""The pairs in one job. A perturbed pair is translated about 30 times."""
_MOST_PERTURBED = 1000


def audit_model(
    place: str, model: ModelRef, overrides: Overrides, out: str, display: Display
) -> Summary:
    """Audit the model that `place` names, write the results to `out`, and return the summary."""
    folder = find_output_folder(out)
    settings = parse_analysis_settings(out, model.overrides | overrides)
    marker, earlier = folder / "work/audit.json", (folder / "summary.json").read_json()
    if not (marker.exists() or (isinstance(earlier, dict) and "audited" in earlier)):
        require_empty(folder)
    if "corpus" in overrides:
        langs, pairs = read_usable(settings, "The corpus", display)
        pairs = pairs["line", "source", "target"]
    else:
        langs, pairs = _read_training_half(model)
        pairs = _sample(pairs, settings.sample or len(pairs))
    model = model.with_languages(langs)
    pairs = _check_model(place, model, pairs, display)
    if settings.sample:
        display.warn(
            "A sample understates natural hallucination, where five sources share an output."
        )
    with folder.writing():
        marker.write_json({})
    words = words_to_insert(pairs["source"])
    with open_runner(settings.resources, folder, marker, display) as runner:
        measures, perturbations = _measure(model, pairs, words, marker.parent, runner)
    table = _with_insertion(rates_by_region(measures), perturbations)
    overall = table.filter(region="all").drop("region").to_dicts()
    cases = measures.filter(pl.any_horizontal("extraction", "natural", "oscillation"))
    signature = f"langs:{langs}|pairs:{len(pairs)}|inserted:{len(words)}|version:{__version__}"
    summary = Findings(
        "audit",
        {"audited": place, "inserted": words, "rates": overall},
        {row["measure"]: row["percent"] for row in overall},
        {"rates": table, "cases": cases, "derailed": perturbations.drop_nulls("perturbed")},
        {"rates": draw_rates(table.with_columns(model=pl.lit("")), f"Audit of a model, {langs}")},
    ).publish(folder, signature)
    sync_or_warn(folder, [], settings, display)
    return summary


def _read_training_half(model: ModelRef) -> tuple[str, pl.DataFrame]:
    """Return the language pair of a map's model, and the pairs that it was trained on."""
    folder = model.checkpoint.parent if isinstance(model, RunModel) else None
    if folder is None or folder.parent.parent.name == "extra":
        raise InputError("Name the corpus that the model was trained on.")
    map_, number = LoadedMap.at(str(folder.parent.parent), None), int(folder.name)
    halves = pl.Series(map_.folder.split(number // 2).read_table()["half"])
    return map_.folder.langs, map_.table.filter(halves == number % 2).select(MAP_COLUMNS)


def _check_model(
    place: str, model: ModelRef, pairs: pl.DataFrame, display: Display
) -> pl.DataFrame:
    """Check that the model can translate the pairs, and return them in the form of its outputs."""
    loaded = model.load(Hardware())
    require(not loaded.is_classifier, f"{place} is a classifier, and writes no text to audit.")
    pairs = pairs.with_columns(pl.Series(s, loaded.plain(pairs[s].to_list())) for s in _SIDES)
    ids = loaded.source(pairs["source"].head(_AT_ONCE).to_list())
    loaded.warn_of_unknown_tokens([ids], display.warn)
    return pairs


def _measure(
    model: ModelRef, pairs: pl.DataFrame, words: list[str], work: Location, runner: Runner
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the pairs with their measures, and the results of inserting `words` into some."""
    text = pairs["line", "source", "target"]
    plain = [(batch, None) for batch in text.iter_slices(_AT_ONCE)]
    perturbed = _sample(text, _MOST_PERTURBED).iter_slices(_PERTURBED_AT_ONCE)
    jobs, files = {}, []
    for batch, inserted in [*plain, *((batch, words) for batch in perturbed)]:
        name = f"from line {batch['line'][0]:,}" + ("" if inserted is None else ", with insertions")
        files.append(file := work / f"{digest(model.identity, batch.rows(), inserted)}.arrow")
        jobs[name] = ModelFunctionJob(_measure_batch, model, batch, inserted, file, output=file)
    runner.run("Translating", jobs)
    tables = [pl.DataFrame(file.read_table()) for file in files]
    measures = with_natural(pairs.hstack(pl.concat(tables[: len(plain)])))
    return measures, pl.concat(tables[len(plain) :])


def _measure_batch(
    model: ModelRef,
    pairs: pl.DataFrame,
    inserted: list[str] | None,
    output: Location,
    hardware: Hardware,
) -> None:
    translate = model.load(hardware).translate
    if inserted is None:
        table = measure_pairs(translate, pairs["source"].to_list(), pairs["target"].to_list())
    else:
        table = find_hallucinations(translate, pairs, inserted)
    output.write_table(table.to_arrow())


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
