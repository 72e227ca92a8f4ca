"""The engine against the slow reference, and the reference against the real kube-scheduler."""

import gzip
import json
import random
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st

from tests.support import builders, random_clusters
from tests.support.reference.cluster import ReferenceCluster
from tests.support.reference.objects import ZONE, Pod
from tests.support.reference.preemption import preempt
from tonnage.engine import score_cache
from tonnage.engine.ledger import ABSENT, DOWN, NO_NODE, UP
from tonnage.scheduling.snapshot import ClusterSnapshot


class Twins:
    """The engine and the reference on one cluster. Every step asserts that they agree."""

    def __init__(self, items, strategy, row_slots=1000):
        self.reference = ReferenceCluster(items, strategy)
        self.nodes = list(self.reference.nodes.values())
        with tempfile.TemporaryDirectory() as folder:
            read = builders.cluster_of(
                Path(folder), random_clusters.configuration(strategy), *items
            )
        with mock.patch.object(score_cache, "_MAX_CELLS", row_slots * len(self.nodes)):
            self.engine = ClusterSnapshot(read, read.nodes, read.pods, read.profiles[0])

    def waiting(self):
        return np.flatnonzero(self.engine.node_of == NO_NODE).tolist()

    def name(self, node):
        return None if node == NO_NODE else self.nodes[node].name

    def decide(self, pod):
        engine, reference, twin = self.engine, self.reference, self.reference.pods[pod]
        totals = {self.name(n): int(t) for n, t in enumerate(engine.totals(pod)) if t >= 0}
        assert totals == reference.totals(twin)
        if totals:
            event("placed")
            self.place([pod])
            return
        sentence = engine.explain(pod)
        assert sentence == reference.sentence(twin)
        node, victims, _ = engine.preempt(pod)
        keys = sorted(engine.pods[victim].key for victim in victims)
        assert (self.name(node), keys) == preempt(reference, twin)
        if victims:
            event("preempted")
            self.evict(victims)
            engine.start(pod, node)
            reference.start(twin, self.name(node))

    def place(self, pods):
        self.engine.schedule_each(pods)
        expected = [self.reference.place(self.reference.pods[pod]) for pod in pods]
        assert [self.name(node) for node in self.engine.node_of[pods]] == expected

    def evict(self, pods):
        self.engine.move(pods, NO_NODE)
        self.reference.evict({self.engine.pods[pod].key for pod in pods})

    def set_state(self, node, state):
        if state == ABSENT:
            self.evict(self.engine.pods_on(node))
        engine = self.engine
        {ABSENT: engine.remove_nodes, DOWN: engine.mark_down, UP: engine.restore_nodes}[state](
            [node]
        )
        self.nodes[node].down = state == DOWN
        absent = engine.standby_nodes()
        self.reference.nodes = {
            each.name: each for n, each in enumerate(self.nodes) if n not in absent
        }


@settings(max_examples=120)
@given(random_clusters.clusters(), random_clusters.STRATEGY, st.data())
def test_each_decision_equals_the_reference(items, strategy, data):
    twins = Twins(items, strategy)
    twins.set_state(0, data.draw(st.sampled_from([UP, UP, DOWN, ABSENT])))
    for pod in data.draw(st.permutations(twins.waiting())):
        twins.decide(pod)


@settings(max_examples=50)
@given(random_clusters.clusters(), random_clusters.STRATEGY, st.integers(1, 6), st.data())
def test_batches_equal_the_reference_as_nodes_come_and_go(items, strategy, row_slots, data):
    twins = Twins(items, strategy, row_slots)
    for _ in range(3):
        twins.place(data.draw(st.permutations(twins.waiting())))
        node = data.draw(st.integers(1, len(twins.nodes) - 1))
        twins.set_state(node, data.draw(st.sampled_from([ABSENT, DOWN, UP])))


@pytest.mark.parametrize(
    ("strategy", "row_slots"),
    [
        ({"type": "LeastAllocated"}, 100),
        ({"type": "MostAllocated"}, 5),
        (
            {
                "type": "LeastAllocated",
                "resources": [
                    {"name": "cpu", "weight": 3},
                    {"name": "ephemeral-storage", "weight": 1},
                ],
            },
            100,
        ),
    ],
)
def test_long_runs_wrap_the_ring_of_changes_and_still_equal_the_reference(strategy, row_slots):
    rng = random.Random(1)
    items = [{"kind": "Namespace", "metadata": {"name": "default", "labels": {}}}]
    for index in range(45):
        zone = {ZONE: rng.choice("abc")} if index % 9 else {}
        items.append(builders.node(f"n{index}", rng.choice("248"), "9Gi", zone))
    items += [builders.workload(f"w{index}", kind="ReplicaSet") for index in range(3)]
    for index in range(300):
        app = rng.randrange(8)
        size = f"{200 + 150 * app}m", f"{2000 - 230 * app}Mi"
        own = {"labels": {"app": f"w{app}"}, "owner": f"ReplicaSet/w{app}", "priority": 0}
        items.append(builders.pod(f"p{index}", *size, **own))
    twins = Twins(items, strategy, row_slots)
    for _ in range(12):
        twins.place(twins.waiting()[:30])
        twins.set_state(rng.randrange(45), rng.choice([ABSENT, DOWN, UP]))
    assert len(twins.waiting()) < 100


def test_the_reference_equals_the_real_scheduler():
    path = Path(__file__).with_name("recordings") / "seed-1-default.json.gz"
    recording = json.loads(gzip.decompress(path.read_bytes()))
    items = [each for each in recording["scenario"]["items"] if "metadata" in each]
    written = {
        "{namespace}/{name}".format(**each["metadata"]): each
        for each in items
        if each["kind"] == "Pod"
    }
    reference = ReferenceCluster([each for each in items if each["kind"] != "Pod"])
    for entry in sorted(recording["running"], key=lambda entry: entry.get("startTime", "")):
        if "status" not in (item := written[entry["pod"]]):
            reference.start(Pod(item["metadata"], entry["spec"], None), entry["spec"]["nodeName"])
    steps = [step for step in recording["steps"] if step["outcome"] not in ("rejected", "gated")]
    assert any("victims" in step for step in steps)
    for step in steps:
        pod = Pod(written[step["pod"]]["metadata"], step["spec"], None)
        totals = reference.totals(pod)
        assert sorted(totals) == step.get("feasible", [])
        if "totals" in step:
            assert totals == dict(zip(step["feasible"], step["totals"], strict=True))
        if "message" in step:
            assert step["message"].startswith(reference.sentence(pod))
        if "victims" in step:
            assert preempt(reference, pod) == (step["nominatedNode"], step["victims"])
            reference.evict(step["victims"])
        if "node" in step:
            reference.start(pod, step["node"])
