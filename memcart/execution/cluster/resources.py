"""What a task asks for, and what a node has."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True, order=True)
class Resources:
    cpus: int = 1
    gpus: float = 0.0

    @classmethod
    def of(cls, amounts: Mapping[str, float]) -> Self:
        return cls(int(amounts.get("CPU", 0)), amounts.get("GPU", 0.0))

    def is_like(self, other: "Resources") -> bool:
        """Ray counts in ten-thousandths, so a third of a GPU comes back as 0.3333."""
        return self.cpus == other.cpus and abs(self.gpus - other.gpus) < 2e-4

    def slots(self, node: "Resources") -> int:
        """How many tasks of this size `node` runs at once. A fraction never spans two GPUs."""
        by_cpus = node.cpus // self.cpus
        return min(by_cpus, int(node.gpus) * int(1 / self.gpus)) if self.gpus else by_cpus

    def __str__(self) -> str:
        return f"{self.cpus} CPU" + (f" and {self.gpus:g} GPU" if self.gpus else "")


@dataclass(frozen=True)
class Share:
    """What one model asks for, and how long to wait where no node has it."""

    cpus: int = 1
    gpus: float | None = None
    """None for one, if the cluster has or can get any."""
    patience: float = 120.0
