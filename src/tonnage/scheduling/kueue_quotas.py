"""Kueue's queues as the engine's arrays, and what a job asks of them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from tonnage.engine.events.state import NONE, SUBQUEUE, Records
from tonnage.engine.kernel import Ints
from tonnage.engine.kueue import state
from tonnage.engine.kueue.flavors import nominate
from tonnage.engine.kueue.quotas import available
from tonnage.engine.kueue.victims import SCRATCH_ROWS
from tonnage.model.gangs import GangRole
from tonnage.model.kueue import Cohort, Configuration, Flavor, Kueue, VictimPolicy
from tonnage.model.pod import PodSpec
from tonnage.model.resources import PODS, Amounts, is_gpu
from tonnage.model.selectors import Labels, Selector, equal_to, selects
from tonnage.model.wording import amount_text, resource_noun
from tonnage.scheduling.kueue_lines import new_lines

_NAMESPACE_NAME = "kubernetes.io/metadata.name"
#: Of two holders with no weight, the one that borrows less still goes first.
_LEAST_WEIGHT = 1e-30
#: A head that finds no room to list its victims waits for the next cycle.
_VICTIM_LISTS = 8
_FAIR_BITS = {
    "LessThanOrEqualToFinalShare": state.FINAL_SHARE,
    "LessThanInitialShare": state.INITIAL_SHARE,
}


class Inadmissible(Exception):
    """Why Kueue would never admit a job."""


class PodSet(NamedTuple):
    """Like pods that take their flavors together."""

    #: What all of them are charged.
    requests: Amounts
    pods: int
    accepts: Callable[[Flavor], bool]


class Choice(NamedTuple):
    """What one pod set asks of one resource group."""

    pod_set: int
    asks: Amounts
    #: The group's flavors in order, with None for those that it cannot use.
    flavors: tuple[str | None, ...]


class Demand(NamedTuple):
    """What a job asks of a ClusterQueue."""

    queue: str
    choices: Sequence[Choice]
    #: For a simulation: its shapes on the nodes, and how far each choice's options move in them.
    shapes: Sequence[int] = (0,)
    strides: Sequence[int] = ()


class QuotaTable:
    """The trees of cohorts and queues, numbered as the engine wants them."""

    def __init__(self, kueue: Kueue, namespace_labels: Mapping[str, Labels]) -> None:
        self.kueue, self._namespace_labels = kueue, namespace_labels
        self.configuration = kueue.configuration or Configuration()
        self._holders = _in_tree_order(kueue)
        self._position = {each[:2]: number for number, each in enumerate(self._holders)}
        groups = [group for each in self._holders for group in each.spec.groups]
        self.resources = list(dict.fromkeys(name for each in groups for name in each.resources))
        self.flavors = list(dict.fromkeys(name for each in groups for name in each.quotas))
        self._empty = self._new_quotas()

    def number_of(self, queue: str) -> int:
        return self._position[True, queue]

    def column_of(self, flavor: str, resource: str) -> int:
        return self.flavors.index(flavor) * len(self.resources) + self.resources.index(resource)

    def flavor(self, name: str) -> Flavor:
        """One that is not in the input is taken to have no labels or taints."""
        return self.kueue.flavors.get(name, Flavor())

    def unmodelled_in(self, queue: str) -> list[str]:
        spec = self.kueue.cluster_queues[queue]
        has_topology = any(self.flavor(name).topology for g in spec.groups for name in g.quotas)
        return [*spec.unmodelled, *["room in one topology domain"] * has_topology]

    def total(self, resource: str) -> int:
        """The nominal quota of all queues and cohorts."""
        groups = (group for each in self._holders for group in each.spec.groups)
        quotas = (each for group in groups for each in group.quotas.values() if resource in each)
        return sum(each[resource].nominal for each in quotas)

    def cluster_queue_of(self, local_queue: str) -> str:
        """For `NAMESPACE/NAME`, or a table's bare name, which may also be a ClusterQueue's."""
        namespace, _, name = local_queue.rpartition("/")
        found = {
            key[0]: each
            for key, each in self.kueue.local_queues.items()
            if key[1] == name and namespace in ("", key[0])
        }
        targets = {each.cluster_queue for each in found.values()}
        if len(targets) > 1:
            raise Inadmissible(f"several LocalQueues are named {name}; write NAMESPACE/{name}")
        target = targets.pop() if targets else name
        if (queue := self.kueue.cluster_queues.get(target)) is None:
            missing = f"ClusterQueue {target}" if found else f"LocalQueue {local_queue}"
            raise Inadmissible(f"the {missing} is not in the input")
        if queue.stopped or (found and all(each.stopped for each in found.values())):
            raise Inadmissible(f"{target if queue.stopped else name} is stopped by its stopPolicy")
        if queue.namespaces is None:
            raise Inadmissible(f"{target} has no namespaceSelector, and so admits nobody")
        if not any(self._is_selected(each, queue.namespaces) for each in found or [namespace]):
            raise Inadmissible(f"the namespaceSelector of {target} leaves out its namespace")
        return target

    def pod_set_of(self, role: GangRole) -> PodSet:
        spec = role.pod.spec
        charged = self.configuration.charged(spec.requests())
        requests = {resource: amount * role.count for resource, amount in charged.items()}
        return PodSet(requests, role.count, lambda flavor: _accepts(spec, flavor))

    def choices_of(self, queue: str, pod_sets: Sequence[PodSet]) -> list[Choice]:
        """Raises `Inadmissible` if a pod set would not fit even into an empty tree."""
        spec, choices = self.kueue.cluster_queues[queue], []
        for position, pod_set in enumerate(pod_sets):
            uncovered = sorted(pod_set.requests.keys() - spec.covered)
            if uncovered and not self.configuration.ignores_uncovered:
                raise Inadmissible(f"asks for {uncovered[0]}, which {queue} does not cover")
            requests = {**pod_set.requests, PODS: pod_set.pods}
            for group in spec.groups:
                if asks := {each: requests[each] for each in group.resources if requests.get(each)}:
                    flavors = self._usable(queue, list(group.quotas), pod_set, asks)
                    choices.append(Choice(position, asks, flavors))
        return choices

    def fits_together(self, demand: Demand) -> bool:
        """Pod sets that each fit into an empty tree may not fit on top of each other."""
        if len({choice.pod_set for choice in demand.choices}) < 2:
            return True
        arrays = self.arrays([demand], [(0, 0.0)], np.zeros(0, np.int32), 1)
        queue = arrays.workloads["queue"] = self.number_of(demand.queue)
        nominate(arrays, 0)
        return bool(arrays.quotas.holders[queue].mode == state.FITS)

    def arrays(
        self,
        demands: Sequence[Demand],
        kinds: Sequence[tuple[int, float]],
        kind_of: Ints,
        jobs: int,
    ) -> state.Kueue:
        """With nothing admitted. A kind is a position in `demands`, and a priority."""
        quotas = self._empty._replace(
            holders=self._empty.holders.copy(), cells=self._empty.cells.copy()
        )
        choices = [choice for demand in demands for choice in demand.choices]
        choice_records = np.zeros(len(choices), state.CHOICE)
        choice_records["options"] = counts = [len(each.flavors) for each in choices]
        choice_records["first_option"] = _starts(counts)
        choice_records["stride"] = [
            stride for each in demands for stride in each.strides or [0] * len(each.choices)
        ]
        kind_records = self._kinds(demands, kinds)
        waiting = np.zeros(len(kinds), SUBQUEUE)
        waiting["root"] = waiting["first"] = NONE
        totals = np.zeros(1, state.TOTALS)
        totals["last_loop"] = NONE
        asks = [[each.asks.get(name, 0) for name in self.resources] for each in choices]
        flavors = {None: NONE} | {name: number for number, name in enumerate(self.flavors)}
        columns, most_choices = quotas.cells.shape[1], kind_records["choices"].max(initial=0)
        ask_rows = np.array(asks, np.float64).reshape(len(choices), len(self.resources))
        options = np.array([flavors[name] for each in choices for name in each.flavors], np.int64)
        gpus = [is_gpu(name) for name in self.resources]
        scarce = np.flatnonzero(gpus) if any(gpus) else np.arange(len(gpus))
        return state.Kueue(
            quotas=quotas,
            fair_strategies=sum({_FAIR_BITS[each] for each in self.configuration.fair_strategies}),
            roots=np.unique(quotas.holders["root"]),
            kinds=kind_records,
            choices=choice_records,
            asks=ask_rows,
            options=options,
            placed_as=np.array([shape for each in demands for shape in each.shapes], np.int32),
            kind_of=kind_of,
            workloads=np.zeros(jobs, state.WORKLOAD),
            requests=np.zeros((jobs, columns)),
            picks=np.zeros((jobs, most_choices), state.PICK),
            waiting=waiting,
            lines=new_lines(quotas, kind_records, choice_records, ask_rows, options, scarce),
            victims=np.zeros(_VICTIM_LISTS * jobs, np.int64),
            doomed=np.zeros(jobs + 1, np.int64),
            scratch=np.zeros((SCRATCH_ROWS, columns)),
            totals=totals,
        )

    def _is_selected(self, namespace: str, selector: Selector) -> bool:
        """Of a namespace that is not in the input, only the name can be judged."""
        if namespace not in self._namespace_labels:
            selector = tuple(each for each in selector if namespace and each.key == _NAMESPACE_NAME)
        labels = {**self._namespace_labels.get(namespace, {}), _NAMESPACE_NAME: namespace}
        return selects(selector, labels)

    def _usable(
        self, queue: str, flavors: Sequence[str], pod_set: PodSet, asks: Amounts
    ) -> tuple[str | None, ...]:
        accepted = [name for name in flavors if pod_set.accepts(self.flavor(name))]
        if not accepted:
            raise Inadmissible(f"its selectors and tolerations allow no flavor of {queue}")
        potential = self._empty.cells["potential"][self.number_of(queue)]
        shortfalls = {
            name: (most / amount, resource, most)
            for name in accepted
            for resource, amount in asks.items()
            if (most := potential[self.column_of(name, resource)]) < amount
        }
        if len(shortfalls) == len(accepted):
            _, resource, most = max(shortfalls.values())
            where = " in any one flavor" * (len(accepted) > 1)
            raise Inadmissible(shortfall_text(resource, asks[resource], queue, most) + where)
        return tuple(
            name if name in accepted and name not in shortfalls else None for name in flavors
        )

    def _kinds(self, demands: Sequence[Demand], kinds: Sequence[tuple[int, float]]) -> Records:
        first_choices = _starts([len(each.choices) for each in demands]).tolist()
        first_shapes = _starts([len(each.shapes) for each in demands]).tolist()
        rows = []
        for number, priority in kinds:
            name, choices, _, _ = demands[number]
            queue = self.kueue.cluster_queues[name]
            in_cohort = _ceiling(queue.within_cohort, priority)
            to_borrow = -math.inf
            if queue.borrowing_threshold is not None:
                to_borrow = min(queue.borrowing_threshold, _ceiling("LowerPriority", priority))
            ceilings = _ceiling(queue.within_queue, priority), in_cohort, to_borrow
            places = first_choices[number], len(choices), first_shapes[number]
            columns = sum(len(each.asks) * len(each.flavors) for each in choices)
            rows.append((priority, *ceilings, self.number_of(name), *places, columns == 1, NONE, 0))
        return np.array(rows, state.KIND)

    def _new_quotas(self) -> state.Quotas:
        count, resources = len(self._holders), len(self.resources)
        cells = np.zeros((count, len(self.flavors) * resources), state.CELL)
        quotas = state.Quotas(self._new_holders(), cells, np.zeros((count, resources)))
        parents = quotas.holders["parent"].tolist()
        for number, holder in enumerate(self._holders):
            own = cells[number]
            borrowing, lending = np.full((2, len(own)), np.inf)
            for group in holder.spec.groups:
                for flavor, by_resource in group.quotas.items():
                    for resource, quota in by_resource.items():
                        column = self.column_of(flavor, resource)
                        own["quota"][column] += quota.nominal
                        borrowing[column] = _or_unlimited(quota.borrowing_limit)
                        lending[column] = _or_unlimited(quota.lending_limit)
            own["limit"] = own["quota"]
            if parents[number] != NONE:
                own["limit"] += borrowing
                own["kept"] = np.maximum(own["quota"] - lending, 0)
                cells["quota"][parents[number]] += own["quota"] - own["kept"]
        for number, column in np.ndindex(cells.shape):
            cells["potential"][number, column] = available(quotas, number, column)
        by_flavor = cells["potential"].reshape(count, len(self.flavors), resources)
        quotas.lendable[:] = by_flavor.sum(axis=1)[parents]
        return quotas

    def _new_holders(self) -> Records:
        holders = np.zeros(len(self._holders), state.HOLDER)
        holders["cheapest"] = holders["preemptor"] = holders["head"] = holders["cursor"] = NONE
        fair = bool(self.configuration.fair_strategies)
        for number, (is_queue, name, spec, root, height) in enumerate(self._holders):
            holder, tree = holders[number], holders[self._position[root]]
            holder.parent = self._position.get((False, spec.parent), NONE)
            holder.root, holder.height = self._position[root], height
            holder.weight = max(spec.weight, _LEAST_WEIGHT)
            if number == 0 or self._holders[number - 1].root != root:
                tree.first = tree.queues_end = number
            if not is_queue:
                tree.has_cohort_object |= name in self.kueue.cohorts
                continue
            queue = self.kueue.cluster_queues[name]
            reclaims = queue.within_cohort != "Never"
            holder.strict, holder.prefers_preemption = queue.strict, queue.prefers_preemption
            holder.stops_to_borrow = queue.stops_to_borrow
            holder.stops_to_preempt = queue.stops_to_preempt
            holder.preempts_to_borrow = queue.borrowing_threshold is not None or (fair and reclaims)
            tree.queues_end = number + 1
            tree.preempts |= reclaims or queue.within_queue != "Never"
            tree.retries = max([tree.retries, *(len(each.quotas) - 1 for each in queue.groups)])
        return holders


def shortfall_text(resource: str, asked: float, queue: str, has: float) -> str:
    noun = resource_noun(resource, asked)
    return f"asks {amount_text(resource, asked)} {noun}, {queue} has {amount_text(resource, has)}"


def under_flavor(spec: PodSpec, flavor: Flavor) -> PodSpec:
    """The spec as Kueue changes it on admission."""
    selector = {**spec.node_selector, **flavor.node_labels}
    return replace(spec, node_selector=selector, tolerations=spec.tolerations + flavor.tolerations)


def _accepts(spec: PodSpec, flavor: Flavor) -> bool:
    """Only what the pod says of the flavor's own label keys counts."""
    labels, tolerations = flavor.node_labels, spec.tolerations + flavor.tolerations

    def holds(selector: Selector) -> bool:
        return selects(tuple(each for each in selector if each.key in labels), labels)

    required = spec.affinity.node_affinity.required
    hard_taints = (taint for taint in flavor.node_taints if taint.effect != "PreferNoSchedule")
    return (
        all(any(each.tolerates(taint) for each in tolerations) for taint in hard_taints)
        and holds(equal_to(spec.node_selector))
        and (required is None or any(holds(term.match_expressions) for term in required.terms))
    )


class _Holder(NamedTuple):
    is_queue: bool
    name: str
    spec: Cohort
    #: The first two fields of its tree's root.
    root: tuple[bool, str]
    height: int


def _in_tree_order(kueue: Kueue) -> list[_Holder]:
    """Naming a cohort is enough to form it."""
    specs: dict[tuple[bool, str], Cohort] = {(False, k): v for k, v in kueue.cohorts.items()}
    specs |= {(True, name): queue for name, queue in kueue.cluster_queues.items()}
    for spec in list(specs.values()):
        if spec.parent:
            specs.setdefault((False, spec.parent), Cohort())
    heights, roots = dict.fromkeys(specs, 0), {}
    for key in specs:
        for steps, ancestor in enumerate(_ancestry(key, specs)):
            heights[ancestor], roots[key] = max(heights[ancestor], steps), ancestor
    holders = [_Holder(*key, spec, roots[key], heights[key]) for key, spec in specs.items()]
    return sorted(holders, key=lambda each: (each.root, not each.is_queue, each.height, each.name))


def _ancestry(
    key: tuple[bool, str], specs: Mapping[tuple[bool, str], Cohort]
) -> Iterator[tuple[bool, str]]:
    seen = set()
    while key[1]:
        if key in seen:
            raise specs[key].origin.error(f"the cohort {key[1]} is its own ancestor")
        seen.add(key)
        yield key
        key = False, specs[key].parent


def _ceiling(policy: VictimPolicy, priority: float) -> float:
    if policy == "LowerPriority":
        return math.nextafter(priority, -math.inf)
    return {"Never": -math.inf, "Any": math.inf}.get(policy, priority)


def _or_unlimited(limit: int | None) -> float:
    return math.inf if limit is None else limit


def _starts(lengths: Sequence[int]) -> Records:
    return np.cumsum([0, *lengths])[:-1]
