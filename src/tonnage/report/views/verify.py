"""`tonnage verify`, as a report."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from tonnage.model.nouns import KUBERNETES_NOUNS, NOUNS
from tonnage.model.prices import HOURS_PER_MONTH
from tonnage.model.wording import counted, some
from tonnage.patch.result import Patches
from tonnage.report.formatting import NO_VALUE, bytes_text, cores_text, money_text
from tonnage.report.layout import (
    Block,
    Cell,
    Column,
    Figure,
    NextCommand,
    Notes,
    Report,
    Row,
    Table,
    in_doubt,
    left_out,
    workload_cell,
)
from tonnage.report.views.patches import patch_blocks
from tonnage.verifying.result import VerifiedChange, VerifyResult

_SHOWN = 8


def view(result: VerifyResult[Patches]) -> Report:
    open_ones = [each for each in result.changes if each.detail]
    blocks: list[Block] = [
        _regressions(result),
        _promises(result),
        _changes("Not as planned", open_ones),
        Notes("Notes", [*result.notes, *_nodes_left(result)], "warning", _SHOWN),
        in_doubt(result.doubts),
        *patch_blocks(result.patches),
        left_out(result.skipped),
    ]
    headline, table = " ".join(_headline(result)), _changes("Changes", result.changes)
    revert = [NextCommand("see the patch that reverts what suffered", "--diff")]
    figures = list(_figures(result))
    steps = revert if result.reverts and result.patches is None else []
    return Report("tonnage verify", headline, blocks, table, figures, next_commands=steps)


def _node(result: VerifyResult[Patches]) -> str:
    return NOUNS.get(result.platform, KUBERNETES_NOUNS).node


def _monthly(hourly: float | None) -> str:
    return NO_VALUE if hourly is None else money_text(hourly * HOURS_PER_MONTH)


def _headline(result: VerifyResult[Patches]) -> Iterator[str]:
    states = Counter(each.state for each in result.changes)
    if result.changes:
        since = (
            f", and {states['changed-since']:,} changed since" if states["changed-since"] else ""
        )
        yield f"{states['applied']:,} of {counted(len(result.changes), 'change')} applied{since}."
    else:
        yield "The plan changes no container."
    if (saving := result.saving) and saving.got_hourly is not None:
        got, promised = saving.got_hourly, f"{_monthly(saving.promised_hourly)} promised"
        if round(got * HOURS_PER_MONTH, 2) >= 0:
            yield f"It saves {_monthly(got)} a month, of {promised}."
        else:
            yield f"The bill is up by {_monthly(-got)} a month, against a saving of {promised}."
    if result.regressions:
        hurt = counted(len({each.workload for each in result.regressions}), "workload")
        kinds = Counter(each.kind for each in result.regressions)
        yield f"{hurt} suffered: {', '.join(f'{n:,} {kind}' for kind, n in kinds.items())}."
    elif result.since:
        yield f"No regression since {datetime.fromisoformat(result.since):%Y-%m-%d %H:%M} UTC."
    else:
        yield "The cluster shows no regression."
    if about := list(dict.fromkeys(each.about for each in result.doubts)):
        yield f"In doubt: {', '.join(about)}."


def _figures(result: VerifyResult[Patches]) -> Iterator[Figure]:
    applied = sum(each.state == "applied" for each in result.changes)
    yield Figure("Applied", f"{applied:,}", f"of {counted(len(result.changes), 'change')}")
    if saving := result.saving:
        promised = f"of {_monthly(saving.promised_hourly)} promised"
        yield Figure("Saved a month", _monthly(saving.got_hourly), promised)
    count = len(result.regressions)
    yield Figure("Regressions", f"{count:,}", tone="bad" if count else "good")


def _regressions(result: VerifyResult[Patches]) -> Table:
    rows: list[Row] = [
        [
            workload_cell(each.workload),
            each.container or NO_VALUE,
            Cell(each.kind, tone="bad"),
            each.evidence,
            "yes" if each.reverted else "no",
        ]
        for each in result.regressions
    ]
    titles = ("Workload", "Container", "Kind", "Evidence", "Revert")
    hint = "--diff, --write or --patch-dir gives the patch that reverts just these."
    caption = hint if result.reverts and result.patches is None else ""
    return Table("Regressions", [Column(each) for each in titles], rows, _SHOWN, caption)


def _promises(result: VerifyResult[Patches]) -> Table:
    freed, rows = result.freed, []
    if saving := result.saving:
        rows.append(["Saving a month", *map(_monthly, (saving.promised_hourly, saving.got_hourly))])
        if saving.nodes_before or saving.nodes_promised:
            machines = f"{_node(result).title()}s"
            title = f"{machines}, from {saving.nodes_before:,}"
            now = NO_VALUE if saving.nodes is None else f"{saving.nodes:,g}"
            rows.append([title, f"{saving.nodes_promised:,}", now])
    if result.changes:
        rows.append(["CPUs freed", *map(cores_text, (freed.promised_cpu_cores, freed.cpu_cores))])
        memory = map(bytes_text, (freed.promised_memory_bytes, freed.memory_bytes))
        rows.append(["Memory freed", *memory])
    columns = [Column("", key="figure"), Column("Promised", True), Column("Got", True)]
    return Table("The promise, and what came of it", columns, rows)


def _changes(title: str, changes: list[VerifiedChange]) -> Table:
    rows = [[each.workload, each.container, each.state, each.detail] for each in changes]
    columns = [Column(each) for each in ("Workload", "Container", "State", "Detail")]
    return Table(title, columns, rows, _SHOWN)


def _nodes_left(result: VerifyResult[Patches]) -> Iterator[str]:
    if result.saving and (left := result.saving.nodes_left):
        machines = counted(len(left), _node(result))
        yield f"Still to be removed, {machines}: {some(left)}."
