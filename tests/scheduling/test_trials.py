"""Drains and updates in the engine, against the same made one by one from Python."""

import random

import pytest
from msgspec.structs import replace

from tests.scheduling.test_snapshot import everything, generated
from tonnage import parallel
from tonnage.engine.drains import PASSED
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
    monkeypatch.setattr(trials, "_TRIALS_PER_THREAD", 1)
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
