"""The count of the GPU-hours that a run has used, and the limit on them."""

import time
from dataclasses import dataclass, field

from memcart.errors import RunError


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
