"""Runs of replicas go where they would go one by one."""

import random

import pytest

from tests.support import builders
from tonnage.engine import replica_runs
from tonnage.model.replicas import new_replicas
from tonnage.model.selectors import HOSTNAME, ZONE
from tonnage.scheduling.snapshot import ClusterSnapshot


def random_node(rng, name):
    taints = [{"key": "spot", "effect": "PreferNoSchedule"}] if rng.random() < 0.2 else []
    node = builders.node(name, rng.choice(["4", "16", "64"]), "64Gi", taints=taints)
    labels = {HOSTNAME: name, ZONE: rng.choice("abc"), "disk": rng.choice(["ssd", "hdd"])}
    node["metadata"]["labels"] = {k: v for k, v in labels.items() if rng.random() < 0.9}
    node["status"]["images"] = [{"names": ["app:1"], "sizeBytes": 2**29}] * rng.randrange(2)
    return node


def random_workload(rng, name):
    ssd = {"matchExpressions": [{"key": "disk", "operator": "In", "values": ["ssd"]}]}
    peers = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": name}}}
    preferred = "preferredDuringSchedulingIgnoredDuringExecution"
    affinity = rng.choice(
        [
            *[{}] * 3,
            {"nodeAffinity": {preferred: [{"weight": 50, "preference": ssd}]}},
            {"podAffinity": {preferred: [{"weight": 50, "podAffinityTerm": peers}]}},
            {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [peers]}},
        ]
    )
    size = rng.choice(["10m", "250m", "1500m"]), rng.choice(["64Mi", "1Gi"])
    return builders.workload(name, rng.choice([1, 2, 5, 20, 150]), *size, affinity=affinity)


@pytest.mark.parametrize("seed", range(20))
def test_runs_end_as_single_pods_do(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    nodes = [random_node(rng, f"n{index}") for index in range(rng.choice([3, 12, 40]))]
    workloads = [random_workload(rng, f"w{index}") for index in range(12)]
    cluster = builders.cluster_of(tmp_path, *nodes, *workloads)
    pods = [pod for each in cluster.workloads for pod in new_replicas(each, each.replicas)]

    def placed():
        snapshot = ClusterSnapshot(cluster, cluster.nodes, pods)
        left = snapshot.schedule_each(range(len(pods)))
        return left, snapshot.node_of.tolist(), snapshot.bindings.started.tolist()

    one_by_one = placed()
    monkeypatch.setattr(replica_runs, "MIN_PAIRS", 0)
    assert placed() == one_by_one
