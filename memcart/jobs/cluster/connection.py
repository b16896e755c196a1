"""Functions to start a private Ray instance on this machine, or to join a cluster."""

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

import ray
from ray._common.utils import get_default_system_temp_dir
from ray._private import node, ray_constants, utils
from ray._private.utils import get_num_cpus, read_ray_address
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from memcart.errors import RunError
from memcart.jobs.job import Resources

USER_HOME = "MEMCART_USER_HOME"
"""The environment variable that holds the user's real home folder while `HOME` is redirected."""

_LONGEST_TEMP_PATH = 18
"""The longest path that the folder for temporary files may have.

The private folder and Ray's sockets add 85 characters, and the system allows about 104.
"""


class _LeanNode(node.Node):
    """A head node without the dashboard, autoscaler and log monitor, which take seconds to start.

    A private Ray needs none of them, but `ray.init` has no option to leave them out.
    """

    def start_api_server(self, **_: Any) -> None:
        pass

    def start_monitor(self) -> None:
        pass

    def start_log_monitor(self) -> None:
        pass


_PRIVATE_RAY = [
    (ray_constants, "ENABLE_RAY_CLUSTER", False),
    (node, "Node", _LeanNode),
    # This starts Ray's agent as in a minimal installation, without its metrics server.
    (utils, "get_dashboard_dependency_error", ImportError),
]
"""The attributes of Ray's modules that are replaced while a private Ray starts."""


def cluster_address() -> str | None:
    """Return the address of the cluster to use, or None if there is none.

    This is `RAY_ADDRESS` if it is set, and otherwise a live cluster from `ray start`.
    """
    if address := os.environ.get("RAY_ADDRESS"):
        return None if address == "local" else address
    address = read_ray_address()  # Ray's address file remains after a cluster is killed.
    return address if address and not _is_silent(address) else None


def is_connected() -> bool:
    return bool(ray.is_initialized())


def count_cpus() -> int:
    """Count the cores that this process may use, respecting container limits and `taskset`."""
    cores = max(1, int(get_num_cpus(override_docker_cpu_warning=True)))
    return min(cores, len(os.sched_getaffinity(0))) if sys.platform == "linux" else cores


def _is_silent(address: str) -> bool:
    """Return whether `address` is a host and port at which nothing listens."""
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
    """Use the caller's Ray connection if there is one, or else connect to the cluster."""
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
    """Start Ray on this machine in a private temporary folder, and remove both after the block."""
    parent = get_default_system_temp_dir()
    parent = parent if len(parent) <= _LONGEST_TEMP_PATH else "/tmp"
    Path(parent).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory("", "memcart-", parent, ignore_cleanup_errors=True) as home:
        try:
            with _confine(Path(home)):
                sizes = {"num_cpus": size.cpus, "num_gpus": int(size.gpus)}
                _enter("local", include_dashboard=False, **sizes)
            yield
        finally:
            _leave()
            AuthenticationTokenLoader.instance().reset_cache()


def _enter(address: str, **options: Any) -> None:
    ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **options)
    if threading.current_thread() is threading.main_thread():
        # Reinstall Python's handler over that of Ray's core, which dumps a stack and then aborts.
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))


def _leave() -> None:
    """Collect garbage, then shut Ray down.

    Ray ends the process if another thread frees a task's handle during shutdown. The handles of
    failed attempts are in reference cycles with their tracebacks, so they are collected first.
    """
    gc.collect()
    ray.shutdown()


@contextmanager
def _confine(home: Path) -> Iterator[None]:
    """Set up an environment that keeps a starting Ray on this machine and out of the user's home.

    A head node queries the cloud metadata addresses, even with usage statistics off, unless its
    home folder holds a bootstrap file. Its access token is stored in that folder too. Turning off
    `RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER` keeps Ray on the loopback interface on any system.
    """
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    token = home / ".ray/auth_token"  # Ray would create a token itself, but print a message.
    token.parent.mkdir(0o700)
    token.touch(0o600)
    token.write_text(secrets.token_hex(32))
    environment = {
        USER_HOME: str(Path.home()),
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_ADDRESS": "",
        "RAY_TMPDIR": str(home),
        # At Ray's default of 15, any other busy program starves the workers.
        "RAY_worker_niceness": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    AuthenticationTokenLoader.instance().reset_cache()
    earlier = dict(os.environ)
    os.environ.update(environment)
    originals = [getattr(module, name) for module, name, _ in _PRIVATE_RAY]
    for module, name, value in _PRIVATE_RAY:
        setattr(module, name, value)
    try:
        yield
    finally:
        for (module, name, _), original in zip(_PRIVATE_RAY, originals, strict=True):
            setattr(module, name, original)
        for name in os.environ.keys() - earlier.keys():
            del os.environ[name]
        os.environ.update(earlier)
