"""`plan` on the Bitbrains VMs, and on a generated cluster of 5,000 nodes with its page."""

import argparse
import importlib.util
import json
import multiprocessing
import tempfile
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from benchmarks.measure import Cost, run_tonnage, shared

_PODS_PER_WORKLOAD = 15
_WORKLOADS_PER_NODE = 2
_STEPS = 14 * 288


class _Plan(msgspec.Struct):
    after: dict
    doubts: list
    left_alone: list


def write_cluster(path: Path, nodes: int, cpu: np.ndarray, gib: np.ndarray) -> None:
    """Deployments in three zones. A tenth keep their replicas on different nodes."""
    items = [
        {
            "kind": "Node",
            "metadata": {
                "name": f"node-{n}",
                "labels": {
                    "kubernetes.io/hostname": f"node-{n}",
                    "topology.kubernetes.io/zone": f"zone-{n % 3}",
                },
            },
            "status": {"allocatable": {"cpu": "64", "memory": "256Gi", "pods": "110"}},
        }
        for n in range(nodes)
    ]
    homes = iter(np.random.default_rng(0).permutation(len(cpu) * _PODS_PER_WORKLOAD) % nodes)
    for number, (cores, memory) in enumerate(zip(cpu, gib, strict=True)):
        name, namespace = f"app-{number}", f"team-{number % 100}"
        selector = {"matchLabels": {"app": name}}
        requests = {"cpu": f"{cores * 1000:.0f}m", "memory": f"{memory * 1024:.0f}Mi"}
        spec = {
            "containers": [{"name": "main", "image": name, "resources": {"requests": requests}}]
        }
        if number % 10 == 0:
            term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": selector}
            required = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
            spec["affinity"] = {"podAntiAffinity": required}
        template = {"metadata": {"labels": {"app": name}}, "spec": spec}
        body = {"replicas": _PODS_PER_WORKLOAD, "selector": selector, "template": template}
        metadata = {"name": name, "namespace": namespace, "resourceVersion": "1"}
        items.append({"kind": "Deployment", "metadata": metadata, "spec": body})
        owner = {"kind": "ReplicaSet", "name": f"{name}-h{number}", "controller": True}
        labels = {"app": name, "pod-template-hash": f"h{number}"}
        for replica in range(_PODS_PER_WORKLOAD):
            own = {"name": f"{name}-h-{replica}", "labels": labels, "ownerReferences": [owner]}
            bound = spec | {"nodeName": f"node-{next(homes)}"}
            items.append({"kind": "Pod", "metadata": metadata | own, "spec": bound})
    path.write_text(json.dumps({"kind": "List", "items": items}, indent=1))


def write_usage(folder: Path, cpu: np.ndarray, gib: np.ndarray) -> None:
    """Fourteen days at five minutes, at 20 to 60% of each request."""
    folder.mkdir()
    random = np.random.default_rng(1)
    wave = 1 + 0.3 * np.sin(np.arange(_STEPS) * 2 * np.pi / 288)
    for start in range(0, len(cpu), 500):
        numbers = np.arange(start, min(start + 500, len(cpu)))
        share = random.uniform(0.2, 0.6, (2, len(numbers), 1))
        noise = random.lognormal(0, 0.08, (2, len(numbers), _STEPS))
        frame = {
            "timestamp": np.tile(1_700_000_000 + 300 * np.arange(_STEPS), len(numbers)),
            "workload": pl.Series([f"app-{n}" for n in numbers]).gather(
                np.repeat(numbers - start, _STEPS)
            ),
            "cpu_cores": (cpu[numbers, None] * share[0] * wave * noise[0]).ravel().round(3),
            "memory_bytes": (gib[numbers, None] * 1024 * share[1] * noise[1]).ravel().round()
            * 2**20,
        }
        pl.DataFrame(frame).write_parquet(folder / f"{start}.parquet")


def write_inputs(folder: Path, nodes: int) -> None:
    random = np.random.default_rng(0)
    cpu = random.choice(
        [0.25, 0.5, 1, 2, 4], nodes * _WORKLOADS_PER_NODE, p=[0.2, 0.3, 0.25, 0.15, 0.1]
    )
    gib = cpu * random.choice([1, 2, 4, 8], len(cpu))
    write_cluster(folder / "cluster.json", nodes, cpu, gib)
    write_usage(folder / "usage", cpu, gib)


def generated(nodes: int, release: Path | None) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # In a process of its own, since this one's memory would count toward the command's.
        writer = multiprocessing.get_context("spawn").Process(
            target=write_inputs, args=(folder, nodes)
        )
        writer.start()
        writer.join()
        answer, workloads = folder / "answer", nodes * _WORKLOADS_PER_NODE
        command = "plan", folder / "cluster.json", "--usage", folder / "usage"
        pods, samples = workloads * _PODS_PER_WORKLOAD, workloads * _STEPS
        print(f"{nodes:,} nodes, {pods:,} pods, {workloads:,} workloads, {samples:,} samples")

        def timed(label: str, source: Path | None, *flags: object) -> Cost:
            cost = run_tonnage(*command, *flags, output=answer, source=source)
            headline = answer.read_text().split("\n\n")[0].replace("\n", " ")
            print(f"  {label}: {cost}\n    {headline}", flush=True)
            return cost

        page = "--html", folder / "plan.html"
        for label, flags in (("in the terminal", ()), ("with the page", page)):
            cost = timed(label, None, *flags)
            if release and flags and not importlib.util.find_spec("plotly"):
                print("  skipped: the release needs plotly for its page")
            elif release:
                earlier = timed(f"the release, {label}", release, *flags)
                wall, cpu = (old / new for old, new in zip(earlier[:2], cost[:2], strict=True))
                print(f"  {wall:.1f} times as fast as the release, and {cpu:.1f} times in CPU")
        cost = run_tonnage(*command, "-o", "json", output=answer)
        plan = msgspec.json.decode(answer.read_bytes(), type=_Plan)
        gap = plan.after["hourly_cost"] / plan.after["lower_bound_cost"] - 1
        print(f"  as JSON: {cost}\n    {plan.after['nodes']:,} nodes, {gap:.1%} over the bound")
        print(f"    {len(plan.doubts)} doubts, {len(plan.left_alone)} workloads left alone")


def bitbrains() -> None:
    usage, catalog = (
        shared("usage/bitbrains_rnd_dev.parquet"),
        shared("catalog/ec2_instance_types.csv"),
    )
    if usage is None or catalog is None:
        return
    cases = {
        "one type, peak": ("--nodes", "cpu=64,memory=512Gi,price=4", "--strategy", "peak"),
        "EC2, peak": ("--catalog", catalog, "--survive", "none", "--strategy", "peak"),
        "EC2, tonnage": ("--catalog", catalog, "--survive", "none"),
    }
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "plan.json")
        for name, flags in cases.items():
            cost = run_tonnage("plan", "--usage", usage, *flags, "-o", "json", output=output)
            plan = json.loads(output.read_text())
            after = plan["after"]
            gap = after["hourly_cost"] / after["lower_bound_cost"] - 1
            nodes = f"{plan['before']['nodes']} to {after['nodes']} nodes"
            price = f"${after['hourly_cost']:.2f}, {gap:.1%} over the bound"
            print(f"Bitbrains, {name}: {nodes}, {price}; {cost}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", type=Path, help="the src folder of another version")
    parser.add_argument("--nodes", type=int, default=5000)
    args = parser.parse_args()
    print("A first, small run compiles what each version needs.")
    generated(args.nodes // 10, args.release)
    generated(args.nodes, args.release)
    bitbrains()


if __name__ == "__main__":
    main()
