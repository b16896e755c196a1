"""Functions that bring an MLflow store up to date with a run folder."""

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
    """Log whatever the store lacks, and return the store.

    If `only` is given, log just the analyses in those folders.
    """
    status = Standing.of(folder)
    users_uri = users_store(tracking_uri)
    require(
        bool(users_uri) or not status.command.tracking_uri,
        f"This run logged to {status.command.tracking_uri}. Name that store, or another, with "
        "--tracking-uri.",
    )
    store = named_store(folder, users_uri, experiment or status.command.experiment, log_text)
    if not store.takes_text and not only:
        _make_missing_pages(status)
    _fill(store, status, only)
    return store


def store_for_viewing(folder: RunFolder, scratch: Path) -> MlflowStore:
    """Return the run folder's store, brought up to date.

    If the folder is remote or read-only, build a store in `scratch` instead.
    """
    status = Standing.of(folder)
    home = writable_home(folder.location, scratch)
    store = MlflowStore.beside(home, status.command.experiment)
    is_being_filled = status.command.is_alive and not status.command.tracking_uri
    if home == scratch or not is_being_filled:
        _fill(store, status)
    return store


def named_store(folder: RunFolder, uri: str | None, experiment: str, log_text: bool) -> MlflowStore:
    """Return the store at `uri` or in the run folder, and raise an error if neither is possible."""
    if (store := choose_store(uri, experiment, log_text, folder)) is None:
        raise InputError(f"{folder} is a URI, so name MLflow's store with --tracking-uri.")
    return store


def writable_home(folder: Location, otherwise: Path) -> Path:
    """Return the path of `folder` if it is local and writable, or else `otherwise`."""
    return folder.local if folder.local and os.access(folder.local, os.W_OK) else otherwise


@contextmanager
def filling(store: MlflowStore) -> Iterator[Tracker]:
    """Yield a tracker, and raise an error afterwards if any record was not written.

    This is for commands whose only purpose is to log.
    """
    with Tracker(store, warn=lambda text: None) as tracker:
        yield tracker
    if reason := tracker.shortfall:
        raise RunError(f"MLflow did not take all records: {reason}.")


def _make_missing_pages(status: Standing) -> None:
    """Create the pages without text that a folder in format 1 lacks, if the folder is writable."""
    pairs = status.folder.pairs(status.identity.design) if status.identity else []
    maps = [(p, status.summaries[p.langs]) for p in pairs if p.langs in status.summaries]
    for (pair, _), job in zip(maps, page_jobs(maps).values(), strict=True):
        if not pair.page_without_text.exists():
            with suppress(OSError):
                job(Hardware())


def _fill(store: MlflowStore, status: Standing, only: Collection[str] = ()) -> None:
    folder = status.folder
    if status.identity is None:
        raise InputError(f"{folder} has nothing to log yet: no model has begun.")
    with filling(store) as tracker:
        mirror = Mirror(tracker, status.identity, folder, max(map(len, status.members.values())))
        for langs, members in status.members.items():
            pair = folder.pair(langs, status.identity.design)
            mirror.analyses(pair, only)
            if only:
                continue
            for member in *status.bases[langs], *members:
                if member.record or member.failure:
                    mirror.model(member)
            if langs in status.summaries:
                mirror.map(pair, status.summaries[langs])
        mirror.close(_STATUS[status.state])
