"""Pods that a dump catches halfway: in an in-place resize, or waiting for a nominated node."""

from tests.support.scenarios.parts import HOSTNAME, Dice, Json, manifest

_NAMESPACE = "shop"


def _pod(name: str, requests: Json, **spec: object) -> Json:
    main = {"name": "main", "image": "app:1", "resources": {"requests": requests}}
    pod = manifest("v1", "Pod", name, _NAMESPACE, spec={"containers": [main], **spec})
    pod["metadata"]["labels"] = {"app": name}
    return pod


def resizing_pods(rng: Dice, nodes: list[Json]) -> list[Json]:
    def requests() -> Json:
        return {"cpu": rng.choice(["50m", "0.4", "1"]), "memory": rng.choice(["64Mi", "1Gi"])}

    def status(name: str) -> Json:
        fixed = {"name": name, "image": "app:1", "imageID": "", "ready": True, "restartCount": 0}
        return fixed | {"resources": {"requests": requests()}, "allocatedResources": requests()}

    pods = []
    for index, node in enumerate(rng.sample(nodes, len(nodes) // 2)):
        pod = _pod(f"resizing-{index}", requests(), nodeName=node["metadata"]["name"])
        pod["status"] = {"containerStatuses": [status("main")]}
        if rng.chance(0.5):
            init = {"name": "init", "image": "app:1", "resources": {"requests": requests()}}
            pod["spec"]["initContainers"] = [init | rng.choice([{}, {"restartPolicy": "Always"}])]
            pod["status"]["initContainerStatuses"] = [status("init")]
        if reason := rng.choice(["", "Deferred", "Infeasible"]):
            pending = {"type": "PodResizePending", "status": "True", "reason": reason}
            pod["status"]["conditions"] = [pending]
        pods.append(pod)
    return pods


def nominated_pods(rng: Dice, nodes: list[Json]) -> list[Json]:
    """One that waits for its victim throughout, and one whose node is free already."""
    usable = [
        node
        for node in nodes
        if all(taint["effect"] == "PreferNoSchedule" for taint in node["spec"]["taints"])
    ]
    if len(usable) < 2:
        return []
    awaited, free = rng.sample(usable, 2)
    name, cpu = awaited["metadata"]["name"], int(awaited["status"]["allocatable"]["cpu"][:-1])
    # No other pod outranks the victim, so nothing ends it.
    victim = _pod("victim", {"cpu": f"{cpu // 3}m"}, nodeName=name, priorityClassName="polite")
    victim["metadata"]["deletionTimestamp"] = "2025-01-01T01:00:00Z"
    preempted = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    victim["status"] = {"conditions": [preempted]}
    waiting = _pod(
        "waiting",
        {"cpu": f"{cpu * 3 // 4}m"},
        nodeSelector={HOSTNAME: name},
        priorityClassName="system-cluster-critical",
    )
    waiting["status"] = {"nominatedNodeName": name}
    ready = _pod("ready", {"cpu": "10m"}, priorityClassName="high")
    ready["status"] = {"nominatedNodeName": free["metadata"]["name"]}
    return [victim, waiting, ready]
