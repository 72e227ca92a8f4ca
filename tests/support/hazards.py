"""Adds to a generated dump what a careless plan would break.

These draw on random numbers of their own, so leaving one out changes nothing else in the dump.
"""

import random

HAZARDS = ("ties", "deleting", "virtual", "untainted", "type-labels")

_AUTOSCALER = "cluster-autoscaler.kubernetes.io"
_HOST_PATH = {"volumes": [{"name": "local", "hostPath": {"path": "/data"}}]}
_EMPTY_DIR = {"volumes": [{"name": "local", "emptyDir": {}}]}
#: What is added to a workload's pods: to their spec, and to their metadata. The last three
#: only look like ties.
TIES = {
    "host-path": (_HOST_PATH, {}),
    "empty-dir": (_EMPTY_DIR, {}),
    "do-not-disrupt": ({}, {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}),
    "not-safe": ({}, {"annotations": {f"{_AUTOSCALER}/safe-to-evict": "false"}}),
    "scheduler": ({"schedulerName": "custom-scheduler"}, {}),
    "device-claim": ({"resourceClaims": [{"name": "nic", "resourceClaimName": "nic"}]}, {}),
    "gang": ({}, {"labels": {"scheduling.x-k8s.io/pod-group": "all-or-none"}}),
    "training": ({}, {}),
    "two-budgets": ({}, {}),
    "memory-dir": ({"volumes": [{"name": "local", "emptyDir": {"medium": "Memory"}}]}, {}),
    "safe-host-path": (_HOST_PATH, {"annotations": {f"{_AUTOSCALER}/safe-to-evict": "true"}}),
    "safe-volume": (
        _EMPTY_DIR,
        {"annotations": {f"{_AUTOSCALER}/safe-to-evict-local-volumes": "local"}},
    ),
}
_TIES_PER_CLUSTER = 3


def add_hazards(items, seed, features):
    makers = (_ties, _deleting_node, _virtual_node, _untainted_pools, _type_labels)
    for name, make in zip(HAZARDS, makers, strict=True):
        if name in features:
            make(items, random.Random(f"{name} {seed}"))


def tie(items, app, name):
    """Give the tie called `name` to the Deployment called `app`, and to its pods."""
    own = [each for each in items if _app_of(each) == app]
    spec, metadata = TIES[name]
    for each in own:
        pod = each["spec"].get("template", each)
        pod["spec"] |= spec
        for part, values in metadata.items():
            pod["metadata"][part] = pod["metadata"].get(part, {}) | values
    namespace = own[0]["metadata"]["namespace"]
    if name == "two-budgets":
        budget = {"selector": {"matchLabels": {"app": app}}, "maxUnavailable": 1}
        for suffix in "ab":
            kind = "PodDisruptionBudget"
            items.append(_object("policy/v1", kind, f"{app}-{suffix}", namespace, spec=budget))
    if name == "training":
        job = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": app, "uid": app}
        for each in own:
            each["metadata"]["ownerReferences"] = [job | {"controller": True}]
        items[:] = [
            e
            for e in items
            if e["kind"] == "Pod"
            or e["metadata"]["name"] not in (app, *(each["metadata"]["name"] for each in own))
        ]


def _app_of(item):
    pod = item.get("spec", {}).get("template", item)
    return pod.get("metadata", {}).get("labels", {}).get("app")


def _object(version, kind, name, namespace=None, labels=None, **rest):
    metadata = {"name": name, "uid": f"u-{name}", "resourceVersion": "1"}
    metadata |= {"namespace": namespace} if namespace else {}
    metadata |= {"labels": labels} if labels else {}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **rest}


def _nodes(items, *pools):
    nodes = (each for each in items if each["kind"] == "Node")
    return [each for each in nodes if each["metadata"]["labels"].get("pool") in pools]


def _ties(items, pick):
    # Small workloads, or no node would be left that can go.
    small = [
        each["metadata"]["name"]
        for each in items
        if each["kind"] == "Deployment" and each["spec"]["replicas"] <= 2
    ]
    apps = pick.sample(small, min(len(small), _TIES_PER_CLUSTER))
    for app, name in zip(apps, pick.sample(list(TIES), len(apps)), strict=True):
        tie(items, app, name)


def _deleting_node(items, pick):
    healthy = [each for each in _nodes(items, "general") if not each["spec"]["taints"]]
    if pick.random() < 0.25 and healthy:
        pick.choice(healthy)["metadata"]["deletionTimestamp"] = "2025-03-15T00:00:00Z"


def _virtual_node(items, pick):
    if pick.random() < 0.5:
        return
    host, taint = "virtual-node-aci-linux", {"key": "virtual-kubelet.io/provider"}
    labels = {"type": "virtual-kubelet", "kubernetes.io/hostname": host}
    status = {
        "allocatable": {"cpu": "10k", "memory": "4Ti", "pods": "5k"},
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    taints = {"taints": [taint | {"value": "azure", "effect": "NoSchedule"}]}
    items.append(_object("v1", "Node", host, None, labels, spec=taints, status=status))
    resources = {"requests": {"cpu": "200m", "memory": "300Mi"}}
    spec = {
        "containers": [{"name": "app", "image": "example/app:1", "resources": resources}],
        "tolerations": [taint | {"operator": "Exists"}],
    }
    app = {"app": "burst"}
    template = {"metadata": {"labels": app}, "spec": spec}
    wanted = {"replicas": 1, "selector": {"matchLabels": app}, "template": template}
    items.append(_object("apps/v1", "StatefulSet", "burst", "serverless", spec=wanted))
    running = {"spec": spec | {"nodeName": host}, "status": {"phase": "Running"}}
    pod = _object("v1", "Pod", "burst-0", "serverless", app, **running)
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "burst", "uid": "u-burst"}
    pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    items.append(pod)


def _untainted_pools(items, pick):
    """Then nothing but their images keeps the other pools' pods off Windows and Arm."""
    for node in _nodes(items, "windows", "arm") if pick.random() < 0.3 else ():
        node["spec"]["taints"] = []


def _type_labels(items, pick):
    if pick.random() < 0.5:
        return
    for node in (each for each in items if each["kind"] == "Node"):
        labels = node["metadata"]["labels"]
        if kind := labels.get("node.kubernetes.io/instance-type"):
            family, _, size = kind.partition(".")
            labels |= {
                "karpenter.k8s.aws/instance-family": family,
                "karpenter.k8s.aws/instance-size": size,
                "karpenter.k8s.aws/instance-cpu": size,
                "beta.kubernetes.io/instance-type": kind,
            }
