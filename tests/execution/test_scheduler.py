import os

import pytest

from memcart.errors import RunError
from memcart.execution.display import Display
from memcart.execution.scheduler import Scheduler, Task
from tests.helpers import free_port


def scheduler(cpus=1, gpus=None):
    return Scheduler(cpus, gpus, lambda: 0, Display())


def test_an_address_without_a_cluster_is_named(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{free_port()}")
    with scheduler() as tasks, pytest.raises(RunError, match=r"No Ray cluster answers at 127\.0"):
        tasks.gather("Working", {"a": lambda hardware: None})


@pytest.mark.usefixtures("shared_ray")
class TestOnRay:
    def test_a_task_gets_its_share_and_the_users_own_home(self):
        works = {"a": lambda hardware: (hardware.threads, hardware.gpu, os.environ["HOME"])}
        with scheduler(cpus=2) as tasks:
            found = tasks.gather("Working", works, uses_model=True)
        assert found == {"a": (2, False, os.environ["HOME"])}

    def test_a_request_that_no_node_meets_is_reported(self, capsys):
        def give_up():
            raise TimeoutError

        tasks = scheduler(gpus=1)
        tasks.add(Task("a", lambda hardware: None, uses_model=True))
        with pytest.raises(TimeoutError), tasks:
            tasks.finish(give_up)
        assert "a node with 1 CPU and 1 GPU. The nodes have 2 CPU." in capsys.readouterr().err
