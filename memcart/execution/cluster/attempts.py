"""Running one attempt at a function on a Ray worker. Retrying is the scheduler's business."""

import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from socket import gethostname
from typing import Any, Literal

import ray
from ray import cloudpickle
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from memcart.errors import InputError, RunError, naming_full_folder
from memcart.execution.cluster.resources import Resources
from memcart.models.backend import Hardware
from memcart.storage import cache
from memcart.version import __version__

Work = Callable[[Hardware], Any]
Mishap = Literal["exception", "worker lost", "node lost"]

USER_HOME = "MEMCART_USER_HOME"


class AttemptError(RunError):
    """A failure that memcart did not foresee, and that another attempt may not meet."""

    def __init__(self, message: str, mishap: Mishap = "exception", node: str | None = None) -> None:
        super().__init__(message)
        self.mishap, self.node = mishap, node


def start(
    name: str, work: Work, needs: Resources, node: str | None = None, shunned: Collection[str] = ()
) -> object:
    """Run `work` where `needs` are free, off the `shunned` nodes; or on `node` at once.

    Returns:
        A handle to the attempt.
    """
    options: dict[str, Any] = {"num_cpus": needs.cpus, "num_gpus": needs.gpus}
    if shunned:
        options["label_selector"] = {"ray.io/node-id": f"!in({','.join(sorted(shunned))})"}
    if node:
        there = NodeAffinitySchedulingStrategy(node, soft=True)
        options = {"num_cpus": 0, "scheduling_strategy": there}
    function = _on_gpu if options.get("num_gpus") else _on_cpu
    pickled = cloudpickle.dumps(work)  # So that `_perform` comes before any import that it needs.
    return function.options(name=name, **options).remote(pickled, needs.cpus, __version__)


def ended(handles: Sequence[Any], timeout: float) -> list[object]:
    return list(ray.wait(list(handles), timeout=timeout)[0])


def result(handle: Any) -> Any:
    """What the work returned. Any failure is raised as one of memcart's own errors."""
    try:
        return ray.get(handle)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, AttemptError):
            raise error.cause from error  # That has the worker's traceback.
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
    """Beside the logs of this node's Ray, so that it goes when they go."""
    context = ray.get_runtime_context()
    session = Path(context.get_temp_dir(), context.get_session_name())
    return session / "memcart" / context.get_node_id()


def _perform(pickled: bytes, cpus: int, driver_version: str) -> Any:
    from memcart import version  # The worker's own, whatever was pickled along with this function.

    if version.__version__ != driver_version:
        raise RunError(
            f"A worker has memcart {version.__version__} but the driver has {driver_version}. "
            "Install one version on every node."
        )
    if home := os.environ.get(USER_HOME):
        os.environ["HOME"] = home
    os.environ["POLARS_MAX_THREADS"] = str(cpus)  # It would take every core of the node.
    os.environ.pop("MPLBACKEND", None)  # A notebook's, which the node may lack.
    cache.of_this_node = cache.Cache(cache_folder())
    # Ray hides no GPU from a task that asked for none, so only its grant tells whether to use one.
    hardware = Hardware(gpu=bool(ray.get_gpu_ids()), threads=cpus)
    try:
        with naming_full_folder():
            return cloudpickle.loads(pickled)(hardware)
    except (InputError, RunError):
        raise
    except Exception as error:
        message = f"{type(error).__name__}: {error} (on {gethostname()})"
        raise AttemptError(message, node=ray.get_runtime_context().get_node_id()) from error


# CPU workers are reused, which saves seconds of imports a task. CUDA binds a process to its first
# GPU for good.
_on_cpu = ray.remote(max_retries=0)(_perform)
_on_gpu = ray.remote(max_retries=0, max_calls=1)(_perform)
