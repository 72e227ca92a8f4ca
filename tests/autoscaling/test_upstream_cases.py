"""Outcomes that the test suites of Karpenter and cluster-autoscaler expect of them."""

import dataclasses
from collections import Counter

import numpy as np
import pytest
from msgspec.structs import replace

from tests.support.autoscaled import (
    CAPACITY,
    GROUP,
    POOL,
    START,
    TYPES,
    ZONE,
    apart,
    budget,
    node,
    node_pool,
    read_pools,
    running,
    started,
    status,
    workload,
)
from tonnage.autoscaling.cluster_autoscaler import ClusterAutoscaler, utilisation
from tonnage.autoscaling.karpenter import Karpenter, allowed_disruptions
from tonnage.autoscaling.options import KarpenterOptions
from tonnage.model.allocatable import allocatable_mib, allocatable_millicores
from tonnage.model.node_autoscalers import NodeBudget

ROOMY = {
    "cheap": (32, 65536, 32000, 65536, 100, 1, ""),
    "dear": (64, 65536, 64000, 65536, 100, 9, ""),
}
ALL_AT_ONCE = {"budgets": [{"nodes": "100%"}]}


def launches(folder, items):
    _, karpenter = started(Karpenter, *read_pools(folder, items))
    return [karpenter.offering(each) for each, _ in karpenter.next_launches()]


def command(cluster, pools):
    """The names of the nodes that go, and the type that replaces them."""
    state, karpenter = started(Karpenter, cluster, pools)
    if (found := karpenter.next_command()) is None:
        return None
    new = (
        None if found.replacement is None else karpenter.offering(found.replacement).node_type.name
    )
    return sorted(state.snapshot.nodes[each].name for each in found.nodes), new


@pytest.mark.parametrize(
    ("workloads", "expected"),
    [
        pytest.param([workload("a", 5, memory="10M")], {"small": 1}, id="1 small pods share"),
        pytest.param([workload("a", 40, memory="1.8G")], {"default": 20}, id="2 claims grow"),
        pytest.param(
            [workload("a", 40, memory="1.8G"), workload("b", 20, memory="400M")],
            {"default": 20},
            id="3 small pods fill the gaps",
        ),
        pytest.param([workload("a", 25, cpu="1m")], {"small": 5}, id="4 the pod limit"),
        pytest.param(
            [
                workload("agent", kind="DaemonSet", cpu="2", memory="2Gi"),
                workload("a", cpu="1", memory="1Gi"),
            ],
            {"default": 1},
            id="5 room for daemons",
        ),
    ],
)
def test_karpenter_launches(tmp_path, workloads, expected):
    found = launches(tmp_path, [node_pool(), *workloads])
    assert Counter(each.node_type.name for each in found) == expected


def test_6_a_limit_leaves_one_of_two_pods_pending(tmp_path):
    items = [node_pool(limits={"cpu": 3}), workload("a", 2, cpu="1.5", affinity=apart("a"))]
    state, karpenter = started(Karpenter, *read_pools(tmp_path, items))
    karpenter.step(state, 0, 0)
    assert (len(state.pending()), len(state.snapshot.up_nodes())) == (1, 1)


def test_7_a_pod_above_the_limit_stays_pending(tmp_path):
    assert launches(tmp_path, [node_pool(limits={"cpu": 2}), workload("a", cpu="2.1")]) == []


def test_8_the_heaviest_pool_takes_all(tmp_path):
    pools = [node_pool("z"), node_pool("y", weight=20), node_pool("x", weight=100)]
    found = launches(tmp_path, [*pools, workload("a", 3)])
    assert {each.node_type.labels[POOL] for each in found} == {"x"}


@pytest.mark.parametrize("pods", [0, 1], ids=["9 empty", "10 underused"])
def test_a_budget_of_30_percent_takes_three_of_ten(tmp_path, pods):
    names = [f"n{number}" for number in range(10)]
    items = [node_pool(disruption={"budgets": [{"nodes": "30%"}]})]
    items += [node(name, "cheap", types=ROOMY) for name in names]
    items += running("a", *names * pods, cpu="100m")
    going, new = command(*read_pools(tmp_path, items, ROOMY))
    assert (len(going), new) == (3, None)


@pytest.mark.parametrize(
    ("more", "going"),
    [([], "second"), ([budget("lone", maxUnavailable=0)], "first")],
    ids=["11 the node with fewer pods", "12 unless a budget holds it"],
)
def test_karpenter_deletes(tmp_path, more, going):
    items = [node_pool(), *(node(name, "cheap", types=ROOMY) for name in ("first", "second"))]
    items += running("pair", "first", "first", cpu="1") + running("lone", "second", cpu="1")
    assert command(*read_pools(tmp_path, items + more, ROOMY)) == ([going], None)


def lone_node(folder, other, capacity, labels=None):
    types = {"now": (4, 4096, 3900, 4086, 5, 0.5, 0.5), "other": (4, 4096, 3900, 4086, 5, *other)}
    items = [node_pool(capacity=capacity), node("n", "now", labels, types), *running("a", "n")]
    return read_pools(folder, items, types)


@pytest.mark.parametrize(("dearest", "expected"), [(1.0, None), (0.45, (["n"], "other"))])
def test_13_a_type_counts_at_its_dearest_zone(tmp_path, dearest, expected):
    cluster, pools = lone_node(tmp_path, (0.6, 0.2), ("spot", "on-demand"))
    [managed] = pools.managed
    [spot] = (t for t in managed.pool.node_types if t.hourly_price == 0.2)
    zoned = [
        replace(spot, labels={**spot.labels, ZONE: zone}, hourly_price=price)
        for zone, price in (("a", dearest), ("b", 0.2), ("c", 0.4))
    ]
    types = (*(t for t in managed.pool.node_types if t is not spot), *zoned)
    managed = dataclasses.replace(managed, pool=replace(managed.pool, node_types=types))
    assert command(cluster, dataclasses.replace(pools, managed=[managed])) == expected


@pytest.mark.parametrize(("price", "expected"), [(0.6, None), (0.4, (["n"], "other"))])
def test_14_a_spot_price_is_nothing_to_an_on_demand_pool(tmp_path, price, expected):
    assert command(*lone_node(tmp_path, (price, 0.2), ("on-demand",))) == expected


@pytest.mark.parametrize(
    ("gate", "cheaper", "replaced"), [(True, 1, False), (True, 15, True), (False, 15, False)]
)
def test_15_spot_for_spot_takes_the_gate_and_fifteen_types(tmp_path, gate, cheaper, replaced):
    types = TYPES | {f"t{n}": (4, 4096, 3900, 4086, 5, 1, 0.1) for n in range(cheaper)}
    del types["small"]
    spot = node("n", labels={POOL: "default", CAPACITY: "spot"})
    cluster, pools = read_pools(
        tmp_path, [node_pool(capacity=["spot"]), spot, *running("a", "n")], types
    )
    pools = dataclasses.replace(pools, karpenter=KarpenterOptions(spot_to_spot=gate))
    assert (command(cluster, pools) is not None) == replaced


def test_16_three_dear_nodes_become_one(tmp_path):
    items = [node_pool(disruption=ALL_AT_ONCE), *(node(n, "dear", types=ROOMY) for n in "xyz")]
    items += running("a", *"xyz", cpu="1m")
    assert command(*read_pools(tmp_path, items, ROOMY)) == (["x", "y", "z"], "cheap")


def test_17_two_cheap_nodes_are_not_replaced_by_their_own_type(tmp_path):
    items = [node_pool(disruption=ALL_AT_ONCE), *(node(n, "cheap", types=ROOMY) for n in "xy")]
    items += running("a", *"xyy", cpu="1m")
    assert command(*read_pools(tmp_path, items, ROOMY)) == (["x"], None)


def test_18_each_reason_has_the_least_of_its_budgets():
    by_reason = {"Underutilized": 15, "Drifted": 5, "Empty": 4}
    budgets = [NodeBudget(10), *(NodeBudget(n, (why,)) for why, n in by_reason.items())]
    assert [allowed_disruptions(budgets, why, 100, START) for why in by_reason] == [10, 5, 4]


def groups(folder, types, workloads):
    items = [node(name, name, {GROUP: name}, types) for name in types]
    items.append(status(**dict.fromkeys(types, (0, 100))))
    return started(ClusterAutoscaler, *read_pools(folder, items + workloads, types))


@pytest.mark.parametrize(
    ("workloads", "most", "nodes", "pods"),
    [
        pytest.param([workload("a", 10, cpu="350m", memory="1000")], 99, 5, {"a": 10}, id="19"),
        pytest.param(
            [workload("a", 8, cpu="200m", ports=[{"containerPort": 80, "hostPort": 5555}])],
            *(99, 8, {"a": 8}),
            id="20 a host port",
        ),
        pytest.param(
            [workload("a", 10, cpu="50m"), workload("b", 10, cpu="500m")],
            *(5, 5, {"b": 10}),
            id="21 large pods first",
        ),
    ],
)
def test_cluster_autoscaler_estimates(tmp_path, workloads, most, nodes, pods):
    state, autoscaler = groups(tmp_path, {"one": (1, 2000, 1000, 2000, 10, 1, "")}, workloads)
    found = autoscaler.estimate(0, state.pending(), most)
    assert len(found.claims) == nodes
    assert Counter(state.snapshot.pods[pod].labels["app"] for pod in found.pods) == pods


def test_22_least_waste(tmp_path):
    sizes = {"a": (8, 16000), "b": (8, 32000), "c": (4, 16000)}
    types = {name: (cpus, mib, cpus * 1000, mib, 10, 1, "") for name, (cpus, mib) in sizes.items()}
    state, autoscaler = groups(tmp_path, types, [workload("w", cpu="500m", memory="1000Mi")])
    options = [autoscaler.estimate(group, state.pending(), 9) for group in range(3)]
    assert autoscaler.choose(options).group == 2


def test_23_ignored_daemons_leave_both_sides_of_utilisation(tmp_path):
    pods = running("a", "one", "one", memory="200Mi")
    for name in ("x", "y"):
        pods += running(name, "one", kind="DaemonSet", memory="200Mi")
    state, _ = groups(tmp_path, {"one": (2, 2000, 2000, 2000, 10, 1, "")}, pods)
    shares = [
        utilisation(state.snapshot, np.array([0]), ignores)[0, 0] for ignores in (True, False)
    ]
    assert shares == [0.25, 0.4]


def test_24_the_reserves_of_an_m5_xlarge():
    capacity_mib, eviction_mib = 15155, 100
    assert 4000 - allocatable_millicores(4) == 80
    assert capacity_mib - eviction_mib - allocatable_mib(16384, 58, "amd64") == 893
