"""Replays days of the real Karpenter and cluster-autoscaler, and compares the day's cost."""

import sys
import tempfile
from pathlib import Path

from benchmarks.measure import shared
from tests.support.autoscaler_recordings import (
    RECORDINGS,
    TOLERANCE,
    distance,
    real_day_costs,
    replayed_day_cost,
)

SEEDS = range(10)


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
    return failed


if __name__ == "__main__":
    sys.exit(main())
