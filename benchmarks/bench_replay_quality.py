"""Replays days of the real Karpenter and cluster-autoscaler, and compares the day's cost.

Then plans one generated cluster from its dumps at four hours.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import tonnage
from benchmarks.measure import shared
from tests.support.autoscaler_recordings import (
    RECORDINGS,
    TOLERANCE,
    distance,
    real_day_costs,
    replayed_day_cost,
)

SEEDS = range(10)
HOURS, HOURS_TOLERANCE = ("9", "3", "15", "21"), 0.03


def spread_over_dump_hours() -> float:
    if (generator := shared("../tools/autoscaled_cluster.py")) is None:
        return 0
    with tempfile.TemporaryDirectory() as name:
        subprocess.run([sys.executable, generator, name, "--hour", *HOURS], check=True)
        files = {"usage": Path(name, "usage.parquet"), "catalog": Path(name, "catalog.csv")}
        plans = [tonnage.plan(dump, **files) for dump in Path(name).glob("cluster*.json")]
    spreads = []
    for side in ("before", "after"):
        costs = [getattr(plan, side).hourly_cost for plan in plans]
        spreads.append(max(costs) / min(costs) - 1)
        print(f"{side}: ${min(costs):.3f} to ${max(costs):.3f} an hour, {spreads[-1]:.1%} apart")
    return max(spreads)


def main() -> int:
    print(f"{'recording':<32}{'real runs':>16}{'seed 0':>9}{'off':>8}{'ten seeds':>16}{'worst':>8}")
    failed = False
    for name in RECORDINGS:
        if (recording := shared(name)) is None:
            continue
        with tempfile.TemporaryDirectory() as folder:
            costs = [replayed_day_cost(recording, Path(folder), seed) for seed in SEEDS]
        real = real_day_costs(recording)
        off = [distance(cost, real) for cost in costs]
        spans = [f"{min(each):.2f}-{max(each):.2f}" for each in (real, costs)]
        worst = max(off, key=abs)
        print(
            f"{name:<32}{spans[0]:>16}{costs[0]:>9.2f}{off[0]:>+8.1%}{spans[1]:>16}{worst:>+8.1%}"
        )
        failed |= abs(off[0]) > TOLERANCE
    return spread_over_dump_hours() > HOURS_TOLERANCE or failed


if __name__ == "__main__":
    sys.exit(main())
