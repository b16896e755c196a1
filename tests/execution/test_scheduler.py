import os
import subprocess
import sys
from collections import Counter

import pytest

from memcart.errors import InputError, RunError
from memcart.execution import supply
from memcart.execution.access import Access
from memcart.execution.cluster.outlook import Outlook
from memcart.execution.cluster.resources import Resources, Share
from memcart.execution.display import Display
from memcart.execution.scheduler import Scheduler
from memcart.storage.location import Location
from tests.helpers import free_port

GPU = Resources(4, 1)


@pytest.fixture
def scheduler(tmp_path):
    marker = Location.of(tmp_path / "marker")
    marker.write_json({})
    return lambda **share: Scheduler(Share(**share), Access(marker.parent, marker), Display())


def test_an_address_without_a_cluster_is_named(scheduler, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{free_port()}")
    with scheduler() as tasks, pytest.raises(RunError, match=r"No Ray cluster answers at 127\.0"):
        tasks.gather("Working", {"a": lambda hardware: None})


@pytest.mark.parametrize(
    ("needs", "slots"), [((1, 0), 16), ((4, 1), 4), ((8, 1), 2), ((1, 0.4), 8), ((17, 0), 0)]
)
def test_how_many_tasks_fit_a_node(needs, slots):
    assert Resources(*needs).slots(Resources(16, 4)) == slots


def test_a_cloud_without_capacity_and_lost_nodes_are_waited_for(monkeypatch, capsys):
    def watch(outlook):
        monkeypatch.setattr(supply, "look", lambda last: outlook)
        return watcher.watch(GPU), capsys.readouterr().err

    monkeypatch.setattr(supply, "_SECONDS_BETWEEN_LOOKS", -1)
    head = {"head": Resources(5)}
    monkeypatch.setattr(supply, "look", lambda last: Outlook(head))
    watcher = supply.Supply(Display())
    refused = Outlook(head, True, True, Counter(on_demand=2), ("spot",), (GPU,))
    assert watch(refused) == (
        None,
        "Waiting for the autoscaler to add a node with 4 CPU and 1 GPU (starting: 2 on_demand). "
        "The cloud has refused spot, most likely for quota or capacity. "
        "`ray monitor` shows the autoscaler's log.\n",
    )
    assert watch(refused) == (None, "")
    assert watch(Outlook(head))[0] == 0
    assert watch(Outlook(head | {"worker": GPU})) == (None, "")
    seconds, said = watch(Outlook(head))
    assert seconds is None
    assert said.startswith("No node has the 4 CPU and 1 GPU")


def test_a_growing_cluster_is_given_little_more_than_it_will_hold(monkeypatch):
    nodes = {"head": Resources(5), "worker": Resources(48, 4)}
    monkeypatch.setattr(supply, "look", lambda last: Outlook(nodes, True, True, Counter(spot=7)))
    assert supply.Supply(Display()).room(GPU) == 8 * 4 + 8


@pytest.mark.usefixtures("shared_ray")
class TestOnRay:
    def test_a_task_gets_its_share_and_the_users_own_home(self, scheduler):
        works = {"a": lambda hardware: (hardware.threads, hardware.gpu, os.environ["HOME"])}
        with scheduler(cpus=2) as tasks:
            found = tasks.gather("Working", works, uses_model=True)
        assert found == {"a": (2, False, os.environ["HOME"])}

    def test_polars_keeps_to_the_tasks_share(self, scheduler):
        with scheduler() as tasks:
            found = tasks.gather(
                "Working", {"a": lambda _: __import__("polars").thread_pool_size()}
            )
        assert found == {"a": 1}

    def test_a_request_that_no_node_meets_is_reported(self, scheduler):
        message = "No node has the 1 CPU and 1 GPU .* has 1 node with 2 CPU, and it has no autos"
        with scheduler(gpus=1, patience=0) as tasks, pytest.raises(InputError, match=message):
            tasks.gather("Working", {"a": lambda hardware: None}, uses_model=True)

    def test_a_worker_that_keeps_dying_is_given_up_on(self, scheduler):
        with scheduler() as tasks, pytest.raises(RunError, match=r"killed.*after 6 attempts"):
            tasks.gather("Working", {"a": lambda hardware: os._exit(1)})


def test_leaving_ray_survives_a_thread_that_collects_garbage():
    """A failed attempt's handle lies in a cycle with its traceback."""
    script = """
import gc, threading, time, ray
from memcart.execution.cluster import attempts
from memcart.execution.cluster.connection import start_private
from memcart.execution.cluster.resources import Resources

def collect_once_ray_is_leaving():
    while ray.is_initialized():
        time.sleep(0.001)
    while True:
        gc.collect(0)

gc.disable()
with start_private(Resources()):
    handles = [attempts.start("a", lambda hardware: None, Resources()) for _ in range(50)]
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
