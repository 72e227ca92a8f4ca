"""Follows an attribute of a Terraform resource back to the literal that gives it its value."""

import functools
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tonnage.errors import InputError
from tonnage.model.origin import Origin
from tonnage.model.terraform import SOURCE_SUFFIXES, Address, ModuleCall
from tonnage.model.wording import some
from tonnage.patch.text.document import editable_text
from tonnage.patch.text.hcl import (
    EACH_KEY,
    Block,
    Expression,
    SourceText,
    Step,
    parse_hcl,
    parse_json_template,
)
from tonnage.sources.repository.survey import source_bytes
from tonnage.sources.repository.workspace import files_under

#: Functions whose result holds their argument's value unchanged.
_TRANSPARENT = ("jsonencode", "tostring", "tonumber", "tomap", "tolist", "sensitive")
_FILE_NAME = re.compile(r"(\$\{path\.(?:module|root|cwd)\}/)?([^$]+)")
_ASSIGNMENT = re.compile(rb"^([\w-]+)\s*=", re.MULTILINE)
_MAX_STEPS = 100


class ContainerName(str):
    """A step into a list of containers. The provider sorts them, so an index says nothing."""


@dataclass
class Trace:
    """Where a value comes from."""

    #: The literal, or else the expression at which the trail ends.
    last: Expression | None = None
    #: What a person would set, such as `var.web_cpu`.
    name: str = ""
    #: Why it is not a literal that may be edited.
    obstacle: str | None = None
    #: The references that lead to it, and all references to the same values.
    followed: set[Origin] = field(default_factory=set)
    uses: set[Origin] = field(default_factory=set)


class _Module(NamedTuple):
    folder: Path
    #: By labels. A local is a block of its own, `("local", NAME)`.
    values: dict[tuple[str, ...], Expression]
    blocks: list[Block]


class _Scope(NamedTuple):
    """One instance of a block, in one instance of a module."""

    module: _Module
    labels: tuple[str, ...]
    key: str | None
    #: The `module` block that calls this module.
    caller: "_Scope | None"
    #: Inside a template file, the object that holds its variables.
    template_variables: Expression | None = None


class _DeadEndError(Exception):
    """Why the trail ends."""


def has_source(folder: Path) -> bool:
    return bool(_source_files(folder))


def _source_files(folder: Path) -> list[Path]:
    """Override files come last, and `a.tofu` takes the place of `a.tf`."""
    files = {p.stem: p for suffix in SOURCE_SUFFIXES for p in sorted(folder.glob(f"*{suffix}"))}
    return sorted(files.values(), key=_is_override)


def _alternative_variables(root: Path) -> list[Path]:
    """The `.tfvars` files that set a variable which another sets too."""
    setters: dict[bytes, list[Path]] = defaultdict(list)
    for file in files_under(root):
        if file.suffix == ".tfvars" and not re.search("example|sample", file.name):
            between = (root / each for each in file.relative_to(root).parents[:-1])
            if not any(map(has_source, between)):
                for name in set(_ASSIGNMENT.findall(source_bytes(file))):
                    setters[name].append(file)
    return sorted({file for files in setters.values() if len(files) > 1 for file in files})


def _is_override(path: Path) -> bool:
    return f"_{path.stem}".endswith("_override")


class RootModule:
    """The `.tf` files of one root module and of the modules that it calls."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._module = functools.cache(_read_module)
        self._text = functools.cache(_read_text)

    def trace(self, address: Address, path: tuple[str, ...]) -> Trace:
        trace = Trace(name=path[-1])
        try:
            scope = self._scope(address)
            trace.last = scope.module.values[scope.labels]
            for _ in range(_MAX_STEPS):
                if trace.last.kind == "literal" and not path:
                    self._check_own(trace.last)
                    return trace
                trace.last, scope, path = self._step(trace.last, scope, path, trace)
            trace.obstacle = "is computed"
        except _DeadEndError as end:
            trace.obstacle = str(end)
        return trace

    def _scope(self, address: Address) -> _Scope:
        module, caller = self._module(self._folder), None
        for depth, call in enumerate(address.modules, 1):
            caller = _Scope(module, ("module", call.name), call.key, caller)
            module = self._module(self._folder_of(caller, address.modules[:depth]))
        labels = "resource", address.type, address.name
        if labels not in module.values:
            raise _DeadEndError("is not in the .tf files")
        return _Scope(module, labels, address.key, caller)

    def _folder_of(self, call: _Scope, calls: tuple[ModuleCall, ...]) -> Path:
        block = call.module.values.get(call.labels)
        if block is None or "source" not in block.parts:
            raise _DeadEndError("is not in the .tf files")
        if (source := block.parts["source"].text).startswith(("./", "../")):
            return Path(os.path.normpath(call.module.folder / source))
        try:
            index = json.loads((self._folder / ".terraform/modules/modules.json").read_bytes())
            folders = {each["Key"]: each["Dir"] for each in index["Modules"]}
            return self._folder / str(folders[".".join(each.name for each in calls)])
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise _DeadEndError("is in a module that terraform init has not fetched") from error

    def _check_own(self, literal: Expression) -> None:
        path, root = Path(literal.source.name).resolve(), self._folder.resolve()
        if not path.is_relative_to(root):
            raise _DeadEndError("is in a module that other root modules may call")
        if ".terraform" in path.relative_to(root).parts:
            raise _DeadEndError("is in a downloaded module")
        if self._environments:
            raise _DeadEndError(f"is the same for {self._environments}")

    @functools.cached_property
    def _environments(self) -> str:
        """What shows that the root module is deployed more than once, if anything."""
        if files := _alternative_variables(self._folder):
            return some([each.relative_to(self._folder).as_posix() for each in files])
        references = (e for block in self._module(self._folder).blocks for e in block.references)
        has_workspaces = any(e.steps[:2] == ("terraform", "workspace") for e in references)
        return "every workspace" if has_workspaces else ""

    def _step(
        self, value: Expression, scope: _Scope, path: tuple[str, ...], trace: Trace
    ) -> tuple[Expression, _Scope, tuple[str, ...]]:
        if value.kind in ("object", "tuple") and path:
            return _part(value, path[0]), scope, path[1:]
        if value.kind == "reference":
            return self._referred(value, scope, path, trace)
        inner = None
        if value.kind == "heredoc":
            inner = parse_json_template(value.source, value.start, value.end)
        elif value.kind == "call" and value.steps[0] in _TRANSPARENT:
            inner = value.parts.get("0")
        elif value.kind == "call" and value.steps[0] in ("file", "templatefile"):
            inner = self._file(value.parts["0"], scope)
            scope = scope._replace(template_variables=value.parts.get("1"))
        if inner is None:
            raise _DeadEndError("is computed")
        return inner, scope, path

    def _file(self, name: Expression, scope: _Scope) -> Expression | None:
        parts = _FILE_NAME.fullmatch(name.text.strip('"'))
        if parts is None or not (name.kind == "literal" or parts[1]):
            return None
        folder = scope.module.folder if "module" in (parts[1] or "") else self._folder
        source = self._text(Path(os.path.normpath(folder / parts[2])))
        return parse_json_template(source, 0, len(source.text))

    def _referred(
        self, reference: Expression, scope: _Scope, path: tuple[str, ...], trace: Trace
    ) -> tuple[Expression, _Scope, tuple[str, ...]]:
        known = [scope.key if each == EACH_KEY else each for each in reference.steps]
        if None in known:
            raise _DeadEndError("is computed")
        steps = (*(each for each in known if each is not None), *path)
        trace.followed.add(_place(reference))
        if (variables := scope.template_variables) is not None:
            trace.uses.update(_template_uses(reference))
            return variables, scope._replace(template_variables=None), steps
        module, block = scope.module, scope.module.values.get(scope.labels)
        match steps:
            case ("each", "value", *rest) if block and "for_each" in block.parts and scope.key:
                trace.uses.update(_uses(module, steps, scope.labels))
                return block.parts["for_each"], scope, (scope.key, *rest)
            case ("local", name, *rest) if ("local", name) in module.values:
                trace.uses.update(_uses(module, steps))
                trace.name = _spelled(steps)
                return module.values["local", name], scope, tuple(rest)
            case ("var", name, *rest):
                trace.uses.update(_uses(module, steps))
                trace.name = _spelled(steps)
                if scope.caller is None:
                    # A default may be overridden by a file, a flag or the environment.
                    trace.last = module.values.get(("variable", name), trace.last)
                    raise _DeadEndError("is a variable")
                trace.name = f"{_spelled(steps[1:])} of module.{scope.caller.labels[1]}"
                return scope.caller.module.values[scope.caller.labels], scope.caller, steps[1:]
        raise _DeadEndError("is computed")


def _part(value: Expression, step: str) -> Expression:
    if isinstance(step, ContainerName) and value.kind == "tuple":
        return _container(list(value.parts.values()), step)
    for key in (step, step[:1].upper() + step[1:]):
        if key in value.parts:
            return value.parts[key]
    raise _DeadEndError("is not written")


def _container(items: list[Expression], name: str) -> Expression:
    """The one with this name, or else the only one whose name is not written out."""
    names = [each.parts.get("name") or each.parts.get("Name") for each in items]
    written = [each.text if each and each.kind == "literal" else None for each in names]
    for wanted in (name, None):
        if written.count(wanted) == 1:
            return items[written.index(wanted)]
    raise _DeadEndError("is in one of several containers whose names are computed")


def _uses(
    module: _Module, steps: tuple[Step, ...], within: tuple[str, ...] | None = None
) -> Iterator[Origin]:
    """The references that can see this value. A variable's own validation is not a use."""
    for block in module.blocks:
        if block.labels[0] == "variable" or within not in (None, block.labels):
            continue
        loop = block.body.parts.get("for_each")
        for each in block.references:
            pairs = zip(each.steps, steps, strict=False)
            if not all(a == b or a in (None, EACH_KEY) for a, b in pairs):
                continue
            rest = steps[len(each.steps) :]
            if loop is not None and _place(loop) == _place(each) and rest:
                yield from _uses(module, ("each", "value", *rest[1:]), block.labels)
            else:
                yield _place(each)


def _template_uses(reference: Expression) -> Iterator[Origin]:
    pattern = rf"\$\{{[^}}]*?(?<![\w.])({re.escape(reference.text)})\b"
    for each in re.finditer(pattern, reference.source.text):
        yield Origin(reference.source.name, path=each.span(1))


def _place(expression: Expression) -> Origin:
    return Origin(expression.source.name, path=(expression.start, expression.end))


def _spelled(steps: tuple[str, ...]) -> str:
    first, *rest = steps
    return first + "".join(f".{e}" if e.isidentifier() else f'["{e}"]' for e in rest)


def _read_module(folder: Path) -> _Module:
    module = _Module(folder, {}, [])
    for path in _source_files(folder):
        if (blocks := parse_hcl(_read_text(path))) is None:
            raise _DeadEndError(f"may be in {path}, which cannot be parsed")
        module.blocks.extend(blocks)
        for block in blocks:
            if block.labels == ("locals",):
                module.values.update({("local", k): v for k, v in block.body.parts.items()})
            else:
                module.values.setdefault(block.labels, block.body).parts.update(block.body.parts)
    return module


def _read_text(path: Path) -> SourceText:
    try:
        return SourceText(str(path), editable_text(path.read_bytes())[0])
    except (OSError, InputError) as error:
        raise _DeadEndError(f"may be in {path}, which cannot be read") from error
