import os
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import pytest

from memcart.errors import InputError, RunError, require
from memcart.jobs.cluster import capacity
from memcart.jobs.cluster import runner as ray_runner
from memcart.jobs.cluster.capacity import ClusterState
from memcart.jobs.cluster.runner import RayRunner
from memcart.jobs.job import FunctionJob, ModelFunctionJob, ResourceRequest, Resources
from memcart.jobs.runner import InProcessRunner
from memcart.progress import Display
from memcart.storage.location import Location
from tests.helpers import free_port

GPU = Resources(4, 1)


@pytest.fixture
def runner(tmp_path):
    marker = Location.of(tmp_path / "marker")
    marker.write_json({})
    return lambda **asked: RayRunner(ResourceRequest(**asked), marker.parent, marker, Display())


def test_an_address_without_a_cluster_is_named(runner, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{free_port()}")
    with runner() as tasks, pytest.raises(RunError, match=r"No Ray cluster answers at 127\.0"):
        tasks.run("Working", {"a": ModelFunctionJob(str)})


@pytest.mark.parametrize(
    ("needs", "slots"), [((1, 0), 16), ((4, 1), 4), ((8, 1), 2), ((1, 0.4), 8), ((17, 0), 0)]
)
def test_how_many_tasks_fit_a_node(needs, slots):
    assert Resources(*needs).slots(Resources(16, 4)) == slots


def test_a_cloud_without_capacity_and_lost_nodes_are_waited_for(monkeypatch, capsys):
    def watch(state):
        monkeypatch.setattr(capacity, "read_cluster_state", lambda last: state)
        return watcher.watch(GPU), capsys.readouterr().err

    monkeypatch.setattr(capacity, "_SECONDS_BETWEEN_READS", -1)
    head = {"head": Resources(5)}
    monkeypatch.setattr(capacity, "read_cluster_state", lambda last: ClusterState(head))
    watcher = capacity.CapacityMonitor(Display())
    refused = ClusterState(head, True, True, Counter(on_demand=2), ("spot",), (GPU,))
    assert watch(refused) == (
        None,
        "Waiting for the autoscaler to add a node with 4 CPU and 1 GPU (starting: 2 on_demand). "
        "The cloud has refused spot, most likely for quota or capacity. "
        "`ray monitor` shows the autoscaler's log.\n",
    )
    assert watch(refused) == (None, "")
    assert watch(ClusterState(head))[0] == 0
    assert watch(ClusterState(head | {"worker": GPU})) == (None, "")
    seconds, said = watch(ClusterState(head))
    assert seconds is None
    assert said.startswith("No node has the 4 CPU and 1 GPU")


def test_machines_that_never_join_end_the_run_but_those_that_join_do_not(monkeypatch):
    def watch(in_setup, *workers):
        nodes = {"head": Resources(5)} | dict.fromkeys(workers, GPU)
        state = ClusterState(nodes, True, True, Counter(spot=1), in_setup=frozenset(in_setup))
        monkeypatch.setattr(capacity, "read_cluster_state", lambda last: state)
        return monitor.watch(GPU)

    monkeypatch.setattr(capacity, "_SECONDS_BETWEEN_READS", -1)
    monkeypatch.setattr(
        capacity, "read_cluster_state", lambda last: ClusterState({"head": Resources(5)})
    )
    monitor = capacity.CapacityMonitor(Display())
    for in_setup, workers in ("ab", ""), ("cdef", ""), ("cdef", "1234"), ("", "1234"), ("ghi", ""):
        assert watch(in_setup, *workers) is None
    with pytest.raises(RunError, match="3 machines in a row were started but never joined"):
        watch("j")


def test_failing_set_ups_beside_a_working_node_only_end_the_growth(monkeypatch):
    state = ClusterState({"worker": GPU}, True, True, in_setup=frozenset("abc"))
    monkeypatch.setattr(capacity, "_SECONDS_BETWEEN_READS", -1)
    monkeypatch.setattr(capacity, "read_cluster_state", lambda last: state)
    monitor = capacity.CapacityMonitor(Display())
    assert monitor.room(GPU) == 9
    state = replace(state, in_setup=frozenset())
    assert (monitor.watch(GPU), monitor.room(GPU)) == (None, 1)


def test_a_cloud_that_refuses_every_machine_ends_the_run(monkeypatch):
    state = ClusterState({"head": Resources(5)}, True, True, refused=("on_demand", "spot"))
    monkeypatch.setattr(capacity, "read_cluster_state", lambda last: state)
    monitor = capacity.CapacityMonitor(Display())
    assert monitor.watch(GPU) is None
    monkeypatch.setattr(capacity, "_LONGEST_REFUSAL", 0)
    with pytest.raises(RunError, match="the cloud has refused on_demand, spot"):
        monitor.watch(GPU)


def test_a_growing_cluster_is_given_little_more_than_it_will_hold(monkeypatch):
    nodes = {"head": Resources(5), "worker": Resources(48, 4)}
    monkeypatch.setattr(
        capacity,
        "read_cluster_state",
        lambda last: ClusterState(nodes, True, True, Counter(spot=7)),
    )
    assert capacity.CapacityMonitor(Display()).room(GPU) == 8 * 4 + 8
    assert capacity.CapacityMonitor(Display()).room(Resources(), asks_for_more=False) == 5 + 48


@pytest.mark.usefixtures("shared_ray")
class TestOnRay:
    def test_a_task_gets_its_share_and_the_users_own_home(self, runner):
        works = {
            "a": ModelFunctionJob(lambda given: (given.threads, given.gpu, os.environ["HOME"]))
        }
        with runner(cpus=2) as tasks:
            found = tasks.run("Working", works)
        assert found == {"a": (2, False, os.environ["HOME"])}

    def test_polars_keeps_to_the_tasks_share(self, runner):
        with runner() as tasks:
            found = tasks.run(
                "Working", {"a": FunctionJob(lambda: __import__("polars").thread_pool_size())}
            )
        assert found == {"a": 1}

    def test_a_request_that_no_node_meets_is_reported(self, runner):
        message = "No node has the 1 CPU and 1 GPU .* has 1 node with 2 CPU, and it has no autos"
        with runner(gpus=1, wait_seconds=0) as tasks, pytest.raises(InputError, match=message):
            tasks.run("Working", {"a": ModelFunctionJob(str)})

    def test_a_refusal_adds_demand_until_a_node_fits(self, runner, monkeypatch):
        def read_state(last):
            refused = ("on demand",) if len(started) < 1 + capacity._SURPLUS else ()
            return replace(read(last), refused=refused)

        def record(name, *arguments):
            started.append(name)
            return start(name, *arguments)

        started, start, read = [], ray_runner.start_attempt, capacity.read_cluster_state
        monkeypatch.setattr(capacity, "read_cluster_state", read_state)
        monkeypatch.setattr(ray_runner, "start_attempt", record)
        with (
            runner(gpus=1, wait_seconds=0) as tasks,
            pytest.raises(InputError, match="No node has"),
        ):
            tasks.run("Working", {"a": ModelFunctionJob(str)})
        assert started == ["Check", *["Demand"] * capacity._SURPLUS]
        assert not tasks._extra_demand

    def test_a_worker_that_keeps_dying_is_given_up_on(self, runner):
        with runner() as tasks, pytest.raises(RunError, match=r"killed.*after 6 attempts"):
            tasks.run("Working", {"a": FunctionJob(os._exit, 1)})


def test_leaving_ray_survives_a_thread_that_collects_garbage():
    """A failed attempt's handle lies in a cycle with its traceback."""
    script = """
import gc, threading, time, ray
from memcart.jobs.cluster.runner import start_attempt
from memcart.jobs.job import FunctionJob
from memcart.jobs.cluster.connection import start_private
from memcart.jobs.job import Resources

def collect_once_ray_is_leaving():
    while ray.is_initialized():
        time.sleep(0.001)
    while True:
        gc.collect(0)

gc.disable()
with start_private(Resources()):
    handles = [start_attempt("a", FunctionJob(str), Resources()) for _ in range(50)]
    ray.get(handles)
    class Slow:
        def __init__(self, handle):
            self.handle, self.cycle = handle, self
        def __del__(self):
            time.sleep(0.02)
            del self.handle
    while handles:
        Slow(handles.pop())
    threading.Thread(target=collect_once_ray_is_leaving, daemon=True).start()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture(params=["in process", "on Ray"])
def any_runner(request, tmp_path):
    (marker := Location.of(tmp_path / "marker")).write_json({})
    kind = InProcessRunner if request.param == "in process" else RayRunner
    with kind(ResourceRequest(gpus=0), marker.parent, marker, Display()) as runner:
        yield runner


def test_a_job_with_a_stored_or_repeated_output_is_skipped(shared_ray, any_runner, tmp_path):
    files = {name: Location.of(tmp_path / f"{name}.json") for name in ("stored", "new")}
    files["stored"].write_json({"by": "nobody"})
    outputs = {"a": files["stored"], "b": files["new"], "c": files["new"]}
    jobs = {k: FunctionJob(file.write_json, {"by": k}, output=file) for k, file in outputs.items()}
    assert any_runner.run("Writing", jobs) == {"c": None}
    assert [file.read_json()["by"] for file in files.values()] == ["nobody", "c"]


def test_a_failure_is_raised_once_the_other_jobs_have_ended(shared_ray, any_runner, tmp_path):
    file = Location.of(tmp_path / "later.json")
    jobs = {"a": FunctionJob(require, False, "It is wrong."), "b": FunctionJob(file.write_json, {})}
    with pytest.raises(InputError, match=r"^a: It is wrong\.$"):
        any_runner.run("Working", jobs)
    assert file.exists()
