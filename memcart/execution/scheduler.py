"""The scheduler, which decides what runs next and what is retried."""

import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from statistics import fmean
from typing import Any, TypeVar

from memcart.errors import DiskFullError, InputError, RunError, require
from memcart.execution.access import Access
from memcart.execution.cluster import attempts
from memcart.execution.cluster.attempts import AttemptError, Work
from memcart.execution.cluster.connection import count_cpus, has_cluster, join, start_private
from memcart.execution.cluster.resources import Resources, Share
from memcart.execution.display import Display
from memcart.execution.ledger import Ledger, Spent, metered
from memcart.execution.supply import Supply
from memcart.execution.task import Task
from memcart.formatting import printable
from memcart.models.registry import count_gpus
from memcart.storage.heartbeat import seconds_between_beats

T = TypeVar("T")

_TICK_SECONDS = 0.5
_A_GPU = Resources(gpus=1)


class Scheduler(ExitStack):
    """A queue of tasks that run on Ray, with retries.

    Ray starts only once there is something to run. Leaving the `with` block disconnects from it.
    """

    def __init__(
        self, share: Share, access: Access, display: Display, ledger: Ledger | None = None
    ) -> None:
        super().__init__()
        self._share, self._access, self.display, self._ledger = share, access, display, ledger
        self._waiting: deque[Task] = deque()
        self._paused: dict[Task, float] = {}
        self._running: dict[object, Task] = {}
        self._checked: set[bool] = set()

    @cached_property
    def per_model(self) -> Resources:
        """The resources that each task with a model requests."""
        outlook, share = self._supply.outlook, self._share
        may_get_gpu = outlook.slots(_A_GPU) or (outlook.can_grow and outlook.is_reported)
        return Resources(share.cpus, int(bool(may_get_gpu)) if share.gpus is None else share.gpus)

    @cached_property
    def is_private(self) -> bool:
        """Whether tasks run on a Ray instance that is started for this command alone."""
        return not has_cluster()

    @property
    def slots(self) -> int:
        """The number of models that can train at once on the live nodes."""
        return self._supply.outlook.slots(self.per_model)

    def add(self, task: Task, first: bool = False) -> None:
        """Queue a task, at the front if `first` is set."""
        (self._waiting.appendleft if first else self._waiting.append)(task)

    def has_started(self, task: Task) -> bool:
        """Return whether the task is with Ray now, either in its queue or on a worker."""
        return task in self._running.values()

    def finish(self, tick: Callable[[], None] = lambda: None) -> None:
        """Run all tasks, including those that they add, and call `tick` at least twice a second."""
        for uses_model in {task.uses_model for task in self._waiting}:
            self._check_workers(uses_model)
        self._drain(tick)

    def gather(
        self,
        step: str,
        works: Mapping[str, Work],
        uses_model: bool = False,
        read_progress: Callable[[str], float | None] | None = None,
    ) -> dict[str, Any]:
        """Run the functions in `works` in parallel as one step, and return their results by name.

        Once all have ended, the first failure is raised with its name. `read_progress` reads from
        the store what share of a running task is done.
        """
        results: dict[str, Any] = {}
        errors: dict[str, Exception] = {}
        if works:
            self._check_workers(uses_model)
            self.display.step(step)
        tasks, shares, next_poll = {}, dict.fromkeys(works, 0.0), 0.0
        for name, work in works.items():
            then, otherwise = (
                partial(outcomes.__setitem__, name) for outcomes in (results, errors)
            )
            title = f"{name}: {step.lower()}"
            tasks[name] = Task(title, work, uses_model, then, otherwise, step.lower())
            self.add(tasks[name])

        def show_progress() -> None:
            nonlocal next_poll
            if read_progress is None:
                return
            if time.monotonic() >= next_poll:
                for name in (name for name, task in tasks.items() if self.has_started(task)):
                    with suppress(OSError):
                        shares[name] = read_progress(name) or shares[name]
                next_poll = time.monotonic() + seconds_between_beats(self._access.folder)
            self.display.progress(fmean((shares | dict.fromkeys(results, 1.0)).values()), step)

        self.finish(show_progress)
        for name, error in errors.items():
            if type(error) is RunError:
                raise RunError(f"{name}: {step.lower()} failed: {error}") from error
            raise type(error)(f"{name}: {error}") from None
        return {name: results[name] for name in works}

    def patiently(self, read: Callable[[], T]) -> T:
        """Call `read`, retrying on storage errors and waiting for any outage to end."""
        return self._access.patiently(read, self.display)

    @cached_property
    def _supply(self) -> Supply:
        """Connect to Ray on first use, and return the monitor of the cluster's capacity."""
        is_private = self.is_private
        connection = start_private(self._this_machine()) if is_private else join()
        self.display.step("Starting Ray" if is_private else "Joining the cluster")
        self.enter_context(connection)
        supply = Supply(self.display)
        if is_private:  # A private Ray ends with all its tasks, so none need cancelling.
            (size,) = supply.outlook.nodes.values()
            self.display.say(f"Running on this machine: {size}.")
        else:
            self.callback(self._recall)
            self.display.say(f"Running on the cluster: {supply.outlook.describe_nodes()}.")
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
        """Check access to the output folder on every node that could run such tasks.

        If there is no such node yet, check on the first one that starts.
        """
        if uses_model in self._checked:
            return
        self._checked.add(uses_model)
        nodes = self._supply.outlook.fitting(self._needs(uses_model)) or [None]
        checks = (Task("Check", self._access.prove, uses_model, node=node) for node in nodes)
        later, self._waiting = self._waiting, deque(checks)
        self._drain(lambda: None)
        self._waiting = later

    def _drain(self, tick: Callable[[], None]) -> None:
        self._dispatch()
        while self._running or self._paused:
            if not self._running:
                time.sleep(_TICK_SECONDS)
            for handle in attempts.ended(list(self._running), _TICK_SECONDS):
                self._collect(handle, self._running.pop(handle))
            self._recall(self._is_cornered)  # Such a task would stay in Ray's queue forever.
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
            if self._is_cornered(task):
                task.shunned.clear()
            work = partial(metered, task.work)
            handle = attempts.start(task.name, work, needs, task.node, task.shunned)
            self._running[handle] = task

    def _is_cornered(self, task: Task) -> bool:
        """Return whether the task excludes every node that could run it."""
        nodes = self._supply.outlook.fitting(self._needs(task.uses_model))
        return bool(task.shunned) and nodes <= task.shunned

    def _collect(self, handle: object, task: Task) -> None:
        try:
            result, cpu_seconds = attempts.result(handle)
        except AttemptError as error:
            self._retry(task, error)
        except DiskFullError:
            raise
        except (InputError, RunError) as error:
            task.otherwise(error)
        else:
            if self._ledger and task.step:
                self._ledger(Spent(task.step, cpu_seconds))
            task.then(result)

    def _retry(self, task: Task, error: AttemptError) -> None:
        """Schedule a retry, or fail the task.

        An exception during a storage outage is not counted.
        """
        is_excused = error.mishap == "exception" and self._access.outlast_outage(self.display)
        pause = 0 if is_excused else task.pause_after(error)
        if pause is None:
            failure = RunError(f"{error}, after {task.mishaps.total()} attempts")
            failure.__cause__ = error.__cause__
            task.otherwise(failure)
        else:
            self.display.say(f"{task.name}: {printable(str(error), 300)}. Trying again.")
            self._paused[task] = time.monotonic() + pause

    def _watch(self) -> None:
        """Raise an error if no node can meet the tasks' request within the allowed waiting time.

        If the request is for a GPU that the user did not ask for, switch to CPUs at once instead.
        """
        if not self._running:
            self.display.waiting = None
            return
        needs = self._needs(next(iter(self._running.values())).uses_model)
        if (seconds := self._supply.watch(needs)) is None:
            return
        if needs.gpus and self._share.gpus is None and not self._supply.outlook.slots(_A_GPU):
            self.display.say("The cluster can get no such node, so the models take no GPU.")
            self.per_model = Resources(needs.cpus)
            self._recall()
        elif seconds >= self._share.patience:
            raise InputError(
                f"{self._supply.shortfall(needs)} Change cpus_per_model or gpus_per_model, or add "
                "such a node. If one is on its way, raise node_wait_seconds."
            )

    def _needs(self, uses_model: bool) -> Resources:
        return self.per_model if uses_model else Resources()

    def _recall(self, which: Callable[[Task], bool] = lambda task: True) -> None:
        """Cancel the matching tasks in Ray, and put them back at the front of the queue."""
        for handle in [handle for handle, task in self._running.items() if which(task)]:
            attempts.cancel(handle)
            self.add(self._running.pop(handle), first=True)
