"""Finds a command's outputs in its own definition: the options annotated with a kind of file."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, get_type_hints

from tonnage.output_files.guard import Output, claim_outputs
from tonnage.output_files.kinds import OutputFolder, OutputKind


def claim_declared_outputs(
    command: Callable[..., object], arguments: Mapping[str, Any]
) -> AbstractContextManager[None]:
    """Every other argument that names a file counts as an input."""
    outputs: list[Output] = []
    others: list[object] = []
    for name, hint, value in _options(command, arguments):
        if kind := declared_kind(hint):
            outputs.append(Output(value, kind, f"--{name.replace('_', '-')}"))
        else:
            others += value if isinstance(value, list | tuple) else [value]
    return claim_outputs(outputs, others)


def declared_kind(hint: object) -> OutputKind | OutputFolder | None:
    marks = getattr(hint, "__metadata__", ())
    return next((each for each in marks if isinstance(each, OutputKind | OutputFolder)), None)


def _options(owner: object, values: Mapping[str, Any]) -> Iterator[tuple[str, object, Any]]:
    hints = get_type_hints(owner, include_extras=True)
    for name, value in values.items():
        if dataclasses.is_dataclass(value):
            yield from _options(type(value), vars(value))
        else:
            yield name, hints[name], value
