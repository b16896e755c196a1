"""What the benchmarks share: a cluster to submit to, and a gauge of memory."""

import os
import re
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.services import Cluster, mlflow_server, s3_mock


@contextmanager
def job_cluster():
    """A head without CPUs, a node with all of them, an MLflow server and an S3 mock."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with s3_mock(folder) as env, mlflow_server(folder) as uri:
            os.environ.update(env, MLFLOW_TRACKING_URI=uri)
            with Cluster() as cluster, cluster.node(cpus=os.cpu_count()):
                os.environ["RAY_AUTH_TOKEN"] = cluster.env["RAY_AUTH_TOKEN"]
                yield cluster


def peak_bytes(pid="self"):
    """The most resident memory that a process has had, mapped files included."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return 1024 * int(found[1]) if found else 0


def watch_memory(process):
    """Wait for `process`. Returns its own peak, and the highest below it with that one's name."""
    peak_of_process, below = 0, (0, "")
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
            peak_of_process = max(peak_of_process, peak_bytes(process.pid))
            for child in psutil.Process(process.pid).children(recursive=True):
                if (peak := peak_bytes(child.pid)) > below[0]:
                    below = peak, " ".join(child.cmdline()).strip()
        time.sleep(0.25)
    return peak_of_process, below
