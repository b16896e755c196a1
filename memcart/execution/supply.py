"""Monitoring of how many tasks a cluster can run, and of why it runs none."""

import time
from math import inf

from memcart.execution.cluster.outlook import Outlook, look
from memcart.execution.cluster.resources import Resources
from memcart.execution.display import Display

_SECONDS_BETWEEN_LOOKS = 2.0
_SURPLUS = 8
"""How many tasks to queue beyond a cluster's capacity, so that its autoscaler sees the demand.

This is the number of GPUs on a large node.
"""


class Supply:
    """A monitor of the cluster's capacity, which tells the user when tasks wait for a node."""

    def __init__(self, display: Display) -> None:
        self._display = display
        self._outlook, self._looked = look(None), time.monotonic()
        self._once_met: set[Resources] = set()
        self._ruled_out_since = inf

    @property
    def outlook(self) -> Outlook:
        """The cluster's state, refreshed if it is more than two seconds old."""
        if time.monotonic() - self._looked > _SECONDS_BETWEEN_LOOKS:
            self._outlook, self._looked = look(self._outlook), time.monotonic()
        return self._outlook

    def room(self, needs: Resources) -> int:
        """Return how many tasks to submit to Ray at once.

        Ray runs tasks in order, so the scoring of a model that has just finished cannot overtake
        anything that is queued there. The number is therefore limited to what fits on the live and
        starting nodes, plus a surplus if the cluster can grow.
        """
        outlook = self.outlook
        coming = outlook.starting.total() * max(map(needs.slots, outlook.nodes.values()), default=0)
        return max(1, outlook.slots(needs) + coming + _SURPLUS * outlook.can_grow)

    def watch(self, needs: Resources) -> float | None:
        """Tell the user what tasks are waiting for if no node fits them, since Ray waits silently.

        Return for how many seconds the cluster has been unable to provide `needs`. Return None if
        it can provide them, or if it did before, since lost nodes may come back.
        """
        outlook, now = self.outlook, time.monotonic()
        is_ruled_out = outlook.rules_out(needs)
        self._ruled_out_since = min(self._ruled_out_since, now) if is_ruled_out else inf
        if outlook.slots(needs):
            self._once_met.add(needs)
            self._display.waiting = None
        else:
            reason = self.shortfall(needs) if is_ruled_out else self._growth(needs)
            if reason != self._display.waiting:
                self._display.say(reason)
            self._display.waiting = reason
        return now - self._ruled_out_since if is_ruled_out and needs not in self._once_met else None

    def shortfall(self, needs: Resources) -> str:
        """Return the message that no node has `needs` and that none will be added."""
        outlook = self.outlook
        remedy = "its autoscaler may add none" if outlook.can_grow else "it has no autoscaler"
        return (
            f"No node has the {needs} that a task asks for. "
            f"The cluster has {outlook.describe_nodes()}, and {remedy}."
        )

    def _growth(self, needs: Resources) -> str:
        outlook = self.outlook
        starting = ", ".join(f"{count} {kind}" for kind, count in sorted(outlook.starting.items()))
        text = f"Waiting for the autoscaler to add a node with {needs}"
        text += f" (starting: {starting})." if starting else "."
        if outlook.refused:
            text += (
                f" The cloud has refused {', '.join(outlook.refused)}, most likely for quota or "
                "capacity. `ray monitor` shows the autoscaler's log."
            )
        return text
