"""The six training signals, which describe how a model of the whole corpus learns each pair."""

from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from memcart.analysis.correlation import related
from memcart.analysis.findings import Summary, track
from memcart.analysis.subject import Subject
from memcart.analysis.workshop import Order, Workshop
from memcart.ensemble.results import Place, read_features
from memcart.ensemble.settings import Settings
from memcart.errors import DamagedError, InputError
from memcart.execution.display import Display
from memcart.execution.reading import Likelihood, Reading, Translation
from memcart.storage.location import Location
from memcart.storage.outputs import require_replaceable

SIGNALS = "confidence", "variability", "late_gain", "forgetting", "own_confidence", "final"

_BEAM = 5


def analyse_signals(
    place: Place, langs: str | None, settings: Settings, display: Display
) -> dict[str, Summary]:
    """Compute and store each map's training signals, and correlate them with its scores."""
    subjects, summaries = Subject.each(place, langs), {}
    require_replaceable((subject.folder.signals for subject in subjects), _holds_only_signals)
    with Workshop.opened(subjects[0], settings, display) as shared:
        for subject in subjects:
            signals = record(replace(shared, subject=subject))
            with subject.folder.signals.publishing(checksum=True) as draft:
                signals.write_parquet(draft)
            findings = related("signals", signals, subject, "pearson")
            summaries[subject.folder.langs] = findings.publish(subject)
    track(subjects[0].run, summaries.values(), settings, display)
    return summaries


def _holds_only_signals(file: Location) -> bool:
    try:
        stored = read_features(file)
    except InputError as error:
        return isinstance(error, DamagedError)
    return stored is None or stored.columns == ["line", *SIGNALS]


def record(workshop: Workshop) -> pl.DataFrame:
    """Train a model on the whole corpus, and return `line` and each signal for every pair.

    Only the last checkpoint is kept.
    """
    folder, dataset = workshop.subject.folder, workshop.subject.dataset
    order = Order(dataset, dataset.usable, keeps_epochs=True)
    trained = workshop.train_one(f"the {folder.langs} model", order)
    last = trained.model.checkpoint
    if len(trained.epochs) < 2:
        # Delete the model, so that it is trained again once the backend is fixed.
        last.parent.delete()
        raise InputError(
            "The signals need a recipe of at least two epochs, and a backend that calls "
            "`offer_checkpoint` after each."
        )
    epochs = {
        f"{folder.langs} epoch {number}": Reading(dataset, checkpoint, Likelihood())
        for number, checkpoint in enumerate([*trained.epochs[:-1], last], 1)
    }
    translation = Reading(dataset, last, Translation(_BEAM))
    results = workshop.read("Scoring each epoch", {folder.langs: translation, **epochs})
    for checkpoint in set(trained.epochs) - {last}:
        checkpoint.delete()
    curves = np.stack([results[name]["likelihood"].to_numpy() for name in epochs])
    outputs = results[folder.langs].select("line", own_confidence="confidence")
    return outputs.with_columns(**of_curves(curves)).select("line", *SIGNALS)


def of_curves(curves: NDArray[np.float32]) -> dict[str, pl.Series]:
    """Compute five signals from likelihoods, given with a row per epoch and a column per pair."""
    values = {
        "confidence": curves.mean(0),
        "variability": curves.std(0),
        "late_gain": curves[-1] - curves.mean(0),
        "forgetting": (curves[:-1] - curves[1:]).clip(0).sum(0),
        "final": curves[-1],
    }
    return {name: pl.Series(signal) for name, signal in values.items()}
