"""Whose each charge is, and the charges as the rows of a result."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tonnage.allocation.charges import Charges
from tonnage.errors import InputError
from tonnage.model.selectors import Labels
from tonnage.model.sizing_policy import in_system_namespace
from tonnage.model.workload import UNLABELLED, Workload, group_of

#: What no pod holds, and what DaemonSets and the system's namespaces do.
IDLE, SHARED = "(idle)", "(shared)"
NAMESPACE, POOL = "namespace", "pool"


@dataclass(frozen=True)
class GroupCost:
    """What one group costs."""

    group: str
    hourly_cost: float


@dataclass(frozen=True)
class WorkloadCost:
    """What one workload costs. By pool, it has a row for each pool that it runs in."""

    workload: str
    group: str
    hourly_cost: float


@dataclass(frozen=True)
class GroupCostChange:
    """What one group costs before and after a plan."""

    group: str
    #: Null where the plan has no `before`.
    before_hourly_cost: float | None
    after_hourly_cost: float


@dataclass(frozen=True)
class WorkloadCostChange:
    """The same for one workload. By pool, it has a row for each pool that it runs in."""

    workload: str
    group: str
    before_hourly_cost: float | None
    after_hourly_cost: float


def check_by(by: str | None, team: str | None = None) -> str | None:
    """A team is a namespace unless `by` says otherwise."""
    if by is None:
        return None if team is None else NAMESPACE
    if by not in (NAMESPACE, POOL) and not (by.startswith("label:") and by != "label:"):
        raise InputError(f"cannot group by {by!r}; use namespace, pool or label:KEY", "--by")
    return by


def teams_of(costs: Sequence[WorkloadCost] | Sequence[WorkloadCostChange]) -> dict[str, str]:
    """By workload. Of several pools it is the dearest."""
    return {each.workload: each.group for each in costs[::-1]}


class Grouping:
    """Sorts charges into groups by `namespace`, `pool` or `label:KEY`."""

    def __init__(
        self, by: str, workloads: Iterable[Workload], namespace_labels: Mapping[str, Labels]
    ) -> None:
        #: By workload key. None where the pool decides.
        self._groups = {each.key: _group(each, by, namespace_labels) for each in workloads}

    def costs(self, charges: Charges) -> tuple[list[GroupCost], list[WorkloadCost]]:
        groups, workloads = self.changes(None, charges)
        return (
            [GroupCost(each.group, each.after_hourly_cost) for each in groups],
            [WorkloadCost(e.workload, e.group, e.after_hourly_cost) for e in workloads],
        )

    def changes(
        self, before: Charges | None, after: Charges
    ) -> tuple[list[GroupCostChange], list[WorkloadCostChange]]:
        """The dearest first, but for the shared and the idle. Every workload has a row."""
        by_workload: dict[tuple[str, str], list[float]] = defaultdict(lambda: [0, 0])
        by_group: dict[str, list[float]] = defaultdict(lambda: [0, 0], {SHARED: [0, 0]})
        for side, charges in enumerate((before or Charges(), after)):
            by_group[IDLE][side] += charges.idle
            for (key, pool), cost in charges.workloads.items():
                by_workload[key, self._groups[key] or pool or UNLABELLED][side] += cost
        charged = {key for key, _ in by_workload}
        for key in self._groups.keys() - charged:
            by_workload[key, self._groups[key] or UNLABELLED] = [0, 0]
        for (_, group), costs in by_workload.items():
            by_group[group] = [a + b for a, b in zip(by_group[group], costs, strict=True)]

        def rounded(costs: list[float]) -> tuple[float | None, float]:
            # Ten thousand rows of six places would no longer add up to a small cluster's cost.
            return None if before is None else round(float(costs[0]), 9), round(float(costs[1]), 9)

        groups = [GroupCostChange(name, *rounded(costs)) for name, costs in by_group.items()]
        workloads = [WorkloadCostChange(*key, *rounded(c)) for key, c in by_workload.items()]
        groups.sort(key=lambda e: (e.group == IDLE, e.group == SHARED, -_cost(e), e.group))
        return groups, sorted(workloads, key=lambda e: (-_cost(e), e.workload, e.group))


def _cost(row: GroupCostChange | WorkloadCostChange) -> float:
    return row.after_hourly_cost if row.before_hourly_cost is None else row.before_hourly_cost


def _group(workload: Workload, by: str, namespace_labels: Mapping[str, Labels]) -> str | None:
    if workload.per_node or in_system_namespace(workload):
        return SHARED
    if by == POOL:
        return None
    group = group_of(workload, by) or UNLABELLED
    if group == UNLABELLED and by != NAMESPACE:
        return namespace_labels.get(workload.namespace, {}).get(by.removeprefix("label:")) or group
    return group
