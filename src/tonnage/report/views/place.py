"""The report of `place`."""

from collections.abc import Iterator

from msgspec import UnsetType

from tonnage.model.wording import counted, some
from tonnage.report.formatting import number, share
from tonnage.report.layout import (
    About,
    Block,
    Cell,
    Column,
    Figure,
    Notes,
    Report,
    Table,
    left_out,
    numeric_columns,
    workload_cell,
)
from tonnage.scheduling.explain import Pending
from tonnage.scheduling.failover import Survival
from tonnage.scheduling.placement import Placement, PlaceResult

_PENDING_SHOWN = 3


def view(result: PlaceResult) -> Report:
    placements = _placements(result)
    blocks: list[Block] = [
        Notes("The drain is blocked", [f"{e.node}: {e.reason}" for e in result.blocked], "bad", 8),
        *map(_pending, result.pending[:_PENDING_SHOWN]),
        *_other_pending(result.pending[_PENDING_SHOWN:]),
        *map(_survival, result.survival),
        _headroom(result),
        _profiles(result),
        placements,
        Notes("Not modelled", [str(each) for each in result.unmodelled], "warning", 6),
        Notes("Notes", result.notes, "muted", brief_items=8),
        left_out(result.skipped),
    ]
    outcome = result.outcome
    figures = [
        Figure("Placed", f"{outcome.placed:,}"),
        Figure("Pending", f"{outcome.pending:,}", tone="bad" if outcome.pending else "good"),
        Figure("Evicted", f"{outcome.evicted:,}", tone="warning" if outcome.evicted else "plain"),
        Figure("Nodes in use", f"{outcome.nodes_in_use:,} of {result.nodes:,}"),
    ]
    main_table = _headroom(result) if result.headroom else placements
    return Report("tonnage place", " ".join(_headline(result)), blocks, main_table, figures)


def _headline(result: PlaceResult) -> Iterator[str]:
    outcome, nodes = result.outcome, counted(result.nodes, "node")
    if result.blocked:
        stuck = some(sorted({each.node for each in result.blocked}))
        yield f"The drain of {stuck} is blocked by {counted(len(result.blocked), 'pod')}."
        yield f"Of the other pods, {outcome.placed:,} are placed and {outcome.pending:,} pending."
    elif not result.placements:
        yield f"No pod is waiting for a place on the {nodes}."
    elif outcome.pending:
        stay = "stays" if outcome.pending == 1 else "stay"
        pods = counted(outcome.pending, "pod")
        yield f"{pods} {stay} pending; {outcome.placed:,} placed on {nodes}."
    else:
        yield f"Every pod fits: {outcome.placed:,} placed on {nodes}."
    if outcome.evicted:
        yield f"That evicts {counted(outcome.evicted, 'pod')} of lower priority."
    for each in result.survival:
        failing = sum(bool(failure.pending) for failure in each.failures)
        if not each.tried:
            yield "No node has a zone label, so the loss of a zone cannot be checked."
        elif each.survives:
            waits = ", once its nodes are deleted from the API" if each.failures else ""
            yield f"It survives the loss of any one {each.loss}{waits}."
        else:
            among = f"{failing:,} of {counted(each.tried, each.loss)}"
            yield f"For {among}, a loss would leave pods pending."
    if result.unmodelled:
        yield "What is not modelled, listed below, could change this."


def _pending(group: Pending) -> Notes:
    return Notes(f"Pending: {some(group.pods, 2)}", [group.message, *group.advice])


def _other_pending(groups: list[Pending]) -> list[Block]:
    columns = [Column("Workload"), Column("Pods", numeric=True), Column("Nearest miss")]
    rows: list[list[Cell | str]] = [
        [workload_cell(each.workload), number(len(each.pods)), (each.advice or [each.message])[0]]
        for each in groups
    ]
    reasons = [About("; ".join([e.message.rstrip("."), *e.advice]), [e.workload]) for e in groups]
    return [
        Table("Also pending", columns, rows, brief_rows=10),
        Notes("Why those are pending", reasons, shown="verbose"),
    ]


def _placements(result: PlaceResult) -> Table:
    explained = any(not isinstance(each.scores, UnsetType) for each in result.placements[:1])
    columns = [Column("Pod"), Column("Node"), Column("Evicts", key="victims")]
    columns.append(Column("Message", detail=True))
    if explained:
        columns += [Column("Feasible", numeric=True), Column("Best scores")]
    retried = {each.pod: each.node for each in result.retried}
    rows = []
    for each in result.placements:
        node: Cell | str = each.node or Cell("(pending)", tone="bad")
        if each.node is None and each.pod in retried:
            node = f"{retried[each.pod]} (on a retry)"
        row = [each.pod, node, ", ".join(each.victims), each.message or ""]
        rows.append(row + _scores(each) if explained else row)
    caption = (
        f"By the rules of kube-scheduler {result.scheduler_version}; it breaks ties at random."
    )
    return Table("Placements", columns, rows, brief_rows=20, caption=caption)


def _scores(placement: Placement) -> list[Cell | str]:
    scores = {} if isinstance(placement.scores, UnsetType) else placement.scores
    best = sorted(scores, key=lambda node: (-scores[node], node != placement.node))[:3]
    return [number(len(scores)), ", ".join(f"{node} {scores[node]}" for node in best)]


def _survival(survival: Survival) -> Table:
    columns = [
        Column(f"Lost {survival.loss}"),
        Column("Pending", numeric=True),
        Column("Until deleted", numeric=True),
        Column("Pods"),
    ]
    rows: list[list[Cell | str]] = [
        [
            each.lost,
            number(len(each.pending), tone="bad" if each.pending else "plain"),
            number(len(each.pending_while_registered)),
            some(each.pending or each.pending_while_registered, 2),
        ]
        for each in sorted(survival.failures, key=lambda each: -len(each.pending))
    ]
    caption = (
        "Without evicting other pods. Until they are deleted, lost nodes still count for "
        "topology spread."
    )
    return Table(f"Losing one {survival.loss}", columns, rows, brief_rows=10, caption=caption)


def _headroom(result: PlaceResult) -> Table:
    columns = [Column("Workload"), Column("More replicas", numeric=True), Column("Limited by")]
    rows: list[list[Cell | str]] = [
        [
            workload_cell(each.workload),
            Cell(f"{each.replicas:,}{'+' if each.at_least else ''}", each.replicas),
            each.limited_by or "",
        ]
        for each in sorted(result.headroom, key=lambda each: each.replicas)
    ]
    caption = "Each figure assumes that no other workload grows."
    return Table("Room for more replicas", columns, rows, brief_rows=30, caption=caption)


def _profiles(result: PlaceResult) -> Table:
    titles = ("Placed", "Pending", "Evicted", "Nodes in use", "CPU", "Memory", "GPU")
    columns = [Column("Profile"), *numeric_columns(*titles)]
    rows: list[list[Cell | str]] = [
        [
            each.profile,
            *map(number, (each.placed, each.pending, each.evicted, each.nodes_in_use)),
            *map(share, (each.allocated.cpu, each.allocated.memory, each.allocated.gpu)),
        ]
        for each in result.profiles
    ]
    return Table(
        "Under each scheduler profile", columns, rows, caption="Shares are of what is allocatable."
    )
