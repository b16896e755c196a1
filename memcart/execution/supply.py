"""How much work a cluster can take, and why it takes none."""

import time
from math import inf

from memcart.execution.cluster.outlook import Outlook, look
from memcart.execution.cluster.resources import Resources
from memcart.execution.display import Display

_SECONDS_BETWEEN_LOOKS = 2.0
_SURPLUS = 8
"""Tasks to queue beyond a cluster's room, for its autoscaler to see: a large node's GPUs."""


class Supply:
    def __init__(self, display: Display) -> None:
        self._display = display
        self._outlook, self._looked = look(None), time.monotonic()
        self._once_met: set[Resources] = set()
        self._ruled_out_since = inf

    @property
    def outlook(self) -> Outlook:
        if time.monotonic() - self._looked > _SECONDS_BETWEEN_LOOKS:
            self._outlook, self._looked = look(self._outlook), time.monotonic()
        return self._outlook

    def room(self, needs: Resources) -> int:
        """How many tasks to hand to Ray at once.

        Ray takes them in order, so whatever is queued there cannot be overtaken by the scoring of
        a model that has just finished. Hence no more than fit the nodes that run or are starting,
        and a surplus for a cluster that can grow.
        """
        outlook = self.outlook
        coming = outlook.starting.total() * max(map(needs.slots, outlook.nodes.values()), default=0)
        return max(1, outlook.slots(needs) + coming + _SURPLUS * outlook.can_grow)

    def watch(self, needs: Resources) -> float | None:
        """Say what tasks are waiting for, if no node fits them: Ray would wait in silence.

        Returns:
            For how many seconds `needs` have been ruled out; None if they are not, or if they were
            met before, since lost nodes may come back.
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
