"""Days of the real Karpenter and cluster-autoscaler, and their replay."""

import csv
from collections import Counter

import tonnage

RECORDINGS = (
    "karpenter/one-pool",
    "karpenter/three-zones",
    "karpenter/weighted-pools",
    "cluster-autoscaler/one-group",
    "cluster-autoscaler/four-groups",
)
TOLERANCE = 0.05
_START = 1_740_960_000


def _rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def real_day_costs(recording):
    costs = Counter()
    for row in _rows(recording / "recorded.csv"):
        costs[row["run"]] += float(row["hourly_cost"])
    return sorted(costs.values())


def replayed_day_cost(recording, folder, seed=0):
    """Each hour's last step, as the real runs noted each hour's settled state."""
    lines = ["timestamp,workload,cpu_cores,memory_bytes,replicas"]
    for row in _rows(recording / "replicas.csv"):
        start = _START + 3600 * int(row["hour"])
        lines += [
            f"{time},{row['workload']},0.05,{2**26},{row['replicas']}"
            for time in range(start, start + 3600, 300)
        ]
    usage = folder / "usage.csv"
    usage.write_text("\n".join(lines))
    result = tonnage.replay(
        recording / "cluster.yaml", usage=usage, catalog=recording / "catalog.csv", seed=seed
    )
    return sum(step.hourly_cost for step in result.timeline[11::12])


def distance(cost, real):
    """From the range of the real runs, as a share of its nearer end."""
    return cost / min(max(cost, real[0]), real[-1]) - 1
