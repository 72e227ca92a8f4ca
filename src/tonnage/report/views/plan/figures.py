"""The page's first row: what it saves, what it takes and what could go wrong."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from tonnage.model.prices import HOURS_PER_MONTH
from tonnage.model.wording import counted, some
from tonnage.planning.result import PlanResult
from tonnage.report.layout import Figure, Tone
from tonnage.report.views.plan.costs import by_month, monthly
from tonnage.report.views.plan.steps import all_steps
from tonnage.report.views.plan.tabs import RISKS, STEPS

_MONTHS_PER_YEAR = 12


class Tally(NamedTuple):
    """Counts by workload, from which those of any team add up."""

    resized: Counter[str]
    left: Counter[str]
    killed: Counter[str]
    pending: Counter[str]

    @classmethod
    def of(cls, result: PlanResult[Any]) -> "Tally":
        killed = result.replay.after.containers_over_memory if result.replay else []
        return cls(
            Counter({each.workload for each in all_steps(result) if each.workload}),
            Counter({each.workload for each in result.left_alone}),
            Counter(each.workload for each in killed),
            Counter(each.workload for each in result.unplaced),
        )


def count(by_workload: Counter[str], workloads: Sequence[str] | None) -> int:
    return by_workload.total() if workloads is None else sum(by_workload[e] for e in workloads)


def figures(
    result: PlanResult[Any],
    before: float | None,
    after: float,
    tally: Tally,
    workloads: Sequence[str] | None = None,
) -> list[Figure]:
    """The costs are hourly. With `workloads`, the counts are of those alone."""
    pod, node, a_node = result.nouns
    resized, left, killed, pending = (count(each, workloads) for each in tally)
    notes = [f"changes to {counted(left, 'workload')} are left alone"] * bool(left)
    if workloads is None:
        pending = result.after.unplaced
        for action, verb in (("add-node", "add"), ("remove-node", "remove")):
            if nodes := sum(each.action == action for each in result.steps):
                notes.append(f"{counted(nodes, node)} to {verb}")
    shown = [
        _saving(before, after),
        Figure("Workloads to resize", f"{resized:,}", "; ".join(notes), tab=STEPS),
    ]
    if replay := result.replay:
        note = f"containers, in a test on {counted(replay.days, 'unseen day')}"
        tone: Tone = "warning" if killed else "good"
        shown.append(Figure("OOM-killed", f"{killed:,}", note, tone, RISKS))
    if pending:
        label = f"{pod.title()}s without {a_node}"
        shown.append(Figure(label, f"{pending:,}", "not in the cost", "bad", RISKS))
    if doubts := result.doubts:
        about = some(list(dict.fromkeys(each.about for each in doubts)))
        shown.append(Figure("Doubts", f"{len(doubts):,}", about, "warning", RISKS))
    return shown


def _saving(before: float | None, after: float) -> Figure:
    if before is None:
        return Figure("Cost a month", monthly(after), "at the planned requests")
    # The difference of the two rounded bills, so that the reader's own subtraction agrees.
    change = abs((by_month(before).value or 0) - (by_month(after).value or 0)) / HOURS_PER_MONTH
    note = f"${(by_month(change).value or 0) * _MONTHS_PER_YEAR:,} a year"
    if after > before:
        return Figure("Extra cost a month", monthly(change), note, "warning")
    return Figure("Saving a month", monthly(change), note, "good" if change else "plain")
