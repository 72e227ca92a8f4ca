"""Rules about PodDisruptionBudgets that no drain can get past."""

from collections.abc import Iterator

from tonnage.auditing.subject import Subject, Violation
from tonnage.model.policies import DisruptionBudget, scaled
from tonnage.model.wording import counted, some

_RULE = "budget-blocks-drain"
#: A drain waits for these to finish, which is what their budgets are for.
_FINITE_KINDS = ("Job", "CronJob")


def budgets_that_block_drains(subject: Subject) -> Iterator[Violation]:
    workload, index = subject.workload, subject.index
    # A drain does not evict a DaemonSet's pods.
    if workload.per_node or not workload.steady_replicas:
        return
    budgets = index.budgets_over(workload)
    if len(budgets) > 1:
        yield Violation(
            _RULE,
            "warning",
            budgets[-1].origin,
            None,
            f"Its pods are under {len(budgets)} disruption budgets "
            f"({some([each.name for each in budgets])}). The API server evicts no such pod, "
            "so no node that runs one can be drained.",
            "Delete a budget, or narrow its selector, so that each pod is under one.",
        )
    for budget in budgets if workload.kind not in _FINITE_KINDS else ():
        if cause := _why_closed(budget, index.pods_under[budget.namespace, budget.name]):
            yield Violation(
                _RULE,
                "warning",
                budget.origin,
                None,
                f"The disruption budget {budget.name} {cause}, so it never allows an eviction, "
                "and no node that runs one of its pods can be drained.",
                "Set maxUnavailable: 1 in its place, with two or more replicas to stay available.",
            )


def _why_closed(budget: DisruptionBudget, pods: int) -> str | None:
    """Why it allows nothing even when all of its pods are healthy."""
    most, least = budget.max_unavailable, budget.min_available
    if most is not None:
        return None if scaled(most, pods) else f"has maxUnavailable {most}"
    if least is None:
        return "sets neither minAvailable nor maxUnavailable"
    if scaled(least, pods) < pods:
        return None
    return f"has minAvailable {least} with {counted(pods, 'pod')}"
