"""The flags of Karpenter and cluster-autoscaler, read from their own pods where those are given."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass

from tonnage.errors import InputError
from tonnage.model.cluster import Cluster
from tonnage.model.container import Container
from tonnage.model.node_autoscalers import (
    CLUSTER_AUTOSCALER_IMAGES,
    KARPENTER_IMAGES,
    cluster_autoscaler_flags,
    is_image,
)
from tonnage.model.units import parse_duration_seconds
from tonnage.model.workload import Workload

EXPANDERS = ("least-waste", "most-pods", "least-nodes", "priority", "price", "random")

_AKS_LABEL = "kubernetes.azure.com/agentpool"


@dataclass(frozen=True)
class KarpenterOptions:
    """The settings of Karpenter's controller. The defaults are its own."""

    spot_to_spot: bool = False
    heeds_preferences: bool = True
    #: Whether they were read from the input.
    stated: bool = False


@dataclass(frozen=True)
class ClusterAutoscalerOptions:
    """cluster-autoscaler's flags. The defaults are its own."""

    expanders: tuple[str, ...] = ("least-waste",)
    scales_down: bool = True
    threshold: float = 0.5
    gpu_threshold: float = 0.5
    unneeded_seconds: float = 600
    delay_after_add_seconds: float = 600
    ignores_daemons: bool = False
    keeps_local_storage: bool = True
    keeps_system_pods: bool = True
    balances_groups: bool = False
    enforces_minimum: bool = False
    lowest_priority: float = -10
    most_nodes: float = math.inf
    #: Where the input states them.
    defined_in: tuple[Workload, Container] | None = None


def controller_of(cluster: Cluster, images: tuple[str, ...]) -> tuple[Workload, Container] | None:
    """The container whose image has a name that ends in one of these."""
    for workload in cluster.workloads:
        for container in workload.template.containers:
            if is_image(container.image, images):
                return workload, container
    return None


def karpenter_options(cluster: Cluster) -> KarpenterOptions:
    found = controller_of(cluster, KARPENTER_IMAGES)
    env = found[1].env if found else {}
    return KarpenterOptions(
        "SpotToSpotConsolidation=true" in str(env.get("FEATURE_GATES")),
        env.get("PREFERENCE_POLICY") != "Ignore",
        stated="FEATURE_GATES" in env,
    )


def cluster_autoscaler_options(cluster: Cluster) -> ClusterAutoscalerOptions:
    found = controller_of(cluster, CLUSTER_AUTOSCALER_IMAGES)
    if found and (words := found[1].command + found[1].args):
        flags = cluster_autoscaler_flags(words)
        try:
            return dataclasses.replace(_stated_options(flags), defined_in=found)
        except (ValueError, InputError) as error:
            cause = getattr(error, "cause", error)
            raise found[1].origin.error(f"a flag of cluster-autoscaler: {cause}") from error
    if any(_AKS_LABEL in node.labels for node in cluster.nodes):
        return ClusterAutoscalerOptions(("random",), keeps_local_storage=False)
    return ClusterAutoscalerOptions()


def _stated_options(flags: Mapping[str, str]) -> ClusterAutoscalerOptions:
    default = ClusterAutoscalerOptions()

    def switch(name: str, otherwise: bool) -> bool:
        return flags[name].lower() in ("true", "t", "1") if name in flags else otherwise

    def seconds(name: str, otherwise: float) -> float:
        written = flags.get(name, f"{otherwise}s")
        return 0 if written == "0" else parse_duration_seconds(written, name)

    expanders = tuple(flags["expander"].split(",")) if "expander" in flags else default.expanders
    if unknown := [name for name in expanders if name not in EXPANDERS]:
        raise ValueError(f"the expander {unknown[0]} cannot be replayed")
    return ClusterAutoscalerOptions(
        expanders,
        switch("scale-down-enabled", default.scales_down),
        float(flags.get("scale-down-utilization-threshold", default.threshold)),
        float(flags.get("scale-down-gpu-utilization-threshold", default.gpu_threshold)),
        seconds("scale-down-unneeded-time", default.unneeded_seconds),
        seconds("scale-down-delay-after-add", default.delay_after_add_seconds),
        switch("ignore-daemonsets-utilization", default.ignores_daemons),
        switch("skip-nodes-with-local-storage", default.keeps_local_storage),
        switch("skip-nodes-with-system-pods", default.keeps_system_pods),
        switch("balance-similar-node-groups", default.balances_groups),
        switch("enforce-node-group-min-size", default.enforces_minimum),
        float(flags.get("expendable-pods-priority-cutoff", default.lowest_priority)),
        float(flags.get("max-nodes-total", 0)) or math.inf,
    )
