"""The CPUs and GPUs that a task requests or a node has."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self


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
    """The GPUs per model. None means one GPU if the cluster has or can get any, and otherwise 0."""
    wait_seconds: float = 120.0
    """The seconds to wait for a suitable node before giving up."""
