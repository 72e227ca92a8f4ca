"""`tonnage pack`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import NamedTuple

from tonnage.api.inputs import Inputs, LiveSource, input_list, names, open_cluster, text_list
from tonnage.errors import InputError
from tonnage.model.cluster import Cluster
from tonnage.model.node import MAX_NODES, Node
from tonnage.model.resources import CLAIMED, NVIDIA_GPU, UNLIMITED, is_gpu
from tonnage.model.result import Skipped
from tonnage.model.running import keep_to_what_runs
from tonnage.model.wording import counted
from tonnage.packing.comparison import Experiment, SchedulerSearch, compare
from tonnage.packing.fragmentation import fragmentation_of
from tonnage.packing.policies import POLICIES, CustomPolicy, check_policy, policy_name
from tonnage.packing.problem import build_problem
from tonnage.packing.result import PackResult
from tonnage.packing.streams import ORDERS, Sampling
from tonnage.scheduling.caveats import cluster_profile
from tonnage.sources import openb
from tonnage.sources.node_spec import make_nodes, parse_node_types
from tonnage.sources.pods.generated import generate_pods
from tonnage.sources.pods.lists import PodList, read_pod_list
from tonnage.sources.sniffing import sorted_inputs
from tonnage.sources.tables.options import TableFormat
from tonnage.sources.tables.table import TableFile

MAX_SEEDS = 1000
MAX_LOAD = 20

_MAX_SEED = 2**62


class _Read(NamedTuple):
    cluster: Cluster
    nodes: list[Node]
    lists: list[PodList]
    skipped: list[Skipped]


def pack(
    inputs: Inputs = (),
    *,
    nodes: str | Iterable[str] = (),
    generate: str | Iterable[str] = (),
    policy: str | CustomPolicy | Iterable[str | CustomPolicy] = "tonnage",
    order: str | Iterable[str] = "arrival",
    load: float | None = None,
    seeds: int = 1,
    seed: int = 0,
    repack: bool = False,
    assignments: bool = False,
    tune_scheduler: bool | None = None,
    table_format: TableFormat | None = None,
    executor: Executor | None = None,
) -> PackResult:
    """Pack pods onto nodes and their GPUs under each policy and order, beside the LP bounds.

    `inputs` are Kubernetes objects, openb files and tables of jobs or sizes; `nodes` and `generate`
    add nodes and pods. A policy is a name, `all`, or a function from a `PackChoice` to a score for
    each of its nodes. `load` resamples the pods to that share of capacity. With it or with several
    `seeds`, each seed shuffles pods and nodes. Running pods stay unless `repack` or `load` is
    given. `assignments` keeps each pod's node and GPUs. `tune_scheduler` compares kube-scheduler
    configurations, which is the default for Kubernetes input.
    """
    _check_sampling(load, seeds, seed)
    experiment = Experiment(
        policies=_policies(policy),
        orders=_orders(order),
        seeds=range(seed, seed + seeds),
        sampling=Sampling(shuffle=load is not None or seeds > 1, load=load),
        keep_assignments=assignments,
        executor=executor,
    )
    node_types = parse_node_types(nodes, default_pods=UNLIMITED)
    specs = text_list(generate)
    generated = [generate_pods(specs, seed)] if specs else []
    cluster, given, lists, skipped = _read(inputs, table_format)
    lists += generated
    machines = [*given, *make_nodes(node_types, "new" if given else "node")]
    _check_nodes(machines)
    frames = [each.pods for each in lists]
    problem = build_problem(machines, cluster, frames, repack=repack or load is not None)
    notes = [note for each in lists for note in each.notes]
    if given and node_types:
        notes.append(f"--nodes adds to the {counted(len(given), 'node')} of the input.")
    is_kubernetes = any(each.platform == "kubernetes" for each in cluster.workloads)
    # Devices that are claimed do not score nodes, so no configuration packs them.
    is_kubernetes &= not any(each.template.device_claims for each in cluster.workloads)
    tune = is_kubernetes if tune_scheduler is None else tune_scheduler
    search = _scheduler_search(cluster, machines) if tune else None
    result = compare(problem, experiment, search, notes=notes, skipped=skipped)
    return replace(result, fragmentation=fragmentation_of(cluster))


def _check_sampling(load: float | None, seeds: int, seed: int) -> None:
    if load is not None and not 0 < load <= MAX_LOAD:
        cause = f"must be above 0 and at most {MAX_LOAD}, where 1.3 is 130% of capacity"
        raise InputError(cause, "--load")
    if not 1 <= seeds <= MAX_SEEDS:
        raise InputError(f"must be from 1 to {MAX_SEEDS:,}", "--seeds")
    if not 0 <= seed <= _MAX_SEED:
        raise InputError(f"must be from 0 to {_MAX_SEED:,}", "--seed")


def _policies(
    given: str | CustomPolicy | Iterable[str | CustomPolicy],
) -> dict[str, str | CustomPolicy]:
    policies: dict[str, str | CustomPolicy] = {}
    for each in [given] if isinstance(given, str) or callable(given) else given:
        if callable(each):
            name = policy_name(each)
            taken = name in policies or name in POLICIES
            policies[f"{name} ({len(policies) + 1})" if taken else name] = each
            continue
        for name in names(each):
            for policy in POLICIES if name == "all" else [name]:
                check_policy(policy)
                policies[policy] = policy
    if not policies:
        raise InputError("name at least one policy", "--policy")
    return policies


def _orders(given: str | Iterable[str]) -> list[str]:
    orders = list(dict.fromkeys(names(given)))
    for order in orders or [""]:
        if order not in ORDERS:
            raise InputError(f"unknown order {order!r}; choose from {', '.join(ORDERS)}", "--order")
    return orders


def _read(inputs: Inputs, table_format: TableFormat | None) -> _Read:
    sources = input_list(inputs)
    live = [each for each in sources if isinstance(each, LiveSource)]
    with sorted_inputs(each for each in sources if not isinstance(each, LiveSource)) as files:
        cluster = open_cluster([*live, *files.documents])
        keep_to_what_runs(cluster)
        nodes, lists, skipped = [*cluster.nodes], [], [*cluster.skipped]
        for path in files.tables:
            table = TableFile(path, table_format)
            if openb.is_node_list(table):
                nodes += openb.read_nodes(table)
                skipped += table.skipped
            else:
                lists.append(read_pod_list(table))
                skipped += lists[-1].skipped
    return _Read(cluster, nodes, lists, files.renamed(skipped))


def _check_nodes(nodes: Sequence[Node]) -> None:
    if not nodes:
        raise InputError(
            "the input has no nodes; name a file of them, or describe them with "
            "--nodes count=20,cpu=96,memory=768Gi,gpu=8"
        )
    if len(nodes) > MAX_NODES:
        raise InputError(f"there are {len(nodes):,} nodes; the limit is {MAX_NODES:,}")
    name, count = Counter(node.name for node in nodes).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} nodes are called {name}")


def _scheduler_search(cluster: Cluster, nodes: Sequence[Node]) -> SchedulerSearch:
    offered = {name for node in nodes for name in node.allocatable if is_gpu(name)}
    vendors = {name for name in offered if not name.startswith(CLAIMED)}
    current = cluster_profile(cluster) if cluster.profiles else None
    return SchedulerSearch(current, sorted(vendors) or [NVIDIA_GPU])
