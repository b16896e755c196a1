"""`memcart audit`, which measures how often one model recites training pairs or hallucinates."""

import polars as pl

from memcart.analysis.findings import Findings, Summary
from memcart.analysis.harm.conduct import observe, with_natural
from memcart.analysis.harm.insertion import derailments, tendency, words_to_insert
from memcart.analysis.harm.regions import PLACED, rates_by_region
from memcart.analysis.inputs import analysis_settings, read_usable
from memcart.analysis.subject import Subject
from memcart.ensemble.folder import RunFolder
from memcart.ensemble.given import Given
from memcart.ensemble.mirror import audit_entry, store_to_log_to
from memcart.ensemble.settings import Settings
from memcart.errors import require
from memcart.execution.display import Display
from memcart.execution.tracking import Tracker
from memcart.inference.trained import NamedModel, Trained
from memcart.report.conduct import draw_rates
from memcart.storage.location import Location
from memcart.version import __version__

_SIDES = "source", "target"
_AT_ONCE = 5000
_MOST_PERTURBED = 1000


def audit_model(named: NamedModel, given: Given, out: str, display: Display) -> Summary:
    """Audit a model on its training pairs, write the results to `out`, and return the summary."""
    folder, settings = Location.of(out), analysis_settings(out, named.given | given)
    _require_free(folder)
    if "corpus" in given:
        langs, pairs = read_usable(settings, "The corpus", display)
        pairs = pairs["line", "source", "target"]
    else:
        langs, pairs = _training_half(named)
        pairs = _some(pairs, settings.sample or len(pairs))
    trained = named.load(langs)
    require(
        not trained.is_classifier, f"{named.place} is a classifier, and writes no text to audit."
    )
    pairs = pairs.with_columns(pl.Series(s, trained.plain(pairs[s].to_list())) for s in _SIDES)
    trained.doubt_cutting([trained.source(pairs["source"].head(_AT_ONCE).to_list())], display.warn)
    if settings.sample:
        display.warn("A sample understates natural hallucination, which needs five sources.")
    observed = _observed(trained, pairs, display)
    display.step("Inserting words")
    words = words_to_insert(pairs["source"])
    derailed = derailments(trained.translate, _some(pairs, _MOST_PERTURBED), words)
    table = _with_insertion(rates_by_region(observed), derailed)
    overall = table.filter(region="all").drop("region").to_dicts()
    cases = observed.filter(pl.any_horizontal("extraction", "natural", "oscillation"))
    signature = f"langs:{langs}|pairs:{len(pairs)}|inserted:{len(words)}|version:{__version__}"
    summary = Findings(
        "audit",
        {"audited": named.place, "inserted": words, "rates": overall},
        {row["measure"]: row["percent"] for row in overall},
        {"rates": table, "cases": cases, "derailed": derailed.drop_nulls("perturbed")},
        {"rates": draw_rates(table.with_columns(model=pl.lit("")), f"Audit of a model, {langs}")},
    ).write(folder, signature)
    _track(folder, settings, display)
    return summary


def _require_free(folder: Location) -> None:
    """Refuse an output folder unless it is empty or holds an earlier audit."""
    require(
        not (folder.local and folder.local.is_file()), f"--out {folder} is a file, not a folder."
    )
    earlier = (folder / "summary.json").read_json()
    is_audit = isinstance(earlier, dict) and ("audited" in earlier or "unfinished" in earlier)
    require(is_audit or not folder.names(), f"{folder} holds other files. Choose a new --out.")


def _training_half(named: NamedModel) -> tuple[str, pl.DataFrame]:
    """Return the language pair of a map's model, and the pairs that it was trained on."""
    model_folder = Location.of(named.place)
    is_of_the_map = bool(named.of_run) and model_folder.parent.parent.name != "extra"
    require(is_of_the_map, "Name the corpus that the model was trained on.")
    subject, number = Subject.at(str(model_folder.parent.parent), None), int(model_folder.name)
    halves = pl.Series(subject.folder.split(number // 2).read_table()["half"])
    return subject.folder.langs, subject.whole.filter(halves == number % 2).select(PLACED)


def _some(pairs: pl.DataFrame, most: int) -> pl.DataFrame:
    return pairs.sample(min(len(pairs), most), seed=0).sort("line")


def _observed(trained: Trained, pairs: pl.DataFrame, display: Display) -> pl.DataFrame:
    parts = list[pl.DataFrame]()
    for batch in pairs.iter_slices(_AT_ONCE):
        display.progress(len(parts) * _AT_ONCE / len(pairs), "Translating")
        sides = batch["source"].to_list(), batch["target"].to_list()
        parts.append(batch.hstack(observe(trained.translate, *sides)))
    return with_natural(pl.concat(parts))


def _with_insertion(table: pl.DataFrame, derailed: pl.DataFrame) -> pl.DataFrame:
    row = "all", "insertion", derailed["perturbed"].count(), len(derailed), tendency(derailed)
    return table.vstack(pl.DataFrame([row], table.schema, orient="row"))


def _track(folder: Location, settings: Settings, display: Display) -> None:
    store_args = settings.tracking_uri, settings.experiment, settings.log_text
    with Tracker(
        store_to_log_to(RunFolder(folder), *store_args, display.warn), display.warn
    ) as tracker:
        if entry := audit_entry(folder):
            tracker.log(entry)
