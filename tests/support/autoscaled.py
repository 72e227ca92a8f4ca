"""Small autoscaled clusters, as their users' files."""

import json

import tonnage
from tonnage.api.inputs import open_cluster
from tonnage.autoscaling.prices import PriceList
from tonnage.autoscaling.replay import starting_state
from tonnage.autoscaling.settings import find_pools
from tonnage.model.prices import UnitRates
from tonnage.sources.catalog import read_catalog

#: A Monday, at midnight in UTC.
START = 1_740_960_000
ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
TYPE, CAPACITY = "node.kubernetes.io/instance-type", "karpenter.sh/capacity-type"
POOL, GROUP = "karpenter.sh/nodepool", "eks.amazonaws.com/nodegroup"
#: CPUs, MiB, allocatable millicores and MiB, pods, and the on-demand and spot prices.
TYPES = {
    "small": (2, 2048, 1900, 2038, 5, 0.25, ""),
    "default": (4, 4096, 3900, 4086, 5, 0.5, ""),
}


def item(api, kind, name, namespace="default", **rest):
    metadata = {"name": name, "namespace": namespace, **rest.pop("metadata", {})}
    return {"apiVersion": api, "kind": kind, "metadata": metadata, **rest}


def one_of(key, *values, **more):
    return {"key": key, "operator": "In", "values": list(values), **more}


def node_pool(name="default", *requirements, capacity=("on-demand",), taints=(), **spec):
    claim = {"requirements": [one_of(CAPACITY, *capacity), *requirements], "taints": list(taints)}
    claim["expireAfter"] = spec.pop("expire_after", "720h")
    return item("karpenter.sh/v1", "NodePool", name, "", spec={"template": {"spec": claim}, **spec})


def node(name, type_name="default", labels=None, types=TYPES, annotations=None):
    _, _, millicores, mebibytes, pods, *_ = types[type_name]
    labels = {POOL: "default", CAPACITY: "on-demand"} if labels is None else labels
    labels = {HOST: name, TYPE: type_name, ZONE: "a", **labels}
    allocatable = {"cpu": f"{millicores}m", "memory": f"{mebibytes}Mi", "pods": pods}
    metadata = {"labels": labels, "annotations": annotations or {}}
    return item("v1", "Node", name, "", metadata=metadata, status={"allocatable": allocatable})


def pod_spec(cpu="0", memory="0", ports=(), **rules):
    resources = {"requests": {"cpu": cpu, "memory": memory}}
    return {"containers": [{"name": "main", "resources": resources, "ports": list(ports)}], **rules}


def workload(name, replicas=1, kind="Deployment", annotations=None, **spec):
    metadata = {"labels": {"app": name}, "annotations": annotations or {}}
    template = {"metadata": metadata, "spec": pod_spec(**spec)}
    body = {"replicas": replicas, "selector": selecting(name), "template": template}
    if kind == "CronJob":
        return item("batch/v1", kind, name, spec={"jobTemplate": {"spec": body}})
    return item("apps/v1", kind, name, spec=body)


def running(app, *nodes, kind="ReplicaSet", annotations=None, **spec):
    """A pod of the app on each of the nodes."""
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": app, "controller": True}
    metadata = {
        "labels": {"app": app},
        "ownerReferences": [owner],
        "annotations": annotations or {},
    }
    return [
        item("v1", "Pod", f"{app}-{n}", metadata=metadata, spec=pod_spec(nodeName=name, **spec))
        | {"status": {"phase": "Running"}}
        for n, name in enumerate(nodes)
    ]


def selecting(app):
    return {"matchLabels": {"app": app}}


def apart(app):
    term = {"topologyKey": HOST, "labelSelector": selecting(app)}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def budget(app, **spec):
    return item("policy/v1", "PodDisruptionBudget", app, spec={"selector": selecting(app), **spec})


def hpa(app, least, most, percent=50, **spec):
    target = {"type": "Utilization", "averageUtilization": percent}
    body = {
        "scaleTargetRef": {"kind": "Deployment", "name": app},
        "minReplicas": least,
        "maxReplicas": most,
        "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
    }
    return item("autoscaling/v2", "HorizontalPodAutoscaler", app, spec=body | spec)


def status(**bounds):
    groups = [
        {"name": f"eks-{name}-0a1b", "health": {"minSize": least, "maxSize": most}}
        for name, (least, most) in bounds.items()
    ]
    data = {"status": json.dumps({"nodeGroups": groups})}
    return item("v1", "ConfigMap", "cluster-autoscaler-status", "kube-system", data=data)


def write_inputs(folder, items, types=TYPES):
    cluster, catalog = folder / "cluster.json", folder / "catalog.csv"
    cluster.write_text(json.dumps({"kind": "List", "items": items}, indent=1))
    header = "name,vcpu,memory_mib,allocatable_cpu,allocatable_memory,max_pods,usd_per_hour"
    rows = ["{},{},{},{}m,{}Mi,{},{},{}".format(name, *row) for name, row in types.items()]
    catalog.write_text("\n".join([f"{header},spot_usd_per_hour", *rows]))
    return cluster, catalog


def write_usage(folder, counts, cores=0.5):
    """`counts` has each workload's replicas in every step. None is a step with no row."""
    rows = [
        f"{START + 300 * step},{name},{cores},{2**26},{count}"
        for name, steps in counts.items()
        for step, count in enumerate(steps)
        if count is not None
    ]
    path = folder / "usage.csv"
    path.write_text("\n".join(["timestamp,workload,cpu_cores,memory_bytes,replicas", *rows]))
    return path


def replayed(folder, items, counts, types=TYPES, cores=0.5, **options):
    cluster, catalog = write_inputs(folder, items, types)
    usage = write_usage(folder, counts, cores)
    return tonnage.replay(cluster, usage=usage, catalog=catalog, **options)


def read_pools(folder, items, types=TYPES):
    path, catalog = write_inputs(folder, items, types)
    cluster = open_cluster(path)
    return cluster, find_pools(cluster, PriceList(read_catalog(catalog, []), UnitRates()))


def started(controller, cluster, pools):
    """A state before its first step, and the autoscaler for it."""
    state, _ = starting_state(cluster, pools, {}, START)
    return state, controller(state, pools, START)


def series(result, field):
    return [getattr(step, field) for step in result.timeline]
