"""Finds which written value feeds a rendered one, by rendering with marks in the values' place."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from tonnage.errors import InputError
from tonnage.model.origin import Steps
from tonnage.sources.documents.embedded import INSIDE, embedded_tree, leaves, value_at, with_value
from tonnage.sources.repository.environment import Environment, ObjectKey, Rendered
from tonnage.sources.repository.workspace import Workspace

T = TypeVar("T")

#: Marks are whole numbers, so that they pass for a size or a percentage wherever one is wanted.
_FIRST_MARK = 70_001
_MARKED = re.compile(r"([0-9]{5,6})([A-Za-z]{0,2})")
_UNIT = re.compile(r"[A-Za-z]*\Z")
_MAX_RENDERINGS = 32
_SIZE_KEYS = re.compile("cpu|mem|resources|request|limit|utili[sz]ation", re.IGNORECASE)


class Field(NamedTuple):
    """A value of a rendered object."""

    key: ObjectKey
    path: Steps

    def value(self, rendered: Rendered) -> Any:
        manifest = rendered.objects.get(self.key)
        return None if manifest is None else value_at(manifest.data, self.path)


class Slot(NamedTuple):
    """A value in a file."""

    file: Path
    document: int
    path: Steps


class Feed(NamedTuple, Generic[T]):
    """The candidate whose mark came out in a field."""

    source: T
    #: What a template puts after the value, as in `{{ .Values.megabytes }}Mi`.
    unit: str
    #: All the fields that the mark came out in.
    fields: frozenset[Field]


def trace(
    candidates: Mapping[T, Any],
    render: Callable[[dict[T, Any]], Rendered],
    before: Rendered,
    fields: Collection[Field],
) -> dict[Field, Feed[T]]:
    """`candidates` are places with their present values. `render` puts marks in some of them.

    A mark where none belongs can break the rendering. Each half is then tried by itself.
    """
    found: dict[Field, Feed[T]] = {}
    batches = [list(candidates)] if candidates else []
    for _ in range(_MAX_RENDERINGS):
        if not batches:
            break
        numbered = dict(enumerate(batches.pop(0), _FIRST_MARK))
        marks = {each: _mark(number, candidates[each]) for number, each in numbered.items()}
        after = render(marks)
        for number, units in _marks_shown(before, after).items():
            for field in units.keys() & set(fields) if number in numbered else ():
                source = numbered[number]
                unit = units[field].removeprefix(_unit(marks[source]))
                found.setdefault(field, Feed(source, unit, frozenset(units)))
        is_broken = any(each.key not in after.objects for each in fields if each not in found)
        if is_broken and (half := len(marks) // 2):
            batches += [list(marks)[:half], list(marks)[half:]]
    return found


def _mark(number: int, old: Any) -> str | int:
    return f"{number}{_unit(old)}" if isinstance(old, str) else number


def _unit(value: Any) -> str:
    return str(_UNIT.findall(str(value))[0])


def _marks_shown(before: Rendered, after: Rendered) -> dict[int, dict[Field, str]]:
    shown: dict[int, dict[Field, str]] = defaultdict(dict)
    for field in differences(before, after):
        if marked := _MARKED.fullmatch(str(field.value(after))):
            shown[int(marked[1])][field] = marked[2]
    return shown


def differences(one: Rendered, other: Rendered) -> Iterator[Field]:
    """Not in the ConfigMaps that only carry values to what is rendered from them."""
    carriers = one.workspace.carriers | other.workspace.carriers
    for key in one.objects | other.objects:
        first, second = one.objects.get(key), other.objects.get(key)
        if any((each.kind, each.name) in carriers for each in (first, second) if each):
            continue
        if first is None or second is None:
            yield Field(key, ())
        elif first.data != second.data:
            old, new = dict(leaves(first.data)), dict(leaves(second.data))
            yield from (Field(key, path) for path in old | new if old.get(path) != new.get(path))


def spellings(fields: Collection[Field], rendered: Rendered) -> set[str]:
    """How the values that feed these fields may be written: with their units, or without."""
    texts = {str(value) for each in fields if (value := each.value(rendered)) is not None}
    return texts | {text.removesuffix(_unit(text)) or text for text in texts}


def written_feeds(
    environment: Environment, files: Collection[Path], fields: Collection[Field]
) -> dict[Field, Feed[Slot]]:
    """For each field, the value in one of these files that feeds it, if there is one."""
    before, workspace = environment.rendered, Workspace(environment.checkout)
    wanted = spellings(fields, before)
    slots = {
        Slot(file, document.home.document, path): value
        for file in sorted(files)
        for document in _documents(file, workspace)
        for path, value in _scalars(document.data)
        if str(value) in wanted
    }

    def render(marks: dict[Slot, Any]) -> Rendered:
        marked = {file: _marked_file(file, marks, workspace) for file in {s.file for s in marks}}
        return environment.render(marked, checks_schemas=False)

    # A bare 1 is more often a count than a CPU, so those that say nothing of sizes come second.
    likely = {k: v for k, v in slots.items() if _unit(v) or _SIZE_KEYS.search(str(k.path))}
    found = trace(likely, render, before, fields)
    rest = [each for each in fields if each not in found]
    wanted = spellings(rest, before)
    others = {k: v for k, v in slots.items() if k not in likely and str(v) in wanted}
    return found | trace(others, render, before, rest)


def _documents(file: Path, workspace: Workspace) -> Sequence[Any]:
    """A generator's file can be in any format, and a Secret is never edited or cited."""
    try:
        return [each for each in workspace.documents(file) if each.kind != "Secret"]
    except InputError:
        return []


def _scalars(data: Any, start: Steps = ()) -> Iterator[tuple[Steps, Any]]:
    for path, value in leaves(data, start):
        if isinstance(value, str) and ":" in value and (inner := embedded_tree(value).data):
            yield from _scalars(inner, (*path, INSIDE))
        elif path:
            yield path, value


def _marked_file(file: Path, marks: Mapping[Slot, Any], workspace: Workspace) -> bytes:
    documents = {each.home.document: each.data for each in workspace.documents(file)}
    for slot, mark in marks.items():
        if slot.file == file:
            documents[slot.document] = _with_mark(documents[slot.document], slot.path, mark)
    return b"\n---\n".join(map(msgspec.json.encode, documents.values()))


def _with_mark(data: Any, path: Steps, mark: Any) -> Any:
    if INSIDE not in path:
        return with_value(data, path, mark)
    depth = path.index(INSIDE)
    inner = _with_mark(value_at(data, path[: depth + 1]), path[depth + 1 :], mark)
    return with_value(data, path[:depth], msgspec.json.encode(inner).decode())
