"""Writes a valid but untidy Kubernetes dump, its usage and a catalogue.

    python -m tests.support.messy_cluster OUT --nodes 100 --seed 1 [--without fargate,notready]

OUT gets cluster.json, usage.parquet and catalog.csv. Nearly every workload has a size of its own.
Today's placement obeys capacity, selectors, taints, host ports, anti-affinity and spread.
"""

import argparse
import json
import random
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import polars as pl

from tests.support.hazards import HAZARDS, add_hazards

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
ZONES = ["eu-1a", "eu-1b", "eu-1c"]
MI = 2**20
FEATURES = (
    *("spread", "anti", "affinity", "ports", "pdb", "hpa", "volumes", "leftovers", "init"),
    *("cordoned", "notready", "fargate", "memory", "batch", "windows", "arm", "gpu"),
    *HAZARDS,
)
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
DRIVER, ATTACH_LIMIT = "disk.example.com", 25
ONE_DISK = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Gi"}}}
# name: vCPU, GiB, architecture, GPUs, price
TYPES = {
    f"{family}.{cpu}": (cpu, cpu * ratio, arch, 0, round(cpu * price, 4))
    for family, ratio, arch, price in [
        ("c", 2, "amd64", 0.0425),
        ("m", 4, "amd64", 0.048),
        ("r", 8, "amd64", 0.063),
        ("cg", 2, "arm64", 0.034),
        ("mg", 4, "arm64", 0.0385),
    ]
    for cpu in (4, 8, 16, 32)
} | {"g.8": (8, 32, "amd64", 1, 0.98), "g.32": (32, 128, "amd64", 4, 4.6)}
# name: share of nodes, types, taint, OS
POOLS = {
    "general": (0.55, ["m.8", "m.16", "c.16"], None, "linux"),
    "memory": (0.12, ["r.8", "r.16"], "dedicated", "linux"),
    "batch": (0.12, ["c.8", "c.16"], "spot", "linux"),
    "arm": (0.09, ["mg.8", "mg.16"], "arch", "linux"),
    "windows": (0.06, ["m.8"], "os", "windows"),
    "gpu": (0.06, ["g.8", "g.32"], "nvidia.com/gpu", "linux"),
}


def allocatable(kind):
    cpu, gib, _, gpus, _ = TYPES[kind]
    return [cpu * 1000 - 90, int(gib * 1024 * 0.93) - 900, 58 if cpu < 16 else 110, gpus]


def container(name, cpu, memory, gpus=0, guaranteed=False):
    requests = {"cpu": f"{cpu}m", "memory": f"{memory}Mi"}
    limits = dict(requests) if guaranteed else {"memory": f"{memory}Mi"}
    if gpus:
        requests["nvidia.com/gpu"] = limits["nvidia.com/gpu"] = str(gpus)
    return {
        "name": name,
        "image": f"example/{name}:1",
        "resources": {"requests": requests, "limits": limits},
    }


def owner(kind, name):
    version = "batch/v1" if kind == "Job" else "apps/v1"
    return [
        {"apiVersion": version, "kind": kind, "name": name, "uid": f"u-{name}", "controller": True}
    ]


class Builder:
    def __init__(self, seed, features):
        self.random, self.on = random.Random(seed), features
        self.items, self.nodes, self.series = [], [], []
        self.free, self.ports, self.pools = {}, defaultdict(set), defaultdict(list)

    def chance(self, feature, share):
        return self.random.random() < share and feature in self.on

    def add(self, version, kind, name, namespace=None, meta=(), **rest):
        metadata = {"name": name, "uid": f"u-{name}", "resourceVersion": "1", **dict(meta)}
        if namespace:
            metadata["namespace"] = namespace
        self.items.append({"apiVersion": version, "kind": kind, "metadata": metadata, **rest})
        return self.items[-1]

    def pod(self, name, namespace, labels, spec, node, owners, phase="Running", **meta):
        spec = {**spec, "nodeName": node} if node else spec
        meta = {"labels": labels, **({"ownerReferences": owners} if owners else {}), **meta}
        return self.add(
            "v1",
            "Pod",
            name,
            namespace,
            meta,
            spec=spec,
            status={"phase": phase if node else "Pending"},
        )

    def make_nodes(self, count):
        for pool, (share, kinds, taint, system) in POOLS.items():
            if pool in FEATURES and pool not in self.on:
                continue
            for number in range(max(3, round(count * share))):
                name, kind = f"{pool}-{number:04}", self.random.choice(kinds)
                cpu, memory, pods, gpus = self.free[name] = allocatable(kind)
                labels = {
                    HOST: name,
                    ZONE: ZONES[number % 3],
                    "pool": pool,
                    "kubernetes.io/os": system,
                    "kubernetes.io/arch": TYPES[kind][2],
                    "node.kubernetes.io/instance-type": kind,
                }
                room = {"cpu": f"{cpu}m", "memory": f"{memory}Mi", "pods": str(pods)}
                if gpus:
                    room["nvidia.com/gpu"] = str(gpus)
                taints = [{"key": taint, "value": pool, "effect": "NoSchedule"}] if taint else []
                node = self.add(
                    "v1",
                    "Node",
                    name,
                    None,
                    {"labels": labels},
                    spec={"taints": taints},
                    status={
                        "allocatable": room,
                        "conditions": [{"type": "Ready", "status": "True"}],
                    },
                )
                driver = {"name": DRIVER, "nodeID": name, "allocatable": {"count": ATTACH_LIMIT}}
                self.add("storage.k8s.io/v1", "CSINode", name, spec={"drivers": [driver]})
                self.nodes.append(node)
                self.pools[pool].append((name, labels[ZONE]))

    def make_daemons(self):
        for name, cpu, memory, selector in [
            ("proxy", 100, 128, {"kubernetes.io/os": "linux"}),
            ("logs", 210, 400, {"kubernetes.io/os": "linux"}),
            ("win-agent", 300, 500, {"kubernetes.io/os": "windows"}),
            ("device-plugin", 50, 120, {"pool": "gpu"}),
        ]:
            spec = {
                "containers": [container(name, cpu, memory)],
                "nodeSelector": selector,
                "tolerations": [{"operator": "Exists"}],
            }
            self.add(
                "apps/v1",
                "DaemonSet",
                name,
                "kube-system",
                spec={
                    "selector": {"matchLabels": {"app": name}},
                    "template": {"metadata": {"labels": {"app": name}}, "spec": spec},
                },
            )
            for node in self.nodes:
                if selector.items() <= node["metadata"]["labels"].items():
                    host = node["metadata"]["name"]
                    self.take(host, [cpu, memory, 1, 0])
                    self.pod(
                        f"{name}-{host}",
                        "kube-system",
                        {"app": name},
                        spec,
                        host,
                        owner("DaemonSet", name),
                    )

    def take(self, node, need):
        self.free[node] = [a - b for a, b in zip(self.free[node], need, strict=True)]

    def has_room(self, node, need):
        return all(a >= b for a, b in zip(self.free[node], need, strict=True))

    def make_workload(self, number, pool, friend):
        pick, name, namespace = self.random, f"w{number:05}", f"team-{number % 12}"
        cpu = min(3500, int(pick.lognormvariate(5.9, 0.9)) + 20)
        memory = min(12000, int(pick.lognormvariate(7.9 if pool == "memory" else 6.7, 0.8)) + 128)
        gpus = int(pool == "gpu")
        labels, selector = {"app": name}, {"matchLabels": {"app": name}}
        sizes = {"app": (cpu, memory)}
        spec = {"containers": [container("app", cpu, memory, gpus, pick.random() < 0.1)]}
        if pick.random() < 0.3:
            sizes["side"] = (pick.randint(20, 200), pick.randint(110, 300))
            spec["containers"].append(container("side", *sizes["side"]))
        need = [
            sum(size[0] for size in sizes.values()),
            sum(size[1] for size in sizes.values()),
            1,
            gpus,
        ]
        if self.chance("init", 0.1):
            spec["initContainers"] = [container("migrate", 700, 900)]
            need[:2] = max(need[0], 700), max(need[1], 900)
        if POOLS[pool][2]:
            spec["nodeSelector"] = {"pool": pool}
            spec["tolerations"] = [{"key": POOLS[pool][2], "operator": "Exists"}]
        replicas = min(40, int(pick.paretovariate(1.1) * 2) - (pick.random() < 0.3))
        spread, anti, port = (
            self.chance("spread", 0.3),
            self.chance("anti", 0.2),
            self.chance("ports", 0.02),
        )
        near = (
            friend if pool == "general" and not spread and self.chance("affinity", 0.04) else None
        )
        if spread:
            spec["topologySpreadConstraints"] = [
                {
                    "maxSkew": 1,
                    "topologyKey": ZONE,
                    "whenUnsatisfiable": "DoNotSchedule",
                    "labelSelector": selector,
                }
            ]
        if anti:
            spec["affinity"] = {
                "podAntiAffinity": {REQUIRED: [{"topologyKey": HOST, "labelSelector": selector}]}
            }
        if near:
            spec.setdefault("affinity", {})["podAffinity"] = {
                REQUIRED: [
                    {
                        "topologyKey": ZONE,
                        "labelSelector": {"matchLabels": {"app": near[0]}},
                        "namespaces": [near[1]],
                    }
                ]
            }
        if port:
            spec["containers"][0]["ports"] = [{"containerPort": 9000, "hostPort": 9000}]
        if anti or port:
            replicas = min(replicas, max(1, len(self.pools[pool]) // 4))
        homes, in_zone = [], Counter(dict.fromkeys(ZONES, 0))
        for _ in range(replicas):
            for node, zone in pick.sample(self.pools[pool], min(30, len(self.pools[pool]))):
                if (
                    self.has_room(node, need)
                    and not (spread and in_zone[zone] > min(in_zone.values()))
                    and not (anti and (node, zone) in homes)
                    and not (port and self.ports[node])
                    and not (near and zone not in near[2])
                ):
                    self.take(node, need)
                    self.ports[node] |= {9000} if port else set()
                    in_zone[zone] += 1
                    homes.append((node, zone))
                    break
        if not homes:
            return None
        stateful = self.chance("volumes", 0.06)
        kind = "StatefulSet" if stateful else "Deployment"
        body = {
            "replicas": len(homes),
            "selector": selector,
            "template": {"metadata": {"labels": labels}, "spec": spec},
        }
        if stateful:
            body["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": ONE_DISK}]
        self.add("apps/v1", kind, name, namespace, spec=body)
        owners = owner(kind, name) if stateful else owner("ReplicaSet", f"{name}-5d9f8b6c7")
        if not stateful:
            self.add(
                "apps/v1",
                "ReplicaSet",
                owners[0]["name"],
                namespace,
                {"labels": labels, "ownerReferences": owner(kind, name)},
                spec=body,
            )
        names = [f"{owners[0]['name']}-{index}" for index in range(len(homes))]
        for pod, (node, zone) in zip(names, homes, strict=True):
            own = spec
            if stateful:
                own = {
                    **spec,
                    "volumes": [
                        {"name": "data", "persistentVolumeClaim": {"claimName": f"data-{pod}"}}
                    ],
                }
                self.make_volume(pod, namespace, zone)
            self.pod(pod, namespace, labels, own, node, owners)
        if self.chance("pdb", 0.2):
            allowed = int(pick.random() > 0.03)
            self.add(
                "policy/v1",
                "PodDisruptionBudget",
                name,
                namespace,
                spec={"selector": selector, "maxUnavailable": allowed},
                status={"disruptionsAllowed": allowed},
            )
        if not (stateful or anti or port or gpus) and self.chance("hpa", 0.15):
            self.add(
                "autoscaling/v2",
                "HorizontalPodAutoscaler",
                name,
                namespace,
                spec={
                    "scaleTargetRef": {"apiVersion": "apps/v1", "kind": kind, "name": name},
                    "minReplicas": max(1, len(homes) // 2),
                    "maxReplicas": len(homes) * 2,
                    "metrics": [
                        {
                            "type": "Resource",
                            "resource": {
                                "name": "cpu",
                                "target": {"type": "Utilization", "averageUtilization": 70},
                            },
                        }
                    ],
                },
            )
        if not stateful and self.chance("leftovers", 0.05):
            self.pod(f"{names[0]}-evicted", namespace, labels, spec, homes[0][0], owners, "Failed")
        plain, first = not (stateful or anti or port or spread), homes[0][0]
        if plain and self.chance("leftovers", 0.03) and self.has_room(first, need):
            self.take(first, need)
            deleted = {"deletionTimestamp": "2025-03-15T00:00:00Z"}
            self.pod(f"{names[0]}-old", namespace, labels, spec, first, owners, **deleted)
        if pick.random() < 0.92:
            for part, size in sizes.items():
                shares = pick.uniform(0.05, 0.75), pick.uniform(0.2, 0.85)
                self.series += [
                    (
                        namespace,
                        name,
                        pod,
                        part,
                        size[0] / 1000 * shares[0],
                        size[1] * MI * shares[1],
                    )
                    for pod in names
                ]
        return name, namespace, {zone for _, zone in homes}

    def make_volume(self, pod, namespace, zone):
        claim = {**ONE_DISK, "volumeName": f"pv-{pod}"}
        bound = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
        kind = "PersistentVolumeClaim"
        self.add("v1", kind, f"data-{pod}", namespace, bound, spec=claim, status={"phase": "Bound"})
        term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
        volume = {
            "accessModes": ONE_DISK["accessModes"],
            "capacity": ONE_DISK["resources"]["requests"],
            "csi": {"driver": DRIVER, "volumeHandle": pod},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        }
        self.add("v1", "PersistentVolume", f"pv-{pod}", spec=volume)

    def make_workloads(self):
        number, friend = 0, None
        for pool, members in self.pools.items():
            column = 3 if pool == "gpu" else 0
            total, misses = sum(self.free[node][column] for node, _ in members), 0
            while (
                misses < 20 and sum(self.free[node][column] for node, _ in members) > 0.33 * total
            ):
                number += 1
                made = self.make_workload(number, pool, friend)
                friend, misses = made or friend, 0 if made else misses + 1

    def make_oddities(self):
        general = [node for node in self.nodes if node["metadata"]["labels"]["pool"] == "general"]
        few = max(1, len(self.nodes) // 50)
        chosen = self.random.sample(general, min(len(general), 2 * few))
        for node in chosen[:few] if "cordoned" in self.on else ():
            node["spec"] = {
                "unschedulable": True,
                "taints": [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}],
            }
        for node in chosen[few:] if "notready" in self.on else ():
            node["spec"]["taints"] += [
                {"key": "node.kubernetes.io/unreachable", "effect": e}
                for e in ("NoSchedule", "NoExecute")
            ]
            node["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
        for number in range(5 * few) if "leftovers" in self.on else ():
            name, spec = (
                f"report-{number}",
                {"containers": [container("job", 4000, 8000)], "restartPolicy": "Never"},
            )
            self.add(
                "batch/v1",
                "Job",
                name,
                "team-0",
                spec={"template": {"spec": spec}},
                status={"succeeded": 1, "conditions": [{"type": "Complete", "status": "True"}]},
            )
            self.pod(
                f"{name}-x",
                "team-0",
                {},
                spec,
                self.random.choice(general)["metadata"]["name"],
                owner("Job", name),
                "Succeeded",
            )
        for number in range(few) if "fargate" in self.on else ():
            host, name = f"fargate-ip-10-0-0-{number}", f"serverless-{number}"
            labels = {
                HOST: host,
                ZONE: ZONES[number % 3],
                "eks.amazonaws.com/compute-type": "fargate",
                "kubernetes.io/os": "linux",
                "kubernetes.io/arch": "amd64",
            }
            self.add(
                "v1",
                "Node",
                host,
                None,
                {"labels": labels},
                spec={
                    "taints": [
                        {
                            "key": "eks.amazonaws.com/compute-type",
                            "value": "fargate",
                            "effect": "NoSchedule",
                        }
                    ]
                },
                status={"allocatable": {"cpu": "2", "memory": "3800Mi", "pods": "1"}},
            )
            spec = {"containers": [container("app", 250, 512)]}
            self.add(
                "apps/v1",
                "StatefulSet",
                name,
                "serverless",
                spec={
                    "replicas": 1,
                    "selector": {"matchLabels": {"app": name}},
                    "template": {"metadata": {"labels": {"app": name}}, "spec": spec},
                },
            )
            self.pod(
                f"{name}-0",
                "serverless",
                {"app": name, "eks.amazonaws.com/fargate-profile": "default"},
                {**spec, "schedulerName": "fargate-scheduler"},
                host,
                owner("StatefulSet", name),
            )


def usage(series, seed, days, step):
    noise = np.random.default_rng(seed)
    seconds = np.arange(0, days * 86400, step)
    names = pl.DataFrame(
        series, orient="row", schema=["namespace", "workload", "pod", "container", "cpu", "memory"]
    )
    shape = len(series), len(seconds)
    day = 1 + 0.3 * np.sin(seconds / 86400 * 2 * np.pi)
    cpu = names["cpu"].to_numpy()[:, None] * day * noise.lognormal(0, 0.1, shape)
    memory = names["memory"].to_numpy()[:, None] * noise.uniform(0.95, 1.05, shape)
    labels = names.drop("cpu", "memory").cast(pl.Categorical)[
        np.repeat(np.arange(shape[0]), shape[1])
    ]
    return labels.with_columns(
        timestamp=pl.Series(np.tile((seconds + 1_740_960_000) * 1000, shape[0])).cast(
            pl.Datetime("ms")
        ),
        cpu_cores=cpu.ravel().round(3),
        memory_bytes=memory.ravel().astype(np.int64) // 4096 * 4096,
    )


def catalog_rows():
    rows = []
    for kind, (cpu, gib, arch, gpus, price) in TYPES.items():
        millicores, mebibytes, pods, _ = allocatable(kind)
        rows.append(
            {
                "name": kind,
                "vcpu": cpu,
                "memory_mib": gib * 1024,
                "arch": arch,
                "gpus": gpus,
                "gpu_name": "L4" if gpus else None,
                "max_pods": pods,
                "allocatable_cpu": f"{millicores}m",
                "allocatable_memory": f"{mebibytes}Mi",
                "usd_per_hour": price,
            }
        )
    return rows


def write_cluster(folder, nodes, seed, without=(), days=14, step_seconds=3600):
    """Returns the dump's objects."""
    if unknown := set(without) - set(FEATURES):
        raise ValueError(f"no feature {min(unknown)}; there are {', '.join(FEATURES)}")
    builder = Builder(seed, set(FEATURES) - set(without))
    builder.make_nodes(nodes)
    builder.make_daemons()
    builder.make_workloads()
    builder.make_oddities()
    # Through text, so that no two objects share a part.
    items = json.loads(json.dumps(builder.items))
    add_hazards(items, seed, builder.on)
    folder.mkdir(parents=True, exist_ok=True)
    dump = {"apiVersion": "v1", "kind": "List", "items": items}
    (folder / "cluster.json").write_text(json.dumps(dump))
    usage(builder.series, seed, days, step_seconds).write_parquet(folder / "usage.parquet")
    pl.DataFrame(catalog_rows()).write_csv(folder / "catalog.csv")
    return items


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--nodes", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--days", type=int, default=14)
    parser.add_argument("--step", type=int, default=3600, help="seconds between samples")
    parser.add_argument("--without", default="", help="any of " + ",".join(FEATURES))
    args = parser.parse_args()
    without = [name for name in args.without.split(",") if name]
    items = write_cluster(args.out, args.nodes, args.seed, without, args.days, args.step)
    print(dict(Counter(item["kind"] for item in items)))


if __name__ == "__main__":
    main()
