"""Whether a dump seems to lack some of its cluster's pods."""

from tonnage.model.cluster import Cluster
from tonnage.model.wording import counted

_MIN_BARE_NODES = 3


def why_partial(cluster: Cluster) -> str | None:
    """A whole cluster has system pods, and nearly always a pod on every node."""
    machines = [node for node in cluster.nodes if not node.ailment]
    # Only a kubelet reports images, so these are not nodes that someone typed to try something.
    reported = any(node.images for node in machines)
    running = [pod for pod in cluster.pods if pod.node and not pod.finished]
    if not running:
        from_a_server = any(each.version and each.version.uid for each in cluster.workloads)
        return (
            "it has nodes, but no running pod" if machines and (reported or from_a_server) else None
        )
    namespaces = {pod.namespace for pod in running}
    bare = len({node.name for node in machines} - {pod.node for pod in running})
    if reported and len(namespaces) == 1:
        return f"all its pods are in the namespace {min(namespaces)}"
    if any(name == "kube-system" or name.startswith("openshift-") for name in namespaces):
        return None
    if reported:
        return "it has no pod of kube-system"
    if bare >= _MIN_BARE_NODES and bare > len(machines) / 2:
        among = f"{bare:,} of {counted(len(machines), 'node')}"
        return f"it has no pod of kube-system, and no pod at all on {among}"
    return None
