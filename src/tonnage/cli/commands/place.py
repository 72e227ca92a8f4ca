"""`tonnage place`."""

from typing import Annotated, Literal

from cyclopts import Parameter

from tonnage.cli.flags.cluster import NO_CLUSTER_FLAGS, ClusterFlags
from tonnage.cli.flags.common import Format, Html, Nodes, Paths, key_values
from tonnage.cli.output import show
from tonnage.errors import InputError

WhatIf = Annotated[list[str] | None, Parameter(group="What if")]


def run(
    *paths: Paths,
    add: WhatIf = None,
    scale: WhatIf = None,
    nodes: Annotated[Nodes, Parameter(group="What if")] = None,
    remove_node: WhatIf = None,
    drain: WhatIf = None,
    allow: WhatIf = None,
    order: Literal["queue", "input"] = "queue",
    explain: bool = False,
    headroom: bool = False,
    survive: list[str] | None = None,
    compare: list[str] | None = None,
    fail_on: Literal["pending", "eviction"] | None = None,
    cluster: ClusterFlags = NO_CLUSTER_FLAGS,
    output: Format = "table",
    html: Html = None,
) -> int:
    """Place pods as kube-scheduler would, and say why any stay pending.

    Parameters
    ----------
    add
        Manifests whose missing replicas are placed too. Repeatable.
    scale
        WORKLOAD=REPLICAS. Repeatable.
    remove_node
        Delete nodes, by name or label selector, and place their pods again. Repeatable.
    drain
        As --remove-node, but the nodes stay in the cluster, cordoned. Repeatable.
    allow
        With empty-dir-loss, a drain evicts pods that have an emptyDir.
    order
        The scheduler's queue order, or that of the input.
    explain
        Give each pod's feasible nodes and their scores.
    headroom
        Count how many more replicas of each workload fit.
    survive
        node, zone or both: check that the loss of any one leaves no pod pending.
    compare
        Also run least-allocated, most-allocated or a KubeSchedulerConfiguration file.
    fail_on
        Exit with 1 if a pod stays pending, also after a loss, or blocks a drain. With eviction,
        also if one is evicted.
    """
    from tonnage.api.place import place
    from tonnage.report.views.place import view

    result = place(
        cluster.inputs(paths),
        add=add or (),
        scale={name: _replicas(text) for name, text in key_values(scale, "--scale").items()},
        nodes=nodes or (),
        remove_node=remove_node or (),
        drain=drain or (),
        allow=allow or (),
        order=order,
        explain=explain,
        headroom=headroom,
        survive=survive or (),
        compare=compare or (),
    )
    show(result, view, output, html)
    pending = bool(result.pending or result.blocked) or not all(
        each.survives for each in result.survival
    )
    evicted = fail_on == "eviction" and result.outcome.evicted > 0
    return int(fail_on is not None and (pending or evicted))


def _replicas(text: str) -> int:
    if not (text.isdecimal() and len(text) < 10):
        raise InputError(f"{text!r} is not a number of replicas", "--scale")
    return int(text)
