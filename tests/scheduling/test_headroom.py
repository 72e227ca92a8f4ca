"""Headroom against placing the copies one by one."""

import random
from collections import Counter

from tests.support import builders
from tests.support.recorded_progress import Task, recorded_progress
from tonnage.model.selectors import HOSTNAME, ZONE
from tonnage.scheduling import headroom
from tonnage.scheduling.filling import fill_by_formula
from tonnage.scheduling.snapshot import ClusterSnapshot

LIMIT = 20
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def random_node(rng, name):
    taints = [{"key": "held", "effect": "NoSchedule"}] if rng.random() < 0.15 else []
    node = builders.node(name, rng.choice("248"), rng.choice(["4Gi", "16Gi"]), taints=taints)
    labels = {HOSTNAME: name, ZONE: rng.choice("abc"), "disk": "ssd"}
    node["metadata"]["labels"] = {k: v for k, v in labels.items() if rng.random() < 0.9}
    return node


def random_rules(rng, app):
    def term():
        target = app if rng.random() < 0.7 else rng.choice("xyz")
        key = rng.choice([HOSTNAME, ZONE])
        return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": target}}}

    def spread():
        return term() | {
            "maxSkew": rng.randint(1, 3),
            "whenUnsatisfiable": "DoNotSchedule",
            "minDomains": rng.choice([1, 1, 1, 4]),
            "nodeAffinityPolicy": rng.choice(["Honor", "Ignore"]),
            "nodeTaintsPolicy": rng.choice(["Honor", "Ignore"]),
        }

    kinds = [kind for kind in ("podAffinity", "podAntiAffinity") if rng.random() < 0.25]
    return {
        "affinity": {kind: {REQUIRED: [term()]} for kind in kinds},
        "topologySpreadConstraints": [spread() for _ in range(rng.choice([0, 1, 1, 1, 2]))],
        "nodeSelector": {"disk": "ssd"} if rng.random() < 0.2 else {},
        "priority": rng.choice([0, 10]),
    }


def random_snapshot(rng, folder):
    """Each pod whose name starts with `probe` is pending, and is nominated for no node."""
    names = [f"n{index}" for index in range(rng.randint(2, 9))]
    items = [random_node(rng, name) for name in names]
    for index in range(24):
        app, size = rng.choice("xyz"), (rng.choice(["300m", "1"]), rng.choice(["256Mi", "2Gi"]))
        if index < 6:
            pod = builders.pod(f"p{index}", *size, on=rng.choice(names), labels={"app": app})
        else:
            pod = builders.pod(
                f"probe{index}", *size, labels={"app": app}, **random_rules(rng, app)
            )
        if rng.random() < 0.15:
            pod["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
        items.append(pod)
    nominee = builders.pod("nominee", "1", priority=5)
    items.append(nominee | {"status": {"phase": "Pending", "nominatedNodeName": names[0]}})
    cluster = builders.cluster_of(folder, *items)
    snapshot = ClusterSnapshot(cluster, cluster.nodes, cluster.pods)
    return snapshot, [at for at, pod in enumerate(cluster.pods) if pod.name.startswith("probe")]


def one_by_one(snapshot, probe, limit):
    with snapshot.nominations.in_place(probe), snapshot.copies_of(probe, limit) as copies:
        for placed, copy in enumerate(copies):
            if not snapshot.schedule([copy]):
                return placed, False, snapshot.commonest_reason(probe)
    return limit, True, None


def test_headroom_is_what_placing_copies_gives(tmp_path, monkeypatch):
    monkeypatch.setattr(headroom, "MAX_TRIED_REPLICAS", LIMIT)
    ways = Counter()
    for seed in range(25):
        snapshot, probes = random_snapshot(random.Random(seed), tmp_path)
        for probe, room in zip(probes, headroom.headroom_of(snapshot, probes), strict=True):
            if not snapshot.has_pod_rules(probe):
                assert room.replicas == one_by_one(snapshot, probe, 300)[0]
                continue
            expected = one_by_one(snapshot, probe, LIMIT)
            assert (room.replicas, room.at_least, room.limited_by) == expected
            with snapshot.nominations.in_place(probe):
                filling = fill_by_formula(snapshot, probe, LIMIT)
            if filling:
                assert min(filling.replicas, LIMIT) == expected[0]
            ways[filling and (filling.nodes is None, filling.replicas >= LIMIT)] += 1
    # No formula; every node full; room that spread leaves unused; the limit.
    assert len(ways) == 4
    assert min(ways.values()) >= 10


def test_headroom_shows_progress(tmp_path):
    snapshot, probes = random_snapshot(random.Random(0), tmp_path)
    with recorded_progress() as tasks:
        headroom.headroom_of(snapshot, probes)
    assert tasks == [Task("Finding headroom", total=len(probes), done=len(probes))]
