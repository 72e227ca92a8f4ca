"""Drains and updates in the engine, against the same made one by one from Python."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.scheduling.test_snapshot import everything, generated
from tests.support import builders, random_clusters
from tonnage import parallel
from tonnage.engine.drains import PASSED
from tonnage.model.replicas import new_replicas
from tonnage.planning.availability import Availability
from tonnage.planning.rollout import Rollouts
from tonnage.scheduling import trials
from tonnage.scheduling.snapshot import ClusterSnapshot


def running(folder, seed):
    """Fuller with each seed, with pods of several ages and priorities."""
    cluster, rng = generated(folder, seed), random.Random(seed)
    pods = [
        replace(
            pod,
            created=rng.choice([None, "2024", "2025"]),
            spec=replace(pod.spec, priority=rng.choice([0, 0, 5])),
        )
        for pod in cluster.pods
    ]
    snapshot = ClusterSnapshot(cluster, cluster.nodes, pods)
    snapshot.schedule_each(range(25 + 9 * seed))
    return snapshot


def whole(snapshot):
    return everything(snapshot), [snapshot.pods_on(node) for node in range(9)]


def drains_at_once(snapshot, node, registered):
    with snapshot.fork() as fork:
        queue = snapshot.in_queue_order(snapshot.residents(node))
        snapshot.move(snapshot.pods_on(node), -1)
        (snapshot.mark_down if registered else snapshot.remove_nodes)([node])
        if snapshot.schedule(queue) == len(queue):
            snapshot.remove_nodes([node])
            fork.commit()
    return fork.committed


@pytest.mark.parametrize("seed", range(6))
def test_drains_in_turn_end_as_single_ones_do_and_a_fork_undoes_them(tmp_path, seed, monkeypatch):
    monkeypatch.setattr(trials, "_STEPS_BEFORE_COMPACTING", 1)
    monkeypatch.setattr(trials, "_BATCH_STEPS", 20)
    snapshot, nodes = running(tmp_path, seed), random.Random(seed).sample(range(9), 9)
    before = whole(snapshot)
    with snapshot.fork():
        expected = [drains_at_once(snapshot, node, registered=True) for node in nodes]
        after = whole(snapshot)
    with snapshot.fork():
        found = trials.drain_in_turn(snapshot, nodes, trials.movers_of(snapshot))
        assert [stuck == PASSED for _, stuck in found] == expected
        assert whole(snapshot) == after
    assert whole(snapshot) == before
    assert not all(expected)


@pytest.mark.parametrize("cores", [1, 3])
@pytest.mark.parametrize("registered", [False, True])
def test_each_loss_is_judged_alone_on_any_number_of_cores(tmp_path, monkeypatch, cores, registered):
    monkeypatch.setattr(trials, "_PODS_PER_THREAD", 1)
    monkeypatch.setattr(parallel, "local_cores", lambda: cores)
    outcomes = set()
    for seed in range(6):
        snapshot, expected = running(tmp_path, seed), []
        before = whole(snapshot)
        for node in range(9):
            with snapshot.fork():
                expected.append(drains_at_once(snapshot, node, registered))
        assert trials.would_drain(snapshot, range(9), registered=registered).tolist() == expected
        assert whole(snapshot) == before
        outcomes.update(expected)
    assert outcomes == {False, True}


@settings(max_examples=20)
@given(random_clusters.clusters(), st.data())
def test_cordoned_nodes_are_passed_over_and_still_count_under_every_rule(
    tmp_path_factory, items, data
):
    cluster = builders.cluster_of(tmp_path_factory.mktemp("case"), *items)
    snapshot = ClusterSnapshot(cluster, cluster.nodes, cluster.pods)
    snapshot.schedule_each(snapshot.pending())
    nodes = data.draw(st.permutations(range(len(cluster.nodes))))
    snapshot.mark_down(nodes[: len(nodes) // 2])
    with snapshot.fork():
        expected = [drains_at_once(snapshot, node, registered=True) for node in nodes]
        after = everything(snapshot)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trials, "_STEPS_BEFORE_COMPACTING", 1)
        found = trials.drain_in_turn(snapshot, nodes, trials.movers_of(snapshot))
        assert [stuck == PASSED for _, stuck in found] == expected
    assert everything(snapshot) == after


def test_a_drain_passes_only_if_its_workloads_still_span_zones(tmp_path):
    outcomes = set()
    for seed in range(8):
        cluster, rng = generated(tmp_path, seed), random.Random(seed)
        pods = [
            replace(pod, workload=f"pair {index // 2}") for index, pod in enumerate(cluster.pods)
        ]
        snapshot = ClusterSnapshot(cluster, cluster.nodes, pods[:16])
        snapshot.move(range(16), [rng.randrange(9) for _ in range(16)])
        today = Availability(snapshot, {pod.workload for pod in pods[:16]}, {pods[0].key})
        for node in range(9):
            moving = snapshot.residents(node)
            with snapshot.fork():
                fits = drains_at_once(snapshot, node, registered=True)
                harmless = fits and not today.harm(moving, node)
            with snapshot.fork():
                movers = trials.movers_of(snapshot, today.watched())
                [(_, outcome)] = trials.drain_in_turn(snapshot, [node], movers)
            assert (outcome == PASSED) == harmless
            outcomes.add((fits, harmless))
    assert outcomes >= {(True, True), (True, False)}


@pytest.mark.parametrize("surge", [False, True])
@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_a_smooth_update_ends_as_one_made_pod_by_pod(tmp_path, kind, surge):
    nodes = [builders.node(f"n{n}", str(4 + n)) for n in range(5)]
    cluster = builders.cluster_of(tmp_path, *nodes, builders.workload("web", 9, kind=kind))
    [workload], old, new = cluster.workloads, range(9), range(9, 18)
    snapshot = ClusterSnapshot(cluster, cluster.nodes, new_replicas(workload, 18))
    snapshot.schedule(old[:8])
    snapshot.mark_down([3])
    rollouts = Rollouts(snapshot, surge=surge)
    with snapshot.fork():
        assert rollouts.update(workload, old, new, []) is None
        expected = snapshot.node_of.tolist()

    done = rollouts.update_in_turn([(workload, old, new)], trials.movers_of(snapshot))

    assert (list(done), snapshot.node_of.tolist()) == ([True], expected)
