"""The report of `snapshot`."""

from tonnage.model.resources import MIB
from tonnage.model.snapshot import SnapshotResult
from tonnage.model.wording import counted
from tonnage.report.formatting import bytes_text, number
from tonnage.report.layout import Column, Paragraph, Report, Table, left_out

_PRIVACY = (
    "It holds names, labels and image names. It holds no Secrets or ConfigMaps, and of commands, "
    "environments and annotations only the settings that tonnage acts on."
)


def view(result: SnapshotResult) -> Report:
    total = counted(sum(each.count for each in result.objects), "object")
    size_bytes = result.size_bytes
    size = bytes_text(size_bytes) if size_bytes >= MIB else f"{size_bytes / 1024:.1f}Ki"
    table = Table(
        "Objects",
        [Column("Kind"), Column("Count", numeric=True)],
        [[each.kind, number(each.count)] for each in result.objects],
    )
    return Report(
        "tonnage snapshot",
        f"Saved {total} to {result.file} ({size}). Pass it to any command in place of the cluster.",
        [table, Paragraph(_PRIVACY, "muted"), left_out(result.skipped)],
        csv=table,
    )
