"""A snapshot that has grown, or has been forked, against one that is built afresh."""

import random

import numpy as np
import pytest
from msgspec.structs import replace

from tests.support import builders
from tonnage.engine.ledger import NO_NODE
from tonnage.model.node import NodePool, NodeType
from tonnage.planning.provisioning import provision
from tonnage.scheduling.pods import PodOptions, pods_of
from tonnage.scheduling.snapshot import ClusterSnapshot

ZONE = "topology.kubernetes.io/zone"


def generated(folder, seed):
    """Pods with spread, anti-affinity and GPU shares, none of them placed."""
    rng = random.Random(seed)
    items = [
        builders.node(f"n{n}", "8", labels={ZONE: "abc"[n % 3]}, extra={"nvidia.com/gpu": "2"})
        for n in range(9)
    ]
    for index in range(70):
        app = rng.randrange(7)
        selector, spec = {"labelSelector": {"matchLabels": {"app": f"w{app}"}}}, {}
        if app == 0:
            rule = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
            spec = {"topologySpreadConstraints": [rule | selector]}
        elif app == 1:
            terms = [{"topologyKey": "kubernetes.io/hostname", **selector}]
            required = {"requiredDuringSchedulingIgnoredDuringExecution": terms}
            spec = {"affinity": {"podAntiAffinity": required}}
        elif app == 2:
            spec = {"limits": {"nvidia.com/gpu": "1"}}
        own = {"labels": {"app": f"w{app}"}, "owner": f"ReplicaSet/w{app}"}
        items.append(builders.pod(f"p{index}", f"{300 + 100 * app}m", **own, **spec))
        if app in (3, 4):
            shares = {"gpu-fraction": f"0.{app}", "gpu-fraction-num-devices": str(app - 2)}
            items[-1]["metadata"]["annotations"] = shares
    return builders.cluster_of(folder, *items)


def everything(snapshot):
    pods = range(len(snapshot.pods))
    gpus = snapshot.state.gpus
    return (
        snapshot.node_of.tolist(),
        snapshot.state.requested.tolist(),
        gpus.free.tolist(),
        gpus.untouched.tolist(),
        [snapshot.totals(pod).tolist() for pod in pods],
    )


@pytest.mark.parametrize("seed", range(6))
def test_a_grown_snapshot_equals_one_that_had_the_nodes_on_standby(tmp_path, seed):
    cluster = generated(tmp_path, seed)
    nodes, pods, cut = cluster.nodes, cluster.pods, 3 + 8 * seed
    grown = ClusterSnapshot(cluster, nodes[:4], pods[:cut])
    whole = ClusterSnapshot(cluster, nodes[:4], pods, standby=nodes[4:])
    assert grown.schedule_each(range(cut)) == whole.schedule_each(range(cut))
    assert grown.add_pods(pods[cut:60]) == range(cut, 60)
    assert grown.add_nodes(nodes[4:]) == range(4, 9)
    grown.add_pods(pods[60:])
    whole.restore_nodes(range(4, 9))
    assert grown.schedule_each(grown.pending()) == whole.schedule_each(whole.pending())
    assert everything(grown) == everything(whole)
    assert [grown.pods_on(n) for n in range(9)] == [whole.pods_on(n) for n in range(9)]


@pytest.mark.parametrize("seed", range(6))
def test_a_fork_undoes_everything_unless_it_is_committed(tmp_path, seed):
    cluster, rng = generated(tmp_path, seed), random.Random(seed)
    snapshot = ClusterSnapshot(cluster, cluster.nodes, cluster.pods)
    snapshot.schedule_each(range(45))
    before = everything(snapshot)
    with snapshot.fork():
        snapshot.drain(rng.sample(range(9), 2))
        with snapshot.fork() as inner:
            snapshot.schedule_each(snapshot.pending())
            snapshot.mark_down([rng.randrange(9)])
            inner.commit()
        assert (snapshot.node_of[45:] != NO_NODE).any()
        with snapshot.copies_of(0, 5) as copies:
            snapshot.schedule(copies)
    assert everything(snapshot) == before


def test_provisioning_adds_nodes_with_their_daemons_up_to_the_limit_of_the_type(tmp_path):
    agent = builders.workload("agent", kind="DaemonSet")
    cluster = builders.cluster_of(tmp_path, agent, builders.workload("web", replicas=40))
    found = pods_of(cluster, [], PodOptions())
    small = NodeType("small", {"cpu": 4000, "memory": 2**34, "pods": 110}, hourly_price=1)
    for node_type, nodes, pending in ((small, 14, 0), (replace(small, count=10), 10, 10)):
        snapshot = ClusterSnapshot(cluster, [], found.pods, daemon_sets=found.daemon_sets)
        pool = NodePool("general", (node_type,), ("a", "b"))
        launched, left = provision(snapshot, snapshot.pending(), [pool])
        assert (len(launched), len(left)) == (nodes, pending)
        assert snapshot.state.requested[0].sum() == 1000 * (nodes + 40 - pending)
        assert (
            np.ptp(np.unique([snapshot.nodes[n].zone for n in launched], return_counts=True)[1])
            <= 1
        )
