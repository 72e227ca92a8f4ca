"""Usage tables for plans, and a check of a plan that shares no code with the planner."""

import json
from collections import Counter, defaultdict

import numpy as np
import polars as pl

from tonnage.sample.export import write_sample

GIB = 2**30
STEPS_PER_DAY = 288


def write_usage(folder, days, requests=None, **workloads):
    """Each workload is (cores, GiB): constants, or arrays with one value every five minutes."""
    steps = days * STEPS_PER_DAY
    frames = []
    for name, (cores, gib) in workloads.items():
        columns = {
            "timestamp": 1_700_000_000 + 300 * np.arange(steps),
            "workload": [name] * steps,
            "cpu_cores": np.broadcast_to(cores, steps).astype(float),
            "memory_bytes": np.broadcast_to(gib, steps) * float(GIB),
        }
        if requests:
            columns |= {
                "cpu_request": float(requests[0]),
                "memory_request": float(requests[1] * GIB),
            }
        frames.append(pl.DataFrame(columns))
    path = folder / "usage.parquet"
    pl.concat(frames).write_parquet(path)
    return path


def loads(plan):
    """Each node's millicores, bytes and pods, added up from the JSON's advice."""
    per_pod = defaultdict(Counter)
    for advice in plan["recommendations"]:
        cores, memory = advice["cpu_request_cores"], advice["memory_request_bytes"]
        cores = advice["current_cpu_request_cores"] if cores is None else cores
        memory = advice["current_memory_request_bytes"] if memory is None else memory
        per_pod[advice["workload"]].update(cpu=round(1000 * cores), memory=memory)
    by_node = defaultdict(Counter)
    for assignment in plan["assignments"]:
        if assignment["node"] is not None:
            by_node[assignment["node"]].update(per_pod[assignment["workload"]], pods=1)
    return by_node


def overfull(plan, capacity_of):
    """The nodes that hold more than `capacity_of(node_type)`, which gives cpu, memory and pods."""
    types = {each["node"]: each["node_type"] for each in plan["assignments"]}
    return [
        node
        for node, load in loads(plan).items()
        if any(load[name] > most for name, most in capacity_of(types[node]).items())
    ]


def nodes_of(plan, workload):
    return [
        each["node"] for each in plan["assignments"] if each["workload"].endswith(f"/{workload}")
    ]


def write_fixed_sample(folder):
    """The sample's files, and `fixed.json`: its cluster without Karpenter."""
    write_sample(folder, 0)
    items = json.loads((folder / "cluster.json").read_text())["items"]
    for item in items:
        item["metadata"].get("labels", {}).pop("karpenter.sh/nodepool", None)
    fixed = {"kind": "List", "items": [each for each in items if each["kind"] != "NodePool"]}
    (folder / "fixed.json").write_text(json.dumps(fixed))
