"""Times `tonnage replay` on a Karpenter cluster of 500 nodes and 15,000 pods at its daily peak.

Pass the days to replay; by default 1 and then 14.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import run_tonnage

WORKLOADS, PEAK_PODS = 600, 15_000
STEPS_PER_DAY, START = 288, 1_740_960_000
ZONES = ["zone-a", "zone-b", "zone-c"]


def _object(api, kind, name, spec):
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name}, "spec": spec}


def _workload(kind, name, millicores, mebibytes, **rules):
    labels = {"app": name}
    requests = {"cpu": f"{millicores}m", "memory": f"{mebibytes}Mi"}
    containers = [{"name": "main", "resources": {"requests": requests}}]
    template = {"metadata": {"labels": labels}, "spec": {"containers": containers, **rules}}
    return _object(
        "apps/v1", kind, name, {"selector": {"matchLabels": labels}, "template": template}
    )


def write_cluster(folder, random, workloads=WORKLOADS):
    """A fifth of the workloads spread over zones, and every one has a disruption budget."""
    zones = {"key": "topology.kubernetes.io/zone", "operator": "In", "values": ZONES}
    on_demand = {"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]}
    pool = {"template": {"spec": {"requirements": [zones, on_demand]}}}
    items = [_object("karpenter.sh/v1", "NodePool", "default", pool)]
    items += [_workload("DaemonSet", f"agent-{n}", 50, 100) for n in range(3)]
    for number in range(workloads):
        name, millicores = f"app-{number}", int(random.choice([100, 200, 250, 500, 750, 1000]))
        selector = {"matchLabels": {"app": name}}
        spread = {"maxSkew": 1, "topologyKey": zones["key"], "labelSelector": selector}
        spread["whenUnsatisfiable"] = "DoNotSchedule"
        rules = {} if number % 5 else {"topologySpreadConstraints": [spread]}
        mebibytes = millicores * int(random.integers(1, 6))
        items.append(_workload("Deployment", name, millicores, mebibytes, **rules))
        budget = {"selector": selector, "maxUnavailable": 1}
        items.append(_object("policy/v1", "PodDisruptionBudget", name, budget))
    (folder / "cluster.json").write_text(json.dumps({"kind": "List", "items": items}))
    rows = [
        f"{family}.{cpus},{cpus},{cpus * gib * 1024},{cpus * 990 - 50}m,{cpus * gib * 900}Mi,"
        f"{cpus * (0.037 + 0.003 * gib):.4f}"
        for family, gib in (("c", 2), ("m", 4), ("r", 8))
        for cpus in (2, 4, 8, 16)
    ]
    header = "name,vcpu,memory_mib,allocatable_cpu,allocatable_memory,usd_per_hour"
    (folder / "catalog.csv").write_text("\n".join([header, *rows]))


def write_usage(path, days, random, workloads=WORKLOADS):
    """Half the workloads follow the day down to 40%, with noise, as under an HPA's tolerance."""
    peaks = random.lognormal(0, 0.8, workloads)
    peaks *= PEAK_PODS * workloads / WORKLOADS / peaks.sum()
    follows, counts = np.arange(workloads) % 2 == 1, peaks.copy()
    path.mkdir()
    for day in range(days):
        steps, rows = np.arange(STEPS_PER_DAY), []
        for level in 0.7 - 0.3 * np.cos(2 * np.pi * steps / STEPS_PER_DAY):
            wanted = np.where(follows, peaks * level * random.normal(1, 0.03, workloads), peaks)
            counts = np.where(abs(wanted / counts - 1) > 0.1, np.ceil(wanted), np.ceil(counts))
            rows.append(counts)
        columns = {
            "timestamp": np.repeat(START + 300 * (day * STEPS_PER_DAY + steps), workloads),
            "workload": [f"app-{number}" for number in range(workloads)] * STEPS_PER_DAY,
            "replicas": np.concatenate(rows),
        }
        frame = pl.DataFrame(columns).with_columns(cpu_cores=0.1, memory_bytes=2.0**27)
        frame.write_parquet(path / f"{day:03}.parquet")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_cluster(folder, np.random.default_rng(0))
        inputs = (
            "replay",
            folder / "cluster.json",
            "--catalog",
            folder / "catalog.csv",
            "-o",
            "json",
        )
        for days in [int(each) for each in sys.argv[1:]] or [1, 14]:
            usage, output = folder / f"usage-{days}", folder / "result.json"
            write_usage(usage, days, np.random.default_rng(1))
            run_tonnage(*inputs, "--usage", usage / "000.parquet", "--history", "1h")  # compiles
            cost = run_tonnage(*inputs, "--usage", usage, output=output)
            result = json.loads(output.read_text())
            nodes, pods = ([step[key] for step in result["timeline"]] for key in ("nodes", "pods"))
            sizes = f"{min(nodes)}-{max(nodes)} nodes, {min(pods):,}-{max(pods):,} pods"
            print(f"{days} d, {sizes}, {result['evictions']:,} evictions: {cost}", flush=True)


if __name__ == "__main__":
    main()
