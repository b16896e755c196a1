"""A whole run on `gs://`, through PyArrow's real client and a mock of the service."""

from dataclasses import replace

import pytest

import memcart
from memcart.models.native.backend import NativeBackend
from memcart.storage.location import Location
from tests.generated import cipher_pairs, write_tsv
from tests.helpers import assert_same_map, mlflow_runs
from tests.storage.gcs_mock import gcs_mock


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    with gcs_mock(tmp_path) as env:
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        yield Location.of("gs://maps")


def test_an_interrupted_run_resumes_from_its_one_saved_state(bucket, tmp_path, monkeypatch):
    def run(out):
        settings = {"save_every_seconds": 0, "tracking_uri": f"sqlite:///{tmp_path}/mlflow.db"}
        settings["experiment"] = out.name
        memcart.run(corpus, out=str(out), preset="smoke", models=2, settings=settings)

    def train_until_interrupted(backend, pairs, tokeniser, training, folder):
        def on_update(done, total):
            if done > 6:
                raise KeyboardInterrupt

        train(backend, pairs, tokeniser, replace(training, on_update=on_update), folder)

    corpus, train = write_tsv(tmp_path / "xx-yy.tsv", cipher_pairs(100)), NativeBackend.train
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patched.setattr(NativeBackend, "train", train_until_interrupted)
        run(bucket / "run")
    model = bucket / "run/xx-yy/models/000"
    assert (model / "states").names() == ["000000006"]
    assert memcart.status("gs://maps/run")["state"] == "interrupted"

    run(bucket / "run")
    assert (model / "model.json").read_json()["resumed_at"] == [6]
    assert not (model / "states").names()
    run(tmp_path / "undisturbed")
    assert_same_map("gs://maps/run", tmp_path / "undisturbed")
    assert set(memcart.load_scores("gs://maps/run")["model"]) == {0, 1}

    (tmp_path / "phrases.txt").write_text("ba\n")
    store = {"tracking_uri": f"sqlite:///{tmp_path}/mlflow.db"}
    memcart.phrases("gs://maps/run", file=tmp_path / "phrases.txt", settings=store)
    assert "xx-yy phrases" in mlflow_runs(store["tracking_uri"], "run")[1]
