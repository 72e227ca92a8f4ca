"""What `--pool-memory` saves, and its overruns on later days under placements it did not choose.

Advice is the plan's, from a window of history. Placement and counting are done here:
random order, first fit, on 32-core, 64 GiB nodes.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import shared
from benchmarks.traces import half_of
from tonnage.model.cluster import Cluster
from tonnage.planning.memory_overcommit import overcommit_memory
from tonnage.planning.usage_history import read_history
from tonnage.rightsize.advice import advise
from tonnage.rightsize.options import SizingOptions
from tonnage.sources.usage.table import UsageTable

_CORES, _BYTES, _PODS = 32, 64 * 2**30, 110
_DAY = 288
_ORDERS = 20
_RISK = 0.005


def first_fit(requests: np.ndarray, order: np.ndarray) -> np.ndarray:
    free = np.tile([_CORES, _BYTES, _PODS], (len(order), 1)).astype(float)
    nodes = np.zeros(len(order), int)
    for pod in order:
        nodes[pod] = np.argmax((free >= requests[pod]).all(axis=1))
        free[nodes[pod]] -= requests[pod]
    return nodes


def outcome(advice: Sequence, names: list[str], later: np.ndarray) -> np.ndarray:
    """Means of nodes, node-days over memory, node-days, and those over when usage is capped."""
    by_name = {each.workload: each for each in advice}
    requests = np.array(
        [[by_name[n].cpu_request_cores, by_name[n].memory_request_bytes, 1] for n in names]
    )
    cut_off = np.minimum(later, [[by_name[name].memory_limit_bytes] for name in names])
    random, counts = np.random.default_rng(0), []
    for _ in range(_ORDERS):
        nodes = first_fit(requests, random.permutation(len(names)))
        members = nodes == np.arange(nodes.max() + 1)[:, None]
        peaks, capped = (
            (members @ usage).reshape(len(members), -1, _DAY).max(axis=2)
            for usage in (later, cut_off)
        )
        counts.append([len(peaks), (peaks > _BYTES).sum(), peaks.size, (capped > _BYTES).sum()])
    return np.mean(counts, axis=0)


def recommendations(path: Path, horizon_days: int) -> tuple[list, list]:
    """Those of `peak`, and those of `plan --pool-memory` without its search for nodes."""
    history = read_history(UsageTable(path), Cluster(), SizingOptions(horizon_days=horizon_days))
    cluster = Cluster(workloads=history.matching.workloads)
    node = {"cpu": _CORES * 1000, "memory": _BYTES, "pods": _PODS}
    pooled = overcommit_memory(cluster, history, history.advice(cluster), node, _RISK, seed=0)
    return advise(history.summary, history.matching, cluster, SizingOptions("peak")), pooled.advice


def measure(label: str, samples: pl.DataFrame, starts: range, history: int, held: int) -> None:
    seconds = pl.col("timestamp").dt.epoch("s")
    samples = samples.with_columns(step=(seconds - seconds.min()) // 300)
    plain, pooled = [], []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "usage.parquet")
        for day in starts:
            past = samples.filter(pl.col("step").is_between((day - history) * _DAY, day * _DAY - 1))
            past.select("timestamp", "workload", "cpu_cores", "memory_bytes").write_parquet(path)
            peak, advice = recommendations(path, held)
            names = sorted(placeable(peak) & placeable(advice))
            future = samples.filter(pl.col("step").is_between(day * _DAY, (day + held) * _DAY - 1))
            future = future.filter(pl.col("workload").is_in(names))
            later = np.zeros((len(names), held * _DAY))
            rows = np.searchsorted(names, future["workload"].to_list())
            later[rows, future["step"].to_numpy() - day * _DAY] = future["memory_bytes"]
            plain.append(outcome(peak, names, later))
            pooled.append(outcome(advice, names, later))
    nodes, over, days, _ = np.mean(plain, axis=0)
    fewer, pooled_over, pooled_days, capped_over = np.mean(pooled, axis=0)
    worst = max(each[1] / each[2] for each in pooled)
    before = f"peak {nodes:.1f} nodes, {over / days:.2%} over"
    after = f"pooled {fewer:.1f} nodes ({1 - fewer / nodes:.1%} fewer)"
    after += f", {pooled_over / pooled_days:.2%} over"
    print(f"{label}: {before}; {after}, worst period {worst:.1%}", flush=True)
    print(f"  with usage cut off at each limit: {capped_over / pooled_days:.2%} over", flush=True)


def placeable(advice: Sequence) -> set[str]:
    return {
        each.workload
        for each in advice
        if each.memory_limit_bytes and each.cpu_request_cores
        if each.memory_request_bytes <= _BYTES and each.cpu_request_cores <= _CORES
    }


if __name__ == "__main__":
    if path := shared("usage/bitbrains_rnd_dev.parquet"):
        vms = pl.read_parquet(path)
        in_a = pl.col("workload").is_in([n for n in vms["workload"].unique() if half_of(n) == 0])
        halves = {"all": pl.lit(True), "half A": in_a, "half B": ~in_a}
        for name, chosen in halves.items():
            measure(f"Bitbrains, {name}", vms.filter(chosen), range(14, 55, 4), 14, 7)
    if path := shared("usage/google2011_jobs.parquet"):
        measure("Google", pl.read_parquet(path), range(3, 10), 14, 1)
