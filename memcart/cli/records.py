"""Bring MLflow up to date with a folder of any kind: a run's, a study's or an audit's."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from memcart.ensemble.backfill import (
    backfill,
    filling,
    named_store,
    store_for_viewing,
    writable_home,
)
from memcart.ensemble.folder import RunFolder
from memcart.ensemble.mirror import audit_entry, users_store
from memcart.ensemble.settings import Settings
from memcart.execution.mlflow_store import MlflowStore
from memcart.execution.tracking import Tracker
from memcart.studies.record import StudyFolder


def update_store(
    place: str, tracking_uri: str | None, experiment: str | None, log_text: bool
) -> MlflowStore:
    """Log whatever the user's store, or else the folder's own, lacks."""
    folder = RunFolder.at(place)
    if (records := _find_study_or_audit(place)) is None:
        return backfill(folder.enclosing(), tracking_uri, experiment, log_text)
    usual_experiment, log = records
    store = named_store(folder, users_store(tracking_uri), experiment or usual_experiment, log_text)
    with filling(store) as tracker:
        log(tracker)
    return store


def update_store_for_viewing(place: str, scratch: Path) -> MlflowStore:
    """Update the folder's own store, or make one in `scratch` if the folder cannot hold any."""
    folder = RunFolder.at(place)
    if (records := _find_study_or_audit(place)) is None:
        return store_for_viewing(folder.enclosing(), scratch)
    experiment, log = records
    store = MlflowStore.beside(writable_home(folder.location, scratch), experiment)
    with filling(store) as tracker:
        log(tracker)
    return store


def _find_study_or_audit(place: str) -> tuple[str, Callable[[Tracker], None]] | None:
    """Return its experiment, and a function that logs it."""
    study = StudyFolder.at(place)
    if record := study.record():
        return record.experiment, partial(study.log, record)
    if entry := audit_entry(study.location):
        return Settings.experiment, partial(Tracker.log, entry=entry)
    return None
