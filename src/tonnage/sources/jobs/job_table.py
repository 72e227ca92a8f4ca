"""tonnage's own job table."""

import re
import shlex
from collections.abc import Sequence

from tonnage.model.job import JobLog
from tonnage.model.tier_mapping import DEFAULT_MAPPING, TierMapping
from tonnage.sources.jobs.builder import JobLogBuilder
from tonnage.sources.tables.table import TableColumn, TableFile

SUBMIT = TableColumn("submit", "seconds", holds_dates=True)
GPUS = TableColumn("gpus", "number", aliases=("gpu", "num_gpus", "gpu_count"))
CPU = TableColumn("cpu", "cores", aliases=("cpus", "cpu_cores", "cores"))
MEMORY = TableColumn("memory", "bytes", aliases=("memory_bytes", "mem"))

_HINTS = {
    GPUS: re.compile("gpu|accel", re.IGNORECASE),
    CPU: re.compile("cpu|core", re.IGNORECASE),
    MEMORY: re.compile("mem|(?<![a-z])ram", re.IGNORECASE),
}
_COLUMNS = [
    TableColumn("job", "text", aliases=("job_id",)),
    SUBMIT._replace(required=True),
    TableColumn("duration", "seconds", required=True),
    TableColumn("estimate", "seconds"),
    GPUS,
    CPU,
    MEMORY,
    *(TableColumn(name, "text") for name in ("tier", "user", "team", "class", "gpu_models")),
    TableColumn("queue", "text"),
    SUBMIT._replace(name="start"),
]
_PRIORITY = TableColumn("priority", "number")


def read_job_table(table: TableFile, tiers: TierMapping = DEFAULT_MAPPING) -> JobLog:
    builder = JobLogBuilder(table, tiers)
    columns = [*_COLUMNS, _PRIORITY]
    if _holds_words(table, _PRIORITY):
        columns.remove(_PRIORITY)
        builder.notes.append(
            "the column 'priority' has no numbers, and is ignored; to read its words as tiers, "
            "add --column tier=priority"
        )
    for batch in table.batches(columns):
        builder.add(batch)
    builder.notes += unread_sizes(table, _COLUMNS)
    return builder.finish()


def _holds_words(table: TableFile, column: TableColumn) -> bool:
    if not table.has(column):
        return False
    cells = table.read([column._replace(kind="text")])[column.name]
    return cells.count() > 0 and not cells.str.contains(r"^[^\p{L}]*\d").any()


def unread_sizes(table: TableFile, read: Sequence[TableColumn]) -> list[str]:
    """A size under another title would otherwise count as zero without a word."""
    unread = table.unread_titles(read)
    return [
        f"The table has no column '{size.name}', so none is requested; "
        f"if '{title}' holds it, add --column {shlex.quote(f'{size.name}={title}')}"
        for size, hint in _HINTS.items()
        if not table.has(size)
        for title in [title for title in unread if hint.search(title)][:1]
    ]
