"""Kubernetes' placement rules over plain dicts, for checks that share no code with tonnage."""

import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cache, cached_property

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
OS, ARCH, TYPE = "kubernetes.io/os", "kubernetes.io/arch", "node.kubernetes.io/instance-type"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_UNITS = {"": 1, "m": 1e-3, "k": 1e3, "M": 1e6, "G": 1e9}
_UNITS |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}


@cache
def quantity(text):
    number, unit = re.fullmatch(r"([\d.]+)(\w*)", str(text)).groups()
    return float(number) * _UNITS[unit]


def key(item):
    return f"{item['metadata'].get('namespace', 'default')}/{item['metadata']['name']}"


def labels(item):
    return item["metadata"].get("labels", {})


def by_kind(items):
    kinds = defaultdict(dict)
    for item in items:
        kinds[item["kind"]][key(item)] = item
    return kinds


def is_live(pod):
    ended = pod["status"]["phase"] in ("Succeeded", "Failed")
    return not ended and "deletionTimestamp" not in pod["metadata"]


def selects(selector, given):
    def satisfied(expression):
        value, operator = given.get(expression["key"]), expression["operator"]
        found = value in expression["values"] if operator.endswith("In") else value is not None
        return found == (operator in ("In", "Exists"))

    expressions = selector.get("matchExpressions", ())
    return selector.get("matchLabels", {}).items() <= given.items() and all(
        map(satisfied, expressions)
    )


def tolerates(spec, taint):
    return taint["effect"] == "PreferNoSchedule" or any(
        each.get("key", taint["key"]) == taint["key"]
        and each.get("effect", taint["effect"]) == taint["effect"]
        and (each.get("operator") == "Exists" or each.get("value") == taint.get("value"))
        for each in spec.get("tolerations", ())
    )


def wants(spec, node):
    required = spec.get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED, {})
    terms = required.get("nodeSelectorTerms")
    return spec.get("nodeSelector", {}).items() <= labels(node).items() and (
        not terms or any(selects(term, labels(node)) for term in terms)
    )


def admits(node, spec):
    taints = node["spec"].get("taints", ())
    return wants(spec, node) and all(tolerates(spec, taint) for taint in taints)


def is_virtual(node):
    own = labels(node)
    fargate = own.get("eks.amazonaws.com/compute-type") == "fargate"
    return fargate or own.get("type") == "virtual-kubelet"


def is_doomed(node):
    """Not ready or being deleted, so that its pods will not be there for long."""
    conditions = node["status"].get("conditions", ())
    down = any(each["type"] == "Ready" and each["status"] != "True" for each in conditions)
    return down or "deletionTimestamp" in node["metadata"]


def takes_pods(node):
    return not (is_doomed(node) or is_virtual(node) or node["spec"].get("unschedulable"))


def platform(node):
    return labels(node).get(OS), labels(node).get(ARCH)


def node_from_step(step):
    """The Node that an `add-node` step describes."""
    room = {name: str(amount) for name, amount in step["allocatable"].items()}
    room["cpu"] += "m"
    taints = [{name: value for name, value in each.items() if value} for each in step["taints"]]
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": step["node"], "labels": step["labels"]},
        "spec": {"taints": taints},
        "status": {"allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
    }


def requests(spec):
    def of(container):
        given = container.get("resources", {})
        stated = given.get("limits", {}) | given.get("requests", {})
        return Counter({name: quantity(amount) for name, amount in stated.items()})

    sidecars, peak = Counter(), Counter()
    for container in spec.get("initContainers", ()):
        peak |= sidecars + of(container)
        if container.get("restartPolicy") == "Always":
            sidecars += of(container)
    overhead = Counter({name: quantity(each) for name, each in spec.get("overhead", {}).items()})
    return (sum(map(of, spec["containers"]), sidecars) | peak) + overhead + Counter(pods=1)


def resized(spec, recommendations):
    """The spec with one workload's `recommendations` applied."""
    spec, advice = json.loads(json.dumps(spec)), {e["container"]: e for e in recommendations}
    for container in (*spec["containers"], *spec.get("initContainers", ())):
        own = advice.get(container["name"], {})
        for side in ("request", "limit"):
            for resource, unit in (("cpu", "cores"), ("memory", "bytes")):
                if (value := own.get(f"{resource}_{side}_{unit}")) is not None:
                    block = container.setdefault("resources", {}).setdefault(f"{side}s", {})
                    block[resource] = f"{round(value * 1000)}m" if resource == "cpu" else str(value)
    return spec


@dataclass(eq=False)
class PlainPod:
    name: str
    workload: str
    spec: dict
    labels: dict
    #: The operating systems and architectures that its workload is seen to run on.
    platforms: set = field(default_factory=set)
    #: For each of its volumes, the node selector terms.
    volume_terms: list = field(default_factory=list)

    @property
    def namespace(self):
        return self.name.partition("/")[0]

    @property
    def daemon(self):
        return "/DaemonSet/" in self.workload

    @cached_property
    def needs(self):
        return requests(self.spec)

    @cached_property
    def host_ports(self):
        ports = (port for each in self.spec["containers"] for port in each.get("ports", ()))
        return {port["hostPort"] for port in ports if "hostPort" in port}

    def terms(self, side):
        return self.spec.get("affinity", {}).get(side, {}).get(REQUIRED, ())

    def hard_spreads(self):
        rules = self.spec.get("topologySpreadConstraints", ())
        return [each for each in rules if each["whenUnsatisfiable"] == "DoNotSchedule"]

    def reaches_volumes(self, node):
        return all(any(selects(t, labels(node)) for t in terms) for terms in self.volume_terms)

    def runs_on(self, node):
        return not self.platforms or platform(node) in self.platforms


class PlainCluster:
    """Nodes and the pods on them. Pods carry the label `app`, by which rules select them."""

    def __init__(self, nodes):
        self.nodes, self.free, self.on, self.home = {}, {}, {}, {}
        self._by_app = defaultdict(list)
        #: What depends on the nodes alone, by workload.
        self._admitting, self._domains = {}, {}
        for node in nodes:
            self.add_node(node)

    def add_node(self, node):
        name, room = node["metadata"]["name"], node["status"]["allocatable"]
        self.nodes[name], self.on[name] = node, []
        self._admitting, self._domains = {}, {}
        self.free[name] = Counter({resource: quantity(each) for resource, each in room.items()})

    def remove_node(self, name):
        for pod in list(self.on[name]):
            self.unbind(pod)
        del self.nodes[name], self.free[name], self.on[name]
        self._admitting, self._domains = {}, {}

    def cordon(self, name, closed):
        node = self.nodes[name]
        self.nodes[name] = node | {"spec": node["spec"] | {"unschedulable": closed}}
        self._admitting = {}

    def bind(self, pod, name):
        self.home[pod] = name
        self.on[name].append(pod)
        self._by_app[pod.labels.get("app")].append(pod)
        self.free[name].subtract(pod.needs)

    def unbind(self, pod):
        name = self.home.pop(pod)
        self.on[name].remove(pod)
        self._by_app[pod.labels.get("app")].remove(pod)
        self.free[name].update(pod.needs)

    def domain(self, name, rule):
        return labels(self.nodes[name]).get(rule["topologyKey"])

    def domains_of_matches(self, pod, rule):
        """Where the other pods are that one of its rules selects."""
        selector, namespaces = rule["labelSelector"], rule.get("namespaces", [pod.namespace])
        return Counter(
            self.domain(self.home[other], rule)
            for other in self._by_app[selector["matchLabels"]["app"]]
            if other is not pod
            and other.namespace in namespaces
            and selects(selector, other.labels)
        )

    def spread_counts(self, pod, rule):
        """Of the other pods, in each domain that counts, as cordoned and tainted nodes' do."""
        if (known := (pod.workload, rule["topologyKey"])) not in self._domains:
            wanted = (name for name, node in self.nodes.items() if wants(pod.spec, node))
            self._domains[known] = {self.domain(name, rule) for name in wanted} - {None}
        matches = self.domains_of_matches(pod, rule)
        return {domain: matches[domain] for domain in self._domains[known]}

    def nodes_with_room(self, pod):
        """By the rules that more pods can only tighten."""
        if pod.workload not in self._admitting:
            self._admitting[pod.workload] = [
                name
                for name, node in self.nodes.items()
                if takes_pods(node) and admits(node, pod.spec) and pod.runs_on(node)
            ]
        shunned = [(t, self.domains_of_matches(pod, t)) for t in pod.terms("podAntiAffinity")]
        return [
            name
            for name in self._admitting[pod.workload]
            if all(amount <= self.free[name][each] + 1e-6 for each, amount in pod.needs.items())
            and pod.reaches_volumes(self.nodes[name])
            and not (pod.host_ports and any(pod.host_ports & o.host_ports for o in self.on[name]))
            and not any(taken[self.domain(name, term)] for term, taken in shunned)
        ]

    def feasible_nodes(self, pod):
        """By every rule."""
        names = self.nodes_with_room(pod)
        for term in pod.terms("podAffinity"):
            partners = self.domains_of_matches(pod, term)
            names = [name for name in names if partners[self.domain(name, term)]]
        for rule in pod.hard_spreads():
            counts = self.spread_counts(pod, rule)
            most = min(counts.values(), default=0) + rule["maxSkew"]
            names = [name for name in names if counts.get(self.domain(name, rule), most) < most]
        return names
