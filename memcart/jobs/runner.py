"""The runner, through which maps, analyses and studies execute their jobs."""

import os
import time
import uuid
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

from memcart.errors import DiskFullError, InputError, RunError, naming_full_folder, require
from memcart.jobs.job import Job, ResourceRequest, Resources
from memcart.models.backend import Hardware
from memcart.models.registry import count_gpus
from memcart.progress import Display
from memcart.storage.heartbeat import seconds_between_beats
from memcart.storage.location import Location

T = TypeVar("T")

RUNNER_VARIABLE = "MEMCART_RUNNER"

_LONGEST_OUTAGE = 3600.0
_SECONDS_BETWEEN_TRIES = 15.0
_TRIES = 3


class BudgetSpentError(RunError):
    """The jobs have used all the GPU-hours that they were allowed."""


@dataclass
class GpuBudget:
    """A meter of the time for which jobs hold GPUs. A share of a GPU counts as that share."""

    limit: float | None = None
    hours: float = 0.0
    _gpus: float = 0.0
    _since: float = field(default_factory=time.monotonic)

    def hold(self, gpus: float) -> None:
        """Count the time since the last call, and note that the jobs now hold `gpus` GPUs."""
        now = time.monotonic()
        self.hours += self._gpus * (now - self._since) / 3600
        self._gpus, self._since = gpus, now

    @property
    def is_spent(self) -> bool:
        return self.limit is not None and self.hours >= self.limit

    def error(self) -> BudgetSpentError:
        return BudgetSpentError(
            f"The run has used {self.hours:,.4g} GPU-hours, and max_gpu_hours is {self.limit:,g}. "
            "All finished work is kept, with a map of the whole rounds if there are any. To "
            "continue, raise max_gpu_hours and run the same command again."
        )


class CpuUsage(NamedTuple):
    """The CPU time of all threads in the successful attempt at a job, and that job's step."""

    step: str
    cpu_seconds: float


def _raise(error: Exception) -> None:
    raise error


@dataclass(eq=False)
class Task:
    """A submitted job. When it has ended, the driver calls either `on_result` or `on_error`."""

    name: str
    job: Job
    step: str = ""
    """The step under which its CPU time is recorded, such as `training`."""
    on_result: Callable[[Any], None] = lambda result: None
    on_error: Callable[[Exception], None] = _raise
    node: str | None = None
    """The id of the node to run on, if it is meant for a particular one."""
    failures: Counter[str] = field(default_factory=Counter)
    """The number of failed attempts, by kind of failure."""
    excluded_nodes: set[str] = field(default_factory=set)
    """The nodes on which it has failed. A broken node is always free, and would get every retry."""


class Runner(ExitStack, ABC):
    """A queue of jobs that write to one output folder. Use it in a `with` block.

    Most callers use `run`. One that reacts to each result as it arrives uses `submit` and `wait`.
    """

    def __init__(
        self, request: ResourceRequest, folder: Location, marker: Location, display: Display
    ) -> None:
        """Create a runner. `marker` is a file that the driver has written within `folder`."""
        super().__init__()
        self.display, self._request, self._folder, self._marker = display, request, folder, marker
        self.on_usage: Callable[[CpuUsage], None] = lambda usage: None
        self.budget = GpuBudget()
        """The limit on GPU time. At that limit, `wait` drops all tasks and raises an error."""
        self._waiting: deque[Task] = deque()

    @property
    @abstractmethod
    def per_model(self) -> Resources:
        """The resources that each job with a model gets."""

    @property
    @abstractmethod
    def slots(self) -> int:
        """The number of models that can train at once."""

    @property
    @abstractmethod
    def is_local(self) -> bool:
        """Whether all jobs run on this machine, and nothing else competes for their slots."""

    @abstractmethod
    def wait(self, tick: Callable[[], None] = lambda: None) -> None:
        """Run all tasks, including those that their callbacks submit, and call `tick` meanwhile."""

    def has_started(self, task: Task) -> bool:
        """Return whether the task has been handed to a worker and has not ended."""
        return False

    def sample_machines(self, seconds: float) -> dict[str, set[str]]:
        """Name one machine of each kind that can train, waiting up to `seconds` for a second one.

        Return, for each name, the nodes that a job must avoid in order to run on that machine.
        """
        return {"this machine": set()}

    def submit(self, task: Task, first: bool = False) -> None:
        """Queue a task, at the front if `first` is set."""
        (self._waiting.appendleft if first else self._waiting.append)(task)

    def run(
        self, step: str, jobs: Mapping[str, Job], avoided: Mapping[str, set[str]] | None = None
    ) -> dict[str, Any]:
        """Run the jobs that are not done yet, and return the results of those by name.

        Once all have ended, the first failure is raised with its job's name. `avoided` holds the
        nodes on which a job should not run, by its name.
        """
        distinct = {job.key: name for name, job in jobs.items()}.values()
        undone = [name for name in distinct if not self.with_retries(jobs[name].is_done)]
        if not undone:
            return {}
        self._prepare_workers(jobs[undone[0]].uses_model)
        self.display.step(step)
        results: dict[str, Any] = {}
        errors: dict[str, Exception] = {}
        tasks, shares, next_poll = {}, dict.fromkeys(undone, 0.0), 0.0
        for name in undone:
            tasks[name] = Task(
                f"{name}: {step.lower()}",
                jobs[name],
                step.lower(),
                on_result=partial(results.__setitem__, name),
                on_error=partial(errors.__setitem__, name),
                excluded_nodes=set((avoided or {}).get(name, ())),
            )
            self.submit(tasks[name])

        def show_progress() -> None:
            nonlocal next_poll
            if time.monotonic() >= next_poll:
                for name in (name for name, task in tasks.items() if self.has_started(task)):
                    with suppress(OSError):
                        shares[name] = jobs[name].read_progress() or shares[name]
                next_poll = time.monotonic() + seconds_between_beats(self._folder)
            if 0 < (share := fmean((shares | dict.fromkeys(results, 1.0)).values())) < 1:
                self.display.progress(share, step)

        self.wait(show_progress)
        for name, error in errors.items():
            if type(error) is RunError:
                raise RunError(f"{name}: {step.lower()} failed: {error}") from error
            raise type(error)(f"{name}: {error}") from None
        return {name: results[name] for name in undone}

    def with_retries(self, read: Callable[[], T]) -> T:
        """Call `read` on the driver, retrying on storage errors and waiting for outages to end."""
        for _ in range(_TRIES - 1):
            try:
                return read()
            except OSError:
                self._wait_for_storage()
        return read()

    def _prepare_workers(self, uses_model: bool) -> None:
        """Start and check the workers for jobs with or without a model, if there are workers."""

    def _check_budget(self, task: Task) -> None:
        """Drop all tasks and raise an error if `task` needs a GPU and the budget is spent."""
        if task.job.uses_model and self.per_model.gpus and self.budget.is_spent:
            self._drop_tasks()
            raise self.budget.error()

    def _drop_tasks(self) -> None:
        self._waiting.clear()

    def _conclude(self, task: Task, get_result: Callable[[], tuple[Any, float]]) -> None:
        """Pass a task's result or error to its callback. A full disk stops all work instead."""
        try:
            result, cpu_seconds = get_result()
        except DiskFullError:
            raise
        except (InputError, RunError) as error:
            task.on_error(error)
        else:
            if task.step:
                self.on_usage(CpuUsage(task.step, cpu_seconds))
            task.on_result(result)

    def _wait_for_storage(self) -> bool:
        """Wait until an object store accepts writes, and return whether there was an outage."""
        began, has_waited = time.monotonic(), False
        while not self._folder.local:
            try:
                write_test_file(self._marker.parent)
                break
            except OSError as error:
                if time.monotonic() - began > _LONGEST_OUTAGE:
                    raise RunError(f"{self._folder} has stayed out of reach: {error}") from None
                if not has_waited:
                    self.display.warn(f"{self._folder} is out of reach ({error}). Waiting for it.")
            has_waited = True
            time.sleep(_SECONDS_BETWEEN_TRIES)
        return has_waited


class InProcessRunner(Runner):
    """A runner that executes jobs one after another in this process, without Ray or retries."""

    @cached_property
    def per_model(self) -> Resources:
        gpus = min(1, count_gpus()) if self._request.gpus is None else self._request.gpus
        return Resources(self._request.cpus, gpus)

    @property
    def slots(self) -> int:
        return 1

    @property
    def is_local(self) -> bool:
        return True

    def wait(self, tick: Callable[[], None] = lambda: None) -> None:
        while self._waiting:
            self._check_budget(self._waiting[0])
            task = self._waiting.popleft()
            self._conclude(task, partial(self._execute, task.job))
            tick()

    def _execute(self, job: Job) -> tuple[Any, float]:
        size = self.per_model if job.uses_model else Resources()
        self.budget.hold(size.gpus)
        try:
            return run_timed(job, Hardware(gpu=size.gpus > 0, threads=size.cpus))
        except (InputError, RunError):
            raise
        except Exception as error:
            raise RunError(f"{type(error).__name__}: {error}") from error
        finally:
            self.budget.hold(0)


def open_runner(
    request: ResourceRequest,
    folder: Location,
    marker: Location,
    display: Display,
    avoids_cluster: bool = False,
) -> Runner:
    """Return the runner for a command. It uses Ray unless `MEMCART_RUNNER` is `in-process`."""
    kind = os.environ.get(RUNNER_VARIABLE) or "ray"
    require(kind in ("ray", "in-process"), f"{RUNNER_VARIABLE} must be ray or in-process.")
    if kind == "in-process":
        return InProcessRunner(request, folder, marker, display)
    from memcart.jobs.cluster.runner import RayRunner

    return RayRunner(request, folder, marker, display, avoids_cluster)


def run_timed(job: Job, hardware: Hardware) -> tuple[Any, float]:
    """Run a job, and return its result and the CPU seconds that it took."""
    began = time.process_time()
    with naming_full_folder():
        return job.run(hardware), time.process_time() - began


def write_test_file(folder: Location) -> None:
    """Write a file to `folder` and delete it again, which raises `OSError` if that is refused."""
    file = folder / f".{uuid.uuid4().hex}"
    file.write_json({})
    file.delete()
