"""`tonnage review`, as a report that is short enough for a comment on a pull request."""

from collections.abc import Callable, Iterator

from tonnage.model.finding import Finding
from tonnage.model.nouns import KUBERNETES_NOUNS, NOUNS
from tonnage.model.prices import HOURS_PER_MONTH
from tonnage.model.wording import counted
from tonnage.report.formatting import NO_VALUE, bytes_text, cores_text, money_text
from tonnage.report.layout import (
    Block,
    Cell,
    Column,
    Figure,
    Notes,
    Report,
    Row,
    Table,
    in_doubt,
    left_out,
)
from tonnage.reviewing.result import OTHER_PLATFORM, ReviewResult, UnplacedPods

_SHOWN = 8


def view(result: ReviewResult) -> Report:
    changes = _changes(result)
    unplaced = [_unplaced(each, _noun(result)) for each in result.unplaced_pods]
    blocks: list[Block] = [
        Notes("No room", unplaced, "bad", _SHOWN),
        Notes("New findings", list(map(_finding, result.findings)), "warning", _SHOWN),
        changes,
        in_doubt(result.doubts),
        Notes("Assumptions", result.assumptions if result.changes else [], "muted", 4),
        left_out(result.skipped),
    ]
    figures = [
        Figure("A month", _signed(result.hourly_cost_change), "the change in the bill"),
        Figure("Without room", f"{result.unplaced:,}", tone="bad" if result.unplaced else "plain"),
        Figure("New findings", f"{len(result.findings):,}"),
    ]
    return Report("Review", " ".join(_headline(result)), blocks, changes, figures)


def _noun(result: ReviewResult) -> str:
    return NOUNS.get(result.platform, KUBERNETES_NOUNS).pod


def _monthly(hourly: float) -> str:
    return money_text(abs(hourly) * HOURS_PER_MONTH)


def _signed(hourly: float) -> str:
    return f"{'+' if hourly > 0 else '-' if hourly < 0 else ''}{_monthly(hourly)}"


def _headline(result: ReviewResult) -> Iterator[str]:
    errors = sum(each.severity == "error" for each in result.findings)
    reasons = {
        "unplaced": f"{counted(result.unplaced, _noun(result))} would find no room",
        "finding": counted(errors, "new error"),
        "cost": f"the bill passes the limit of {money_text(result.max_increase or 0)} more a month",
    }
    if result.failures:
        yield f"Fails: {'; '.join(reasons[each] for each in result.failures)}."
    elif not result.changes and any(each.about == OTHER_PLATFORM for each in result.doubts):
        yield "Passes the audit."
    elif not (result.changes or result.hourly_cost_change):
        yield "Passes: no workload changes its size, count or placement."
    elif result.method in ("unit-rates", "fargate"):
        yield "Passes."
    else:
        yield f"Passes: every new {_noun(result)} finds room."
    if result.changes or result.hourly_cost_change:
        yield from _bill(result)
    if warnings := sum(each.severity == "warning" for each in result.findings):
        yield f"{counted(warnings, 'new warning')}."
    if about := list(dict.fromkeys(each.about for each in result.doubts)):
        yield f"In doubt: {', '.join(about)}."


def _bill(result: ReviewResult) -> Iterator[str]:
    change, worth = result.hourly_cost_change, result.reserved_hourly_change
    machines = f"{NOUNS.get(result.platform, KUBERNETES_NOUNS).node}s"
    estimated = "an estimated " if result.cost_is_estimate else ""
    today = "" if result.hourly_cost is None else f", from {_monthly(result.hourly_cost)}"
    without = ", without what finds no room" if result.unplaced else ""
    if change:
        way = "rises" if change > 0 else "falls"
        yield f"The bill {way} by {estimated}{_monthly(change)} a month{today}{without}."
    elif result.method == "fixed-nodes":
        yield f"The {machines} are fixed, so the bill stays the same."
    else:
        yield f"The bill stays the same{without}."
    rest = worth - change if result.method == "fixed-nodes" else 0 if change else worth
    if rest * HOURS_PER_MONTH >= 0.005:
        yield f"The change reserves room worth {_monthly(rest)} a month."
    elif rest * HOURS_PER_MONTH <= -0.005:
        unless = f"which is saved only once {machines} go"
        yield f"The change frees room worth {_monthly(rest)} a month, {unless}."


def _unplaced(each: UnplacedPods, noun: str) -> str:
    if each.when == "during":
        return f"{each.workload}: its rollout would stall: {each.reason}"
    return f"{each.workload}, {counted(each.pods, noun)}: {each.reason}"


def _finding(each: Finding) -> str:
    place = each.file if each.line is None else f"{each.file}:{each.line}"
    subject = f"{each.subject}: " if each.subject else ""
    return f"{each.severity} {each.rule}, {place}: {subject}{each.message} {each.fix}"


def _changes(result: ReviewResult) -> Table:
    def pair(old: float | None, new: float | None, text: Callable[[float], str]) -> Cell:
        texts = (NO_VALUE if each is None else text(each) for each in (old, new))
        return Cell(" -> ".join(dict.fromkeys(texts)), new)

    rows: list[Row] = [
        [
            each.workload,
            each.change,
            pair(each.old_pods, each.new_pods, lambda pods: f"{round(pods, 1):,g}"),
            pair(each.old_cpu_cores, each.new_cpu_cores, cores_text),
            pair(each.old_memory_bytes, each.new_memory_bytes, bytes_text),
            Cell(
                _signed(each.reserved_hourly_change), each.reserved_hourly_change * HOURS_PER_MONTH
            ),
        ]
        for each in result.changes
    ]
    noun = _noun(result)
    columns = [
        Column("Workload"),
        Column("Change"),
        Column(f"{noun.title()}s", True, f"new_{noun}s"),
        Column("CPU each", True, "new_cpu_cores"),
        Column("Memory each", True, "new_memory_bytes"),
        Column("Worth a month", True, "reserved_monthly_change"),
    ]
    return Table("Changes", columns, rows, _SHOWN)
