"""Checks the JSON of `tonnage plan` against the dump that it came from, with none of its code.

    python -m tests.support.check_plan cluster.json plan.json [--catalog catalog.csv]

Prints each kind of fault with a count and examples, and exits with 1 if there is any. It knows the
features that `messy_cluster` writes.
"""

import argparse
import csv
import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

from tests.support.messy_cluster import ATTACH_LIMIT
from tests.support.plain_cluster import (
    ARCH,
    HOST,
    OS,
    TYPE,
    ZONE,
    PlainCluster,
    PlainPod,
    admits,
    by_kind,
    is_doomed,
    is_live,
    is_virtual,
    labels,
    node_from_step,
    platform,
    quantity,
    resized,
    selects,
    takes_pods,
)
from tests.support.step_search import step_without_room

_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_RECREATING = {"apps/v1", "batch/v1"}
#: How many placements the search for room after a loss may try before it gives the plan the doubt.
_SEARCH_LIMIT = 2000


class Dump:
    """Today's cluster, and what must not be done to its pods."""

    def __init__(self, items):
        self.kinds = by_kind(items)
        self.nodes = {node["metadata"]["name"]: node for node in self.kinds["Node"].values()}
        self.live = {name: pod for name, pod in self.kinds["Pod"].items() if is_live(pod)}
        self.workload_of = {name: self._workload(name, pod) for name, pod in self.live.items()}
        self.replicas, self.platforms = defaultdict(list), defaultdict(set)
        for name, workload in self.workload_of.items():
            self.replicas[workload].append(name)
            if node := self.node_of(name):
                self.platforms[workload].add(platform(node))

    def _workload(self, name, pod):
        namespace = name.partition("/")[0]
        [owner] = pod["metadata"]["ownerReferences"]
        if owner["kind"] == "ReplicaSet":
            above = self.kinds["ReplicaSet"][f"{namespace}/{owner['name']}"]
            [owner] = above["metadata"]["ownerReferences"]
        return f"{namespace}/{owner['kind']}/{owner['name']}"

    def node_of(self, name):
        return (
            self.nodes.get(self.live[name]["spec"].get("nodeName")) if name in self.live else None
        )

    def plain_pod(self, name, workload, recommendations=()):
        """One of today's pods, or a new one from its workload's template."""
        namespace, kind, owner = workload.split("/")
        source = self.live.get(name) or self.kinds[kind][f"{namespace}/{owner}"]["spec"]["template"]
        spec = resized(source["spec"], recommendations) if recommendations else source["spec"]
        terms = []
        for volume in spec.get("volumes", ()):
            if used := volume.get("persistentVolumeClaim"):
                claim = self.kinds["PersistentVolumeClaim"][f"{namespace}/{used['claimName']}"]
                bound = self.kinds["PersistentVolume"][f"default/{claim['spec']['volumeName']}"]
                terms.append(bound["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"])
        return PlainPod(name, workload, spec, labels(source), self.platforms[workload], terms)

    def daemons_for(self, node):
        return [
            name.replace("/", "/DaemonSet/")
            for name, daemon in self.kinds["DaemonSet"].items()
            if admits(node, daemon["spec"]["template"]["spec"]) and not is_virtual(node)
        ]

    def ties(self, name):
        """Why the pod must not be replaced at all, by a rollout or a drain."""
        pod = self.live[name]
        spec, [owner] = pod["spec"], pod["metadata"]["ownerReferences"]
        reasons = {
            "on a virtual node": is_virtual(self.node_of(name)),
            "with hostPath data": _has_local_data(pod, "hostPath"),
            "of another scheduler": spec.get("schedulerName", "default-scheduler")
            != "default-scheduler",
            "with device claims": spec.get("resourceClaims"),
            "of a gang": "scheduling.x-k8s.io/pod-group" in labels(pod),
            "of a training job": owner["apiVersion"] not in _RECREATING,
        }
        return [reason for reason, holds in reasons.items() if holds]

    def blockers(self, name):
        """Why the pod must not be evicted, though a rollout may replace it."""
        pod = self.live[name]
        annotations = pod["metadata"].get("annotations", {})
        budgets = [
            each["spec"]
            for other, each in self.kinds["PodDisruptionBudget"].items()
            if other.partition("/")[0] == name.partition("/")[0]
            and selects(each["spec"]["selector"], labels(pod))
        ]
        reasons = {
            "with emptyDir data": _has_local_data(pod, "emptyDir"),
            "under two budgets": len(budgets) > 1,
            "under a closed budget": any(each["maxUnavailable"] == 0 for each in budgets),
            "marked do-not-disrupt": "karpenter.sh/do-not-disrupt" in annotations,
            "marked not safe to evict": annotations.get(_SAFE_TO_EVICT) == "false",
        }
        return [reason for reason, holds in reasons.items() if holds]


def _has_local_data(pod, kind):
    annotations = pod["metadata"].get("annotations", {})
    waived = annotations.get(f"{_SAFE_TO_EVICT}-local-volumes", "").split(",")
    return annotations.get(_SAFE_TO_EVICT) != "true" and any(
        kind in each and each[kind].get("medium") != "Memory" and each["name"] not in waived
        for each in pod["spec"].get("volumes", ())
    )


class Checker:
    """Each `check_` method adds to `faults`."""

    def __init__(self, items, plan, catalog):
        self.dump, self.plan, self.catalog = Dump(items), plan, catalog
        self.faults = defaultdict(list)
        self.steps = defaultdict(list)
        for step in plan["steps"]:
            self.steps[step["action"]].append(step)
        self.resizes = {step["workload"] for step in self.steps["resize"]}
        self.drained = {step["node"] for step in self.steps["drain"]}
        self.added = {step["node"]: node_from_step(step) for step in self.steps["add-node"]}
        known = self.dump.nodes | self.added
        planned = [row["node"] for row in plan["nodes"]]
        self.after = PlainCluster(known[name] for name in planned if name in known)
        # Only what the steps carry out counts.
        advice = defaultdict(list)
        for each in plan["recommendations"]:
            advice[each["workload"]] += [each] if each["workload"] in self.resizes else []
        for row in plan["assignments"]:
            if row["node"] in self.after.nodes:
                pod = self.dump.plain_pod(row["pod"], row["workload"], advice[row["workload"]])
                self.after.bind(pod, row["node"])
            else:
                self.expect(not row["node"], "pod on a node that is not in the plan", row["pod"])

    def expect(self, condition, kind, detail):
        if not condition:
            self.faults[kind].append(detail)

    def moved(self, pod):
        return pod.spec.get("nodeName") != self.after.home[pod]

    def check_census(self):
        dump, after = self.dump, self.after
        named = Counter(row["pod"] for row in self.plan["assignments"])
        for name, count in named.items():
            self.expect(count == 1, "pod listed twice", name)
            dead = name in dump.kinds["Pod"] and name not in dump.live
            self.expect(not dead, "finished or terminating pod planned", name)
        for name, workload in dump.workload_of.items():
            node = dump.node_of(name)
            gone = node and (node["metadata"]["name"] not in after.nodes or is_doomed(node))
            self.expect(name in named or (gone and "/DaemonSet/" in workload), "pod dropped", name)
        for name, node in after.nodes.items():
            running = Counter(pod.workload for pod in after.on[name] if pod.daemon)
            right = is_doomed(node) or running == Counter(dump.daemons_for(node))
            self.expect(right, "DaemonSet pod missing or doubled", name)
        given_up = [
            n for name, n in dump.nodes.items() if name not in after.nodes and takes_pods(n)
        ]
        for row in self.plan["unplaced"]:
            if node := dump.node_of(row["pod"]):
                # One whose node is lost anyway may have nowhere to go, if no room was given up.
                pod = dump.plain_pod(row["pod"], row["workload"])
                tied, room = dump.ties(pod.name), PlainCluster(given_up).nodes_with_room(pod)
                excused = is_doomed(node) and (tied or not room)
                self.expect(excused, "pod that runs today has no node", row)

    def check_nodes(self):
        for name, node in self.after.nodes.items():
            pods = self.after.on[name]
            for resource, left in self.after.free[name].items():
                self.expect(left >= -1e-6, "node overfull", f"{name} {resource} {left}")
            ports = [port for pod in pods for port in pod.host_ports]
            self.expect(len(ports) == len(set(ports)), "host port clash", name)
            for pod in (each for each in pods if not each.daemon):
                where = f"{pod.name} on {name}"
                self.expect(pod.reaches_volumes(node), "pod away from its volume", where)
                if self.moved(pod):
                    self.expect(takes_pods(node), "pod lands on a node that takes none", where)
                    self.expect(admits(node, pod.spec), "selector or taint broken", where)
                    self.expect(pod.runs_on(node), "pod changes its OS or architecture", where)
                else:
                    self.expect(
                        not is_doomed(node), "pod left on a node that is down or deleting", where
                    )
            volumes = sum(len(pod.volume_terms) for pod in pods)
            self.expect(volumes <= ATTACH_LIMIT, "too many volumes on a node", name)

    def check_evictions(self):
        dump, homes = self.dump, {pod.name: home for pod, home in self.after.home.items()}
        singled_out = {step.get("evict") for step in self.steps["resize"]}
        singled_out |= {step["pod"] for step in self.steps["evict"]}
        for name, workload in dump.workload_of.items():
            if "/DaemonSet/" in workload or not (node := dump.node_of(name)):
                continue
            was = node["metadata"]["name"]
            evicted = was in self.drained or was not in self.after.nodes or name in singled_out
            reasons = [*dump.ties(name), *dump.blockers(name)] if evicted else []
            if is_doomed(node) and was not in self.drained:
                # Its pods are lost whatever the plan does. The disk of one that is down is not.
                deleting = "deletionTimestamp" in node["metadata"]
                reasons = [each for each in reasons if "hostPath" in each and not deleting]
            for reason in reasons:
                self.expect(False, f"evicts a pod {reason}", f"{name} on {was}")
            for reason in dump.ties(name) if workload in self.resizes else ():
                self.expect(False, f"a rollout replaces a pod {reason}", name)
            if homes.get(name, was) != was:
                cause = evicted or workload in self.resizes or is_doomed(node)
                self.expect(cause, "pod moves, but no step moves it", name)

    def check_rules_between_pods(self):
        after, short = self.after, {row["workload"] for row in self.plan["unplaced"]}
        for pod, home in after.home.items():
            for side, wanted in (("podAntiAffinity", False), ("podAffinity", True)):
                for term in pod.terms(side):
                    found = after.domains_of_matches(pod, term)[after.domain(home, term)] > 0
                    lost = wanted and not self.moved(pod) and not self._had_partner(pod, term)
                    self.expect(found == wanted or lost, f"{side} broken", pod.name)
            # Pods that have no node leave a gap, for which those that stay put are not to blame.
            for rule in pod.hard_spreads() if self.moved(pod) or pod.workload not in short else ():
                counts = after.spread_counts(pod, rule)
                counts[after.domain(home, rule)] += 1
                skew = counts[after.domain(home, rule)] - min(counts.values())
                self.expect(skew <= rule["maxSkew"], "spread broken", f"{pod.name} {counts}")

    def _had_partner(self, pod, term):
        """Today, on a node that will last. One that goes with a failed node is no plan's doing."""
        dump, topology = self.dump, term["topologyKey"]
        here = labels(dump.node_of(pod.name)).get(topology)
        partners = (
            name for name, p in dump.live.items() if selects(term["labelSelector"], labels(p))
        )
        nodes = filter(None, map(dump.node_of, partners))
        return any(labels(node).get(topology) == here and not is_doomed(node) for node in nodes)

    def check_zones(self):
        """Pods that exist only at an autoscaler's peak are no help when a zone fails."""
        at_peak = {row["pod"] for row in self.plan["assignments"] if row["at_peak_only"]}
        zones = defaultdict(set)
        for pod, home in self.after.home.items():
            if pod.name not in at_peak and not is_doomed(self.after.nodes[home]):
                zones[pod.workload].add(labels(self.after.nodes[home]).get(ZONE))
        for workload, names in self.dump.replicas.items():
            nodes = filter(None, map(self.dump.node_of, names))
            today = {labels(node).get(ZONE) for node in nodes if not is_doomed(node)}
            if len(today) > 1 and "/DaemonSet/" not in workload:
                self.expect(len(zones[workload]) > 1, "workload no longer spans zones", workload)

    def check_new_nodes(self):
        machines = [node for node in self.dump.nodes.values() if not is_virtual(node)]
        pools = {_pool_traits(node) for node in machines}
        listed, named = {row["node"]: row for row in self.plan["nodes"]}, defaultdict(set)
        for step in self.steps["add-node"]:
            name, node = step["node"], self.added[step["node"]]
            kind, row = self.catalog[step["node_type"]], listed.get(name, {})
            self.expect(step["pool"], "new node has no pool", name)
            same = all(row.get(each) == step[each] for each in ("pool", "node_type", "zone"))
            self.expect(same, "new node differs from its step", name)
            self.expect(_pool_traits(node) in pools, "new node is of none of today's pools", name)
            named[step["pool"]].add(_pool_traits(node))
            own = _type_labels(kind) | {HOST: name, ZONE: step["zone"]}
            for label, value in own.items():
                needed = label in (HOST, ZONE, TYPE, ARCH)
                right = labels(node).get(label, None if needed else value) == value
                self.expect(right, "new node has a label that is not its own", f"{name} {label}")
            offered = {
                "cpu": kind["allocatable_cpu"],
                "memory": kind["allocatable_memory"],
                "pods": kind["max_pods"],
                "nvidia.com/gpu": kind["gpus"],
            }
            twins = (
                n["status"]["allocatable"] for n in machines if labels(n)[TYPE] == kind["name"]
            )
            real = next(twins, offered)
            for resource, amount in node["status"]["allocatable"].items():
                most = quantity(real.get(resource, offered.get(resource, amount)))
                fits = quantity(amount) <= most + 1e-6
                self.expect(fits, "new node offers more than its type", f"{name} {resource}")
        for pool, traits in named.items():
            self.expect(len(traits) == 1, "one name for several pools", pool)

    def check_money(self):
        plan, before, after = self.plan, self.plan["before"], self.plan["after"]
        for side, rows in ((before, plan["nodes_before"]), (after, plan["nodes"])):
            self.expect(side["nodes"] == len(rows), "node count", side)
            total = sum(row["hourly_cost"] for row in rows)
            self.expect(abs(side["hourly_cost"] - total) < 1e-3, "cost is not its nodes' sum", side)
            for row in rows:
                if kind := self.catalog.get(row["node_type"]):
                    error = abs(row["hourly_cost"] - float(kind["usd_per_hour"]))
                    self.expect(error < 1e-6, "price", row)
                elif is_virtual(self.dump.nodes[row["node"]]):
                    # Their pods here are small enough to cost cents.
                    self.expect(row["hourly_cost"] < 0.1, "virtual node priced as a machine", row)
        error = abs(sum(plan["savings"].values()) - before["hourly_cost"] + after["hourly_cost"])
        self.expect(error < 1e-3, "savings do not add up", plan["savings"])
        bounded = after["lower_bound_cost"] <= after["hourly_cost"] + 1e-6
        self.expect(bounded, "lower bound above cost", after)
        self.expect(after["unplaced"] == len(plan["unplaced"]), "unplaced count", after)
        cpu, stated = sum(pod.needs["cpu"] for pod in self.after.home), after["cpu_request_cores"]
        # A pod that is not resized also gets room for its use, here under 1.25 of its request.
        kept = sum(p.needs["cpu"] for p in self.after.home if p.workload not in self.resizes)
        self.expect(-0.01 < stated - cpu < 0.01 + kept / 4, "CPU total", (cpu, stated))

    def check_spare_room(self):
        """After each loss that is not listed as exposed, some packing has room for every pod."""
        exposed = {row["name"] for row in self.plan["exposures"]}
        after = self.after
        for name, node in list(after.nodes.items()) if self.plan["survive"] == "node" else ():
            if name in exposed or is_virtual(node) or is_doomed(node):
                continue
            pods = list(after.on[name])
            after.remove_node(name)
            homeless = [pod for pod in pods if not pod.daemon]
            homeless.sort(key=lambda pod: (len(after.nodes_with_room(pod)), -pod.needs["cpu"]))
            covered = _may_fit(after, homeless, iter(range(_SEARCH_LIMIT)))
            self.expect(covered, "loss of a node is not covered, and not listed", name)
            after.add_node(node)
            for pod in pods:
                after.bind(pod, name)

    def check_steps(self):
        nodes, closed, empty = set(self.dump.nodes), set(), set()
        for step in self.plan["steps"]:
            action, name = step["action"], step.get("node")
            self.expect(step["description"], "step has no description", step)
            if action == "add-node":
                self.expect(name not in nodes, "steps out of order", step)
                nodes.add(name)
            elif action == "cordon":
                self.expect(nodes.issuperset(step["nodes"]), "steps out of order", step)
                closed.update(step["nodes"])
            elif action == "uncordon":
                self.expect(closed.issuperset(step["nodes"]), "steps out of order", step)
                closed.difference_update(step["nodes"])
            elif action == "drain":
                shut = name in nodes and (name in closed or not takes_pods(self.dump.nodes[name]))
                self.expect(shut, "steps out of order", step)
                empty.add(name)
            elif action == "remove-node":
                ready = name in nodes and (name in empty or is_doomed(self.dump.nodes[name]))
                self.expect(ready, "steps out of order", step)
                nodes.discard(name)
        planned = {row["node"] for row in self.plan["nodes"]}
        self.expect(nodes == planned, "steps do not end at the plan's nodes", nodes ^ planned)
        self.expect(not closed & nodes, "a node stays cordoned", closed & nodes)
        alone = {row["workload"] for row in self.plan["left_alone"]} & self.resizes
        self.expect(not alone, "a workload that is left alone is resized", alone)
        if "steps out of order" not in self.faults:
            stuck = step_without_room(self.dump, self.plan)
            self.expect(not stuck, "a step has no room", stuck)


def _pool_traits(node):
    taints = node["spec"].get("taints", ())
    lasting = sorted(
        (each["key"], each.get("value"), each["effect"])
        for each in taints
        if not each["key"].startswith("node.kubernetes.io/")
    )
    return labels(node).get("pool"), labels(node).get(OS), labels(node).get(ARCH), *lasting


def _type_labels(kind):
    family, _, size = kind["name"].partition(".")
    return {
        TYPE: kind["name"],
        ARCH: kind["arch"],
        "beta.kubernetes.io/instance-type": kind["name"],
        "karpenter.k8s.aws/instance-family": family,
        "karpenter.k8s.aws/instance-size": size,
        "karpenter.k8s.aws/instance-cpu": str(kind["vcpu"]),
    }


def _may_fit(cluster, pods, tries):
    """False only where a full search finds no packing."""
    if not pods or next(tries, None) is None:
        return True
    for name in sorted(cluster.nodes_with_room(pods[0]), key=lambda n: -cluster.free[n]["cpu"]):
        cluster.bind(pods[0], name)
        found = _may_fit(cluster, pods[1:], tries)
        cluster.unbind(pods[0])
        if found:
            return True
    return False


def faults_of(items, plan, catalog_rows=()):
    """Examples of each kind of fault. `catalog_rows` are those that the plan was given."""
    checker = Checker(items, plan, {row["name"]: row for row in catalog_rows})
    for name in dir(checker):
        if name.startswith("check_"):
            getattr(checker, name)()
    return dict(checker.faults)


def catalog_faults(with_catalog, without):
    """A catalogue may cost more only to place more pods, or to cover every loss and update.

    Both plans are valued at its prices.
    """
    prices = {row["node"]: row["hourly_cost"] for row in with_catalog["nodes_before"]}
    kept = sum(prices[row["node"]] for row in without["nodes"])
    cost = with_catalog["after"]["hourly_cost"]
    places_more = len(with_catalog["unplaced"]) < len(without["unplaced"])
    covers_all = without["exposures"] and not with_catalog["exposures"]
    if cost <= kept + 1e-3 or places_more or covers_all:
        return {}
    exposures = " against ".join(str(len(each["exposures"])) for each in (with_catalog, without))
    detail = f"${cost:.2f} an hour against ${kept:.2f}, and {exposures} exposures"
    return {"dearer with a catalogue than without": [detail]}


def fault_lines(faults):
    return [f"{kind} x{len(found)}: {str(found[:3])[:400]}" for kind, found in faults.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("cluster", "plan", "--catalog"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    rows = csv.DictReader(args.catalog.read_text().splitlines()) if args.catalog else ()
    items, plan = json.loads(args.cluster.read_text())["items"], json.loads(args.plan.read_text())
    faults = faults_of(items, plan, rows)
    print("\n".join(fault_lines(faults)) or "no faults")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
