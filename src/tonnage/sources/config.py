"""Reads `tonnage.toml`."""

from pathlib import Path

import msgspec

from tonnage.model.config import Config, StatedCeiling, StatedSizing, Waiver, sizing_field
from tonnage.model.finding import RULES
from tonnage.model.operators import Operator
from tonnage.model.origin import Origin
from tonnage.model.runtimes.inference import RUNTIMES
from tonnage.model.sizing_policy import fix_for_sizing_annotation
from tonnage.sources.documents.decoding import decode_text
from tonnage.sources.documents.toml_document import toml_document
from tonnage.sources.files import PathLike, input_file

DEFAULT_CONFIG = Path("tonnage.toml")
FORMAT_VERSION = 1


class _File(msgspec.Struct, forbid_unknown_fields=True):
    version: int
    ceiling: tuple[StatedCeiling, ...] = ()
    waive: tuple[Waiver, ...] = ()
    sizing: tuple[StatedSizing, ...] = ()
    operator: tuple[Operator, ...] = ()


def config_path(named: PathLike | None) -> PathLike | None:
    """What the command line uses: the named file, or else the one in the working folder."""
    return DEFAULT_CONFIG if named is None and DEFAULT_CONFIG.is_file() else named


def read_config(path: PathLike | None) -> Config:
    if path is None:
        return Config()
    file = input_file(path)
    document = toml_document(decode_text(file.read_bytes(), file.name).text, file.name)
    origin = document.origin
    if document.data.get("version") != FORMAT_VERSION:
        cause = f"this tonnage reads a file that starts with: version = {FORMAT_VERSION}"
        raise origin.at("version").error(cause)
    read = document.decode(_File)
    _check_names(read, origin)
    return Config(read.ceiling, read.waive, read.sizing, file.name, read.operator)


def _check_names(read: _File, origin: Origin) -> None:
    for index, ceiling in enumerate(read.ceiling):
        if ceiling.runtime is None and ceiling.usable_cpus is None:
            raise origin.at("ceiling", index).error("a ceiling needs 'runtime' or 'usable_cpus'")
        if ceiling.runtime is not None and ceiling.runtime not in RUNTIMES:
            cause = f"unknown runtime {ceiling.runtime!r}; the runtimes are {', '.join(RUNTIMES)}"
            raise origin.at("ceiling", index, "runtime").error(cause)
    for index, waiver in enumerate(read.waive):
        if waiver.rule not in RULES:
            cause = f"unknown rule {waiver.rule!r}; the rules are {', '.join(RULES)}"
            raise origin.at("waive", index, "rule").error(cause)
    for index, sizing in enumerate(read.sizing):
        if not sizing.values():
            cause = "this needs 'skip', 'memory_limit', or a bound such as 'min_cpu'"
            raise origin.at("sizing", index).error(cause)
        for annotation, value in sizing.values().items():
            if fix := fix_for_sizing_annotation(annotation, value):
                key = sizing_field(annotation)
                raise origin.at("sizing", index, key).error(f"{key}: {fix}")
