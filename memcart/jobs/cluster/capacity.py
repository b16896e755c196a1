"""The nodes of a cluster, what its autoscaler is doing, and how many tasks it can run.

Ray has no public interface to the autoscaler's state, which is one reason why its version is
pinned.
"""

import json
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any

import ray
from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]
from ray.experimental.internal_kv import _internal_kv_get, internal_kv_get_gcs_client

from memcart.errors import RunError
from memcart.formatting import pluralise
from memcart.jobs.job import Resources
from memcart.progress import Display

_RECENT_SECONDS = 600
"""How long a failed launch counts. The autoscaler lists failures long after they matter."""
_SECONDS_BETWEEN_READS = 2.0
_SURPLUS = 8
"""How many tasks to queue beyond a cluster's capacity, so that its autoscaler sees the demand.

This is the number of GPUs on a large node.
"""
_MOST_FAILED_SETUPS = 3


@dataclass(frozen=True)
class ClusterState:
    """A snapshot of a cluster's nodes and of its autoscaler's state."""

    nodes: dict[str, Resources]
    """The resources of each live node, by node id."""
    can_grow: bool = False
    is_reported: bool = False
    """Whether an autoscaler reports `unplaced`. Version 1 of the autoscaler does not."""
    starting: Counter[str] = field(default_factory=Counter)
    """The number of nodes that are starting, by node type."""
    refused: tuple[str, ...] = ()
    """The node types that the cloud recently refused to start.

    Ray gives the reason only in logs.
    """
    unplaced: tuple[Resources, ...] = ()
    """The requests for which the autoscaler may not add a node, because of their size or number."""
    in_setup: frozenset[str] = frozenset()
    """The ids of the machines that are running, but have not joined the cluster yet."""
    kinds: dict[str, str] = field(default_factory=dict)
    """The node type of each node that has one, by node id."""

    def find_fitting_nodes(self, needs: Resources) -> set[str]:
        """Return the ids of the nodes that are large enough for `needs`."""
        return {node for node, size in self.nodes.items() if needs.slots(size)}

    def slots(self, needs: Resources) -> int:
        """Return how many tasks of size `needs` the live nodes can run at once."""
        return sum(needs.slots(node) for node in self.nodes.values())

    def rules_out(self, needs: Resources) -> bool:
        """Return whether no node fits `needs`, and none will unless someone adds it by hand."""
        if self.slots(needs) or self.starting or self.refused:
            return False
        return not (self.can_grow and self.is_reported) or any(map(needs.is_like, self.unplaced))

    def describe_nodes(self) -> str:
        kinds = sorted(Counter(self.nodes.values()).items(), reverse=True)
        return ", ".join(f"{pluralise(count, 'node')} with {size}" for size, count in kinds)


def read_cluster_state(last: ClusterState | None) -> ClusterState:
    """Query the cluster's state. If the autoscaler does not answer, reuse its state from `last`."""
    nodes = {n["NodeID"]: Resources.of(n["Resources"]) for n in ray.nodes() if n["Alive"]}
    reply = GetClusterStatusReply()
    try:
        # A `ray://` client has no GCS client, so it asks through a task.
        is_client = internal_kv_get_gcs_client() is None
        status, old_status = ray.get(_ask_by_task.remote()) if is_client else _ask_autoscaler()
    except ray.exceptions.RayError:
        return replace(last or ClusterState(nodes, can_grow=True), nodes=nodes)
    reply.ParseFromString(status)
    state, node_states = reply.autoscaling_state, reply.cluster_resource_state.node_states
    is_reported = state.last_seen_cluster_resource_state_version > 0
    if not is_reported and (report := json.loads(old_status or "{}").get("autoscaler_report")):
        return _parse_version_1(nodes, report)
    starting = Counter(node.ray_node_type_name for node in state.pending_instances)
    for request in state.pending_instance_requests:
        starting[request.ray_node_type_name] += request.count
    failures, cutoff = state.failed_instance_requests, time.time() - _RECENT_SECONDS
    return ClusterState(
        nodes,
        # Only nodes started by a cluster launcher or an operator have an instance id.
        can_grow=any(node.instance_id for node in node_states),
        is_reported=is_reported,
        starting=starting,
        refused=tuple(sorted({f.ray_node_type_name for f in failures if f.failed_ts > cutoff})),
        unplaced=tuple(
            {Resources.of(r.resources_bundle) for r in state.infeasible_resource_requests}
        ),
        in_setup=frozenset(node.instance_id for node in state.pending_instances),
        kinds={node.node_id.hex(): node.ray_node_type_name for node in node_states},
    )


def _ask_autoscaler() -> tuple[bytes, bytes | None]:
    """Return the status that version 2 of the autoscaler reports, and that of version 1."""
    status = internal_kv_get_gcs_client().get_cluster_status(timeout_s=30)
    return status, _internal_kv_get(DEBUG_AUTOSCALING_STATUS)


_ask_by_task = ray.remote(num_cpus=0)(_ask_autoscaler)


def _parse_version_1(nodes: dict[str, Resources], report: dict[str, Any]) -> ClusterState:
    pending = report["pending_nodes"]
    launches = report["node_availability_summary"]["node_availabilities"]
    return ClusterState(
        nodes,
        # On a cluster that was started by hand, each node has a type that is named after its id.
        can_grow=any(not kind.startswith("node_") for kind in report["active_nodes"]),
        starting=Counter(report["pending_launches"]) + Counter(kind for _, kind, _ in pending),
        refused=tuple(sorted(k for k, launch in launches.items() if not launch["is_available"])),
        in_setup=frozenset(address for address, _, _ in pending if address),
    )


class CapacityMonitor:
    """A monitor of the cluster's capacity, which tells the user when tasks wait for a node."""

    def __init__(self, display: Display) -> None:
        self._display = display
        self._state, self._last_read = read_cluster_state(None), time.monotonic()
        self._once_met: set[Resources] = set()
        self._ruled_out_since = inf
        self._failed_setups = 0

    @property
    def state(self) -> ClusterState:
        """The cluster's state, refreshed if it is more than two seconds old."""
        if time.monotonic() - self._last_read > _SECONDS_BETWEEN_READS:
            earlier, self._last_read = self._state, time.monotonic()
            self._state = read_cluster_state(earlier)
            self._count_failed_setups(earlier, self._state)
        return self._state

    def _count_failed_setups(self, earlier: ClusterState, now: ClusterState) -> None:
        """Count the machines that have left their set-up without joining, since one last joined.

        The autoscaler reports no such failure, and replaces the machine without limit. A node is
        seen to join before its set-up is seen to end, so the count can be negative in between.
        """
        if joined := len(now.nodes.keys() - earlier.nodes.keys()):
            self._failed_setups = min(self._failed_setups, 0) - joined
        self._failed_setups += len(earlier.in_setup - now.in_setup)

    def count_extra_demand(self, needs: Resources) -> int:
        """Return how many idle tasks to queue, so that the autoscaler tries another node type.

        While the demand fits a type of higher priority, the autoscaler asks only for that type,
        however often the cloud refuses it.
        """
        return _SURPLUS if self.state.refused and not self.state.slots(needs) else 0

    def room(self, needs: Resources, asks_for_more: bool = True) -> int:
        """Return how many tasks to submit to Ray at once.

        Ray runs tasks in order, so the scoring of a model that has just finished cannot overtake
        anything that is queued there. The number is therefore limited to what fits on the live and
        starting nodes, plus a surplus if the cluster can grow. Without `asks_for_more` it is what
        fits now, so that a short task on one core does not start a machine with GPUs.
        """
        state = self.state
        if not asks_for_more:
            return max(1, state.slots(needs))
        coming = state.starting.total() * max(map(needs.slots, state.nodes.values()), default=0)
        return max(1, state.slots(needs) + coming + (_SURPLUS if state.can_grow else 0))

    def watch(self, needs: Resources) -> float | None:
        """Tell the user what tasks are waiting for if no node fits them, since Ray waits silently.

        Return for how many seconds the cluster has been unable to provide `needs`. Return None if
        it can provide them, or if it did before, since lost nodes may come back. Raise an error if
        new machines keep failing their set-up.
        """
        state, now = self.state, time.monotonic()
        if self._failed_setups >= _MOST_FAILED_SETUPS:
            raise RunError(
                f"{self._failed_setups} machines in a row were started but never joined the "
                "cluster, and each costs money. `ray monitor` shows why their set-up failed. "
                "Correct that, and submit the same job again to resume."
            )
        is_ruled_out = state.rules_out(needs)
        self._ruled_out_since = min(self._ruled_out_since, now) if is_ruled_out else inf
        if state.slots(needs):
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
        state = self.state
        remedy = "its autoscaler may add none" if state.can_grow else "it has no autoscaler"
        return (
            f"No node has the {needs} that a task asks for. "
            f"The cluster has {state.describe_nodes()}, and {remedy}."
        )

    def _growth(self, needs: Resources) -> str:
        state = self.state
        starting = ", ".join(f"{count} {kind}" for kind, count in sorted(state.starting.items()))
        text = f"Waiting for the autoscaler to add a node with {needs}"
        text += f" (starting: {starting})." if starting else "."
        if state.refused:
            text += (
                f" The cloud has refused {', '.join(state.refused)}, most likely for quota or "
                "capacity. `ray monitor` shows the autoscaler's log."
            )
        return text
