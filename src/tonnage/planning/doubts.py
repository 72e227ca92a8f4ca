"""What the input cannot settle, and could make a plan's headline false."""

from collections.abc import Iterator, Sequence

from tonnage.autoscaling.settings import unmatched_groups
from tonnage.model.cluster import Cluster
from tonnage.model.definitions import dump_files, is_dumped
from tonnage.model.node_labels import KARPENTER_POOL, is_spot
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.result import Doubt
from tonnage.model.wording import amount_text, counted, resource_noun, some
from tonnage.model.workload import nouns_of
from tonnage.planning.node_layout import Layout
from tonnage.planning.pod_demand import Demand
from tonnage.planning.safeguards import Safeguards
from tonnage.planning.steps import Sequencing
from tonnage.scheduling.caveats import Unmodelled


def about_the_dump(
    safeguards: Safeguards, unmodelled: Sequence[Unmodelled], pod: str = "pod"
) -> Iterator[Doubt]:
    if safeguards.partial:
        yield Doubt(
            "a partial dump",
            f"The dump looks partial: {safeguards.partial}. No node is removed on its evidence. "
            "Dump every namespace with -A, or pass --allow partial-dump if this is all there is.",
        )
    for each in unmodelled:
        yield Doubt("what is not modelled", f"Whether {pod}s fit can depend on {each}.")


def about_edited_manifests(cluster: Cluster) -> Iterator[Doubt]:
    """A plan starts from the pods that run, so requests that only a file has take no room in it."""
    dumps, edited = dump_files(cluster), []
    for each in cluster.workloads:
        pods = [pod for pod in each.live_pods if pod.phase]
        if not (pods and each.declared) or each.ecs or is_dumped(each, dumps):
            continue
        running = {
            (c.name, *amount)
            for p in pods
            for c in p.spec.containers
            for amount in c.requests.items()
        }
        asked = [
            f"{amount_text(resource, amount)} {resource_noun(resource)}"
            for container in each.template.containers
            for resource, amount in container.requests.items()
            if (container.name, resource, amount) not in running
        ]
        if asked:
            edited.append(f"{each.key} ({', '.join(asked)} in {each.origin.cited.file})")
    if edited:
        yield Doubt(
            "edited manifests",
            f"The plan counts the pods as they run, and not the new requests of {some(edited)}. "
            "tonnage review tries such a change.",
        )


def doubts_of(
    demand: Demand,
    layout: Layout,
    safeguards: Safeguards,
    sequencing: Sequencing,
    unmodelled: Sequence[Unmodelled],
) -> Iterator[Doubt]:
    cluster = demand.cluster
    pod_noun, node_noun, _ = nouns_of(cluster.workloads)
    yield from about_the_dump(safeguards, unmodelled, pod_noun)
    if cluster.nodes and (elsewhere := demand.pod_set.on_unknown_nodes):
        yield Doubt(
            f"missing {node_noun}s",
            f"The {node_noun}s of {some(elsewhere)} are not in the input. Those {pod_noun}s get "
            f"room on the others, and their {node_noun}s are in neither cost.",
        )
    for name, reason in (sequencing.stuck_workloads | sequencing.stuck_nodes).items():
        yield Doubt("the order of steps", f"No order was found that works for {name}: {reason}.")
    if len(waiting := sequencing.still_waiting) > len(layout.unplaced):
        yield Doubt(
            "the order of steps",
            f"The rollouts may leave gaps that are too small for {some(waiting)}, now pending.",
        )
    changes = layout.drains or any(node.made_from for node in layout.nodes)
    if not (cluster.nodes and changes):
        return
    if owned := [node.name for node in cluster.nodes if KARPENTER_POOL in node.labels]:
        yield Doubt(
            "Karpenter's nodes",
            f"Karpenter chooses {counted(len(owned), 'node')} of these, and may replace what is "
            "removed. The costs are those of one moment, and not of a month of scaling.",
        )
    if groups := unmatched_groups(cluster):
        yield Doubt(
            "autoscaler settings",
            f"cluster-autoscaler scales {some(groups)}, but no node's name or pool label matches. "
            "The nodes are taken as fixed, and it may undo what is added or removed.",
        )
    if onto_spot := _new_on_spot(layout, cluster):
        yield Doubt(
            "spot capacity",
            f"The plan puts {some(onto_spot)} on spot {node_noun}s, where none of their "
            f"{pod_noun}s runs today. Select on-demand for what cannot bear that, and plan again.",
        )
    moved = {move.pod for each in layout.drains for move in each.moves}
    specs = {id(pod.spec): pod for pod in layout.pods if pod.key in moved}.values()
    unsized = {pod.workload for pod in specs if not {CPU, MEMORY} <= pod.spec.requests().keys()}
    if unsized:
        yield Doubt(
            f"{pod_noun}s without requests",
            f"{some(sorted(unsized))} will move, but what has no request gets no room.",
        )
    from_a_kubelet = any(node.images for node in cluster.nodes)
    if from_a_kubelet and not (cluster.budgets or any(w.declared for w in cluster.workloads)):
        yield Doubt(
            "missing kinds",
            "The dump has pods, but no controllers or disruption budgets, so it cannot show "
            "autoscalers or what would stop a drain. See docs/tasks/live-cluster.md.",
        )


def _new_on_spot(layout: Layout, cluster: Cluster) -> list[str]:
    """The scheduler may put them there anyway, but only their owners know if they bear it."""
    spot = {node.name for node in (*cluster.nodes, *layout.nodes) if is_spot(node.labels)}
    running = {pod.workload for pod in cluster.pods if pod.node and not pod.per_node}
    used_to_it = {pod.workload for pod in cluster.pods if pod.node in spot}
    return sorted({pod.workload for pod in layout.pods if pod.node in spot} & running - used_to_it)
