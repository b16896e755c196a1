"""Bringing MLflow up to date with a run folder."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from memcart.ensemble.folder import RunFolder
from memcart.ensemble.mirror import Mirror, choose_store, users_store
from memcart.ensemble.pages import page_jobs
from memcart.ensemble.status import Standing
from memcart.errors import InputError, RunError, require
from memcart.execution.mlflow_store import MlflowStore
from memcart.execution.tracking import Status, Tracker
from memcart.models.backend import Hardware
from memcart.storage.location import Location

_STATUS: dict[str, Status] = {
    "running": "RUNNING",
    "done": "FINISHED",
    "failed": "FAILED",
    "interrupted": "KILLED",
}


def backfill(
    folder: RunFolder,
    tracking_uri: str | None,
    experiment: str | None,
    log_text: bool = False,
    only: Collection[str] = (),
) -> MlflowStore:
    """Log whatever the store lacks, or `only` these analyses' folders. Return the store."""
    standing = Standing.of(folder)
    users_uri = users_store(tracking_uri)
    require(
        bool(users_uri) or not standing.command.tracking_uri,
        f"This run logged to {standing.command.tracking_uri}. Name that store, or another, with "
        "--tracking-uri.",
    )
    store = named_store(folder, users_uri, experiment or standing.command.experiment, log_text)
    if not store.takes_text and not only:
        _make_missing_pages(standing)
    _fill(store, standing, only)
    return store


def store_for_viewing(folder: RunFolder, scratch: Path) -> MlflowStore:
    """The folder's own store, up to date; or one in `scratch`, if the folder cannot hold any."""
    standing = Standing.of(folder)
    home = writable_home(folder.location, scratch)
    store = MlflowStore.beside(home, standing.command.experiment)
    is_being_filled = standing.command.is_alive and not standing.command.tracking_uri
    if home == scratch or not is_being_filled:
        _fill(store, standing)
    return store


def named_store(folder: RunFolder, uri: str | None, experiment: str, log_text: bool) -> MlflowStore:
    if (store := choose_store(uri, experiment, log_text, folder)) is None:
        raise InputError(f"{folder} is a URI, so name MLflow's store with --tracking-uri.")
    return store


def writable_home(folder: Location, otherwise: Path) -> Path:
    return folder.local if folder.local and os.access(folder.local, os.W_OK) else otherwise


@contextmanager
def filling(store: MlflowStore) -> Iterator[Tracker]:
    """Where logging is the whole job, a record that does not get through is an error."""
    with Tracker(store, warn=lambda text: None) as tracker:
        yield tracker
    if reason := tracker.shortfall:
        raise RunError(f"MLflow did not take all records: {reason}.")


def _make_missing_pages(standing: Standing) -> None:
    """Make the pages without text, which a folder of format 1 lacks, if it can be written to."""
    pairs = standing.folder.pairs(standing.identity.design) if standing.identity else []
    maps = [(p, standing.summaries[p.langs]) for p in pairs if p.langs in standing.summaries]
    for (pair, _), job in zip(maps, page_jobs(maps).values(), strict=True):
        if not pair.page_without_text.exists():
            with suppress(OSError):
                job(Hardware())


def _fill(store: MlflowStore, standing: Standing, only: Collection[str] = ()) -> None:
    folder = standing.folder
    if standing.identity is None:
        raise InputError(f"{folder} has nothing to log yet: no model has begun.")
    with filling(store) as tracker:
        mirror = Mirror(
            tracker, standing.identity, folder, max(map(len, standing.members.values()))
        )
        for langs, members in standing.members.items():
            pair = folder.pair(langs, standing.identity.design)
            mirror.analyses(pair, only)
            if only:
                continue
            for member in *standing.bases[langs], *members:
                if member.record or member.failure:
                    mirror.model(member)
            if langs in standing.summaries:
                mirror.map(pair, standing.summaries[langs])
        mirror.close(_STATUS[standing.state])
