"""What to make of a volume that a pod uses and the input lacks."""

import dataclasses

from msgspec.structs import replace

from tonnage.model.cluster import Cluster
from tonnage.model.selectors import ZONE
from tonnage.model.storage import Claim, Volume


def with_assumed_volumes(cluster: Cluster) -> Cluster:
    """A running pod's volume that is not in the input is taken to be tied to the pod's zone."""
    zones = {node.name: node.zone for node in cluster.nodes}
    seen_in: dict[tuple[str, str], set[str | None]] = {}
    for pod in cluster.pods:
        for claim in pod.claims if pod.node and not pod.finished else ():
            if cluster.bound_volume(pod.namespace, claim) is None:
                seen_in.setdefault((pod.namespace, claim), set()).add(zones.get(pod.node or ""))
    claims, volumes = dict(cluster.claims), dict(cluster.volumes)
    for identity, used_in in seen_in.items():
        if len(used_in) == 1 and (zone := used_in.pop()):
            known = claims.get(identity, Claim(identity[1]))
            claims[identity] = replace(known, volume=f"(a volume in {zone})")
            volumes[f"(a volume in {zone})"] = Volume(labels={ZONE: zone})
    return dataclasses.replace(cluster, claims=claims, volumes=volumes)
