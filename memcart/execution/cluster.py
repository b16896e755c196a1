"""The one place that talks to Ray: starting or joining it, and running functions on it."""

import logging
import os
import secrets
import site
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import ray
from ray._private import ray_constants
from ray._private.utils import read_ray_address
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from memcart.errors import InputError, RunError
from memcart.models.backend import Hardware
from memcart.version import __version__

Work = Callable[[Hardware], Any]

_USER_HOME = "MEMCART_USER_HOME"


@dataclass(frozen=True)
class Resources:
    cpus: int = 1
    gpus: float = 0.0

    def __str__(self) -> str:
        return f"{self.cpus} CPU" + (f" and {self.gpus:g} GPU" if self.gpus else "")


def in_job() -> bool:
    """Whether `ray job submit` started this process."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def cluster_address() -> str | None:
    """The cluster that this process runs in: the one it was told of, or a live `ray start`."""
    if address := os.environ.get("RAY_ADDRESS"):
        return None if address == "local" else address
    if address := read_ray_address():
        host, _, port = address.rpartition(":")
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=2).close()
        except (OSError, ValueError):
            return None  # The file outlives a cluster that was killed.
    return address


class Cluster:
    """A connection to Ray. `connect` makes one."""

    def __init__(self, is_private: bool) -> None:
        self.is_private = is_private
        totals = ray.cluster_resources()
        self.size = Resources(int(totals.get("CPU", 0)), totals.get("GPU", 0.0))

    def start(self, name: str, work: Work, needs: Resources) -> object:
        """Run `work` somewhere, and return a handle to it."""
        function = _on_gpu if needs.gpus else _on_cpu
        options = function.options(name=name, num_cpus=needs.cpus, num_gpus=needs.gpus)
        return options.remote(work, needs.cpus, __version__)

    def ended(self, handles: Sequence[Any], timeout: float) -> list[object]:
        return list(ray.wait(list(handles), timeout=timeout)[0])

    def result(self, handle: Any) -> Any:
        """What the work returned. Any failure is raised as one of memcart's own errors."""
        try:
            return ray.get(handle)
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, InputError | RunError):
                raise error.cause from None
            raise RunError(f"{type(error.cause).__name__}: {error.cause}") from error
        except ray.exceptions.RayError as error:
            raise RunError(str(error).strip().partition("\n")[0]) from error

    def cancel(self, handle: Any) -> None:
        if not self.is_private:  # A private Ray is about to end, with all its work.
            ray.cancel(handle, force=True)


@contextmanager
def connect(count_gpus: Callable[[], int]) -> Iterator[Cluster]:
    """Use the caller's own Ray, or join the cluster, or else start a private one here."""
    if ray.is_initialized():
        yield Cluster(is_private=False)
        return
    address = cluster_address()
    with ExitStack() as stack:
        stack.callback(ray.shutdown)
        quietly: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
        if address:
            try:
                ray.init(address, **quietly)
            except (ConnectionError, ray.exceptions.RayError) as error:
                raise RunError(f"Cannot join the Ray cluster at {address}: {error}") from error
        else:
            home = stack.enter_context(tempfile.TemporaryDirectory(prefix="memcart-ray-"))
            stack.callback(AuthenticationTokenLoader.instance().reset_cache)
            stack.callback(ray.shutdown)
            with _confined(Path(home)):
                ray.init("local", num_gpus=count_gpus(), include_dashboard=False, **quietly)
        yield Cluster(is_private=not address)


def has_cluster() -> bool:
    return ray.is_initialized() or cluster_address() is not None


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
        _USER_HOME: str(Path.home()),
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_ADDRESS": "",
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


def _perform(work: Work, cpus: int, driver_version: str) -> Any:
    from memcart import version  # The worker's own, whatever was pickled along with this function.

    if version.__version__ != driver_version:
        raise RunError(
            f"A worker has memcart {version.__version__} but the driver has {driver_version}. "
            "Install one version on every node."
        )
    if home := os.environ.get(_USER_HOME):
        os.environ["HOME"] = home
    os.environ["POLARS_MAX_THREADS"] = str(cpus)
    # Ray hides no GPU from a task that asked for none, so only its grant tells whether to use one.
    return work(Hardware(gpu=bool(ray.get_gpu_ids()), threads=cpus))


_on_cpu = ray.remote(_perform)  # CPU workers are reused, which saves seconds of imports a task.
_on_gpu = ray.remote(max_calls=1)(_perform)  # CUDA binds a process to its first GPU for good.
