"""Starting a Ray on this machine, or joining a cluster."""

import gc
import logging
import os
import secrets
import signal
import site
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import ray
from ray._common.utils import get_default_system_temp_dir
from ray._private import ray_constants
from ray._private.utils import get_num_cpus, read_ray_address
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from memcart.errors import RunError
from memcart.execution.cluster.attempts import USER_HOME
from memcart.execution.cluster.resources import Resources

_LONGEST_TEMP_PATH = 18
"""The private folder and Ray's sockets add 85 characters, and the system allows about 104."""


def in_job() -> bool:
    """Whether `ray job submit` started this process."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def dies_with_job(path: str) -> bool:
    """Whether `path` lies in a job's working directory, which nobody sees once the job is over."""
    if not in_job() or "://" in path.removeprefix("file://"):
        return False
    local = Path(path.removeprefix("file://")).expanduser()
    return not local.is_absolute() or "runtime_resources" in local.resolve().parts


def cluster_address() -> str | None:
    """The cluster that this process runs in: the one it was told of, or a live `ray start`."""
    if address := os.environ.get("RAY_ADDRESS"):
        return None if address == "local" else address
    address = read_ray_address()  # Its file outlives a cluster that was killed.
    return address if address and not _is_silent(address) else None


def has_cluster() -> bool:
    return ray.is_initialized() or cluster_address() is not None


def count_cpus() -> int:
    """The cores of this machine that a container's limits and `taskset` leave."""
    cores = max(1, int(get_num_cpus(override_docker_cpu_warning=True)))
    return min(cores, len(os.sched_getaffinity(0))) if sys.platform == "linux" else cores


def _is_silent(address: str) -> bool:
    """Whether `address` is a host and port at which nothing listens."""
    host, _, port = address.rpartition("://")[2].rpartition(":")
    if not port.isdecimal():
        return False
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except OSError:
        return True
    return False


@contextmanager
def join() -> Iterator[None]:
    """Use the caller's own Ray, or else the cluster that this process runs in."""
    if ray.is_initialized():
        yield
        return
    address = cluster_address() or "auto"
    if _is_silent(address):
        raise RunError(f"No Ray cluster answers at {address}. Unset RAY_ADDRESS to run here.")
    try:
        try:
            _enter(address)
        except (ConnectionError, ray.exceptions.RayError) as error:
            raise RunError(f"Cannot join the Ray cluster at {address}: {error}") from error
        yield
    finally:
        _leave()


@contextmanager
def start_private(size: Resources) -> Iterator[None]:
    """Start a Ray on this machine that ends with the block, as does its private folder."""
    parent = get_default_system_temp_dir()
    parent = parent if len(parent) <= _LONGEST_TEMP_PATH else "/tmp"
    Path(parent).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory("", "memcart-", parent, ignore_cleanup_errors=True) as home:
        try:
            with _confined(Path(home)):
                sizes = {"num_cpus": size.cpus, "num_gpus": int(size.gpus)}
                _enter("local", include_dashboard=False, **sizes)
            yield
        finally:
            _leave()
            AuthenticationTokenLoader.instance().reset_cache()


def _enter(address: str, **options: Any) -> None:
    ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **options)
    if threading.current_thread() is threading.main_thread():
        # Python's handler replaces that of Ray's core, which dumps a stack and soon aborts.
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))


def _leave() -> None:
    """Ray ends the process if another thread frees a task's handle while it shuts down. Those of
    failed attempts lie in cycles with their tracebacks, so they are collected first."""
    gc.collect()
    ray.shutdown()


@contextmanager
def _confined(home: Path) -> Iterator[None]:
    """The surroundings in which a starting Ray stays on this machine and out of the user's home.

    A head asks the cloud metadata addresses where it runs, even with usage statistics off, unless
    its home holds a bootstrap file. Its access token goes into that home too. The switch named
    after Windows and macOS keeps it on the loopback interface on any system.
    """
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    token = home / ".ray/auth_token"  # Ray would make one itself, but not in silence.
    token.parent.mkdir(0o700)
    token.touch(0o600)
    token.write_text(secrets.token_hex(32))
    environment = {
        USER_HOME: str(Path.home()),
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_ADDRESS": "",
        "RAY_TMPDIR": str(home),
        "RAY_worker_niceness": "0",  # At Ray's own 15, any other busy program starves the models.
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    AuthenticationTokenLoader.instance().reset_cache()
    with (
        mock.patch.dict(os.environ, environment),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        yield
