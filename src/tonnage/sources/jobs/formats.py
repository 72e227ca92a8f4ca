"""Recognises a job log or a scenario from its content."""

import dataclasses
import re
from pathlib import Path

from tonnage.errors import InputError
from tonnage.model.job import JobLog
from tonnage.model.scenario import Scenario
from tonnage.model.terraform import SOURCE_SUFFIXES
from tonnage.model.tier_mapping import DEFAULT_MAPPING, TierMapping
from tonnage.sources import openb
from tonnage.sources.documents.splitting import parse_documents
from tonnage.sources.documents.toml_document import toml_document
from tonnage.sources.files import PathLike, input_file
from tonnage.sources.jobs import sacct, scenario_file, swf, traces
from tonnage.sources.jobs.borg import is_borg_trace, read_borg_jobs
from tonnage.sources.jobs.job_table import read_job_table
from tonnage.sources.jobs.kubernetes_jobs import read_kubernetes_jobs
from tonnage.sources.sniffing import sorted_inputs, start_of, starts_documents
from tonnage.sources.tables.options import TableFormat
from tonnage.sources.tables.table import TableFile

_SCENARIO_KEY = re.compile(r"^(version *=|\[arrivals\]|\[\[classes\]\])", re.MULTILINE)
_SACCT_COLUMNS = re.compile(r"\s*JobID(Raw)? +\w+.*\n-+ -+")


def read_work(
    path: PathLike, table_format: TableFormat | None = None, tiers: TierMapping = DEFAULT_MAPPING
) -> JobLog | Scenario:
    file = input_file(path)
    if is_borg_trace([path]):
        return read_borg_jobs([path], tiers)
    if file.path is not None and file.path.is_dir():
        raise InputError("is a folder; name a job log or a scenario file", file.name)
    with sorted_inputs([path]) as files:
        [readable] = files.tables or files.documents
        work = _read_file(Path(readable), table_format, tiers)
    if isinstance(work, Scenario):
        return dataclasses.replace(work, source=file.name)
    skipped = tuple(files.renamed(work.skipped))
    return dataclasses.replace(work, source=file.name, skipped=skipped)


def read_job_log(table: TableFile, tiers: TierMapping = DEFAULT_MAPPING) -> JobLog:
    """A table of jobs in any of the formats that are tables."""
    if dialect := traces.find_dialect(table):
        return traces.read_trace(table, dialect)
    if openb.is_pod_list(table):
        return traces.read_openb(table, tiers)
    if traces.is_alibaba_2025(table):
        return traces.read_alibaba_2025(table)
    if sacct.is_sacct(table):
        return sacct.read_sacct(table)
    return read_job_table(table, tiers)


def _read_file(
    path: Path, table_format: TableFormat | None, tiers: TierMapping
) -> JobLog | Scenario:
    name, start = str(path), start_of(path)
    if path.suffix in SOURCE_SUFFIXES:
        raise InputError("this is Terraform source; pass a job log or a scenario", name)
    if _SACCT_COLUMNS.match(start):
        raise InputError(f"sacct cuts values off in these columns; run: {sacct.COMMAND}", name)
    if swf.looks_like_swf(start):
        return swf.read_swf(input_file(path).read_utf8().decode(errors="replace"), name)
    if _SCENARIO_KEY.search(start):
        text = input_file(path).read_utf8().decode(errors="replace")
        return scenario_file.read_scenario(toml_document(text, name))
    if start.strip() and starts_documents(start):
        return _read_documents(path, tiers)
    return read_job_log(TableFile(path, table_format), tiers)


def _read_documents(path: Path, tiers: TierMapping) -> JobLog | Scenario:
    documents = []
    for document in parse_documents(input_file(path).read_utf8(), str(path)):
        if isinstance(document, InputError):
            raise document
        documents.append(document)
    if len(documents) == 1 and scenario_file.is_scenario(documents[0]):
        return scenario_file.read_scenario(documents[0])
    return read_kubernetes_jobs(documents, str(path), tiers)
