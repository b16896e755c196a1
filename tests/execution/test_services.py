"""The command against servers of its own: a Ray cluster, MLflow and an S3 mock."""

import os
import secrets
import sys
from pathlib import Path

import pytest

import memcart
from tests.generated import cipher_pairs, write_tsv
from tests.helpers import free_port, memcart_command, mlflow_runs, serving, wait_until

pytestmark = pytest.mark.slow

BIN = Path(sys.executable).parent


@pytest.fixture
def command(tmp_path):
    corpus = write_tsv(tmp_path / "cipher.tsv", cipher_pairs(100))
    return ["run", corpus, "--langs", "xx-yy", "--models", 2, "--preset", "smoke"]


def test_a_run_joins_the_cluster_and_takes_its_gpus(command, tmp_path):
    """The GPU is declared and not real, so the run must also say that it cannot use it."""
    home, port = tmp_path / "home", free_port()
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    env = os.environ | {
        "HOME": str(home),
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "CUDA_VISIBLE_DEVICES": "99",
    }
    head = [
        BIN / "ray",
        "start",
        "--head",
        "--block",
        f"--port={port}",
        "--include-dashboard=false",
    ]
    with serving([*head, "--num-cpus=3", "--num-gpus=1"], port, env=env):
        wait_until(Path(env["RAY_TMPDIR"], "ray/ray_current_cluster").exists)
        options = "--out", tmp_path / "run", "--set", "gpus_per_model=0.5"
        done = memcart_command(*command, *options, env=env)
    assert done.returncode == 0, done.stderr
    assert "Running on the cluster: 3 CPU and 1 GPU." in done.stderr
    assert "Ray grants a GPU, but the workers' torch cannot use it" in done.stderr
    assert len(memcart.load_map(tmp_path / "run")) == 100


def test_results_go_to_a_bucket_and_records_to_the_users_server(command, tmp_path, monkeypatch):
    import boto3

    s3, tracking = free_port(), free_port()
    for name, value in {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{s3}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }.items():
        monkeypatch.setenv(name, value)
    uri = f"http://127.0.0.1:{tracking}"
    mlflow = [BIN / "mlflow", "server", "--workers=1", f"--port={tracking}"]
    with serving([BIN / "moto_server", "-p", s3], s3), serving(mlflow, tracking, cwd=tmp_path):
        boto3.client("s3").create_bucket(Bucket="maps")
        command += ["--out", "s3://maps/first", "--tracking-uri", uri]
        done, again = memcart_command(*command), memcart_command(*command)
        assert done.returncode == again.returncode == 0, done.stderr + again.stderr
        assert "MLflow" not in done.stderr
        assert f"open {uri}" in done.stdout
        assert "Starting Ray" not in again.stderr
        assert memcart.load_map("s3://maps/first")["cm"].is_not_null().sum() == 100
        assert len(memcart.load_scores("s3://maps/first")) == 200
        client, runs = mlflow_runs(uri)
        assert len(runs) == 4
        assert len(client.list_artifacts(runs["xx-yy"].info.run_id)) == 2
