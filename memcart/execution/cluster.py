"""The one place that talks to Ray: starting or joining it, and running functions on it."""

import logging
import os
import secrets
import site
import socket
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from unittest import mock

import ray
from ray._common.utils import get_default_system_temp_dir
from ray._private import ray_constants
from ray._private.utils import get_num_cpus, read_ray_address
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from memcart.errors import InputError, RunError
from memcart.models.backend import Hardware
from memcart.version import __version__

Work = Callable[[Hardware], Any]

_USER_HOME = "MEMCART_USER_HOME"
_QUIETLY: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
_LONGEST_TEMP_PATH = 35
"""Ray adds 68 characters for its sockets, whose paths the system limits to about 104."""


@dataclass(frozen=True)
class Resources:
    cpus: int = 1
    gpus: float = 0.0

    @classmethod
    def of(cls, amounts: Mapping[str, float]) -> Self:
        return cls(int(amounts.get("CPU", 0)), amounts.get("GPU", 0.0))

    def fits(self, room: "Resources") -> bool:
        return self.cpus <= room.cpus and self.gpus <= room.gpus

    def __str__(self) -> str:
        return f"{self.cpus} CPU" + (f" and {self.gpus:g} GPU" if self.gpus else "")


def in_job() -> bool:
    """Whether `ray job submit` started this process."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def cluster_address() -> str | None:
    """The cluster that this process runs in: the one it was told of, or a live `ray start`."""
    if address := os.environ.get("RAY_ADDRESS"):
        return None if address == "local" else address
    address = read_ray_address()  # Its file outlives a cluster that was killed.
    return address if address and not _is_silent(address) else None


def has_cluster() -> bool:
    return ray.is_initialized() or cluster_address() is not None


def count_cpus() -> int:
    """The cores of this machine that a container's limits leave."""
    return max(1, int(get_num_cpus(override_docker_cpu_warning=True)))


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


class Cluster:
    """A connection to Ray, from `join` or `start_private`."""

    def __init__(self, is_private: bool) -> None:
        self.is_private = is_private
        self.size = Resources.of(ray.cluster_resources())

    def nodes(self) -> list[Resources]:
        return [Resources.of(node["Resources"]) for node in ray.nodes() if node["Alive"]]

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
def join() -> Iterator[Cluster]:
    """Use the caller's own Ray, or else the cluster that this process runs in."""
    if ray.is_initialized():
        yield Cluster(is_private=False)
        return
    address = cluster_address() or "auto"
    if _is_silent(address):
        raise RunError(f"No Ray cluster answers at {address}. Unset RAY_ADDRESS to run here.")
    try:
        try:
            ray.init(address, **_QUIETLY)
        except (ConnectionError, ray.exceptions.RayError) as error:
            raise RunError(f"Cannot join the Ray cluster at {address}: {error}") from error
        yield Cluster(is_private=False)
    finally:
        ray.shutdown()


@contextmanager
def start_private(size: Resources) -> Iterator[Cluster]:
    """A Ray on this machine that ends with the block."""
    with tempfile.TemporaryDirectory(prefix="memcart-ray-") as home:
        try:
            with _confined(Path(home)):
                sizes: dict[str, Any] = {"num_cpus": size.cpus, "num_gpus": int(size.gpus)}
                ray.init("local", include_dashboard=False, **sizes, **_QUIETLY)
            yield Cluster(is_private=True)
        finally:
            ray.shutdown()
            AuthenticationTokenLoader.instance().reset_cache()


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
    if len(get_default_system_temp_dir()) > _LONGEST_TEMP_PATH:
        environment["RAY_TMPDIR"] = "/tmp"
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
    # Ray hides no GPU from a task that asked for none, so only its grant tells whether to use one.
    return work(Hardware(gpu=bool(ray.get_gpu_ids()), threads=cpus))


_on_cpu = ray.remote(_perform)  # CPU workers are reused, which saves seconds of imports a task.
_on_gpu = ray.remote(max_calls=1)(_perform)  # CUDA binds a process to its first GPU for good.
