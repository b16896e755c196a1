"""Deciding what runs next. Ray starts only once there is something to run."""

from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from memcart.errors import InputError, RunError, require
from memcart.execution.cluster import (
    Cluster,
    Resources,
    Work,
    count_cpus,
    has_cluster,
    join,
    start_private,
)
from memcart.execution.display import Display

_TICK_SECONDS = 0.5


def _raise(error: Exception) -> None:
    raise error


@dataclass(frozen=True)
class Task:
    """`work` runs on a worker; afterwards `then` or `otherwise` runs on the driver."""

    name: str
    work: Work
    uses_model: bool = False
    """Whether it needs a model's share of CPUs and GPU, rather than one CPU."""
    then: Callable[[Any], None] = lambda result: None
    otherwise: Callable[[Exception], None] = _raise


class Scheduler(ExitStack):
    def __init__(
        self, cpus: int, gpus: float | None, count_gpus: Callable[[], int], display: Display
    ) -> None:
        """`cpus` and `gpus` are per model; with `gpus` None, a model gets one if there is any."""
        super().__init__()
        self._cpus, self._gpus, self._count_gpus, self._display = cpus, gpus, count_gpus, display
        self._waiting: deque[Task] = deque()
        self._running: dict[object, Task] = {}
        self._asked_for: set[Resources] = set()

    @cached_property
    def _cluster(self) -> Cluster:
        connection = join() if has_cluster() else start_private(self._this_machine())
        self._display.step("Starting Ray")
        cluster = self.enter_context(connection)
        self.callback(self._cancel_all, cluster)
        where = "this machine" if cluster.is_private else "the cluster"
        self._display.say(f"Running on {where}: {cluster.size}.")
        return cluster

    @cached_property
    def per_model(self) -> Resources:
        one_if_any = min(1, self._cluster.size.gpus)
        return Resources(self._cpus, one_if_any if self._gpus is None else self._gpus)

    def add(self, task: Task, first: bool = False) -> None:
        (self._waiting.appendleft if first else self._waiting.append)(task)

    def finish(self, tick: Callable[[], None] = lambda: None) -> None:
        """Run all tasks, and those that they add, calling `tick` at least twice a second."""
        while self._waiting or self._running:
            self._dispatch()
            for handle in self._cluster.ended(list(self._running), _TICK_SECONDS):
                task = self._running.pop(handle)
                try:
                    result = self._cluster.result(handle)
                except (InputError, RunError) as error:
                    task.otherwise(error)
                else:
                    task.then(result)
            tick()

    def gather(
        self, step: str, works: Mapping[str, Work], uses_model: bool = False
    ) -> dict[str, Any]:
        """Run one step for each name side by side. The first failure is raised, under its name."""
        results: dict[str, Any] = {}

        def fail(name: str, error: Exception) -> None:
            if type(error) is RunError:
                raise RunError(f"{name}: {step.lower()} failed: {error}") from error
            raise type(error)(f"{name}: {error}") from None

        for name, work in works.items():
            keep = partial(results.__setitem__, name)
            self.add(Task(f"{name}: {step}", work, uses_model, keep, partial(fail, name)))
        if works:
            self._dispatch()
            self._display.step(step)
        self.finish()
        return {name: results[name] for name in works}

    def _this_machine(self) -> Resources:
        here = Resources(count_cpus(), self._count_gpus())
        asked = Resources(self._cpus, self._gpus or 0)
        require(
            asked.fits(here),
            f"cpus_per_model and gpus_per_model ask for {asked}, but this machine has {here}.",
        )
        return here

    def _dispatch(self) -> None:
        while self._waiting and self._has_room(self._waiting[0]):
            task = self._waiting.popleft()
            needs = self._needs(task)
            if needs not in self._asked_for:
                self._asked_for.add(needs)
                self._warn_if_unmet(needs)
            self._running[self._cluster.start(task.name, task.work, needs)] = task

    def _warn_if_unmet(self, needs: Resources) -> None:
        """Ray would wait in silence. That is no error, since a cluster may grow."""
        nodes = self._cluster.nodes()
        if not any(needs.fits(node) for node in nodes):
            kinds = "; ".join(sorted({str(node) for node in nodes}))
            self._display.warn(
                f"Waiting for a node with {needs}. The nodes have {kinds}. If the cluster cannot "
                "add one, stop and change cpus_per_model or gpus_per_model."
            )

    def _needs(self, task: Task) -> Resources:
        return self.per_model if task.uses_model else Resources()

    def _has_room(self, task: Task) -> bool:
        """A cluster is shown all the work, so that it can grow. One machine is given only what it
        can run, so that a finished model is scored before the next one is trained."""
        if not self._cluster.is_private:
            return True
        needs = [self._needs(t) for t in (task, *self._running.values())]
        together = Resources(sum(n.cpus for n in needs), sum(n.gpus for n in needs))
        return together.fits(self._cluster.size)

    def _cancel_all(self, cluster: Cluster) -> None:
        for handle in self._running:
            cluster.cancel(handle)
