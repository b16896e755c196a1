"""fairseq in a submitted job, on nodes that share no run folder."""

import os
import subprocess

import pytest

import memcart
from memcart.storage.location import Location
from tests.generated import cipher_pairs, write_tsv
from tests.helpers import assert_same_map, memcart_command, mlflow_runs, wait_until
from tests.services import Cluster, finish

pytestmark = pytest.mark.slow

OUT = "s3://maps/fairseq"
FLAGS = "--clip-norm 5 --attention-dropout 0.1 --max-update 300"


def has_state(model):
    states = Location.of(OUT) / f"xx-yy/models/{model:03}/states"
    bundles = [states / n / name for n in states.names() for name in (states / n).names()]
    return any((bundle / "state.safetensors").exists() for bundle in bundles)


def test_a_job_loses_a_node_and_gives_the_map_of_one_machine(fairseq, services, tmp_path):
    options = {"backend": "fairseq", "models": 2, "config": services.config[1]}
    memcart.run(out=tmp_path, settings={"fairseq.flags": FLAGS}, **options)

    arguments = "--backend=fairseq", "--models=2", "--out", OUT, "--set", f"fairseq.flags={FLAGS}"
    with Cluster(env=services.env) as cluster, cluster.node():
        with cluster.node():
            job = cluster.submit(*services.config, *arguments, "--set", "experiment=fairseq")
            wait_until(lambda: job.poll() is not None or (has_state(0) and has_state(1)))
        assert "2 nodes with 1 CPU" in finish(job)

    assert_same_map(OUT, tmp_path)
    assert memcart.load_map(OUT)["gs"].mean() > 0.3
    _, runs = mlflow_runs(services.tracking_uri, "fairseq")
    models = [runs[f"xx-yy model {model:02}"] for model in range(2)]
    assert sum("resumed_at_updates" in run.data.tags for run in models) == 1
    assert {run.data.params["fairseq.flags"] for run in models} == {FLAGS}


def test_a_node_that_was_set_up_by_the_clusters_lines_trains_with_fairseq(tmp_path):
    if not (home := os.environ.get("MEMCART_TEST_NODE_HOME")):
        pytest.skip("needs a node's home folder: see .ci/cluster-setup")
    python = f"{home}/venv/bin/python"
    assert subprocess.check_output([python, "--version"]).startswith(b"Python 3.12")
    corpus = write_tsv(tmp_path / "xx-yy.tsv", cipher_pairs(400))
    options = "--langs=xx-yy", "--backend=fairseq", "--preset=smoke", "--models=2", "--out=run"
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env |= {"HOME": home, "XDG_CACHE_HOME": f"{home}/.cache"}
    program = [python, "-m", "memcart"]
    done = memcart_command("run", corpus, *options, program=program, cwd=tmp_path, env=env)
    assert done.returncode == 0, done.stderr
    assert memcart.load_map(tmp_path / "run")["tm"].mean() > 0.05
