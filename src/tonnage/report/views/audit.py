"""The report of `audit`: its findings, by file."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from tonnage.auditing.figures import ContainerFigures
from tonnage.auditing.result import AuditResult
from tonnage.model.finding import Finding, Severity
from tonnage.model.wording import counted, some
from tonnage.report import formatting
from tonnage.report.formatting import NO_VALUE
from tonnage.report.layout import (
    Block,
    Cell,
    Column,
    Figure,
    Notes,
    Report,
    Row,
    Table,
    left_out,
    numeric_columns,
)

_NOUNS: dict[Severity, str] = {"error": "error", "warning": "warning", "info": "note"}
#: So many findings fit one screen in full.
_BRIEF_FINDINGS = 10
_BRIEF_CONTAINERS = 200


def view(result: AuditResult, containers: bool = False) -> Report:
    """With `containers`, also what each container's settings become."""
    counts = Counter(finding.severity for finding in result.findings)
    waivers = [
        f"{each.rule} in {each.workload}{f' ({each.container})' if each.container else ''}: "
        f"{each.reason}"
        for each in result.waived
    ]
    blocks: list[Block] = [*_findings(result.findings), _current_usage(result.containers)]
    if containers:
        blocks += [_ceilings(result.containers), _cgroups(result.containers)]
        blocks.append(_cloudwatch(result.containers))
    blocks += [Notes("Waived", waivers, "muted", brief_items=8), left_out(result.skipped)]
    figures = [
        Figure("CPUs wasted", f"{round(result.wasted_cpus, 2):,g}", "reserved, but not usable"),
        Figure("Errors", f"{counts['error']:,}", tone="bad" if counts["error"] else "good"),
        Figure("Warnings", f"{counts['warning']:,}"),
        Figure("Containers", f"{len(result.containers):,}"),
    ]
    headline = _headline(result, counts)
    return Report("tonnage audit", headline, blocks, _all_findings(result.findings), figures)


def _headline(result: AuditResult, counts: Counter[Severity]) -> str:
    if not (result.containers or result.findings):
        return "The input has no container to audit."
    found = ", ".join(
        counted(counts[level], noun) for level, noun in _NOUNS.items() if counts[level]
    )
    sentences = [f"{found or 'No findings'} in {counted(len(result.containers), 'container')}."]
    if wasted := round(result.wasted_cpus, 2):
        amount = "1 reserved CPU" if wasted == 1 else f"{wasted:,g} reserved CPUs"
        sentences.insert(0, f"{amount} cannot be used.")
    if unknown := sum(each.confidence == "unknown" for each in result.containers):
        sentences.append(f"The thread ceiling is unknown for {unknown:,}.")
    return " ".join(sentences)


def _findings(findings: Sequence[Finding]) -> list[Table]:
    """Findings come with the gravest first, and so then do their files and rules."""
    if len(findings) > _BRIEF_FINDINGS:
        return [_by_rule(findings), _gravest_first(findings)]
    files = defaultdict(list)
    for finding in findings:
        files[finding.file].append(finding)
    return [_findings_in(file, own) for file, own in files.items()]


def _by_rule(findings: Sequence[Finding]) -> Table:
    rules = defaultdict(list)
    for finding in findings:
        rules[finding.severity, finding.rule].append(finding.file)
    rows: list[Row] = [
        [
            formatting.severity(level),
            rule,
            formatting.number(len(files)),
            some([*dict.fromkeys(files)], 1),
        ]
        for (level, rule), files in rules.items()
    ]
    columns = [Column("Level"), Column("Rule"), Column("Findings", numeric=True), Column("Files")]
    return Table("By rule", columns, rows)


def _gravest_first(findings: Sequence[Finding]) -> Table:
    rows: list[Row] = [
        [
            formatting.severity(each.severity),
            f"{each.file}{'' if each.line is None else f':{each.line}'}: {_text(each)}",
        ]
        for each in findings
    ]
    columns = [Column("Level"), Column("Finding")]
    return Table("Findings, the gravest first", columns, rows, _BRIEF_FINDINGS)


def _findings_in(file: str, findings: Sequence[Finding]) -> Table:
    wasted = round(sum(finding.wasted_cpus for finding in findings), 2)
    return Table(
        f"{file} (CPUs wasted: {wasted:,g})" if wasted else file,
        [Column("Line", numeric=True), Column("Level"), Column("Finding")],
        [[_line(each), formatting.severity(each.severity), _text(each)] for each in findings],
    )


def _line(finding: Finding) -> Cell:
    return Cell(NO_VALUE if finding.line is None else str(finding.line), finding.line)


def _text(finding: Finding) -> str:
    subject = f" in {finding.subject}" if finding.subject else ""
    return f"{finding.rule}{subject}: {finding.message} Fix: {finding.fix}"


def _all_findings(findings: Sequence[Finding]) -> Table:
    titles = ["Rule", "Severity", "File", "Line", "Workload", "Container", "Message", "Fix"]
    rows: list[list[Cell | str]] = [
        [
            *(each.rule, each.severity, each.file, _line(each)),
            *(each.workload or "", each.container or "", each.message, each.fix),
            formatting.number(each.wasted_cpus, 2),
        ]
        for each in findings
    ]
    return Table("Findings", [*map(Column, titles), Column("Wasted CPUs", numeric=True)], rows)


def _container_table(
    title: str,
    columns: Sequence[Column],
    rows: Sequence[tuple[ContainerFigures, Sequence[Cell | str]]],
    caption: str = "",
) -> Table:
    named = [[f"{each.workload} ({each.container})", *cells] for each, cells in rows]
    return Table(title, [Column("Container"), *columns], named, _BRIEF_CONTAINERS, caption)


def _ceilings(containers: Sequence[ContainerFigures]) -> Table:
    def cells(each: ContainerFigures) -> list[Cell | str]:
        cores = each.cpu_request_cores, each.cpu_limit_cores, each.usable_cpus
        return [
            *map(formatting.cores, cores),
            each.runtime or NO_VALUE,
            each.confidence,
            each.evidence,
        ]

    columns = [
        *numeric_columns("Request", "Limit", "Usable"),
        Column("Runtime"),
        Column("Confidence"),
    ]
    columns.append(Column("Evidence", detail=True))
    return _container_table("CPUs", columns, [(each, cells(each)) for each in containers])


def _cgroups(containers: Sequence[ContainerFigures]) -> Table:
    def cells(each: ContainerFigures) -> list[Cell]:
        quota_ms = each.cpu_quota_microseconds and each.cpu_quota_microseconds / 1000
        numbers = each.cpu_shares, each.cpu_weight, each.cpu_weight_linear, quota_ms
        return [*map(formatting.number, numbers), formatting.share(each.contended_host_share)]

    return _container_table(
        "Cgroups",
        numeric_columns("Shares", "Weight", "Old weight", "Quota ms", "Of busy host"),
        [(each, cells(each)) for each in containers],
        "Old weight is that of runc before 1.3.2. The quota is for each 100 ms.",
    )


def _cloudwatch(containers: Sequence[ContainerFigures]) -> Table:
    readings = {each.workload: each.cloudwatch for each in containers if each.cloudwatch}
    rows: list[list[Cell | str]] = [
        [
            workload,
            Cell(f"{reading.load_cores:g}", reading.load_cores),
            formatting.share(reading.utilisation),
            formatting.number(reading.denominator_units),
            "host (estimate)" if reading.denominator == "host" else reading.denominator,
        ]
        for workload, reading in readings.items()
    ]
    columns = [
        Column("Workload"),
        *numeric_columns("Load", "Reads", "Of units"),
        Column("Units of"),
    ]
    needs_host = any(reading.utilisation is None for reading in readings.values())
    caption = "Add --host-cpus for the tasks that are measured against their host." * needs_host
    return Table("CloudWatch CPUUtilization", columns, rows, _BRIEF_CONTAINERS, caption)


def _current_usage(containers: Sequence[ContainerFigures]) -> Table:
    def cells(each: ContainerFigures) -> list[Cell]:
        return [
            formatting.cores(each.cpu_request_cores),
            formatting.share(each.cpu_used_share, 0),
            formatting.memory(each.memory_request_bytes),
            formatting.share(each.memory_used_share, 0),
        ]

    seen = [e for e in containers if (e.cpu_used_share, e.memory_used_share) != (None, None)]
    seen.sort(key=lambda each: -(each.cpu_request_cores or 0) * (1 - (each.cpu_used_share or 0)))
    return _container_table(
        "Current usage, as a share of each request",
        numeric_columns("CPU request", "Used", "Memory request", "Used"),
        [(each, cells(each)) for each in seen],
        "One reading from metrics-server. Size requests from history, with 'tonnage recommend'.",
    )
