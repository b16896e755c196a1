import socket
import subprocess
import sys
import time
from contextlib import contextmanager

MEMCART = [sys.executable, "-m", "memcart"]


def memcart_command(*arguments, **options):
    command = [*MEMCART, *map(str, arguments)]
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


@contextmanager
def serving(command, port, **options):
    """Keep `command` running, from the moment that it listens on `port`."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), **quiet, **options) as server:
        try:
            wait_until(lambda: server.poll() is not None or is_listening(port))
            assert server.poll() is None, f"{command} ended at once"
            yield server
        finally:
            server.terminate()


def written(folder, pattern):
    """Tells whether files were rewritten: publishing gives a file a new inode and time."""
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.glob(pattern)}


def mlflow_runs(uri):
    """A client, and the experiment's runs by name."""
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name("memcart").experiment_id])
    by_name = {run.info.run_name: run for run in runs}
    assert len(by_name) == len(runs), "a run was logged twice"
    return client, by_name
