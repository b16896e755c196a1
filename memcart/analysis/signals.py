"""The six training signals, which describe how a model of the whole corpus learns each pair."""

from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from memcart.analysis.context import AnalysisContext, TrainingSpec
from memcart.analysis.correlation import correlate_with_map
from memcart.analysis.loaded_map import LoadedMap
from memcart.config import Settings
from memcart.errors import DamagedError, InputError
from memcart.modelling.inference import Likelihood, Measurement, Translation
from memcart.progress import Display
from memcart.results.load import read_features
from memcart.results.run_folder import Summary
from memcart.storage.location import Location
from memcart.storage.outputs import require_replaceable
from memcart.tracking.sync import sync_or_warn
from memcart.uris import PathLike

SIGNALS = "confidence", "variability", "late_gain", "forgetting", "own_confidence", "final"

_BEAM = 5


def analyse_signals(
    place: PathLike, langs: str | None, settings: Settings, display: Display
) -> dict[str, Summary]:
    """Compute and store each map's training signals, and correlate them with its scores."""
    maps, summaries = LoadedMap.each(place, langs), {}
    require_replaceable((map_.folder.signals for map_ in maps), _holds_only_signals)
    with AnalysisContext.open(maps[0], settings, display) as shared:
        for map_ in maps:
            context = replace(shared, map_=map_)
            signals = measure_signals(context)
            with map_.folder.signals.publishing(checksum=True) as draft:
                signals.write_parquet(draft)
            findings = correlate_with_map("signals", signals, map_, "pearson")
            summaries[map_.folder.langs] = context.publish(findings)
    sync_or_warn(maps[0].run.location, summaries.values(), settings, display)
    return summaries


def _holds_only_signals(file: Location) -> bool:
    try:
        stored = read_features(file)
    except InputError as error:
        return isinstance(error, DamagedError)
    return stored is None or stored.columns == ["line", *SIGNALS]


def measure_signals(context: AnalysisContext) -> pl.DataFrame:
    """Train a model on the whole corpus, and return `line` and each signal for every pair.

    Only the last checkpoint is kept.
    """
    folder, dataset = context.map_.folder, context.map_.dataset
    spec = TrainingSpec(dataset, dataset.usable, keeps_epochs=True)
    trained = context.train_one(f"the {folder.langs} model", spec)
    last = trained.model.checkpoint
    if len(trained.epochs) < 2:
        # Delete the model, so that it is trained again once the backend is fixed.
        last.parent.delete()
        raise InputError(
            "The signals need a recipe of at least two epochs, and a backend that calls "
            "`offer_checkpoint` after each."
        )
    epochs = {
        f"{folder.langs} epoch {number}": Measurement(dataset, checkpoint, Likelihood())
        for number, checkpoint in enumerate([*trained.epochs[:-1], last], 1)
    }
    translation = Measurement(dataset, last, Translation(_BEAM))
    results = context.measure("Scoring each epoch", {folder.langs: translation, **epochs})
    for checkpoint in set(trained.epochs) - {last}:
        checkpoint.delete()
    curves = np.stack([results[name]["likelihood"].to_numpy() for name in epochs])
    outputs = results[folder.langs].select("line", own_confidence="confidence")
    return outputs.with_columns(**summarise_curves(curves)).select("line", *SIGNALS)


def summarise_curves(curves: NDArray[np.float32]) -> dict[str, pl.Series]:
    """Compute five signals from likelihoods, given with a row per epoch and a column per pair."""
    values = {
        "confidence": curves.mean(0),
        "variability": curves.std(0),
        "late_gain": curves[-1] - curves.mean(0),
        "forgetting": (curves[:-1] - curves[1:]).clip(0).sum(0),
        "final": curves[-1],
    }
    return {name: pl.Series(signal) for name, signal in values.items()}
