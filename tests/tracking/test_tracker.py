import threading
from dataclasses import replace

import pytest

from memcart.storage.location import Location
from memcart.tracking import tracker as tracking
from memcart.tracking.mlflow_store import MlflowStore
from memcart.tracking.tracker import Entry, Tracker
from tests.helpers import mlflow_runs

JOB = Entry("job", "job")
MODEL = Entry("job/0", "model", JOB, params={"seed": 1}, curve={10: {"loss": 3.0}})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tracking") / "50% of it?"


def log(store, *entries):
    warnings = []
    with Tracker(store, warnings.append) as tracker:
        for entry in entries:
            tracker.log(entry)
    return warnings


@pytest.fixture
def store(folder):
    """The database is slow to make, so the tests share it and each empties it."""
    folder.mkdir(exist_ok=True)
    yield lambda: MlflowStore.beside(folder, "memcart")
    client, runs = mlflow_runs(MlflowStore.beside(folder, "memcart").uri)
    for run in runs.values():
        client.delete_run(run.info.run_id)


def test_a_resumed_run_continues_its_curve(store, folder):
    longer = replace(MODEL, status="FINISHED", curve={10: {"loss": 3.0}, 20: {"loss": 2.0}})
    assert log(store(), JOB, replace(MODEL, status="KILLED")) + log(store(), JOB, longer) == []
    client, runs = mlflow_runs(store().uri)
    history = client.get_metric_history(runs["model"].info.run_id, "loss")
    assert [(point.step, point.value) for point in history] == [(10, 3.0), (20, 2.0)]
    assert runs["model"].info.status == "FINISHED"
    assert list(folder.parent.rglob("*.db")) == [folder / "mlflow.db"]


def test_a_run_deleted_in_the_ui_is_made_again(store):
    same_store = store()
    log(same_store, JOB, MODEL)
    client, runs = mlflow_runs(same_store.uri)
    client.delete_run(runs["model"].info.run_id)
    assert log(same_store, MODEL) == []
    assert mlflow_runs(same_store.uri)[1]["model"].data.metrics == {"loss": 3.0}


def test_an_entry_that_cannot_be_written_holds_up_no_other(store):
    warnings = log(store(), replace(JOB, metrics={"a name that MLflow refuses!": 1.0}), MODEL)
    assert "incomplete" in warnings[-1]
    assert mlflow_runs(store().uri)[1]["model"].data.params == {"seed": "1"}


def test_a_failed_upload_does_not_leave_the_run_open(store, folder):
    (figure := Location.of(folder.parent / "figure.json")).write_json({})
    assert log(store(), JOB) == []
    (folder / "mlflow-artifacts").touch()  # MLflow needs a folder there.
    warnings = log(store(), replace(JOB, status="FINISHED", artifacts=[figure]))
    assert "incomplete" in warnings[-1]
    assert mlflow_runs(store().uri)[1][JOB.name].info.status == "FINISHED"


def test_a_store_that_hangs_is_left_behind(monkeypatch):
    released = threading.Event()

    class Hanging:
        def prepare(self):
            pass

        def write(self, entry):
            released.wait()

    monkeypatch.setattr(tracking, "_TIMEOUT_SECONDS", 0.1)
    (warning,) = log(Hanging(), JOB, MODEL)
    released.set()
    assert "does not answer" in warning
