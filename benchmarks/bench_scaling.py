"""Each command's CPU on a large input and on ten times as much, with start-up subtracted.

Start-up is the same command on a hundredth of the smaller input.
"""

import argparse
import copy
import json
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import bench_audit, bench_plan, bench_replay
from benchmarks.measure import run_tonnage
from tests.support import messy_cluster

#: At scale 1.
NODES, JOBS, WAIVERS, REPLAYED_WORKLOADS = 500, 500_000, 150, 200
MINIMAL, TARGET = 0.01, 13
_JOBS_PER_NODE = 5000
_WORKLOADS_PER_WAIVER = 10
#: The other zones can hold its pods, at every scale. Advice on pending pods has a limit.
_ONE_ZONE = "topology.kubernetes.io/zone=zone-0"
#: A run is repeated until this much CPU has gone into it, and the median counts.
_ENOUGH_CPU_SECONDS, _MOST_ROUNDS = 12, 7

Arguments = list[object]


def write_uniform(folder: Path, scale: float) -> None:
    """Deployments with 14 days of usage at five minutes."""
    bench_plan.write_inputs(folder, round(NODES * scale))


def write_planned(folder: Path, scale: float) -> None:
    write_uniform(folder, scale)
    run_tonnage("plan", *_with_usage(folder), "-o", "json", output=folder / "plan.json")


def write_untidy(folder: Path, scale: float) -> None:
    """A cluster with every kind of rule, its Deployments as manifests, and a change to one."""
    items = messy_cluster.write_cluster(folder, round(NODES * scale), seed=1, days=1)
    base = [
        {key: each[key] for key in ("apiVersion", "kind", "spec")}
        | {"metadata": {key: each["metadata"][key] for key in ("name", "namespace")}}
        for each in items
        if each["kind"] == "Deployment"
    ]
    head = copy.deepcopy(base)
    head[0]["spec"]["template"]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "2"}}
    for name, manifests in (("base", base), ("head", head)):
        (folder / f"{name}.json").write_text(json.dumps({"kind": "List", "items": manifests}))


def write_waived(folder: Path, scale: float) -> None:
    count = round(WAIVERS * scale) * _WORKLOADS_PER_WAIVER
    items = list(map(bench_audit.deployment, range(count)))
    (folder / "cluster.json").write_text(json.dumps({"kind": "List", "items": items}))
    waivers = [
        '[[waive]]\nrule = "threads-above-limit"\nreason = "It mostly waits."\n'
        'workload = "{namespace}/Deployment/{name}"\n'.format_map(each["metadata"])
        for each in items[1::_WORKLOADS_PER_WAIVER]
    ]
    (folder / "tonnage.toml").write_text("\n".join(["version = 1", *waivers]))


def write_replayed(folder: Path, scale: float) -> None:
    workloads, random = round(REPLAYED_WORKLOADS * scale), np.random.default_rng(0)
    bench_replay.write_cluster(folder, random, workloads)
    bench_replay.write_usage(folder / "usage", 1, random, workloads)


def write_jobs(folder: Path, scale: float) -> None:
    """About 80% of what a node of 8 GPUs for each `_JOBS_PER_NODE` can bear."""
    random, count = np.random.default_rng(0), round(JOBS * scale)
    gpus = random.choice([1, 2, 4, 8], count, p=[0.6, 0.2, 0.1, 0.1])
    duration = random.exponential(3600, count)
    span = (gpus * duration).sum() / (0.8 * 8 * count / _JOBS_PER_NODE)
    submit = np.sort(random.uniform(0, span, count))
    columns = {"job": np.arange(count), "submit": submit, "duration": duration, "gpus": gpus}
    pl.DataFrame(columns).write_parquet(folder / "jobs.parquet")
    (folder / "nodes.txt").write_text(f"count={count // _JOBS_PER_NODE},gpu=8")


def _with_usage(folder: Path) -> Arguments:
    return [folder / "cluster.json", "--usage", folder / "usage"]


def _jobs(folder: Path) -> Arguments:
    return [folder / "jobs.parquet", "--nodes", (folder / "nodes.txt").read_text()]


def _review(folder: Path) -> Arguments:
    sides = "--base", folder / "base.json", "--head", folder / "head.json"
    return [folder / "cluster.json", *sides, "--catalog", folder / "catalog.csv"]


#: By the command's name and a variant: what writes its input, and its arguments for that folder.
CASES: dict[str, tuple[Callable[[Path, float], None], Callable[[Path], Arguments]]] = {
    "audit": (write_untidy, lambda f: [f / "cluster.json"]),
    "audit:waivers": (write_waived, lambda f: [f / "cluster.json", "--config", f / "tonnage.toml"]),
    "snapshot": (write_untidy, lambda f: [f / "cluster.json", "--to", f / "snapshot.json"]),
    "place": (write_uniform, lambda f: [f / "cluster.json", "--remove-node", _ONE_ZONE]),
    "place:headroom": (write_untidy, lambda f: [f / "cluster.json", "--headroom"]),
    "review": (write_untidy, _review),
    "recommend": (write_uniform, _with_usage),
    "backtest": (write_uniform, lambda f: ["--usage", f / "usage", "--horizon", "1d"]),
    "profile": (write_uniform, _with_usage),
    "plan": (write_uniform, _with_usage),
    "verify": (write_planned, lambda f: [f / "plan.json", *_with_usage(f)]),
    "replay": (write_replayed, lambda f: [*_with_usage(f), "--catalog", f / "catalog.csv"]),
    "pack": (write_jobs, _jobs),
    "simulate": (write_jobs, _jobs),
}


def median_cpu_seconds(command: str, *runs: Arguments) -> list[float]:
    """The runs take turns, so that other work on the machine slows them alike."""
    rounds: list[list[float]] = []
    while sum(map(sum, rounds)) < _ENOUGH_CPU_SECONDS and len(rounds) < _MOST_ROUNDS:
        rounds.append([run_tonnage(command, *each).cpu_seconds for each in runs])
    return [statistics.median_low(seconds) for seconds in zip(*rounds, strict=True)]


def arguments_of(case: str, inputs: Path, scale: float) -> Arguments:
    """Writes the input below `inputs`, unless it is there."""
    write, arguments_for = CASES[case]
    folder = inputs / f"{write.__name__.removeprefix('write_')}-{scale}"
    if not folder.exists():
        folder.mkdir(parents=True)
        write(folder, scale)
    return arguments_for(folder)


def measure(case: str, inputs: Path) -> None:
    command = case.partition(":")[0]
    runs = [arguments_of(case, inputs, scale) for scale in (MINIMAL, 1, 10)]
    for arguments in runs[:2]:
        run_tonnage(command, *arguments)  # compiles
    start, small = median_cpu_seconds(command, *runs[:2])
    [large] = median_cpu_seconds(command, runs[2])
    ratio = (large - start) / (small - start)
    verdict = "" if ratio <= TARGET else f"  over {TARGET}"
    figures = f"{start:>10.2f}{small - start:>10.2f}{large - start:>12.2f}{ratio:>8.1f}"
    print(f"{case:<16}{figures}{verdict}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; by default all")
    parser.add_argument("--inputs", type=Path, help="a folder that keeps them for another run")
    options = parser.parse_args()
    print(f"{'CPU seconds':<16}{'start-up':>10}{'input':>10}{'ten times':>12}{'ratio':>8}")
    with tempfile.TemporaryDirectory() as folder:
        for case in options.cases or CASES:
            measure(case, options.inputs or Path(folder))


if __name__ == "__main__":
    main()
