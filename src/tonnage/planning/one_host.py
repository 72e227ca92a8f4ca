"""Compose runs all of a project's containers on one host."""

import dataclasses
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from tonnage.model.cluster import Cluster
from tonnage.model.node import NodePool, NodeType
from tonnage.model.nouns import NOUNS
from tonnage.model.resources import MEMORY, UNLIMITED, Amounts, total
from tonnage.model.result import Doubt
from tonnage.model.wording import amount_text, some
from tonnage.planning.ecs.instances import without_kubelet
from tonnage.planning.node_layout import Layout
from tonnage.planning.options import PlanOptions
from tonnage.planning.pod_demand import Demand
from tonnage.scheduling.messages import Vocabulary
from tonnage.scheduling.snapshot import Platform


def is_compose(cluster: Cluster) -> bool:
    """Beside nodes or other workloads, services are planned as the pods that they would become."""
    platforms = {each.platform for each in cluster.workloads}
    return platforms == {"compose"} and not cluster.nodes


def on_one_host(options: PlanOptions) -> PlanOptions:
    """Compose stops a container before it starts the next, so an update takes no room."""
    platform = Platform(words=Vocabulary(units=NOUNS["compose"]))
    catalog = [replace(each, allocatable=without_kubelet(each)) for each in options.catalog]
    return dataclasses.replace(
        options, catalog=catalog, survive="none", surge=False, platform=platform, one_host=True
    )


def host_pool(demand: Demand, pools: Sequence[NodePool]) -> list[NodePool]:
    """One node of the cheapest type that holds everything, or else of the one that holds most."""
    specs = [pod.spec for pod in demand.pods]
    requests = total([each.requests() for each in specs])
    # Where neither a request nor usage shows what it needs, its limit does.
    memory = sum(e.requests().get(MEMORY) or e.containers[0].limits.get(MEMORY, 0) for e in specs)

    def rank(offer: tuple[NodePool, NodeType]) -> tuple[float, ...]:
        _, node_type = offer
        shares = (_share_held(node_type, each) for each in (requests, {MEMORY: memory}))
        return *(-each for each in shares), node_type.hourly_price or 0

    pool, host = min(((pool, each) for pool in pools for each in pool.node_types), key=rank)
    return [replace(pool, node_types=(replace(host, count=1),))]


def _share_held(node_type: NodeType, amounts: Amounts) -> float:
    return min([1, *(node_type.allocatable.get(k, 0) / v for k, v in amounts.items() if v)])


def limits_above_host(layout: Layout, options: PlanOptions) -> Iterator[Doubt]:
    limits = sum(pod.spec.containers[0].limits.get(MEMORY, 0) for pod in layout.pods)
    for host in layout.nodes:
        # A catalogue's type is planned with less than it has.
        nominal = (each.memory_bytes for each in options.catalog if each.name == host.type_name)
        memory = next(nominal, host.allocatable.get(MEMORY, UNLIMITED))
        if limits > memory:
            yield Doubt(
                "the host's memory",
                f"The memory limits add up to {amount_text(MEMORY, limits)}, on a host of "
                f"{amount_text(MEMORY, memory)}. It can run out before any container reaches its "
                "limit, and the kernel then picks which to kill.",
            )


def about_the_host(cluster: Cluster) -> Iterator[str]:
    yield "Compose runs on one host, with no failover: nothing here survives its loss."
    if len(projects := sorted({each.namespace for each in cluster.workloads})) > 1:
        yield f"The projects {some(projects)} share that host. Plan each alone for a host each."
