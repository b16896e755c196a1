"""The only module that uses MLflow's client. It imports MLflow lazily, since that takes seconds."""

import logging
import os
import tempfile
import time
from contextlib import suppress
from functools import cache, cached_property
from math import nan
from pathlib import Path
from typing import TYPE_CHECKING, Self
from urllib.parse import unquote

import platformdirs

from memcart.config import JobSettings
from memcart.errors import RunError, require
from memcart.progress import Display
from memcart.storage.location import Location
from memcart.storage.outputs import dies_with_job
from memcart.tracking.tracker import Entry
from memcart.uris import hide_secrets, safe_uri

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

_DATABASE = "mlflow.db"
_KEY_TAG = "memcart.key"
_KIND = {"mlflow.experimentKind": "custom_model_development"}
"""The experiment tag that makes the UI open on runs instead of on language model traces."""
_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # With MLflow's defaults, one call to a server that is down blocks for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
}


def _sqlite_uri(folder: Path) -> str:
    return "sqlite:///" + str(folder / _DATABASE).replace("%", "%25").replace("?", "%3F")


def _find_database(uri: str) -> Path | None:
    """Return the file of a SQLite store, or None for any other store."""
    if not uri.startswith("sqlite:///"):
        return None
    return Path(unquote(uri.removeprefix("sqlite:///").partition("?")[0])).resolve()


def _beside_database(uri: str) -> str | None:
    """Return an artifact location beside a SQLite database, or None for any other store.

    By default, MLflow would put the artifacts in the current working directory.
    """
    database = _find_database(uri)
    return database.with_name(f"{database.stem}-artifacts").as_uri() if database else None


@cache
def _empty_database() -> bytes:
    """Return the bytes of an empty MLflow database, which the user's cache folder keeps.

    Creating its tables takes seconds, and an interruption leaves a database that cannot be opened.
    """
    from mlflow import MlflowClient, __version__

    cached = Location.of(platformdirs.user_cache_path("memcart") / f"mlflow-{__version__}.db")
    with suppress(OSError), cached.open() as file:
        return bytes(file.read())
    with tempfile.TemporaryDirectory() as scratch:
        MlflowClient(_sqlite_uri(Path(scratch))).search_experiments()
        with suppress(OSError):  # The home folder may be read-only.
            cached.upload(Path(scratch, _DATABASE))
        return Path(scratch, _DATABASE).read_bytes()


class MlflowStore:
    """An experiment in an MLflow store. It receives corpus text only if `takes_text` is set."""

    def __init__(
        self, uri: str, experiment: str, takes_text: bool = False, output_folder: Path | None = None
    ) -> None:
        self.takes_text = takes_text
        self.uri, self._experiment_name, self._output_folder = uri, experiment, output_folder
        self._run_ids: dict[str, str] = {}
        for name, value in _DEFAULTS.items():
            os.environ.setdefault(name, value)

    @classmethod
    def beside(cls, folder: Path, experiment: str) -> Self:
        """Return a store that memcart manages, with its database and artifacts in `folder`."""
        return cls(_sqlite_uri(folder), experiment, True, folder)

    @property
    def is_in_run_folder(self) -> bool:
        return self._output_folder is not None

    def prepare(self) -> None:
        """Import MLflow, so that the first entry need not wait for that."""
        import mlflow.store.tracking.sqlalchemy_store  # noqa: F401

    def write(self, entry: Entry) -> None:
        """Update the entry's MLflow run, logging only what the run lacks."""
        entry = entry.with_text() if self.takes_text else entry
        try:
            run = self._run(entry)
            self._log_values(run, entry)
            # The status comes first, so that a failed upload cannot leave the run open.
            if run.info.status != entry.status:
                if entry.status == "RUNNING":
                    self._client.update_run(run.info.run_id, "RUNNING")
                else:
                    self._client.set_terminated(run.info.run_id, entry.status)
            with tempfile.TemporaryDirectory() as scratch:
                for artifact in {a.name: a for a in entry.artifacts if a.exists()}.values():
                    file = artifact.fetch_checked(Path(scratch))
                    self._client.log_artifact(run.info.run_id, str(file))
        except Exception as error:
            if self._output_folder and "sqlite3.DatabaseError" in str(error):
                database = self._output_folder / _DATABASE
                raise RunError(f"{database} is damaged; delete it, and it is made again") from None
            raise RunError(hide_secrets(str(error), self.uri)) from None

    @cached_property
    def _client(self) -> "MlflowClient":
        from mlflow import MlflowClient

        for noisy in "mlflow", "alembic", "urllib3":
            logging.getLogger(noisy).setLevel(logging.ERROR)
        if (database := _find_database(self.uri)) and not database.exists():
            empty = _empty_database()
            if not database.exists():
                with Location.of(database).publishing() as draft:
                    draft.write_bytes(empty)
        return MlflowClient(self.uri)

    @cached_property
    def experiment_id(self) -> str:
        name = self._experiment_name
        artifacts = (
            (self._output_folder / "mlflow-artifacts").as_uri() if self._output_folder else None
        )
        found = self._client.get_experiment_by_name(name)
        if found is None:
            return self._client.create_experiment(
                name, artifacts or _beside_database(self.uri), _KIND
            )
        if found.lifecycle_stage != "active":
            raise RunError(f"the experiment {name} is deleted; restore it, or --set experiment=NEW")
        if artifacts not in (None, found.artifact_location):
            # The folder was moved or copied, and earlier runs' artifacts point to its old path.
            self._client.rename_experiment(found.experiment_id, f"{name} ({found.experiment_id})")
            return self._client.create_experiment(name, artifacts, _KIND)
        return str(found.experiment_id)

    def _run(self, entry: Entry) -> "Run":
        """Return the entry's run. Create one if there is none, or if it was deleted in the UI."""
        if entry.key in self._run_ids:
            run = self._client.get_run(self._run_ids[entry.key])
            if run.info.lifecycle_stage == "active":
                return run
        found = self._client.search_runs([self.experiment_id], f"tags.`{_KEY_TAG}` = '{entry.key}'")
        tags = {_KEY_TAG: entry.key}
        run = (
            found[0]
            if found
            else self._client.create_run(self.experiment_id, tags=tags, run_name=entry.name)
        )
        self._run_ids[entry.key] = run.info.run_id
        return run

    def _log_values(self, run: "Run", entry: Entry) -> None:
        from mlflow.entities import Metric, Param, RunTag

        now, known = int(time.time() * 1000), run.data
        tags = {name: str(value) for name, value in entry.tags.items() if value is not None}
        for outdated in known.tags.keys() & entry.tags.keys() - tags.keys():
            self._client.delete_tag(run.info.run_id, outdated)
        if entry.parent is not None:
            tags["mlflow.parentRunId"] = self._run(entry.parent).info.run_id
        last_step = int(known.tags.get("memcart.last_step", -1))
        metrics = [
            Metric(name, value, now, step)
            for step, point in entry.curve.items()
            for name, value in point.items()
            if step > last_step
        ]
        if metrics:
            tags["memcart.last_step"] = str(max(entry.curve))
        metrics += [
            Metric(name, nan if value is None else value, now, 0)
            for name, value in entry.metrics.items()
            if known.metrics.get(name) != value
        ]
        params = [Param(k, str(v)) for k, v in entry.params.items() if k not in known.params]
        changed = [RunTag(k, v) for k, v in tags.items() if known.tags.get(k) != v]
        self._client.log_batch(run.info.run_id, metrics, params, changed, synchronous=True)


def find_tracking_uri(tracking_uri: str | None) -> str | None:
    """Return the MLflow URI that the user gave as an argument or in the environment, if any."""
    return tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or None


def choose_store(
    folder: Location, tracking_uri: str | None, experiment: str, log_text: bool
) -> MlflowStore | None:
    """Return the store that the user has named, or else a SQLite store in the output folder.

    Return None if the user has named none and the folder is in a bucket, which cannot hold SQLite.
    """
    if uri := find_tracking_uri(tracking_uri):
        require(
            not (uri.startswith("sqlite:///") and dies_with_job(uri.removeprefix("sqlite:///"))),
            f"The database {safe_uri(uri)} would be lost with the job's working directory. "
            "Give an absolute path, with four slashes, or a server.",
        )
        return MlflowStore(uri, experiment, log_text)
    return MlflowStore.beside(folder.local, experiment) if folder.local else None


def choose_live_store(
    folder: Location, settings: JobSettings, display: Display
) -> MlflowStore | None:
    """Return the store that a working command logs to. If there is none, warn and return None."""
    store = choose_store(folder, settings.tracking_uri, settings.experiment, settings.log_text)
    if store is None:
        display.warn("Nothing goes to MLflow. For results at a URI, give --tracking-uri.")
    return store
