"""Single attempts at running a job on a Ray worker. The runner handles retries."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from socket import gethostname
from typing import Any, Literal

import ray
from ray import cloudpickle
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from memcart.errors import InputError, RunError
from memcart.jobs.job import Job, Resources
from memcart.jobs.runner import run_timed
from memcart.models.backend import Hardware
from memcart.storage import cache
from memcart.version import __version__

FailureKind = Literal["exception", "worker lost", "node lost"]
"""The kind of failure that ended an attempt, which decides how often it is retried."""

USER_HOME = "MEMCART_USER_HOME"
"""The environment variable that holds the user's real home folder while `HOME` is redirected."""


class AttemptError(Exception):
    """An unexpected failure of one attempt, which a retry may avoid."""

    def __init__(
        self, message: str, kind: FailureKind = "exception", node: str | None = None
    ) -> None:
        super().__init__(message)
        self.kind, self.node = kind, node


def start(
    name: str,
    job: Job,
    needs: Resources,
    node: str | None = None,
    excluded_nodes: Collection[str] = (),
) -> object:
    """Submit `job` to Ray and return a handle to the attempt.

    It runs on a node that has the resources `needs` free and is not in `excluded_nodes`. If `node`
    is given, it runs there at once instead, without reserving resources.
    """
    options: dict[str, Any] = {"num_cpus": needs.cpus, "num_gpus": needs.gpus}
    if excluded_nodes:
        options["label_selector"] = {"ray.io/node-id": f"!in({','.join(sorted(excluded_nodes))})"}
    if node:
        affinity = NodeAffinitySchedulingStrategy(node, soft=True)
        options = {"num_cpus": 0, "scheduling_strategy": affinity}
    function = _on_gpu if options.get("num_gpus") else _on_cpu
    # Pickle the job here, so that `_perform` starts before the worker imports what the job needs.
    pickled = cloudpickle.dumps(job)
    return function.options(name=name, **options).remote(pickled, needs.cpus, __version__)


def wait_for_any(handles: Sequence[Any], timeout: float) -> list[object]:
    """Wait up to `timeout` seconds, and return the handle of a finished attempt in a list.

    The list is empty if no attempt has finished.
    """
    return list(ray.wait(list(handles), timeout=timeout)[0])


def result(handle: Any) -> Any:
    """Return the result of an attempt and its CPU seconds, or raise its failure."""
    try:
        return ray.get(handle)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, AttemptError):
            raise error.cause from error  # Ray's error carries the worker's traceback.
        if isinstance(error.cause, InputError | RunError):
            raise error.cause from None
        raise AttemptError(f"{type(error.cause).__name__}: {error.cause}") from error
    except (ray.exceptions.NodeDiedError, ray.exceptions.LocalRayletDiedError) as error:
        raise AttemptError("its node was lost", "node lost") from error
    except (ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError) as error:
        raise AttemptError("its worker was killed, perhaps for memory", "worker lost") from error
    except ray.exceptions.RayError as error:
        raise AttemptError(str(error).strip().partition("\n")[0]) from error


def cancel(handle: Any) -> None:
    ray.cancel(handle, force=True)


def cache_folder() -> Path:
    """Return this node's cache folder, which is deleted together with Ray's logs beside it."""
    context = ray.get_runtime_context()
    session = Path(context.get_temp_dir(), context.get_session_name())
    return session / "memcart" / context.get_node_id()


def _perform(pickled: bytes, cpus: int, driver_version: str) -> Any:
    """Set up the worker process and run the pickled job in it."""
    # Import here to get the worker's version, and not one that was pickled with this function.
    from memcart import version

    if version.__version__ != driver_version:
        raise RunError(
            f"A worker has memcart {version.__version__} but the driver has {driver_version}. "
            "Install one version on every node."
        )
    if home := os.environ.get(USER_HOME):
        os.environ["HOME"] = home
    os.environ["POLARS_MAX_THREADS"] = str(cpus)  # Polars would otherwise use every core.
    os.environ.pop("MPLBACKEND", None)  # A notebook may set a backend that this node lacks.
    cache.of_this_node = cache.Cache(cache_folder())
    # Ray does not hide GPUs from a task that asked for none, so check which GPUs it was granted.
    hardware = Hardware(gpu=bool(ray.get_gpu_ids()), threads=cpus)
    try:
        return run_timed(cloudpickle.loads(pickled), hardware)
    except (InputError, RunError):
        raise
    except Exception as error:
        message = f"{type(error).__name__}: {error} (on {gethostname()})"
        raise AttemptError(message, node=ray.get_runtime_context().get_node_id()) from error


# CPU workers are reused, which saves seconds of imports per task. GPU workers are not, because CUDA
# binds a process to its first GPU permanently.
_on_cpu = ray.remote(max_retries=0)(_perform)
_on_gpu = ray.remote(max_retries=0, max_calls=1)(_perform)
