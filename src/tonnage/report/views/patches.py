"""The part of a report that says how to apply its recommendations."""

from tonnage.model.wording import counted, some
from tonnage.patch.result import STAGES, LeftAlone, Patches
from tonnage.report.formatting import NO_VALUE
from tonnage.report.layout import (
    Block,
    Code,
    Column,
    NextCommand,
    Notes,
    Paragraph,
    Report,
    Table,
    note_text,
)

_MAX_DIFF_CHARACTERS = 5_000_000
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


def patch_blocks(patches: Patches | None, *, detail: bool = False) -> list[Block]:
    if patches is None:
        return []
    rows = [
        [
            _STAGE_NAMES[change.stage],
            change.workload,
            change.container or NO_VALUE,
            change.setting,
            change.old or NO_VALUE,
            change.new,
            change.file or "kubectl",
        ]
        for change in patches.changes
    ]
    caption = "Finish each stage before the next. A target changes together with its request."
    blocks: list[Block] = [
        *([] if detail else [Paragraph(_summary(patches))]),
        Table("Changes, in a safe order", _COLUMNS, rows, 10, caption, detail),
        *([_parts(patches)] if patches.parts else []),
        Notes("Left alone", [_left_alone(each) for each in patches.left_alone], "warning", 8),
        Notes("About the patches", patches.notes, "muted"),
    ]
    if len(patches.changed_lines) > _MAX_DIFF_CHARACTERS:
        blocks.append(Paragraph("The diff is too long to show here; --diff prints it.", "muted"))
    elif patches.changed_lines:
        blocks.append(Code("Changed lines", patches.changed_lines, "diff", detail=True))
    for stage in STAGES:
        if lines := [each.command for each in patches.commands if each.stage == stage]:
            title = f"Commands for stage {_STAGE_NAMES[stage]}"
            blocks.append(Code(title, "\n".join(lines), "sh", detail=True))
    return blocks


def _parts(patches: Patches) -> Table:
    columns = [Column("Team"), Column("Workloads"), Column("Values"), Column("Files")]
    rows = [
        [
            team,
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
    return [*notes, _summary(patches)]


def next_commands(patches: Patches | None) -> list[NextCommand]:
    page = NextCommand("see each workload's usage and patch on a page", "--html report.html")
    if patches and patches.files:
        return [page, NextCommand("make these changes in your files", "--write")]
    scripts = NextCommand("save the changes as scripts and patches", "--patch-dir patches")
    return [page, scripts] if patches is None or patches.commands else [page]


def _summary(patches: Patches) -> str:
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
    return f"{place}: {left.workload} ({left.changes}): {left.reason}"
