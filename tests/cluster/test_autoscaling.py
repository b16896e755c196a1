"""Ray's own autoscaler, with nodes that are processes and GPUs that are only declared."""

import sys

import pytest

import memcart
from memcart.models.device import has_nvidia_card
from tests.helpers import assert_same_map, is_listening, wait_until
from tests.services import Cluster, finish

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(services, undisturbed):
    with Cluster(cpus=1, env=services.env, autoscaling={"CPU": 2, "GPU": 1}) as cluster:
        yield cluster


def workers(cluster):
    return len(cluster.processes("raylet/raylet")) - 1


@pytest.mark.skipif(has_nvidia_card(), reason="a declared GPU stands in only where there is none")
def test_gpu_nodes_scale_from_zero_and_back(cluster, services, undisturbed):
    """No setting names a GPU: a cluster that can get them is expected to use them."""
    out, counts = "s3://maps/autoscaled", {workers(cluster)}
    job = cluster.submit(*services.config, "--out", out)
    wait_until(lambda: counts.add(workers(cluster)) or job.poll() is not None, 900)
    output = finish(job)
    assert counts == {0, 1, 2}
    assert "Waiting for the autoscaler to add a node with 1 CPU and 0.125 GPU" in output
    assert "No node has" not in output
    assert "Ray grants a GPU, but the workers' torch cannot use it" in output
    assert_same_map(out, undisturbed)
    wait_until(lambda: workers(cluster) == 0)


def test_a_request_beyond_every_node_type_is_told_from_waiting(cluster, services, tmp_path):
    more = "--set=cpus_per_model=3", "--set=gpus_per_model=1", "--set=node_wait_seconds=1"
    output = finish(cluster.run(*services.config, "--out", tmp_path, *more), status=2)
    assert "Error: No node has the 3 CPU and 1 GPU" in output
    assert "its autoscaler may add none" in output
    assert "3 CPU and 1 GPU" in memcart.status(tmp_path)["message"]


def test_a_cluster_that_can_get_no_gpu_trains_without(services, undisturbed, tmp_path):
    with Cluster(cpus=2, env=services.env, autoscaling={"CPU": 1}, takes_jobs=False) as cluster:
        output = finish(cluster.run(*services.config, "--out", tmp_path, "--models=2"))
    assert "so the models train on CPUs" in output
    assert memcart.load_scores(tmp_path).equals(memcart.load_scores(undisturbed, models=[0, 1]))


@pytest.mark.skipif(has_nvidia_card(), reason="a declared GPU stands in only where there is none")
def test_a_trial_trains_and_resumes_on_each_kind_of_machine(cluster, services):
    out, more = "s3://maps/trial", ["--set=trial_minutes=0.005", "--set=gpu_price=2"]
    output = finish(cluster.submit(*services.config, "--out", out, "--trial", *more))
    rows = [line.split() for line in output.splitlines() if line.startswith(("  spot", "  on_d"))]
    assert sorted(row[0] for row in rows) == ["on_demand", "on_demand", "spot", "spot"]
    assert [row[4] != "0" for row in rows] == [False, False, True, True]
    assert "GPU-hours, which cost" in " ".join(output.split())
    assert memcart.status(out)["done"] == 0


@pytest.mark.parametrize(("version", "scheme"), [(1, ""), (2, "ray://")])
def test_an_older_autoscaler_and_a_client_also_get_gpu_nodes(version, scheme, tmp_path):
    script = f"""
from memcart.jobs.job import ModelFunctionJob, ResourceRequest
from memcart.jobs.runner import open_runner
from memcart.progress import Display
from memcart.storage.location import Location

(marker := Location.of({str(tmp_path / "marker")!r})).write_json({{}})
with open_runner(ResourceRequest(), marker.parent, marker, Display()) as runner:
    print(runner.run("Working", {{"has a GPU": ModelFunctionJob(lambda hardware: hardware.gpu)}}))
"""
    options = {"autoscaling": {"CPU": 1, "GPU": 1}, "takes_jobs": False, "version": version}
    with Cluster(cpus=1, **options) as cluster:
        wait_until(lambda: not scheme or is_listening(cluster.client_port), 60)
        address = f"{scheme}127.0.0.1:{cluster.client_port}" if scheme else cluster.address
        output = finish(cluster.start(sys.executable, "-c", script, RAY_ADDRESS=address))
    assert "{'has a GPU': True}" in output
    assert "no autoscaler" not in output
