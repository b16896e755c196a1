"""Deciding what runs next, and what runs again. Ray starts only once there is something to run."""

import time
from collections import Counter, deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from memcart.errors import InputError, RunError, require
from memcart.execution.cluster import tasks as workers
from memcart.execution.cluster.connection import count_cpus, has_cluster, join, start_private
from memcart.execution.cluster.resources import Resources
from memcart.execution.cluster.tasks import AttemptError, Mishap, Work
from memcart.execution.display import Display
from memcart.execution.supply import Supply
from memcart.models.registry import count_gpus
from memcart.wording import printable

_TICK_SECONDS = 0.5
_A_GPU = Resources(gpus=1)
_MOST_MISHAPS: dict[Mishap, int] = {"exception": 3, "worker lost": 6, "node lost": 50}
"""For one task. A spot machine that shuts down can kill a worker before Ray misses the node."""
_PAUSES = 2.0, 20.0
"""Seconds after the first and second exception, for a store to recover."""


def _raise(error: Exception) -> None:
    raise error


@dataclass(eq=False)
class Task:
    """`work` runs on a worker, perhaps several times. Afterwards `then` or `otherwise` runs once,
    on the driver."""

    name: str
    work: Work
    uses_model: bool = False
    """Whether it needs a model's share of CPUs and GPU, rather than one CPU."""
    then: Callable[[Any], None] = lambda result: None
    otherwise: Callable[[Exception], None] = _raise
    node: str | None = None
    mishaps: Counter[Mishap] = field(default_factory=Counter)


@dataclass(frozen=True)
class Share:
    """What one model asks for, and how long to wait where no node has it."""

    cpus: int = 1
    gpus: float | None = None
    """None for one, if the cluster has or can get any."""
    patience: float = 120.0


class Scheduler(ExitStack):
    def __init__(self, share: Share, check: Work, display: Display) -> None:
        """`check` must pass on the workers before they are given anything else."""
        super().__init__()
        self._share, self._check, self._display = share, check, display
        self._waiting: deque[Task] = deque()
        self._paused: dict[Task, float] = {}
        self._running: dict[object, Task] = {}
        self._checked: set[bool] = set()

    @cached_property
    def per_model(self) -> Resources:
        outlook, share = self._supply.outlook, self._share
        may_get_gpu = outlook.slots(_A_GPU) or (outlook.can_grow and outlook.is_reported)
        return Resources(share.cpus, int(bool(may_get_gpu)) if share.gpus is None else share.gpus)

    def add(self, task: Task, first: bool = False) -> None:
        (self._waiting.appendleft if first else self._waiting.append)(task)

    def has_started(self, task: Task) -> bool:
        """Whether Ray has it now, be it in a queue or on a worker."""
        return task in self._running.values()

    def finish(self, tick: Callable[[], None] = lambda: None) -> None:
        """Run all tasks, and those that they add, calling `tick` at least twice a second."""
        for uses_model in {task.uses_model for task in self._waiting}:
            self._check_workers(uses_model)
        self._drain(tick)

    def gather(
        self, step: str, works: Mapping[str, Work], uses_model: bool = False
    ) -> dict[str, Any]:
        """Run one step for each name side by side. The first failure is raised, under its name."""
        results: dict[str, Any] = {}

        def fail(name: str, error: Exception) -> None:
            if type(error) is RunError:
                raise RunError(f"{name}: {step.lower()} failed: {error}") from error
            raise type(error)(f"{name}: {error}") from None

        if works:
            self._check_workers(uses_model)
            self._display.step(step)
        for name, work in works.items():
            keep = partial(results.__setitem__, name)
            self.add(Task(f"{name}: {step}", work, uses_model, keep, partial(fail, name)))
        self.finish()
        return {name: results[name] for name in works}

    @cached_property
    def _supply(self) -> Supply:
        is_private = not has_cluster()
        connection = start_private(self._this_machine()) if is_private else join()
        self._display.step("Starting Ray" if is_private else "Joining the cluster")
        self.enter_context(connection)
        supply = Supply(self._display)
        if is_private:  # It will end with all its work, so nothing needs cancelling.
            (size,) = supply.outlook.nodes.values()
            self._display.say(f"Running on this machine: {size}.")
        else:
            self.callback(self._recall)
            self._display.say(f"Running on the cluster: {supply.outlook.describe_nodes()}.")
        return supply

    def _this_machine(self) -> Resources:
        here = Resources(count_cpus(), count_gpus())
        asked = Resources(self._share.cpus, self._share.gpus or 0)
        require(
            asked.slots(here) > 0,
            f"cpus_per_model and gpus_per_model ask for {asked}, but this machine has {here}.",
        )
        return here

    def _check_workers(self, uses_model: bool) -> None:
        """On every node that could take such tasks; if there is none yet, on the first to come."""
        if uses_model in self._checked:
            return
        self._checked.add(uses_model)
        needs, nodes = self._needs(uses_model), self._supply.outlook.nodes
        fitting: list[str | None] = [node for node, size in nodes.items() if needs.slots(size)]
        checks = (Task("Check", self._check, uses_model, node=node) for node in fitting or [None])
        later, self._waiting = self._waiting, deque(checks)
        self._drain(lambda: None)
        self._waiting = later

    def _drain(self, tick: Callable[[], None]) -> None:
        self._dispatch()
        while self._running or self._paused:
            if not self._running:
                time.sleep(_TICK_SECONDS)
            for handle in workers.ended(list(self._running), _TICK_SECONDS):
                self._collect(handle, self._running.pop(handle))
            self._watch()
            self._dispatch()
            tick()

    def _dispatch(self) -> None:
        for task in [task for task, until in self._paused.items() if until <= time.monotonic()]:
            del self._paused[task]
            self.add(task, first=True)
        while self._waiting:
            needs = self._needs(self._waiting[0].uses_model)
            if len(self._running) >= self._supply.room(needs):
                return
            task = self._waiting.popleft()
            self._running[workers.start(task.name, task.work, needs, task.node)] = task

    def _collect(self, handle: object, task: Task) -> None:
        try:
            result = workers.result(handle)
        except AttemptError as error:
            self._retry(task, error)
        except (InputError, RunError) as error:
            task.otherwise(error)
        else:
            task.then(result)

    def _retry(self, task: Task, error: AttemptError) -> None:
        task.mishaps[error.mishap] += 1
        count = task.mishaps[error.mishap]
        if count == _MOST_MISHAPS[error.mishap]:
            failure = RunError(f"{error}, after {task.mishaps.total()} attempts")
            failure.__cause__ = error.__cause__
            task.otherwise(failure)
            return
        self._display.say(f"{task.name}: {printable(str(error), 300)}. Trying again.")
        pause = _PAUSES[count - 1] if error.mishap == "exception" else 0
        self._paused[task] = time.monotonic() + pause

    def _watch(self) -> None:
        """Give up on a request that no node can meet; on a GPU that nobody asked for, at once."""
        if not self._running:
            self._display.waiting = None
            return
        needs = self._needs(next(iter(self._running.values())).uses_model)
        if (seconds := self._supply.watch(needs)) is None:
            return
        if needs.gpus and self._share.gpus is None and not self._supply.outlook.slots(_A_GPU):
            self._display.say("The cluster can get no such node, so the models take no GPU.")
            self.per_model = Resources(needs.cpus)
            self._recall()
        elif seconds >= self._share.patience:
            raise InputError(
                f"{self._supply.shortfall(needs)} Change cpus_per_model or gpus_per_model, or add "
                "such a node. If one is on its way, raise node_wait_seconds."
            )

    def _needs(self, uses_model: bool) -> Resources:
        return self.per_model if uses_model else Resources()

    def _recall(self) -> None:
        """Take back all that Ray has."""
        while self._running:
            handle, task = self._running.popitem()
            workers.cancel(handle)
            self.add(task, first=True)
