"""The models that analyses and studies stored with an earlier release, which are reused."""

import tarfile
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import memcart
from memcart.jobs.runner import Runner
from tests.helpers import mlflow_runs
from tests.promises.make_models import run_analyses, run_studies


@pytest.fixture(
    autouse=True, params=sorted(Path(__file__).parent.glob("*-models.tar.xz")), ids=lambda p: p.name
)
def _in_the_old_folders_without_jobs(request, tmp_path, monkeypatch):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Runner, "submit", lambda _, task: pytest.fail(f"{task.name} ran again"))


def read_tables(pattern):
    tables = {file: pl.read_csv(file) for file in Path().glob(pattern)}
    assert tables
    return tables


def test_analyses_train_and_translate_nothing_again():
    stored = pl.read_parquet("run/xx-yy/signals.parquet")
    memcart.command("report", "run")  # The archive leaves out the figures.
    run_analyses()
    assert_frame_equal(pl.read_parquet("run/xx-yy/signals.parquet"), stored)
    client, runs = mlflow_runs(f"sqlite:///{Path('run/mlflow.db').resolve()}")
    model = runs["xx-yy signals: the xx-yy model"]
    assert model.data.tags["mlflow.parentRunId"] == runs["xx-yy signals"].info.run_id
    assert len(client.get_metric_history(model.info.run_id, "loss")) == 3
    for analysis in "features", "ablate", "distil":
        children = [r for name, r in runs.items() if f" {analysis}" in name and ": " in name]
        assert children
        assert all("loss" in child.data.metrics for child in children)


def test_studies_repeat_no_job():
    stored = read_tables("*/tests.csv") | read_tables("bottleneck/rankings.csv")
    run_studies()
    for file, table in stored.items():
        assert_frame_equal(pl.read_csv(file), table)
