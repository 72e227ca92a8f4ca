"""The part of a report that says how to apply its recommendations."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator

from tonnage.model.wording import counted, some
from tonnage.patch.result import STAGES, LeftAlone, Patches
from tonnage.report.formatting import NO_VALUE
from tonnage.report.layout import (
    About,
    Block,
    Cell,
    Code,
    Column,
    NextCommand,
    Notes,
    Paragraph,
    Report,
    Row,
    Shown,
    Table,
    note_text,
    see_the_page,
    shown_in,
    workload_cell,
)

_MAX_DIFF_CHARACTERS = 5_000_000
_FILE_START = re.compile(r"^(?=--- .*\n\+\+\+ )", re.MULTILINE)
_STAGE_NAMES = {
    "increases": "1 increases",
    "cpu-decreases": "2 less CPU",
    "memory-decreases": "3 less memory",
    "deferred": "4 deferred",
}
_COLUMNS = [
    Column("Stage"),
    Column("Workload"),
    Column("Container"),
    Column("Setting"),
    Column("From"),
    Column("To"),
    Column("File", detail=True),
]


def patch_blocks(patches: Patches | None, changes_shown: Shown = "always") -> list[Block]:
    if patches is None:
        return []
    changes = shown_in(changes_shown, changes_table(patches))
    first: list[Block] = [Paragraph(summary(patches)), changes, parts_table(patches)]
    return [*first, *notes_and_diff(patches), *_commands(patches)]


def changes_table(patches: Patches) -> Table:
    rows: list[Row] = [
        [
            _STAGE_NAMES[change.stage],
            workload_cell(change.workload),
            change.container or NO_VALUE,
            change.setting,
            change.old or NO_VALUE,
            change.new,
            change.file or "kubectl",
        ]
        for change in patches.changes
    ]
    caption = "Finish each stage before the next. A target changes together with its request."
    title = "Changes, in a safe order"
    return Table(title, _COLUMNS, rows, 10, caption, title_for_one="Each setting that changes")


def notes_and_diff(patches: Patches) -> list[Block]:
    left = [About(_left_alone(each), [each.workload]) for each in patches.left_alone]
    return [
        Notes("Left alone", left, "warning", 8),
        Notes("About the patches", patches.notes, "muted", 4),
        _diff(patches),
    ]


def _diff(patches: Patches) -> Block:
    if len(patches.changed_lines) > _MAX_DIFF_CHARACTERS:
        return Paragraph(
            "The diff is too long to show here; --diff prints it.", "muted", shown="page"
        )
    edited: dict[str | None, dict[str, None]] = defaultdict(dict)
    for change in patches.changes:
        edited[change.file][change.workload] = None
    texts = _FILE_START.split(patches.changed_lines)[1:]
    parts = [
        About(text, list(edited[file]))
        for file, text in itertools.zip_longest(patches.files, texts, fillvalue="")
    ]
    return Code(
        "The lines that change (--diff prints a diff to apply)", parts, "diff", shown="page"
    )


def _commands(patches: Patches) -> Iterator[Code]:
    for stage in STAGES:
        parts = [About(e.command, [e.workload]) for e in patches.commands if e.stage == stage]
        yield Code(f"Commands for stage {_STAGE_NAMES[stage]}", parts, "sh", shown="page")


def parts_table(patches: Patches) -> Table:
    columns = [Column("Team"), Column("Workloads"), Column("Values"), Column("Files")]
    rows: list[Row] = [
        [
            Cell(team, team=team),
            f"{len({each.workload for each in part.changes}):,}",
            f"{len(part.changes):,}",
            some(sorted(part.files), 2) or "kubectl",
        ]
        for team, part in patches.parts.items()
    ]
    caption = "For one team's pull request, add --team TEAM and --write."
    return Table("Parts, one for each pull request", columns, rows, 20, caption)


def outside_the_diff(patches: Patches, report: Report) -> list[str]:
    """What someone who sees only the diff would miss."""
    notes = [
        f"{block.title}: {note_text(item)}"
        for block in report.blocks
        if isinstance(block, Notes) and block.tone != "plain"
        for item in block.items
    ]
    return [*notes, summary(patches)]


def next_commands(patches: Patches | None) -> list[NextCommand]:
    page = see_the_page("each workload's usage and new sizes")
    also, saved = "and keep the plan for tonnage verify", "-o json > plan.json"
    if patches and patches.files:
        return [page, NextCommand(f"edit your files, {also}", f"--write {saved}")]
    scripts = NextCommand(f"write the patches, {also}", f"--patch-dir patches {saved}")
    return [page, scripts] if patches is None or patches.commands else [page]


def summary(patches: Patches) -> str:
    edits = sum(change.file is not None for change in patches.changes)
    parts = []
    if edits:
        parts.append(f"{counted(edits, 'value')} in {counted(len(patches.files), 'file')}")
    if workloads := {command.workload for command in patches.commands}:
        parts.append(f"commands for {counted(len(workloads), 'workload')} (--patch-dir saves them)")
    if patches.left_alone:
        parts.append(f"{counted(len(patches.left_alone), 'change')} left alone")
    return f"Patches: {'; '.join(parts) or 'nothing to change'}."


def _left_alone(left: LeftAlone) -> str:
    place = left.file if left.line is None else f"{left.file}:{left.line}"
    return f"{left.changes}, at {place}: {left.reason}"
