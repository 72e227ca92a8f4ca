"""A small running cluster and its manifests, for changes to be reviewed and verified on."""

import copy
import json

import yaml

from tests.support.autoscaled import START
from tests.support.builders import node, workload, write_list


def deployment(name, replicas=2, cpu="1", memory="1Gi", strategy=None, **spec):
    made = workload(name, replicas, cpu, memory, **spec)
    made["metadata"]["namespace"] = "shop"
    if strategy:
        made["spec"]["strategy"] = strategy
    return made


def pods_of(controller, *nodes, status=None, injected=()):
    """A pod on each of the nodes. None is a pod that waits."""
    name, template = controller["metadata"]["name"], controller["spec"]["template"]
    is_deployment = controller["kind"] == "Deployment"
    owner = {"kind": controller["kind"], "name": name, "controller": True}
    if is_deployment:
        owner |= {"kind": "ReplicaSet", "name": f"{name}-abc"}
    labels = template["metadata"]["labels"] | (
        {"pod-template-hash": "abc"} if is_deployment else {}
    )
    made = []
    for number, home in enumerate(nodes):
        spec = copy.deepcopy(template["spec"]) | ({"nodeName": home} if home else {})
        spec["containers"] += injected
        metadata = {"name": f"{name}-{number}", "namespace": "shop", "labels": labels}
        made.append(
            {
                "kind": "Pod",
                "metadata": metadata | {"ownerReferences": [owner]},
                "spec": spec,
                "status": {"phase": "Running" if home else "Pending", **(status or {})},
            }
        )
    return made


def running(controller, *nodes, **options):
    return [controller, *pods_of(controller, *nodes, **options)]


def nodes(count, **labels):
    """Of 4 CPUs and 16 GiB, which the unit rates price at $0.192."""
    return [node(f"n{number}", labels=labels) for number in range(count)]


def dump(folder, *items):
    return write_list(folder, *items)


def manifests(folder, name, *documents):
    path = folder / name / "apps.yaml"
    path.parent.mkdir(exist_ok=True)
    path.write_text(yaml.safe_dump_all(json.loads(json.dumps(documents))))
    return path.parent


def usage(folder, used, first_day=0, days=3, name="usage.csv"):
    """`used` has each workload's columns, as values or as functions of the hour."""
    columns = sorted({column for each in used.values() for column in each})
    lines = [",".join(["timestamp", "workload", *columns])]
    for step in range(first_day * 96, (first_day + days) * 96):
        for key, values in used.items():
            row = [values.get(column, 0) for column in columns]
            row = [each(step / 4) if callable(each) else each for each in row]
            lines.append(",".join(map(str, [START + 900 * step, key, *row])))
    (folder / name).write_text("\n".join(lines))
    return folder / name
