"""Replays a recording of the real kube-scheduler through the engine, one decision at a time."""

import json

import numpy as np

from tonnage.engine.ledger import NO_NODE
from tonnage.scheduling.queue import decide_failure
from tonnage.scheduling.snapshot import ClusterSnapshot
from tonnage.sources.manifests import read_cluster


def disagreements(recording, folder):
    """Each (pod, what, ours, recorded) that differs. The recorded result is always applied."""
    items = [i for i in recording["scenario"]["items"] if i["kind"] != "KubeSchedulerConfiguration"]
    config = {"kind": "KubeSchedulerConfiguration", **recording["config"]}
    info = {"nodeInfo": {"kubeletVersion": recording["kubernetes"]}}
    items = [i | {"status": i["status"] | info} if i["kind"] == "Node" else i for i in items]
    path = folder / "scenario.json"
    path.write_text(json.dumps({"kind": "List", "items": [config, *items]}))
    cluster = read_cluster([path])
    pods = [pod for pod in cluster.pods if not pod.finished]
    snapshot = ClusterSnapshot(cluster, cluster.nodes, pods, cluster.profiles[0])
    number = {pod.key: index for index, pod in enumerate(pods)}
    found = []
    for step in recording["steps"]:
        if step["outcome"] in ("rejected", "gated"):
            continue
        pod = number[step["pod"]]
        comparisons = _compare(snapshot, pod, step)
        found += [(step["pod"], *each) for each in comparisons if each[1] != each[2]]
        if "node" in step:
            victims = [number[victim] for victim in step.get("victims", [])]
            node = snapshot.node_index.position[step["node"]]
            if victims:
                snapshot.nominations.evict_for(pod, node, victims)
            else:
                snapshot.start(pod, node)
        else:
            snapshot.move([pod], NO_NODE)
    return found


def _compare(snapshot, pod, step):
    totals = snapshot.totals(pod)
    scores = {snapshot.nodes[n].name: int(totals[n]) for n in np.flatnonzero(totals >= 0)}
    yield "feasible", sorted(scores), step.get("feasible", [])
    if "totals" in step:
        yield "totals", scores, dict(zip(step["feasible"], step["totals"], strict=True))
    if snapshot.schedule([pod]):
        chosen = snapshot.nodes[snapshot.node_of[pod]].name
        yield "chosen score", scores.get(chosen), max(scores.values(), default=-1)
    elif "message" in step:
        decision = decide_failure(snapshot, pod)
        node = None if decision.node == NO_NODE else snapshot.nodes[decision.node].name
        victims = sorted(snapshot.pods[victim].key for victim in decision.victims)
        yield "message", decision.message, step["message"]
        yield "node", node, step.get("nominatedNode")
        yield "victims", victims, step.get("victims", [])
