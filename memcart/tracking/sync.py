"""Functions that bring an MLflow store up to date with the folder of a run, a study or an audit."""

import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from memcart.config import JobSettings
from memcart.errors import InputError, RunError, require
from memcart.models.backend import Hardware
from memcart.progress import Display
from memcart.results.pages import make_page_jobs
from memcart.results.run_folder import RunFolder, Summary
from memcart.results.status import RunStatus
from memcart.results.study_folder import StudyFolder
from memcart.storage.location import Location
from memcart.tracking.entries import list_audit_entries, list_study_entries
from memcart.tracking.mirror import RunMirror
from memcart.tracking.mlflow_store import MlflowStore, choose_store, find_tracking_uri
from memcart.tracking.tracker import Status, Tracker

_STATUS: dict[str, Status] = {
    "running": "RUNNING",
    "done": "FINISHED",
    "failed": "FAILED",
    "interrupted": "KILLED",
}


@dataclass(frozen=True)
class _Records:
    """What a folder has to log, and how its last command logged."""

    folder: Location
    log: Callable[[Tracker, MlflowStore], None]
    experiment: str = JobSettings.experiment
    tracking_uri: str | None = None
    is_running: bool = False


def sync(
    folder: Location,
    tracking_uri: str | None,
    log_text: bool | None,
    experiment: str | None = None,
    only: Collection[str] = (),
) -> MlflowStore:
    """Log whatever the user's store, or else the folder's own, lacks, and return that store.

    If `only` is given, log just the run's analyses in those folders.
    """
    records = _find_records(folder, only)
    require(
        bool(find_tracking_uri(tracking_uri)) or not records.tracking_uri,
        f"This run logged to {records.tracking_uri}. Name that store, or another, with "
        "--tracking-uri.",
    )
    store = choose_store(
        records.folder, tracking_uri, experiment or records.experiment, bool(log_text)
    )
    if store is None:
        raise InputError(f"{records.folder} is a URI, so name MLflow's store with --tracking-uri.")
    _write(records, store)
    return store


def sync_or_warn(
    folder: Location, summaries: Iterable[Summary], settings: JobSettings, display: Display
) -> None:
    """Log the analyses with these summaries, or else the whole folder. A failure only warns."""
    display.step("Logging to MLflow")
    try:
        only = [summary["folder"] for summary in summaries]
        sync(folder, settings.tracking_uri, settings.log_text, only=only)
    except (InputError, RunError) as error:
        display.warn(f"{error} The results are stored, and `memcart track` logs them.")


def sync_for_viewing(folder: Location, scratch: Path) -> MlflowStore:
    """Update the folder's own store, or make one in `scratch` if the folder cannot hold any."""
    records = _find_records(folder, ())
    local = records.folder.local
    home = local if local and os.access(local, os.W_OK) else scratch
    store = MlflowStore.beside(home, records.experiment)
    is_being_filled = home == local and records.is_running and not records.tracking_uri
    if not is_being_filled:
        _write(records, store)
    return store


def _find_records(folder: Location, only: Collection[str]) -> _Records:
    if record := (study := StudyFolder(folder)).record():
        entries = list_study_entries(study, record)
        return _Records(folder, lambda tracker, _: tracker.log(*entries), record.experiment)
    if entries := list_audit_entries(folder):
        return _Records(folder, lambda tracker, _: tracker.log(*entries))
    status = RunStatus.of(RunFolder(folder).enclosing())
    command, log = status.command, partial(_log_run, status, only)
    return _Records(
        status.folder.location, log, command.experiment, command.tracking_uri, command.is_alive
    )


def _write(records: _Records, store: MlflowStore) -> None:
    with Tracker(store, warn=lambda text: None) as tracker:
        records.log(tracker, store)
    if reason := tracker.shortfall:
        raise RunError(f"MLflow did not accept all records: {reason}.")


def _log_run(
    status: RunStatus, only: Collection[str], tracker: Tracker, store: MlflowStore
) -> None:
    folder = status.folder
    if status.identity is None:
        raise InputError(f"{folder} has nothing to log yet: no model has begun.")
    if not store.takes_text and not only:
        _make_missing_pages(status)
    mirror = RunMirror(tracker, status.identity, folder, max(map(len, status.members.values())))
    for langs, members in status.members.items():
        pair = folder.pair(langs, status.identity.design)
        mirror.log_analyses(pair, only)
        if only:
            continue
        for member in *status.bases[langs], *members:
            if member.record or member.failure:
                mirror.log_model(member)
        if langs in status.summaries:
            mirror.log_map(pair, status.summaries[langs])
    mirror.close(_STATUS[status.state])


def _make_missing_pages(status: RunStatus) -> None:
    """Create the pages without text that a folder in format 1 lacks, if the folder is writable."""
    pairs = status.folder.pairs(status.identity.design) if status.identity else []
    maps = [(p, status.summaries[p.langs]) for p in pairs if p.langs in status.summaries]
    for (pair, _), job in zip(maps, make_page_jobs(maps).values(), strict=True):
        if not pair.page_without_text.exists():
            with suppress(OSError):
                job.run(Hardware())
