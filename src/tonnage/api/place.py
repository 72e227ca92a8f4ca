"""`tonnage place`."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal, get_args

from msgspec.structs import replace

from tonnage.api.checks import one_of
from tonnage.api.inputs import Inputs, input_list, names, open_cluster, text_list
from tonnage.errors import InputError
from tonnage.garbage import collector_paused
from tonnage.model.cluster import Cluster
from tonnage.model.scheduler_profile import SchedulerProfile, ScoringStrategy
from tonnage.model.workload import MAX_REPLICAS
from tonnage.scheduling.caveats import cluster_profile
from tonnage.scheduling.failover import Loss
from tonnage.scheduling.placement import Order, PlaceResult, Questions, place_pods
from tonnage.scheduling.what_if import Changes
from tonnage.sources.files import PathLike, find_documents
from tonnage.sources.node_spec import make_nodes, parse_node_types

_STRATEGIES: dict[str, ScoringStrategy] = {
    "least-allocated": "LeastAllocated",
    "most-allocated": "MostAllocated",
}


@collector_paused()
def place(
    inputs: Inputs,
    *,
    add: PathLike | Iterable[PathLike] = (),
    scale: Mapping[str, int] | None = None,
    nodes: str | Iterable[str] = (),
    remove_node: str | Iterable[str] = (),
    drain: str | Iterable[str] = (),
    allow: str | Iterable[str] = (),
    order: Literal["queue", "input"] = "queue",
    explain: bool = False,
    headroom: bool = False,
    survive: str | Iterable[str] = (),
    compare: str | Iterable[str] = (),
) -> PlaceResult:
    """Place a cluster's pending pods as kube-scheduler would, after the changes that are given.

    `add` are manifests whose missing replicas are placed too, `scale` sets replica counts, and
    `nodes` adds nodes. `remove_node` and `drain` take node names or label selectors. `survive` is
    `node`, `zone` or both. `compare` names scoring strategies or KubeSchedulerConfiguration files.
    """
    one_of(order, get_args(Order), "--order")
    for name, replicas in (scale or {}).items():
        if not 0 <= replicas <= MAX_REPLICAS:
            raise InputError(f"{name}: replicas must be from 0 to {MAX_REPLICAS:,}", "--scale")
    added = [add] if isinstance(add, str | os.PathLike) else list(add)
    node_types = parse_node_types(nodes)
    losses = [one_of(name, get_args(Loss), "--survive") for name in names(survive)]

    cluster = open_cluster([*input_list(inputs), *added])
    if not (cluster.nodes or node_types):
        raise InputError(
            "the input has no nodes; add them with `kubectl get nodes,pods -A -o json`, or "
            "describe them with --nodes count=3,cpu=8,memory=32Gi"
        )
    changes = Changes(
        added_files={file.name for file in find_documents(added, [])},
        replicas=scale or {},
        added_nodes=make_nodes(node_types, "new" if cluster.nodes else "node"),
        removed=text_list(remove_node),
        drained=text_list(drain),
        lose_empty_dirs=any(one_of(each, ("empty-dir-loss",), "--allow") for each in names(allow)),
    )
    compared = {name: _profile(name, cluster) for name in names(compare)}
    questions = Questions(order, explain, headroom, losses, compared)
    return place_pods(cluster, changes, questions)


def _profile(name: str, cluster: Cluster) -> SchedulerProfile:
    if name in _STRATEGIES:
        return replace(cluster_profile(cluster), strategy=_STRATEGIES[name])
    if not Path(name).exists():
        cause = f"{name!r} is not a file, nor one of {', '.join(_STRATEGIES)}"
        raise InputError(cause, "--compare")
    configured = open_cluster(name)
    if not configured.profiles:
        raise InputError("it holds no KubeSchedulerConfiguration", name)
    return cluster_profile(configured)
