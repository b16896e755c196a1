"""The state of a cluster: its nodes, and what its autoscaler is doing to add more.

Ray has no public interface to the autoscaler's state, which is one reason why its version is
pinned.
"""

import time
from collections import Counter
from dataclasses import dataclass, field, replace

import ray
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]
from ray.experimental.internal_kv import internal_kv_get_gcs_client

from memcart.execution.cluster.resources import Resources
from memcart.formatting import pluralise

_SECONDS_OF_NEWS = 600
"""How long a failed launch counts. The autoscaler lists failures long after they matter."""


@dataclass(frozen=True)
class Outlook:
    """A snapshot of a cluster's nodes and of its autoscaler's state."""

    nodes: dict[str, Resources]
    """The resources of each live node, by node id."""
    can_grow: bool = False
    is_reported: bool = False
    """Whether an autoscaler reports the fields below. Version 1 of the autoscaler does not."""
    starting: Counter[str] = field(default_factory=Counter)
    """The number of nodes that are starting, by node type."""
    refused: tuple[str, ...] = ()
    """The node types that the cloud recently refused to start.

    Ray gives the reason only in logs.
    """
    unplaced: tuple[Resources, ...] = ()
    """The requests for which the autoscaler may not add a node, because of their size or number."""

    def fitting(self, needs: Resources) -> set[str]:
        """Return the ids of the nodes that are large enough for `needs`."""
        return {node for node, size in self.nodes.items() if needs.slots(size)}

    def slots(self, needs: Resources) -> int:
        """Return how many tasks of size `needs` the live nodes can run at once."""
        return sum(needs.slots(node) for node in self.nodes.values())

    def rules_out(self, needs: Resources) -> bool:
        """Return whether no node fits `needs`, and none will unless someone adds it by hand."""
        if self.slots(needs) or self.starting or self.refused:
            return False
        return not self.can_grow or any(map(needs.is_like, self.unplaced))

    def describe_nodes(self) -> str:
        kinds = sorted(Counter(self.nodes.values()).items(), reverse=True)
        return ", ".join(f"{pluralise(count, 'node')} with {size}" for size, count in kinds)


def look(last: Outlook | None) -> Outlook:
    """Query the cluster's state. If the autoscaler does not answer, reuse its state from `last`."""
    nodes = {n["NodeID"]: Resources.of(n["Resources"]) for n in ray.nodes() if n["Alive"]}
    reply = GetClusterStatusReply()
    if gcs := internal_kv_get_gcs_client():  # A `ray://` client has no GCS client.
        try:
            reply.ParseFromString(gcs.get_cluster_status(timeout_s=30))
        except ray.exceptions.RayError:
            return replace(last or Outlook(nodes, can_grow=True), nodes=nodes)
    state = reply.autoscaling_state
    starting = Counter(node.ray_node_type_name for node in state.pending_instances)
    for request in state.pending_instance_requests:
        starting[request.ray_node_type_name] += request.count
    failures, cutoff = state.failed_instance_requests, time.time() - _SECONDS_OF_NEWS
    return Outlook(
        nodes,
        # Only nodes started by a cluster launcher or an operator have an instance id.
        can_grow=any(node.instance_id for node in reply.cluster_resource_state.node_states),
        is_reported=state.last_seen_cluster_resource_state_version > 0,
        starting=starting,
        refused=tuple(sorted({f.ray_node_type_name for f in failures if f.failed_ts > cutoff})),
        unplaced=tuple(
            {Resources.of(r.resources_bundle) for r in state.infeasible_resource_requests}
        ),
    )
