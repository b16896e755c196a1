"""The runner that executes jobs as Ray tasks, and decides what runs next and what is retried.

Ray's own retries are off, so that lost nodes can be told from errors, a broken node can be avoided,
and an outage of the store can be waited out.
"""

import gc
import os
import time
from collections import deque
from collections.abc import Callable, Collection
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from socket import gethostname
from typing import Any, Literal

import ray
from ray import cloudpickle
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from memcart.errors import InputError, RunError, require
from memcart.formatting import printable
from memcart.jobs.cluster.capacity import CapacityMonitor
from memcart.jobs.cluster.connection import (
    USER_HOME,
    cluster_address,
    count_cpus,
    is_connected,
    join,
    start_private,
)
from memcart.jobs.job import FunctionJob, Job, ModelFunctionJob, ResourceRequest, Resources
from memcart.jobs.runner import Runner, Task, run_timed, write_test_file
from memcart.models.backend import Hardware
from memcart.models.registry import count_gpus, find_smallest_gpu_share
from memcart.progress import Display
from memcart.storage import cache
from memcart.storage.location import Location
from memcart.version import __version__

FailureKind = Literal["exception", "worker lost", "node lost"]
"""The kind of failure that ended an attempt, which decides how often it is retried."""

_TICK_SECONDS = 0.5
_SECONDS_FOR_VERSION_1 = 30.0
"""The time that version 1 of the autoscaler gets to react, since it never says that it will not."""
_A_GPU = Resources(gpus=1)
_PAUSES: dict[FailureKind, tuple[float, ...]] = {
    "exception": (2, 20),
    # A spot instance can lose a worker before Ray notices that the node is gone.
    "worker lost": (0,) * 5,
    "node lost": (0,) * 49,
}
"""The seconds to wait before each retry, by kind of failure."""


class AttemptError(Exception):
    """An unexpected failure of one attempt, which a retry may avoid."""

    def __init__(
        self, message: str, kind: FailureKind = "exception", node: str | None = None
    ) -> None:
        super().__init__(message)
        self.kind, self.node = kind, node


class RayRunner(Runner):
    """A runner that joins a Ray cluster, or else starts a private Ray on this machine.

    Ray starts only once there is something to run. Leaving the `with` block disconnects from it.
    """

    def __init__(
        self,
        request: ResourceRequest,
        folder: Location,
        marker: Location,
        display: Display,
        avoids_cluster: bool = False,
    ) -> None:
        super().__init__(request, folder, marker, display)
        self._avoids_cluster = avoids_cluster
        self._paused: dict[Task, float] = {}
        self._running: dict[object, Task] = {}
        self._checked: set[bool] = set()
        self._extra_demand: list[object] = []

    @cached_property
    def per_model(self) -> Resources:
        state, request = self._capacity.state, self._request
        if request.gpus is not None:
            return Resources(request.cpus, request.gpus)
        if not (state.slots(_A_GPU) or state.can_grow):
            return Resources(request.cpus)
        smallest = find_smallest_gpu_share() if self.is_local else 0
        return Resources(request.cpus, max(request.gpu_share, smallest))

    @property
    def slots(self) -> int:
        return self._capacity.state.slots(self.per_model)

    @cached_property
    def is_local(self) -> bool:
        return not is_connected() and (self._avoids_cluster or cluster_address() is None)

    def has_started(self, task: Task) -> bool:
        return task in self._running.values()

    def sample_machines(self, seconds: float) -> dict[str, set[str]]:
        if self.is_local:
            return super().sample_machines(seconds)
        self._prepare_workers(uses_model=True)
        if self._capacity.state.can_grow:
            self._wait_for_second_node(seconds)
        state = self._capacity.state
        nodes = state.find_fitting_nodes(self.per_model)
        one_of_each = {state.kinds.get(node) or "a node": node for node in sorted(nodes)}
        return {kind: nodes - {node} for kind, node in one_of_each.items()} or {"a node": set()}

    def _wait_for_second_node(self, seconds: float) -> None:
        """Ask for one task more than the cluster holds, until its autoscaler has added a node."""
        needs, deadline = self.per_model, time.monotonic() + seconds
        self.display.step("Waiting for a second machine")
        blocker = FunctionJob(time.sleep, seconds)
        handles = [start_attempt("Demand", blocker, needs) for _ in range(self.slots + 1)]
        try:
            while len((state := self._capacity.state).find_fitting_nodes(needs)) < 2:
                self._capacity.watch(needs)
                self.budget.hold(self.slots * needs.gpus)
                is_full = not state.starting and any(map(needs.is_like, state.unplaced))
                must_stop = self._capacity.has_failing_setups or self.budget.is_spent
                if is_full or must_stop or time.monotonic() > deadline:
                    refused = f" The cloud has refused {', '.join(state.refused)}."
                    self.display.warn(
                        "No second machine has joined, so the trial uses one."
                        + (refused if state.refused else "")
                    )
                    return
                time.sleep(_TICK_SECONDS)
        finally:
            self.budget.hold(0)
            for handle in handles:
                _cancel(handle)

    def wait(self, tick: Callable[[], None] = lambda: None) -> None:
        for uses_model in {task.job.uses_model for task in self._waiting}:
            self._prepare_workers(uses_model)
        self._drain(tick)

    @cached_property
    def _capacity(self) -> CapacityMonitor:
        """Connect to Ray on first use, and return the monitor of the cluster's capacity."""
        is_local = self.is_local
        connection = start_private(self._this_machine()) if is_local else join()
        self.display.step("Starting Ray" if is_local else "Joining the cluster")
        self.enter_context(connection)
        capacity = CapacityMonitor(self.display)
        if is_local:  # A private Ray ends with all its tasks, so none need cancelling.
            (size,) = capacity.state.nodes.values()
            self.display.say(f"Running on this machine: {size}.")
        else:
            self.callback(self._requeue)
            self.callback(self._set_extra_demand, 0, Resources())
            self.display.say(f"Running on the cluster: {capacity.state.describe_nodes()}.")
        return capacity

    def _this_machine(self) -> Resources:
        here = Resources(count_cpus(), count_gpus())
        asked = Resources(self._request.cpus, self._request.gpus or 0)
        require(
            asked.slots(here) > 0,
            f"cpus_per_model and gpus_per_model ask for {asked}, but this machine has {here}.",
        )
        return here

    def _prepare_workers(self, uses_model: bool) -> None:
        """Check access to the output folder on every node that could run such jobs.

        If there is no such node yet, check on the first one that starts.
        """
        if uses_model in self._checked:
            return
        self._checked.add(uses_model)
        nodes = self._capacity.state.find_fitting_nodes(self._needs(uses_model)) or [None]
        check = (ModelFunctionJob if uses_model else FunctionJob)(
            _check_access, self._folder, self._marker
        )
        later, self._waiting = self._waiting, deque(Task("Check", check, node=n) for n in nodes)
        self._drain(lambda: None)
        self._waiting = later

    def _drain(self, tick: Callable[[], None]) -> None:
        self._dispatch()
        while self._running or self._paused:
            if not self._running:
                time.sleep(_TICK_SECONDS)
            handles: list[Any] = list(self._running)
            for handle in ray.wait(handles, timeout=_TICK_SECONDS)[0]:
                self._collect(handle, self._running.pop(handle))
            # Such a task would stay in Ray's queue forever.
            self._requeue(self._all_nodes_excluded)
            self._watch()
            self._dispatch()
            tick()

    def _dispatch(self) -> None:
        for task in [task for task, until in self._paused.items() if until <= time.monotonic()]:
            del self._paused[task]
            self.submit(task, first=True)
        if first := next(chain(self._running.values(), self._waiting), None):
            self._check_budget(first)
        while self._waiting:
            uses_model = self._waiting[0].job.uses_model
            needs = self._needs(uses_model)
            if len(self._running) >= self._capacity.room(needs, asks_for_more=uses_model):
                break
            task = self._waiting.popleft()
            if self._all_nodes_excluded(task):
                task.excluded_nodes.clear()
            handle = start_attempt(task.name, task.job, needs, task.node, task.excluded_nodes)
            self._running[handle] = task
        models = sum(task.job.uses_model for task in self._running.values())
        self.budget.hold(min(models, self.slots) * self.per_model.gpus)

    def _drop_tasks(self) -> None:
        self._requeue()
        self._set_extra_demand(0, Resources())
        self._paused.clear()
        self.budget.hold(0)
        super()._drop_tasks()

    def _all_nodes_excluded(self, task: Task) -> bool:
        """Return whether the task excludes every node that could run it."""
        nodes = self._capacity.state.find_fitting_nodes(self._needs(task.job.uses_model))
        return bool(task.excluded_nodes) and nodes <= task.excluded_nodes

    def _collect(self, handle: object, task: Task) -> None:
        try:
            self._conclude(task, partial(fetch_result, handle))
        except AttemptError as error:
            self._retry(task, error)

    def _retry(self, task: Task, error: AttemptError) -> None:
        """Schedule a retry, or fail the task. An error during a storage outage is not counted."""
        pause = 0.0
        if not (error.kind == "exception" and self._wait_for_storage()):
            task.failures[error.kind] += 1
            task.excluded_nodes |= {error.node} if error.node else set()
            pauses, count = _PAUSES[error.kind], task.failures[error.kind]
            if count > len(pauses):
                failure = RunError(f"{error}, after {task.failures.total()} attempts")
                failure.__cause__ = error.__cause__
                task.on_error(failure)
                return
            pause = pauses[count - 1]
        self.display.say(f"{task.name}: {printable(str(error), 300)}. Trying again.")
        self._paused[task] = time.monotonic() + pause

    def _watch(self) -> None:
        """Raise an error if no node can meet the tasks' request within the allowed waiting time.

        If the request is for a GPU that the user did not ask for, switch to CPUs instead.
        """
        if not self._running:
            self.display.waiting = None
            self._set_extra_demand(0, Resources())
            return
        needs = self._needs(next(iter(self._running.values())).job.uses_model)
        self._set_extra_demand(self._capacity.count_extra_demand(needs), needs)
        seconds = self._capacity.watch(needs)
        if self._capacity.has_failing_setups:
            self._withdraw_demand(needs)
        if seconds is None:
            return
        state = self._capacity.state
        if not state.is_reported and state.can_grow and seconds < _SECONDS_FOR_VERSION_1:
            return
        if needs.gpus and self._request.gpus is None and not state.slots(_A_GPU):
            self.display.say("The cluster cannot get a GPU node, so the models train on CPUs.")
            self.per_model = Resources(needs.cpus)
            self._requeue()
        elif seconds >= self._request.wait_seconds:
            raise InputError(
                f"{self._capacity.shortfall(needs)} Change cpus_per_model or gpus_per_model, or "
                "add such a node. If one is on its way, raise node_wait_seconds."
            )

    def _withdraw_demand(self, needs: Resources) -> None:
        """Take the tasks that no node holds out of Ray's queue, where they would start machines."""
        if queued := [*self._running.values()][self._capacity.state.slots(needs) :]:
            self.display.warn(
                "Several machines in a row have failed their set-up, so the run continues on the "
                "nodes that it has. `ray monitor` shows why they failed."
            )
            self._requeue(queued.__contains__)

    def _set_extra_demand(self, count: int, needs: Resources) -> None:
        """Keep `count` tasks that do nothing in Ray's queue, where the autoscaler sees them."""
        while len(self._extra_demand) > count:
            _cancel(self._extra_demand.pop())
        while len(self._extra_demand) < count:
            self._extra_demand.append(start_attempt("Demand", FunctionJob(str), needs))

    def _needs(self, uses_model: bool) -> Resources:
        return self.per_model if uses_model else Resources()

    def _requeue(self, which: Callable[[Task], bool] = lambda task: True) -> None:
        """Cancel the matching tasks in Ray, and put them back at the front of the queue."""
        for handle in [handle for handle, task in self._running.items() if which(task)]:
            _cancel(handle)
            self.submit(self._running.pop(handle), first=True)


def _check_access(folder: Location, marker: Location, *_: Hardware) -> None:
    """Check, on a worker, that it sees what the driver wrote in the folder and can write there."""
    worker = f"A worker on {gethostname()}"
    try:
        require(
            marker.exists(),
            f"{worker} does not see what the driver wrote in {folder}. "
            "Give as --out a path that all nodes share, or a URI such as s3://bucket/run.",
        )
        write_test_file(marker.parent)
    except OSError as error:
        raise InputError(f"{worker} cannot write to {folder}: {error}") from None


def start_attempt(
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


def fetch_result(handle: Any) -> Any:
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


def _cancel(handle: Any) -> None:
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
    gc.set_threshold(50_000)  # By default, collecting takes a fifth of the time of the imports.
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
