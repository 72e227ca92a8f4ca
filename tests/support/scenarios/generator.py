"""Assembles a scenario.

The output is a kubectl-style ``List``. Pods come in workloads whose replicas share one template,
so that affinity and spread rules have peers to act on. The cluster is deliberately too small.
"""

import copy

from tests.support.scenarios.complications import complicate
from tests.support.scenarios.containers import add_containers, container
from tests.support.scenarios.nodes import node
from tests.support.scenarios.parts import (
    NAMESPACES,
    PRIORITIES,
    TIERS,
    Dice,
    Json,
    manifest,
)
from tests.support.scenarios.profiles import configuration
from tests.support.scenarios.rules import add_node_rules, add_pod_rules
from tests.support.scenarios.storage import add_storage
from tests.support.scenarios.transitions import nominated_pods, resizing_pods


class Generator:
    """Builds one scenario from one seed."""

    def __init__(self, seed: int) -> None:
        self.rng = Dice(seed)
        self.nodes: list[Json] = []
        self.apps: list[tuple[str, str]] = []  # (namespace, app) of the workloads so far
        self.owners: list[Json] = []  # ReplicaSets, Services and disruption budgets

    def workload(self, app: str, replicas: int, *, running: bool = False) -> list[Json]:
        """Build the pods of one workload, and note the objects that select them."""
        rng = self.rng
        namespace = rng.choice(NAMESPACES)
        spec: Json = {"tolerations": [], "affinity": {}}
        if running:  # small enough to fit anywhere, since nothing checks a pre-bound pod
            spec["containers"] = [container(rng, "main", small=True)]
        else:
            add_containers(rng, spec)
            add_node_rules(rng, spec, self.nodes)
            add_pod_rules(rng, spec, app, self.apps)
        if priority := rng.choices(["", *PRIORITIES], (50, 15, 18, 12, 5))[0]:
            spec["priorityClassName"] = priority
        spec = {field: value for field, value in spec.items() if value}
        labels = {"app": app, "tier": rng.choice(TIERS)}
        selector = {"matchLabels": {"app": app}}
        metadata: Json = {}
        if rng.chance(0.55):  # an owner or a Service switches on the default spread constraints
            body = {
                "replicas": replicas,
                "selector": selector,
                "template": {"metadata": {"labels": labels}, "spec": spec},
            }
            self.owners.append(manifest("apps/v1", "ReplicaSet", app, namespace, spec=body))
            owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": app}
            metadata["ownerReferences"] = [{**owner, "controller": True}]
        if rng.chance(0.2):
            body = {"clusterIP": "None", "selector": {"app": app}}
            self.owners.append(manifest("v1", "Service", app, namespace, spec=body))
        if rng.chance(0.2):
            allowed = rng.choice([0, 0, 1])
            budget = manifest("policy/v1", "PodDisruptionBudget", app, namespace)
            budget["spec"] = {"selector": selector, "maxUnavailable": allowed}
            budget["status"] = {"disruptionsAllowed": allowed}
            self.owners.append(budget)
        self.apps.append((namespace, app))
        pods = []
        for index in range(replicas):
            pod = manifest("v1", "Pod", f"{app}-{index}", namespace, spec=copy.deepcopy(spec))
            pod["metadata"].update(metadata, labels={**labels, "revision": rng.choice("aab")})
            pods.append(pod)
        return pods

    def scenario(self, node_count: int | None, pod_count: int | None, profile: str) -> Json:
        """Build the whole ``List``. Counts left as ``None`` are drawn at random."""
        rng = self.rng
        node_count = node_count or rng.randint(20, 40)
        pod_count = pod_count or min(300, node_count * rng.randint(8, 10))
        items = [configuration(profile)]
        for name in NAMESPACES:
            items.append(manifest("v1", "Namespace", name))
            items[-1]["metadata"]["labels"] = {"env": "dev" if name == "ml" else "prod"}
        for name, value in PRIORITIES.items():
            items.append(manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value))
            if name == "polite":
                items[-1]["preemptionPolicy"] = "Never"
        sandbox: Json = {
            "handler": "sandboxed",
            "overhead": {"podFixed": {"cpu": "250m", "memory": "160Mi"}},
        }
        items.append(manifest("node.k8s.io/v1", "RuntimeClass", "sandboxed", **sandbox))
        self.nodes = [node(rng, index) for index in range(node_count)]

        running = []
        for index in range(4):
            hosts = rng.sample(self.nodes, max(1, node_count // 3))
            pods = self.workload(f"base-{index}", len(hosts), running=True)
            for pod, host in zip(pods, hosts, strict=True):
                pod["spec"]["nodeName"] = host["metadata"]["name"]
                if rng.chance(0.08):
                    pod["status"] = {"phase": "Succeeded"}  # finished pods hold no resources
            running += pods

        arrivals: list[tuple[float, Json]] = []
        while len(arrivals) < pod_count:
            replicas = min(rng.choice([1, 1, 2, 3, 3, 4, 5, 8, 12]), pod_count - len(arrivals))
            start = len(self.apps)  # neighbouring workloads overlap in time
            pods = self.workload(f"app-{start:02d}", replicas)
            arrivals += [(start + rng.uniform(0, 8), pod) for pod in pods]
        pending = [pod for _, pod in sorted(arrivals, key=lambda arrival: arrival[0])]
        items += self.nodes + self.owners + running + pending
        return {"apiVersion": "v1", "kind": "List", "items": items}


def generate(
    seed: int,
    profile: str = "default",
    nodes: int | None = None,
    pods: int | None = None,
    *,
    complicated: bool = False,
    stateful: bool = False,
) -> Json:
    """Return the scenario for ``seed``. A ``stateful`` one has volumes, resizes and nominees."""
    generator = Generator(seed)
    scenario = generator.scenario(nodes, pods, profile)
    if complicated:
        scenario["items"] += complicate(scenario["items"], generator.rng)
    if stateful:
        rng, items = generator.rng, scenario["items"]
        items += add_storage(items, rng)
        items[1:1] = resizing_pods(rng, generator.nodes) + nominated_pods(rng, generator.nodes)
    return scenario
