"""Placements per CPU second of the engine and of a NumPy scan, which must choose the same nodes."""

import sys

import numpy as np

from benchmarks.measure import cpu_seconds
from tonnage.model.cluster import Cluster
from tonnage.model.container import Container
from tonnage.model.node import Node
from tonnage.model.pod import Pod, PodSpec
from tonnage.model.resources import CPU, GIB, MEMORY, MIB, PODS
from tonnage.model.scheduler_profile import SchedulerProfile
from tonnage.scheduling.snapshot import ClusterSnapshot

NODES, SHAPES, PLACED, SCANNED = 5_000, 200, 150_000, 10_000


def random_cluster() -> tuple[list[Node], list[Pod]]:
    rng = np.random.default_rng(1)
    nodes = [
        Node(f"node-{index}", {CPU: cores * 1000, MEMORY: cores * 4 * GIB, PODS: 110})
        for index, cores in enumerate(rng.choice([16, 32, 64], NODES).tolist())
    ]
    requests = rng.integers((50, 64), (1500, 6000), (SHAPES, 2)).tolist()
    specs = [PodSpec((Container("main", {CPU: c, MEMORY: m * MIB}),)) for c, m in requests]
    shapes = rng.integers(SHAPES, size=PLACED).tolist()
    return nodes, [Pod(f"pod-{n}", "default", specs[shape]) for n, shape in enumerate(shapes)]


def numpy_scan(allocatable: np.ndarray, requests: np.ndarray, chosen: list[int]) -> None:
    """Fit, LeastAllocated and BalancedAllocation over all nodes, for each pod in turn."""
    requested = np.zeros_like(allocatable)
    for request in requests:
        after = requested + request[:, None]
        free = np.floor((allocatable[:2] - after[:2]) * 100 / allocatable[:2])
        shares = after[:2] / allocatable[:2]
        balance = np.floor((1 - abs((shares[0] - shares[1]) / 2)) * 100)
        totals = np.floor((free[0] + free[1]) / 2) + balance
        chosen.append(int(np.where((after <= allocatable).all(axis=0), totals, -1).argmax()))
        requested[:, chosen[-1]] += request


def main() -> int:
    nodes, pods = random_cluster()
    ClusterSnapshot(Cluster(), nodes[:1], pods[:1], SchedulerProfile()).schedule([0])  # compiles
    snapshot = ClusterSnapshot(Cluster(), nodes, pods, SchedulerProfile())
    queue = np.arange(PLACED)
    engine_rate = PLACED / cpu_seconds(lambda: snapshot.schedule_each(queue))
    requests, chosen = snapshot.request_of(queue[:SCANNED])[:, :3], []
    scan_seconds = cpu_seconds(lambda: numpy_scan(snapshot.state.allocatable[:3], requests, chosen))
    placed = int((snapshot.node_of >= 0).sum())
    agree = chosen == snapshot.node_of[:SCANNED].tolist()
    print(f"{NODES:,} nodes, {SHAPES} pod shapes in random order; placements per CPU second")
    print(f"engine      {engine_rate:>10,.0f}  ({placed:,} of {PLACED:,} pods placed)")
    print(f"NumPy scan  {SCANNED / scan_seconds:>10,.0f}  (the first {SCANNED:,} pods)")
    print("both chose the same nodes" if agree else "THEY CHOSE DIFFERENT NODES")
    return 0 if agree and placed == PLACED else 1


if __name__ == "__main__":
    sys.exit(main())
