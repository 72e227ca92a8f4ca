"""Tells files apart by how they start: tables from documents, and both from what is neither."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from tonnage.errors import InputError
from tonnage.model.result import Skipped
from tonnage.model.terraform import SOURCE_SUFFIXES
from tonnage.sources.documents.decoding import decode_chunks
from tonnage.sources.files import (
    PARQUET_MAGIC,
    PathLike,
    TemporaryCopy,
    input_file,
    read_chunks,
    unreadable,
)
from tonnage.sources.repository.options import Repository

_START_BYTES = 2**16
_PARQUET = PARQUET_MAGIC.decode()
_JSON = re.compile(r'\s*(\{|\[\s*["{\]])')
_KNOWN_KEY = re.compile(
    r"^(- )?(apiVersion|kind|items|services|Resources|arrivals|classes):(\s|$)", re.MULTILINE
)
_YAML_LINE = re.compile(r"""\s|%|---|-( |$)|["']?[\w./-]+["']?\s*:(\s|$)""")
_SEPARATOR = re.compile(r"[,;|\t]")

_SHOW = "terraform plan -out=tfplan && terraform show -json tfplan > plan.json"
TERRAFORM_SOURCE = f"this is Terraform source; pass its plan, from: {_SHOW}"
#: What users pass in place of manifests: how its name ends, a mark in it, and what to pass instead.
_LOOKALIKES = [
    (
        r"\.(tf|tofu|tfvars)(\.json)?",
        r'^(resource|data) +"\w+" +"[\w-]+" *\{|^(module|variable|provider) +"[\w-]+" *\{',
        TERRAFORM_SOURCE,
    ),
    (
        r"terragrunt\.hcl",
        None,
        "this is Terragrunt source; pass the output of: terragrunt show -json",
    ),
    (
        r"\.tfstate(\.backup)?",
        r'\A\s*\{[^{]*"terraform_version"[^{]*"lineage"',
        "this is Terraform's own state file; pass the output of: terraform show -json",
    ),
    (
        None,
        r"\APK\x03\x04[\s\S]{26}tfplan",
        "this is a saved Terraform plan; pass the output of: terraform show -json FILE",
    ),
    (
        None,
        r'"@module": *"(terraform|tofu)\.ui"|(Terraform|OpenTofu) will perform the following',
        f"this is Terraform's log; pass the plan itself, from: {_SHOW}",
    ),
    (
        r"cdk\.out/(.*/)?(manifest|tree|[^/]*\.(assets|metadata))\.json",
        None,
        "this is CDK's own record; what is read are the .template.json files of cdk.out",
    ),
    (
        r"(^|/)cdk\.json",
        r"""(from|import|require)\W+aws[-_]cdk""",
        "this is part of a CDK app; run cdk synth, and pass the folder cdk.out",
    ),
    (
        None,
        r"""^type: *["']?((Load Balanced|Request-Driven) Web|Backend|Worker) Service"""
        r"""|^type: *["']?Scheduled Job""",
        "this is an AWS Copilot manifest; pass the output of: copilot svc package",
    ),
    (
        r"\.(jsonnet|libsonnet)",
        None,
        "this is Jsonnet; pass the JSON that jsonnet or ecspresso render prints",
    ),
    (
        r"(^|/)values[^/]*\.ya?ml",
        None,
        "this looks like a chart's values; name the chart's folder before it",
    ),
    (
        r"(^|/)(Docker|Container)file[^/]*",
        None,
        "this is a Dockerfile, which sets no sizes; pass the manifest that runs its image",
    ),
    (
        r"\.(csv|tsv|parquet)",
        rf"\A{_PARQUET}",
        "this is a table; usage goes after --usage, and instance types after --catalog",
    ),
]


class NothingToReadError(InputError):
    """A document of a known format that holds nothing for tonnage."""


@dataclass
class SortedInputs:
    """The inputs of a command, told apart into tables and documents."""

    tables: list[PathLike] = field(default_factory=list)
    #: With folders.
    documents: list[PathLike] = field(default_factory=list)
    #: The user's name for each copy of a pipe.
    names: dict[str, str] = field(default_factory=dict)

    def renamed(self, skipped: Iterable[Skipped]) -> list[Skipped]:
        return [Skipped(self.names.get(each.file, each.file), each.reason) for each in skipped]


@contextmanager
def sorted_inputs(paths: Iterable[PathLike]) -> Iterator[SortedInputs]:
    """A pipe can be read only once, so it is copied to a file that lasts as long as the block."""
    inputs, copies = SortedInputs(), []
    try:
        for given in paths:
            file = input_file(given)
            path = file.path
            if path is None or _is_pipe(path):
                copies.append(TemporaryCopy(file))
                path = copies[-1].path
                inputs.names[str(path)] = file.name
            kept = given if isinstance(given, Repository) and path is file.path else path
            (inputs.tables if is_table(path) else inputs.documents).append(kept)
        yield inputs
    except InputError as error:
        if error.file in inputs.names:
            raise InputError(error.cause, inputs.names[error.file], error.line) from error
        raise


def is_table(path: PathLike) -> bool:
    """Never true of a pipe, which a look would use up: see `sorted_inputs`."""
    file = input_file(path).path
    if file is None or not file.is_file() or file.suffix in SOURCE_SUFFIXES:
        return False
    return not starts_documents(start_of(file))


def start_of(path: Path) -> str:
    """A file's first lines, decompressed and decoded. Of a Parquet file, only its mark."""
    chunks = read_chunks(path, str(path), _START_BYTES)
    first = next(chunks, b"")
    if first.startswith(PARQUET_MAGIC):
        return _PARQUET
    start = next(decode_chunks(chain([first], chunks), str(path)), None)
    return "\n".join(start.text.splitlines()) if start else ""


def starts_documents(start: str) -> bool:
    """A table's title can look like a YAML key, but the rows below it do not."""
    lines = [line for line in start.splitlines() if line.strip() and not line.startswith("#")]
    if not lines or _JSON.match("\n".join(lines)) or _KNOWN_KEY.search(start):
        return True
    rows = (line for line in lines if not _YAML_LINE.match(line) and _SEPARATOR.search(line))
    return bool(_YAML_LINE.match(lines[0].lstrip())) and not any(rows)


def lookalike(name: str, start: bytes = b"") -> str | None:
    """What a file that is no manifest seems to be, and what to pass in its place."""
    path, text = Path(name).as_posix().removesuffix(".gz"), start.decode("latin-1")
    for ending, mark, advice in _LOOKALIKES:
        if ending and re.search(f"(?:{ending})$", path):
            return advice
        if mark and re.search(mark, text, re.MULTILINE):
            return advice
    return None


def _is_pipe(path: Path) -> bool:
    try:
        return path.exists() and not (path.is_file() or path.is_dir())
    except OSError as error:
        raise unreadable(str(path), error) from error
