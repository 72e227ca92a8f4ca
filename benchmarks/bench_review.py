"""Times `tonnage review` of a one-line change against a snapshot of 500 nodes and 15,000 pods.

The nodes are fixed, and then Karpenter's. With `--noise`, it also shows how the change in the bill
varies between like changes and between seeds.
"""

import copy
import json
import random
import sys
import tempfile
from pathlib import Path

import yaml

from benchmarks.measure import run_tonnage

NODES, WORKLOADS, REPLICAS = 500, 1000, 15
MILLICORES, MEBIBYTES, PRICE = 15_890, 60_000, 0.768
ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"


def _node(number, pool):
    labels = {HOST: f"node-{number}", ZONE: f"zone-{number % 3}", **pool}
    labels["node.kubernetes.io/instance-type"] = "m.16"
    size = {"cpu": f"{MILLICORES}m", "memory": f"{MEBIBYTES}Mi", "pods": "110"}
    metadata = {"name": labels[HOST], "labels": labels}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": metadata,
        "status": {"allocatable": size},
    }


def _deployment(number, rng):
    """A fifth spread over zones."""
    name, millicores = f"app-{number}", rng.choice([100, 200, 250, 500, 750, 1000])
    requests = {"cpu": f"{millicores}m", "memory": f"{millicores * rng.randint(1, 5)}Mi"}
    spec = {"containers": [{"name": "main", "image": "app:1", "resources": {"requests": requests}}]}
    selector = {"matchLabels": {"app": name}}
    if number % 5 == 0:
        spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "ScheduleAnyway"}
        spec["topologySpreadConstraints"] = [spread | {"labelSelector": selector}]
    template = {"metadata": {"labels": {"app": name}}, "spec": spec}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": f"team-{number // 50}"},
        "spec": {"replicas": REPLICAS, "selector": selector, "template": template},
    }


def _requests(deployment):
    return deployment["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]


def _pods(deployments, rng):
    """Each goes to the emptier of two nodes that are drawn, among those with room."""
    free = [[MILLICORES, MEBIBYTES] for _ in range(NODES)]
    for each in deployments:
        name, requests = each["metadata"]["name"], _requests(each)
        cpu, memory = int(requests["cpu"][:-1]), int(requests["memory"][:-2])
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{name}-abc"}
        for number in range(REPLICAS):
            roomy = [n for n in range(NODES) if free[n][0] >= cpu and free[n][1] >= memory]
            home = max(rng.choices(roomy, k=2), key=free.__getitem__)
            free[home] = [free[home][0] - cpu, free[home][1] - memory]
            metadata = each["metadata"] | {"name": f"{name}-abc-{number}"}
            metadata["labels"] = {"app": name, "pod-template-hash": "abc"}
            metadata["ownerReferences"] = [owner | {"controller": True}]
            spec = each["spec"]["template"]["spec"] | {"nodeName": f"node-{home}"}
            status = {"phase": "Running"}
            yield {
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": metadata,
                "spec": spec,
                "status": status,
            }


def _write_snapshots(folder, deployments, rng):
    running = [*deployments, *_pods(deployments, rng)]
    on_demand = {"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]}
    pool = {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": "default"}}
    pool["spec"] = {"template": {"spec": {"requirements": [on_demand]}}}
    owned = {"karpenter.sh/nodepool": "default", "karpenter.sh/capacity-type": "on-demand"}
    for name, labels, more in (("fixed", {}, []), ("karpenter", owned, [pool])):
        items = [*(_node(number, labels) for number in range(NODES)), *running, *more]
        (folder / f"{name}.json").write_text(json.dumps({"kind": "List", "items": items}))
        run_tonnage("snapshot", folder / f"{name}.json", "--to", folder / f"{name}-snapshot.json")
    rows = [f"m.{cpus},{cpus},{cpus * 4096},{cpus * PRICE / 16}" for cpus in (2, 4, 8, 16)]
    (folder / "types.csv").write_text("\n".join(["name,vcpu,memory_mib,usd_per_hour", *rows]))


def _review(folder, nodes, deployments, number, added_millicores, *flags):
    """The base and the head hold every workload, and differ in one request."""
    head = copy.deepcopy(deployments)
    requests = _requests(head[number])
    requests["cpu"] = f"{int(requests['cpu'][:-1]) + added_millicores}m"
    for name, documents in (("base", deployments), ("head", head)):
        (folder / f"{name}.yaml").write_text(yaml.safe_dump_all(documents))
    cost = run_tonnage(
        *("review", folder / f"{nodes}-snapshot.json", "--catalog", folder / "types.csv"),
        *("--base", folder / "base.yaml", "--head", folder / "head.yaml", "-o", "json", *flags),
        output=folder / "result.json",
    )
    result = json.loads((folder / "result.json").read_text())
    bill, worth = (730 * result[key] for key in ("hourly_cost_change", "reserved_hourly_change"))
    said = f"${bill:+,.0f} a month of ${730 * result['hourly_cost']:,.0f}, reserves ${worth:+,.0f}"
    print(f"{nodes}, app-{number} {added_millicores:+}m: {said}: {cost}", flush=True)


def main() -> None:
    rng = random.Random(0)
    deployments = [_deployment(number, rng) for number in range(WORKLOADS)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _write_snapshots(folder, deployments, rng)
        print("The first run of each may compile.")
        for nodes in ("fixed", "fixed", "karpenter", "karpenter"):
            _review(folder, nodes, deployments, 1, 100)
        if "--noise" in sys.argv:
            for number, added in enumerate((-50, 100, 100, 1000, 4000, 12_000), 2):
                _review(folder, "karpenter", deployments, number, added, "--seed", number)


if __name__ == "__main__":
    main()
