"""`tonnage place` on a dump at Kubernetes' limits, and the engine beside the real kube-scheduler.

`headroom` compares `--headroom --survive node,zone` with a plain run on an untidy cluster.
Pass any of `command`, `peer` and `headroom` to run only those. The first two give the ratio of the
whole command to the real scheduler.
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks import large_dump
from benchmarks.measure import Cost, cpu_seconds, run_tonnage
from tests.support import builders, messy_cluster
from tests.support.control_plane import PROGRAMS, ControlPlane, control_plane
from tests.support.kube_api import Json
from tests.support.programs import find_program
from tonnage.model.selectors import HOSTNAME, ZONE

NODES = 5_000
REAL_PODS, ENGINE_PODS = 200, 50_000
REPLICAS = 20
HEADROOM_NODES = 1_000

_BOUND = b"Successfully bound pod to node"


def median_cost(*arguments: object, output: Path | None = None) -> Cost:
    """Of three runs, so that one which compiles does not count."""
    costs = [run_tonnage(*arguments, output=output) for _ in range(3)]
    return sorted(costs, key=lambda cost: cost.cpu_seconds)[1]


def whole_command(folder: Path) -> float:
    """Returns the pods per CPU second."""
    dump, answer = folder / "dump.json", folder / "answer.json"
    large_dump.write_dump(dump)
    cost = median_cost("place", dump, "-o", "json", output=answer)
    placed = json.loads(answer.read_text())["outcome"]["placed"]
    print(
        f"{placed:,} pods of {large_dump.DEPLOYMENTS:,} Deployments placed on "
        f"{large_dump.NODES:,} nodes, from {dump.stat().st_size / 1e6:,.0f} MB of JSON: {cost}"
    )
    return placed / cost.cpu_seconds


def headroom(folder: Path) -> None:
    messy_cluster.write_cluster(folder, HEADROOM_NODES, seed=1, days=1)
    command = "place", folder / "cluster.json", "-o", "json"
    plain = median_cost(*command).cpu_seconds
    asked = median_cost(*command, "--headroom", "--survive", "node,zone").cpu_seconds
    print(f"{HEADROOM_NODES:,} nodes with spread, affinity and daemons: {plain:.2f} CPU s")
    print(f"  --headroom --survive node,zone: {asked:.2f}, {asked / plain:.1f} times (target 3)")


def make_node(index: int) -> Json:
    node = builders.node(f"node-{index}", "32", "128Gi", {ZONE: f"zone-{index % 3}"})
    node["status"]["capacity"] = node["status"]["allocatable"]
    return {"apiVersion": "v1", **node}


def make_pod(index: int, constrained: bool) -> Json:
    """Constrained replicas are spread over zones, and keep off each other's nodes."""
    app = index // REPLICAS
    labels = {"app": f"{'spread' if constrained else 'plain'}-{app}"}
    peers = {"labelSelector": {"matchLabels": labels}}
    spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", **peers}
    apart = {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": HOSTNAME, **peers}]}
    rules = {"topologySpreadConstraints": [spread], "affinity": {"podAntiAffinity": apart}}
    size = f"{100 + 50 * (app % 20)}m", f"{256 * (1 + app // 20 % 10)}Mi"
    name, spec = f"{labels['app']}-{index}", rules if constrained else {}
    pod = builders.pod(name, *size, labels=labels, owner=f"Job/{labels['app']}", **spec)
    pod["metadata"]["ownerReferences"][0] |= {"apiVersion": "batch/v1", "uid": labels["app"]}
    return {"apiVersion": "v1", **pod}


def real_rate(plane: ControlPlane, pods: list[Json]) -> float:
    """Counted from the first binding, which leaves out start-up and filling its cache."""
    plane.create_all(pods)
    plane.start_scheduler({"percentageOfNodesToScore": 100}, ["-v=2"])
    log = plane.log_path("kube-scheduler")
    first = plane.wait("the first binding", lambda: log.read_bytes().count(_BOUND), timeout=600)
    before = plane.cpu_seconds("kube-scheduler")
    plane.wait("the last binding", lambda: log.read_bytes().count(_BOUND) >= len(pods), timeout=900)
    seconds = plane.cpu_seconds("kube-scheduler") - before
    plane.stop_scheduler()
    return (len(pods) - first) / seconds


def engine_rate(folder: Path, nodes: list[Json], pods: list[Json]) -> float:
    from tonnage.model.scheduler_profile import SchedulerProfile
    from tonnage.scheduling.snapshot import ClusterSnapshot

    cluster = builders.cluster_of(folder, *nodes, *pods)
    snapshot = ClusterSnapshot(cluster, cluster.nodes, cluster.pods, SchedulerProfile())
    snapshot.totals(0)  # loads the compiled code
    seconds = cpu_seconds(lambda: snapshot.schedule_each(range(len(pods))))
    return int((snapshot.node_of >= 0).sum()) / seconds


def beside_the_real_scheduler(folder: Path) -> float | None:
    """Returns the real one's pods per CPU second, on the kind that it is faster with."""
    if missing := [name for name in PROGRAMS if not find_program(name)]:
        print(f"skipped: {', '.join(missing)} not installed; .ci/install-programs installs them")
        return None
    nodes = [make_node(index) for index in range(NODES)]
    print(f"Placements per CPU second, both scoring all of {NODES:,} nodes")
    print(f"{'':<28}{'kube-scheduler':>16}{'tonnage':>12}{'ratio':>10}")
    real_rates = []
    with control_plane() as plane:
        plane.create_all(nodes)
        for name, constrained in (("plain pods", False), ("spread and anti-affinity", True)):
            pods = [make_pod(index, constrained) for index in range(ENGINE_PODS)]
            real, ours = real_rate(plane, pods[:REAL_PODS]), engine_rate(folder, nodes, pods)
            print(f"{name:<28}{real:>16,.1f}{ours:>12,.0f}{ours / real:>10,.0f}", flush=True)
            real_rates.append(real)
    print(f"kube-scheduler placed {REAL_PODS:,} pods of each kind, and tonnage {ENGINE_PODS:,}.")
    print("The real one also pays for its API traffic. Reading the input is left out for both.")
    return max(real_rates)


def main() -> None:
    parts = {"command": whole_command, "headroom": headroom, "peer": beside_the_real_scheduler}
    with tempfile.TemporaryDirectory() as folder:
        rates = {name: parts[name](Path(folder)) for name in sys.argv[1:] or parts}
    if (ours := rates.get("command")) and (real := rates.get("peer")):
        print(
            f"The whole command places {ours:,.0f} pods per CPU second and kube-scheduler "
            f"{real:,.1f}: {ours / real:,.0f} times less CPU a pod (target 1,000)"
        )


if __name__ == "__main__":
    main()
