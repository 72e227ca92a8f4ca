"""What the rules look up in the whole cluster: host sizes, CPU shares, limit ranges and quotas."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property

from tonnage.model import cgroups
from tonnage.model.cluster import Cluster
from tonnage.model.ecs import AGENT_VERSION, agent_version
from tonnage.model.node import Node
from tonnage.model.policies import DisruptionBudget, LimitRange, ResourceQuota
from tonnage.model.resources import CPU, UNLIMITED, largest
from tonnage.model.selectors import SelectorIndex
from tonnage.model.workload import Platform, Workload


@dataclass(frozen=True)
class Assumptions:
    """What the user says of the hosts, for the figures that depend on them."""

    #: By default, the CPUs of the smallest node in the input.
    host_cpus: float | None = None
    #: The load for which CloudWatch's reading is worked out.
    load_cores: float = 1.0
    #: By default, that of the newest container instance in the input, or else a current one.
    ecs_agent: tuple[int, ...] | None = None


NO_ASSUMPTIONS = Assumptions()


class ClusterIndex:
    """Lookups in the cluster, by platform, node or namespace, that are worked out once."""

    def __init__(self, cluster: Cluster, assumptions: Assumptions) -> None:
        self.cluster = cluster
        self.assumptions = assumptions
        nodes: dict[Platform, list[Node]] = defaultdict(list)
        for node in cluster.nodes:
            nodes["ecs" if AGENT_VERSION in node.annotations else "kubernetes"].append(node)
        #: The most of each resource that any one node has, for the platforms that have nodes.
        self.largest_node = {
            platform: largest(node.allocatable for node in own) for platform, own in nodes.items()
        }
        self._smallest_cpus = {
            platform: min(sizes) / 1000
            for platform, own in nodes.items()
            if (sizes := {node.allocatable.get(CPU, 0) for node in own} - {0, UNLIMITED})
        }
        versions = filter(None, map(agent_version, nodes["ecs"]))
        self.ecs_agent = assumptions.ecs_agent or max(versions, default=None)
        self.limit_ranges: dict[str, list[LimitRange]] = defaultdict(list)
        for limit_range in cluster.limit_ranges:
            self.limit_ranges[limit_range.namespace].append(limit_range)
        self.quotas: dict[str, list[ResourceQuota]] = defaultdict(list)
        for quota in cluster.quotas:
            if not quota.scoped:
                self.quotas[quota.namespace].append(quota)

    def host_cpus(self, platform: Platform) -> float | None:
        return self.assumptions.host_cpus or self._smallest_cpus.get(platform)

    @cached_property
    def _budgets(self) -> dict[str, SelectorIndex[DisruptionBudget]]:
        """By namespace. The last definition wins."""
        selecting = defaultdict(list)
        for budget in {(each.namespace, each.name): each for each in self.cluster.budgets}.values():
            if budget.selector is not None:
                selecting[budget.namespace].append((budget.selector, budget))
        return {namespace: SelectorIndex(each) for namespace, each in selecting.items()}

    def budgets_over(self, workload: Workload) -> list[DisruptionBudget]:
        if not (budgets := self._budgets.get(workload.namespace)):
            return []
        labels = next((pod.labels for pod in workload.live_pods), workload.labels)
        return budgets.selecting(labels)

    @cached_property
    def pods_under(self) -> Counter[tuple[str, str]]:
        """By a budget's namespace and name. Of a workload's definitions, the largest counts."""
        most: Counter[str] = Counter()
        for each in (*self.cluster.superseded, *self.cluster.workloads):
            most[each.key] = max(most[each.key], each.steady_replicas)
        pods: Counter[tuple[str, str]] = Counter()
        for workload in self.cluster.workloads:
            for budget in self.budgets_over(workload):
                pods[budget.namespace, budget.name] += most[workload.key]
        return pods

    @cached_property
    def shares_on_node(self) -> Counter[str]:
        """The CPU shares of all the pods that run on each node."""
        of_spec: dict[int, int] = {}
        shares: Counter[str] = Counter()
        for pod in self.cluster.pods:
            if pod.node is not None and not pod.finished:
                if id(pod.spec) not in of_spec:
                    request = pod.spec.requests().get(CPU, 0)
                    of_spec[id(pod.spec)] = cgroups.kubernetes_shares(request)
                shares[pod.node] += of_spec[id(pod.spec)]
        return shares

    @cached_property
    def shares_in_project(self) -> Counter[str]:
        """The CPU shares of each Compose project, whose services all run on one host."""
        shares: Counter[str] = Counter()
        for workload in self.cluster.workloads:
            if workload.platform == "compose":
                own = workload.template.containers[0].cpu_shares or cgroups.DEFAULT_SHARES
                shares[workload.namespace] += workload.replicas * cgroups.bounded_shares(own)
        return shares
