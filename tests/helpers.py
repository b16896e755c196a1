import socket
import subprocess
import sys
import time
from dataclasses import replace

from polars.testing import assert_frame_equal

import memcart

MEMCART = [sys.executable, "-m", "memcart"]


def memcart_command(*arguments, program=MEMCART, **options):
    command = [*program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=900, **options)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def assert_same_map(first, second):
    assert_frame_equal(memcart.load_map(first), memcart.load_map(second), check_exact=True)


def exploding(recipe):
    return replace(recipe, training=replace(recipe.training, learning_rate=1e30))


def written(folder, pattern):
    """Tells whether files were rewritten: publishing gives a file a new inode and time."""
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.glob(pattern)}


def mlflow_runs(uri, experiment="memcart"):
    """A client, and the experiment's runs by name."""
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    by_name = {run.info.run_name: run for run in runs}
    assert len(by_name) == len(runs), "a run was logged twice"
    return client, by_name
