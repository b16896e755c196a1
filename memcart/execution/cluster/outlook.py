"""The nodes that a cluster has, and what its autoscaler is doing to get more.

Ray has no public interface for the latter, which is one reason why its version is pinned.
"""

import time
from collections import Counter
from dataclasses import dataclass, field, replace

import ray
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]
from ray.experimental.internal_kv import internal_kv_get_gcs_client

from memcart.execution.cluster.resources import Resources
from memcart.wording import counted

_SECONDS_OF_NEWS = 600
"""The autoscaler lists failed launches long after they have ceased to matter."""


@dataclass(frozen=True)
class Outlook:
    nodes: dict[str, Resources]
    """The live ones, by id."""
    can_grow: bool = False
    is_reported: bool = False
    """Whether an autoscaler tells the rest. Version 1 of it does not."""
    starting: Counter[str] = field(default_factory=Counter)
    """Nodes on their way, by type."""
    refused: tuple[str, ...] = ()
    """The types of node that the cloud would not start. Ray only logs why."""
    unplaced: tuple[Resources, ...] = ()
    """Requests for which the autoscaler may add no node, whether for their size or their number."""

    def fitting(self, needs: Resources) -> set[str]:
        return {node for node, size in self.nodes.items() if needs.slots(size)}

    def slots(self, needs: Resources) -> int:
        return sum(needs.slots(node) for node in self.nodes.values())

    def rules_out(self, needs: Resources) -> bool:
        """Whether no node fits `needs`, and none will unless a person adds it."""
        if self.slots(needs) or self.starting or self.refused:
            return False
        return not self.can_grow or any(map(needs.is_like, self.unplaced))

    def describe_nodes(self) -> str:
        kinds = sorted(Counter(self.nodes.values()).items(), reverse=True)
        return ", ".join(f"{counted(count, 'node')} with {size}" for size, count in kinds)


def look(last: Outlook | None) -> Outlook:
    """If the autoscaler's state does not come, that of the `last` outlook stands."""
    nodes = {n["NodeID"]: Resources.of(n["Resources"]) for n in ray.nodes() if n["Alive"]}
    reply = GetClusterStatusReply()
    if gcs := internal_kv_get_gcs_client():  # A `ray://` client has none.
        try:
            reply.ParseFromString(gcs.get_cluster_status(timeout_s=30))
        except ray.exceptions.RayError:
            return replace(last or Outlook(nodes, can_grow=True), nodes=nodes)
    state = reply.autoscaling_state
    starting = Counter(node.ray_node_type_name for node in state.pending_instances)
    for request in state.pending_instance_requests:
        starting[request.ray_node_type_name] += request.count
    failures, lately = state.failed_instance_requests, time.time() - _SECONDS_OF_NEWS
    return Outlook(
        nodes,
        # Only a node that a cluster launcher or an operator has started knows its instance.
        can_grow=any(node.instance_id for node in reply.cluster_resource_state.node_states),
        is_reported=state.last_seen_cluster_resource_state_version > 0,
        starting=starting,
        refused=tuple(sorted({f.ray_node_type_name for f in failures if f.failed_ts > lately})),
        unplaced=tuple(
            {Resources.of(r.resources_bundle) for r in state.infeasible_resource_requests}
        ),
    )
