"""Job logs that bring more work than 100 nodes of 8 GPUs can do, and the ways to queue them."""

from pathlib import Path

import numpy as np
import polars as pl

from tests.support import kueue
from tests.support.builders import write_list
from tonnage.simulation.orders import ORDERS

NODES = "count=100,gpu=8,cpu=96,memory=768Gi"
_GPUS, _QUEUES, _USERS = 800, 20, 200
#: The offered load, and the step in which memory is asked for. By the MiB, few jobs are alike.
LOGS = {"load 1.2": (1.2, 2**30), "load 3, all sizes distinct": (3.0, 2**20)}


def write_log(path: Path, count: int, load: float, memory_step_bytes: int) -> None:
    draw = np.random.default_rng(7)
    gpus = draw.choice([1, 2, 4, 8, 12, 32], count, p=[0.5, 0.2, 0.14, 0.11, 0.03, 0.02])
    duration = np.ceil(draw.lognormal(6.5, 1.4, count).clip(max=86_400))
    gaps = draw.exponential((gpus * duration).mean() / _GPUS / load, count)
    memory_per_gpu = draw.uniform(8 * 2**30, 96 * 2**30, count) // memory_step_bytes
    user = draw.integers(_USERS, size=count)
    columns = {
        "job": np.arange(count),
        "submit": gaps.cumsum().round(),
        "duration": duration,
        "estimate": np.ceil(duration * draw.uniform(1, 5, count)),
        "gpus": gpus,
        "cpu": gpus * draw.integers(2, 13, count),
        "memory": gpus * memory_per_gpu.astype(np.int64) * memory_step_bytes,
        "tier": draw.choice(["free", "batch", "production"], count, p=[0.2, 0.6, 0.2]),
        "user": user,
        "team": user % _QUEUES,
        "queue": user % _QUEUES,
    }
    pl.DataFrame(columns).write_csv(path)


def write_queues(folder: Path, *, fair: bool) -> Path:
    """Twenty queues in four cohorts, which preempt lower priorities and reclaim what they lend."""
    rules = {"own": "LowerPriority", "reclaim": "Any"}
    objects = [
        kueue.cluster_queue(str(n), _GPUS // _QUEUES, f"cohort-{n % 4}", **rules)
        for n in range(_QUEUES)
    ]
    fairness = {"fairSharing": {}} if fair else {}
    objects.append(
        kueue.configuration(resources={"quotaCheckStrategy": "IgnoreUndeclared"}, **fairness)
    )
    (folder := folder / ("fair" if fair else "plain")).mkdir(exist_ok=True)
    return write_list(folder, *objects)


def ways_to_queue(folder: Path) -> dict[str, dict[str, object]]:
    """Arguments of `simulate`, by name."""
    ways: dict[str, dict[str, object]] = {}
    for name, order in ORDERS.items():
        plain = ways[name] = {"order": name, "ignore_tiers": True}
        if not order.least_attained:
            ways[f"{name} --backfill"] = plain | {"backfill": True}
        if order.blocking:
            ways[f"{name} --non-blocking"] = plain | {"non_blocking": True}
    preempt = {"order": "fifo", "preempt": True, "checkpoint": "10m"}
    quota = {str(team): _GPUS // _QUEUES for team in range(_QUEUES)}
    return ways | {
        "--preempt": preempt,
        "--preempt --backfill": preempt | {"backfill": True},
        "--preempt --non-blocking": preempt | {"non_blocking": True},
        "--borrow reclaim --non-blocking": {
            **ways["fifo --non-blocking"],
            "quota": quota,
            "borrow": "reclaim",
            "checkpoint": "10m",
        },
        "Kueue": {"queues": write_queues(folder, fair=False), "checkpoint": "10m"},
        "Kueue, fair sharing": {"queues": write_queues(folder, fair=True), "checkpoint": "10m"},
    }
