"""Why Kueue holds a job today, asked of the code that admits jobs in a simulation."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from tonnage.engine.kueue.admitted import reserve_quota
from tonnage.engine.kueue.flavors import nominate
from tonnage.engine.kueue.quotas import available
from tonnage.engine.kueue.state import FITS, NO_VICTIMS
from tonnage.engine.kueue.state import Kueue as KueueArrays
from tonnage.model.cluster import Cluster
from tonnage.model.gangs import Gang, GangRole
from tonnage.model.kueue import KueueWorkload
from tonnage.model.wording import some
from tonnage.scheduling.kueue_quotas import Demand, Inadmissible, QuotaTable, shortfall_text


def held_by_kueue(cluster: Cluster, tried_files: Collection[str]) -> dict[str, str]:
    """By gang. A job that is only being tried, and that Kueue would admit, is not held."""
    # Kueue suspends a job as it is created, whatever its manifest says.
    queued = [
        replace(each, suspended=True)
        for each in cluster.gangs.values()
        if each.queued or (each.queue and not each.started and each.origin.file in tried_files)
    ]
    if not queued:
        return {}
    in_dump = {each.key for each in queued if each.created and each.origin.file not in tried_files}
    if not cluster.kueue.cluster_queues:
        return {
            each.key: f"{each.name} is held by Kueue in the queue {each.queue}"
            for each in queued
            if each.key in in_dump
        }
    return {
        gang.key: f"{gang.name} is held by Kueue: {reason}"
        for gang, reason in _Today(cluster, queued, in_dump).reasons()
    }


class _Today:
    """The quotas with what is admitted now. Slots go to admitted jobs, then to waiting ones."""

    def __init__(self, cluster: Cluster, queued: Sequence[Gang], in_dump: set[str]) -> None:
        self._table = QuotaTable(cluster.kueue, cluster.namespace_labels)
        self._cluster, self._in_dump = cluster, in_dump
        self._workloads = cluster.kueue.workloads_by_job(cluster.gangs)
        self._queued = sorted(queued, key=lambda gang: (-self._priority(gang), self._age(gang)))

    def reasons(self) -> Iterator[tuple[Gang, str]]:
        """In queue order, so that what Kueue would admit counts against the jobs behind it."""
        recorded = [
            each
            for each in self._cluster.kueue.workloads.values()
            if each.reserved and not each.finished and each.cluster_queue in self._queues
        ]
        recorded.sort(key=lambda each: each.reserved)
        others = self._workloads.keys() | {gang.key for gang in self._queued}
        running = [
            gang
            for gang in self._cluster.gangs.values()
            if gang.queue and not (gang.suspended or gang.finished or gang.key in others)
        ]
        demands = [Demand(each.cluster_queue, ()) for each in recorded]
        jobs: list[Gang] = []
        for gang in [*running, *self._queued]:
            try:
                demands.append(self._demand_of(gang))
                jobs.append(gang)
            except Inadmissible as refusal:
                if gang.queued:
                    yield gang, str(refusal)
        priorities = [*(each.priority for each in recorded), *map(self._priority, jobs)]
        ages = [*(each.created for each in recorded), *map(self._age, jobs)]
        arrays = self._table.arrays(
            demands, list(enumerate(priorities)), np.zeros(0, np.int32), len(demands)
        )
        arrays.workloads["kind"] = np.arange(len(demands))
        arrays.workloads["job"] = np.argsort(np.argsort(ages, kind="stable"))
        arrays.workloads["queue"] = arrays.kinds["queue"]
        arrays.workloads["priority"] = priorities
        for slot, workload in enumerate(recorded):
            self._charge(arrays, slot, workload)
        names = [*(each.key for each in recorded), *(f"{g.namespace}/{g.name}" for g in jobs)]
        blockers: dict[str, str] = {}
        for slot, gang in enumerate(jobs, len(recorded)):
            queue = demands[slot].queue
            if queue in blockers:
                yield gang, f"{queue} is StrictFIFO, and {blockers[queue]} is ahead of it"
            elif (reason := self._try(arrays, slot, demands[slot], names)) and gang.queued:
                yield gang, reason
                if self._cluster.kueue.cluster_queues[queue].strict:
                    blockers[queue] = names[slot]
            elif gang.key in self._in_dump:
                yield gang, self._despite_quota(queue)

    @property
    def _queues(self) -> Mapping[str, object]:
        return self._cluster.kueue.cluster_queues

    def _priority(self, gang: Gang) -> int:
        workload = self._workloads.get(gang.key)
        return workload.priority if workload else self._cluster.kueue.priority_of(gang)

    def _age(self, gang: Gang) -> str:
        """One that is being tried is the newest."""
        return gang.created if gang.key in self._in_dump or not gang.queued else "~"

    def _demand_of(self, gang: Gang) -> Demand:
        workload = self._workloads.get(gang.key)
        if workload and not workload.active:
            raise Inadmissible(f"its Workload {workload.name} is deactivated")
        if workload and workload.reserved and not workload.admitted:
            raise Inadmissible("it has its quota, and waits for admission checks")
        queue = self._table.cluster_queue_of(f"{gang.namespace}/{gang.queue}")
        pod_sets = [self._table.pod_set_of(role) for role in gang.roles]
        return Demand(queue, self._table.choices_of(queue, pod_sets))

    def _charge(self, arrays: KueueArrays, slot: int, workload: KueueWorkload) -> None:
        table = self._table
        for role, flavors, pods in zip(
            workload.pod_sets, workload.flavors, workload.holding, strict=True
        ):
            requests = {**table.pod_set_of(GangRole(role.pod, pods)).requests, "pods": pods}
            for group in table.kueue.cluster_queues[workload.cluster_queue].groups:
                for resource in group.resources:
                    flavor = flavors.get(resource) or next(iter(group.quotas), "")
                    if flavor in table.flavors:
                        column = table.column_of(flavor, resource)
                        arrays.requests[slot, column] += requests.get(resource, 0)
        reserve_quota(arrays, slot)

    def _try(self, arrays: KueueArrays, slot: int, demand: Demand, names: Sequence[str]) -> str:
        """Admit the job if it fits, and otherwise say what it lacks."""
        nominate(arrays, slot)
        queue = arrays.quotas.holders[self._table.number_of(demand.queue)]
        if queue.mode == FITS:
            reserve_quota(arrays, slot)
            return ""
        lacks = self._shortfall(arrays, demand)
        if queue.mode <= NO_VICTIMS:
            return lacks
        victims = [names[each] for each in arrays.victims[: queue.victim_count]]
        return f"{lacks}; it starts once it has preempted {some(victims)}"

    def _shortfall(self, arrays: KueueArrays, demand: Demand) -> str:
        """Of the resource that is furthest from fitting, in the flavor where it is nearest."""
        table, asked, free = self._table, dict[str, int](), dict[str, float]()
        for choice in demand.choices:
            for resource, amount in choice.asks.items():
                asked[resource] = asked.get(resource, 0) + amount
        number = table.number_of(demand.queue)
        for choice in demand.choices:
            by_flavor = [
                {r: available(arrays.quotas, number, table.column_of(name, r)) for r in choice.asks}
                for name in filter(None, choice.flavors)
            ]
            free |= max(by_flavor, key=lambda each: min(each[r] / asked[r] for r in each))
        resource = min(reversed(free), key=lambda each: free[each] / asked[each])
        return shortfall_text(resource, asked[resource], demand.queue, free[resource]) + " free"

    def _despite_quota(self, queue: str) -> str:
        unmodelled = self._table.unmodelled_in(queue)
        cause = f"; it may wait for {' or '.join(unmodelled)}" if unmodelled else ""
        return f"{queue} has the quota for it, by the objects in the input{cause}"
