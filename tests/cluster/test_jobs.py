"""`ray job submit` against a head without CPUs, two nodes, an MLflow server and an S3 mock.

The nodes share no run folder: the corpus and the results are in the bucket.
"""

import json
import re
import subprocess
from collections import Counter

import pytest

import memcart
from memcart.storage.location import Location
from tests.helpers import assert_same_map, memcart_command, mlflow_runs, wait_until
from tests.services import Cluster, finish, kill_tree

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(services, undisturbed):
    with Cluster(env=services.env) as cluster, cluster.node():
        yield cluster


@pytest.fixture
def job(cluster, services, request):
    """Submits this test's own run, under its own MLflow experiment."""

    def submit(*more, name=None):
        options = "--out", submit.out, "--set", f"experiment={request.node.name}"
        return cluster.submit(*services.config, *options, *more, name=name)

    submit.out = f"s3://maps/{request.node.name}"
    submit.runs = lambda: mlflow_runs(services.tracking_uri, request.node.name)
    return submit


def has_state(out, model):
    """A state's tensors are uploaded last."""
    states = Location.of(out) / f"xx-yy/models/{model:03}/states"
    bundles = [states / n / name for n in states.names() for name in (states / n).names()]
    return any((bundle / "state.safetensors").exists() for bundle in bundles)


def wait_for_state(process, out, *models):
    wait_until(lambda: process.poll() is not None or all(has_state(out, m) for m in models))
    assert process.poll() is None, process.stdout.read()


def resumed_models(out):
    records = (Location.of(out) / f"xx-yy/models/{model:03}/model.json" for model in range(4))
    return [model for model, record in enumerate(records) if record.read_json()["resumed_at"]]


def assert_tracked_once(job):
    client, runs = job.runs()
    assert len(runs) == 6
    assert {run.info.status for run in runs.values()} == {"FINISHED"}
    artifacts = {artifact.path for artifact in client.list_artifacts(runs["xx-yy"].info.run_id)}
    assert artifacts == {"map-without-text.html", "map.png"}
    for model in range(4):
        stored = (Location.of(job.out) / f"xx-yy/models/{model:03}/model.json").read_json()
        curve = client.get_metric_history(runs[f"xx-yy model {model:02}"].info.run_id, "loss")
        assert sorted((p.step, p.value) for p in curve) == [
            (epoch["updates"], epoch["loss"]) for epoch in stored["epochs"]
        ]


def test_a_job_maps_a_bucket_and_each_node_fetches_a_file_once(job, cluster, services, undisturbed):
    with cluster.node():
        output = finish(job())
    assert "2 nodes with 1 CPU, 1 node with 0 CPU" in output
    assert f"{job.out}: done" in output
    assert "Warning: MLflow" not in output
    assert_same_map(job.out, undisturbed)
    assert_tracked_once(job)

    bucket_path = job.out.removeprefix("s3:/")
    requests = (services.folder / "s3.log").read_text()
    fetches = Counter(re.findall(rf"GET {bucket_path}/(\S*(?:tokens-|model\.safet)\S*)", requests))
    assert len(fetches) == 1 + 4  # A checkpoint is used four times, and the tokens 18 times.
    assert max(fetches.values()) <= 2

    status = json.loads(memcart_command("status", job.out, "--json").stdout)
    assert (status["state"], status["done"]) == ("done", 4)
    assert memcart.load_scores(job.out).equals(memcart.load_scores(undisturbed))
    elsewhere = f"sqlite:///{services.folder}/after-teardown.db"
    options = "--tracking-uri", elsewhere, "--experiment", "memcart"
    tracked = memcart_command("track", job.out, *options, cwd=services.folder)
    assert tracked.returncode == 0, tracked.stderr
    assert mlflow_runs(elsewhere)[1].keys() == job.runs()[1].keys()


def test_an_analysis_and_a_study_run_as_jobs_in_the_bucket(job, cluster, services):
    def submit(*arguments):
        return finish(cluster.submit(*arguments, program=["memcart"]))

    def list_curves(prefix):
        client, runs = job.runs()
        (parent,) = [run.info.run_id for name, run in runs.items() if name == prefix]
        children = [r for r in runs.values() if r.data.tags.get("mlflow.parentRunId") == parent]
        return [len(client.get_metric_history(run.info.run_id, "loss")) for run in children]

    finish(job("--set", "training.epochs=3", "--set", "training.max_updates=null"))
    assert "Running on the cluster" in submit("signals", job.out)
    assert (Location.of(job.out) / "xx-yy/analyses/signals/correlations.csv").exists()
    assert list_curves("xx-yy signals") == [3]

    sizes = "--examples 200 --sample 10 --functions 2 --epochs 2 --layers 1 --width 32 --tests task"
    experiment = f"experiment={job.out.rpartition('/')[2]}"
    study = "study", "pcfg", *sizes.split(), "--out", "s3://maps/pcfg", "--set", experiment
    assert "Running on the cluster" in submit(*study)
    assert Location.of("s3://maps/pcfg/tests.png").exists()
    assert list_curves("pcfg: pcfg") == [2]
    assert "Running on the cluster" not in submit(*study)


def test_a_node_is_removed(job, cluster, undisturbed):
    with cluster.node() as node:
        process = job()
        wait_for_state(process, job.out, 0, 1)
        kill_tree(node.pid)
    assert "training: its node was lost. Trying again." in finish(process)
    assert resumed_models(job.out) in ([0], [1])
    assert_same_map(job.out, undisturbed)
    assert_tracked_once(job)


def test_the_driver_is_killed_and_the_job_submitted_again(job, cluster, undisturbed):
    process = job()
    wait_for_state(process, job.out, 1)
    (driver,) = cluster.processes("cartography.py")
    assert memcart.status(job.out)["state"] == "running"
    driver.kill()
    finish(process, status=1)
    assert "Resuming: 1 of 4 models" in finish(job())
    assert resumed_models(job.out) == [1]
    assert_same_map(job.out, undisturbed)
    assert_tracked_once(job)


def test_the_job_is_stopped_and_submitted_again(job, cluster, undisturbed):
    process = job(name="stopped")
    wait_for_state(process, job.out, 0)
    cluster.stop_job("stopped")
    finish(process)  # Ray calls a stopped job a success. The folder knows better.
    status = memcart.status(job.out)
    assert (status["state"], status["running"]) == ("interrupted", 0)
    cut_off = [
        m["model"] for m in status["pairs"]["xx-yy"]["models"] if has_state(job.out, m["model"])
    ]
    assert status["waiting"] > 0
    finish(job())
    assert resumed_models(job.out) == cut_off
    assert_same_map(job.out, undisturbed)
    assert_tracked_once(job)


def test_a_broken_node_costs_no_model(job, cluster, undisturbed):
    """Whatever loads a vocabulary fails there. It is always free, and so first in line."""
    broken = cluster.folder / "broken"
    broken.mkdir()
    (broken / "sentencepiece.py").write_text("raise OSError('this node is broken')")
    with cluster.node(cpus=2, prefix=["env", f"PYTHONPATH={broken}"]):
        output = finish(job())
    assert "this node is broken" in output
    assert_same_map(job.out, undisturbed)


def test_a_job_refuses_a_folder_that_would_be_lost(job):
    assert "would be lost with the job's working directory" in finish(job("--out=run"), status=1)


def test_a_request_that_no_node_meets_ends_the_run(cluster, services, tmp_path):
    more = "--out", tmp_path, "--set=gpus_per_model=0.5", "--set=node_wait_seconds=1"
    assert (
        "Error: No node has the 1 CPU and 0.5 GPU that a task asks for. The cluster has "
        "1 node with 1 CPU, 1 node with 0 CPU, and it has no autoscaler."
    ) in finish(cluster.run(*services.config, *more), status=2)


@pytest.mark.parametrize(
    ("mount", "message"),
    [
        ('mount -t tmpfs none "$0"', "does not see what the driver wrote in"),
        ('mount --bind -o ro "$0" "$0"', "cannot write to"),
    ],
    ids=["not shared", "read-only"],
)
def test_one_node_without_the_folder_is_found_first(cluster, services, tmp_path, mount, message):
    own_mounts = ["unshare", "--mount", "sh", "-c", f'{mount} && exec "$@"', tmp_path]
    if subprocess.run([*own_mounts, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    with cluster.node(prefix=own_mounts):
        output = finish(cluster.run(*services.config, "--out", tmp_path), status=2)
    assert re.search(f"Error: A worker on .* {message} {tmp_path}", output)
    assert not (tmp_path / "xx-yy/vocabulary").exists()
