"""The unit of work that a runner executes, and the CPUs and GPUs that it requests.

A job may run twice, and beside its own retry. So it must be picklable, write its output atomically,
and return nothing large, since a result that the driver holds keeps its node alive.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from memcart.models.backend import Hardware
from memcart.storage.location import Location


class Job(ABC):
    """A piece of work. `run` is called on a worker, and the other methods on the driver."""

    uses_model: ClassVar[bool] = True
    """Whether the job needs the CPUs and GPU of a model, rather than one CPU."""

    @abstractmethod
    def run(self, hardware: Hardware) -> Any: ...

    @property
    def key(self) -> Hashable:
        """What identifies the job's output. Of several jobs with one key, only one runs."""
        return id(self)

    def is_done(self) -> bool:
        """Return whether the job's output is stored already, so that it can be skipped."""
        return False

    def read_progress(self) -> float | None:
        """Read from the store what share of the running job is done, if the job reports that."""
        return None


class FunctionJob(Job):
    """A job that calls `function(*arguments)` on one CPU.

    If the function writes the Arrow or JSON file `output`, the job is skipped once that is intact.
    """

    uses_model = False

    def __init__(
        self, function: Callable[..., Any], *arguments: Any, output: Location | None = None
    ) -> None:
        self._function, self._arguments, self._output = function, arguments, output

    def run(self, hardware: Hardware) -> Any:
        return self._function(*self._arguments)

    @property
    def key(self) -> Hashable:
        return self._output or id(self)

    def is_done(self) -> bool:
        if self._output and self._output.name.endswith(".json"):
            return self._output.read_json() is not None
        return self._output is not None and self._output.holds_table()


class ModelFunctionJob(FunctionJob):
    """A job that calls `function(*arguments, hardware)` with the resources of a model."""

    uses_model = True

    def run(self, hardware: Hardware) -> Any:
        return self._function(*self._arguments, hardware)


@dataclass(frozen=True, order=True)
class Resources:
    cpus: int = 1
    gpus: float = 0.0

    @classmethod
    def of(cls, amounts: Mapping[str, float]) -> Self:
        """Convert one of Ray's resource dictionaries."""
        return cls(int(amounts.get("CPU", 0)), amounts.get("GPU", 0.0))

    def is_like(self, other: "Resources") -> bool:
        """Return whether two amounts are equal up to Ray's rounding.

        Ray counts in ten-thousandths, so a third of a GPU comes back as 0.3333.
        """
        return self.cpus == other.cpus and abs(self.gpus - other.gpus) < 2e-4

    def slots(self, node: "Resources") -> int:
        """Return how many tasks of this size fit on `node`. A GPU fraction cannot span two GPUs."""
        by_cpus = node.cpus // self.cpus
        return min(by_cpus, int(node.gpus) * int(1 / self.gpus)) if self.gpus else by_cpus

    def __str__(self) -> str:
        return f"{self.cpus} CPU" + (f" and {self.gpus:g} GPU" if self.gpus else "")


@dataclass(frozen=True)
class ResourceRequest:
    """The resources that one model requests, and how long to wait if no node has them."""

    cpus: int = 1
    gpus: float | None = None
    """The GPUs per model. None means `gpu_share` if there is or can be a GPU, and otherwise 0."""
    wait_seconds: float = 120.0
    """The seconds to wait for a suitable node before giving up."""
    gpu_share: float = 1.0
    """The share of a GPU that suits the model's size."""
