"""The rules of the scheduler that ran a log: Slurm, Kubernetes, and Kueue with its queues."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tonnage.engine.events.state import VIRTUAL_DEADLINE
from tonnage.errors import InputError
from tonnage.model.cluster import Cluster
from tonnage.model.gpus import with_standard_gpus
from tonnage.model.job import Categories, JobLog, constant
from tonnage.model.kueue import Kueue
from tonnage.model.node import Node
from tonnage.model.wording import counted, some
from tonnage.simulation.admission import quota_as_node, quota_table
from tonnage.simulation.constraints import log_for_nodes, without_residents
from tonnage.simulation.jobs import amount_columns, teams_of
from tonnage.simulation.nodes import NodeLayout, node_amounts
from tonnage.simulation.settings import Queues, Settings
from tonnage.simulation.study import Variant
from tonnage.simulation.variants import SimulationInput

TODAY = "today"


def log_input(log: JobLog, stated: Sequence[Node], edits: Mapping[str, Cluster]) -> SimulationInput:
    """The log on the `stated` nodes or its own, under its own queues and each file of `edits`."""
    own = [with_standard_gpus(node) for node in without_residents(log).nodes]
    nodes, notes = stated or own, []
    sets = _queue_sets(
        log, {name: each.kueue for name, each in edits.items()}, quota_only=not nodes
    )
    if not (nodes or sets):
        raise InputError("say what the jobs run on, as in count=8,gpu=8", "--nodes")
    if log.pods and (residents := len(log.pods.residents)) and own:
        pods = counted(residents, "running pod")
        notes.append(
            f"the given nodes are for jobs alone: they have no room set aside for the dump's {pods}"
            if stated
            else f"the dump's {pods} of no job keep their room, and utilisation is of the rest"
        )
    skipped = [each for cluster in edits.values() for each in cluster.skipped]
    log = dataclasses.replace(log, notes=(*log.notes, *notes), skipped=(*log.skipped, *skipped))
    if sets:
        log = _with_queue_column(log, sets[0].objects)
    if not nodes:
        return SimulationInput(log, [quota_as_node(log, sets[0].objects)], queues=sets)
    # Nodes that a dump has now may not be those that its jobs ran on.
    if stated and own and _lacks_room(log, own):
        own = []
    return SimulationInput(log_for_nodes(log, nodes), nodes, queues=sets, own_nodes=own)


def as_logged(log: JobLog, queue_sets: Sequence[Queues], cost: float | None, seed: int) -> Settings:
    """The rules that the log ran under, as far as it says."""
    plain = Settings(seed=seed, tiers_first=log.scheduler != "kubernetes")
    return scheduled(plain, log, queue_sets, cost)[0]


def scheduled(
    settings: Settings,
    log: JobLog,
    queue_sets: Sequence[Queues],
    cost_seconds: float | None,
    *,
    follows_log: bool = True,
) -> list[Settings]:
    """Under each set of queues, or else once."""
    if queue_sets and not rival_of_kueue(settings):
        return [_under_kueue(settings, each, cost_seconds) for each in queue_sets]
    return [_own_scheduler(settings, log) if follows_log else settings]


def variant_of(log: JobLog, settings: Settings, layout: NodeLayout) -> Variant:
    if settings.queues and settings.queues.quota_only:
        layout = NodeLayout([quota_as_node(log, settings.queues.objects)])
    return Variant(settings, layout)


def _lacks_room(log: JobLog, nodes: Sequence[Node]) -> bool:
    largest = [column.max() for column in amount_columns(log)]
    return bool((largest > node_amounts(nodes).sum(axis=0)).any())


def _own_scheduler(settings: Settings, log: JobLog) -> Settings:
    """Slurm backfills, and Kubernetes starts whatever fits."""
    if settings.backfill or settings.non_blocking:
        return settings
    slurm, kubernetes = log.scheduler == "slurm", log.scheduler == "kubernetes"
    return dataclasses.replace(settings, backfill=slurm, non_blocking=kubernetes)


def _queue_sets(log: JobLog, files: Mapping[str, Kueue], *, quota_only: bool) -> list[Queues]:
    """The input's own queues, and then what each file makes of them."""
    own = log.kueue or Kueue()
    has_own = bool(own.cluster_queues) and log.queue is not None
    sets = [Queues(TODAY, own, quota_only)] * has_own
    for name, edits in files.items():
        sets.append(Queues(name, own.edited(edits), quota_only))
        if edits == Kueue() or not sets[-1].objects.cluster_queues:
            cause = "has no ClusterQueue; save them with: kubectl get clusterqueues,localqueues -A"
            raise InputError(f"{cause} -o yaml", name)
    return sets


def _with_queue_column(log: JobLog, kueue: Kueue) -> JobLog:
    """Jobs that name no queue at all are in that of their team, or else in the only one."""
    if log.queue is not None and log.queue.stated:
        return log
    names = {name for _, name in kueue.local_queues} or set(kueue.cluster_queues)
    if names.issuperset(filter(None, teams_of(log).names)) and teams_of(log).stated:
        queue, note = teams_of(log), "each is in the one named for its team"
    elif len(names) == 1:
        queue = Categories(constant(0, len(log), np.int32), tuple(names))
        note = f"all are in {queue.names[0]}"
    else:
        cause = f"no job names a queue; add a column 'queue' with {some(sorted(names))}"
        raise InputError(cause, log.source)
    return dataclasses.replace(
        log, queue=queue, notes=(*log.notes, f"no job names a queue, so {note}")
    )


def rival_of_kueue(settings: Settings) -> str | None:
    """The flag, if any, that asks for a rule in place of one of Kueue's."""
    order = settings.order
    is_dynamic = order.least_attained or order.fair_between or order.key_source == VIRTUAL_DEADLINE
    rivals = {
        f"--order {order.name}": is_dynamic,
        "--backfill": settings.backfill,
        "--preempt": settings.preempt,
        "--quota": settings.quotas,
        "--batch-limit": settings.batch_limit,
    }
    return next((flag for flag, given in rivals.items() if given), None)


def _under_kueue(settings: Settings, queues: Queues, cost_seconds: float | None) -> Settings:
    """A job's duration has its own start in it, so running it again costs no more by default."""
    return dataclasses.replace(
        settings,
        queues=queues,
        backfill=False,
        non_blocking=False,
        tiers_first=False,
        preempt_cost_seconds=cost_seconds or 0.0,
    )


def kueue_notes(log: JobLog, all_settings: Sequence[Settings]) -> Iterator[str]:
    sets = [each.queues for each in all_settings if each.queues]
    has_own = bool(log.kueue and log.kueue.cluster_queues)
    if log.queue is None or not log.queue.stated:
        return
    if not sets and not has_own:
        yield "the quotas of the jobs' queues are not in the input, so none applies; see --queues"
    elif len(sets) < len(all_settings):
        yield "Kueue's queues apply only to runs whose queue is kueue: the others have other rules"
    if not sets:
        return
    if "" in log.queue.names and (
        jobs := int((log.queue.codes == log.queue.names.index("")).sum())
    ):
        yield f"{counted(jobs, 'job')} with no queue took no quota"
    if sets[0].quota_only:
        yield "with no nodes, only quota limits a job, and utilisation is of all nominal quota"
    for queues in sets:
        kueue, table = queues.objects, quota_table(log, queues.objects)
        weighted = (*kueue.cluster_queues.values(), *kueue.cohorts.values())
        if kueue.configuration is None and any(each.weight != 1 for each in weighted):
            yield "weights are ignored: fair sharing is off without Kueue's Configuration"
        waits = {name: table.unmodelled_in(name) for name in kueue.cluster_queues}
        for what in dict.fromkeys(what for each in waits.values() for what in each):
            names = [name for name in waits if what in waits[name]]
            yield f"not modelled: waiting for {what} ({some(names)})"
        if not queues.quota_only and (missing := sorted(set(table.flavors) - kueue.flavors.keys())):
            yield f"ResourceFlavors that are not in the input may use any node: {some(missing)}"
