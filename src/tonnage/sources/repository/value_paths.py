"""Finds where in a release's values a rendered field is set, or could be set."""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from tonnage.model.origin import Steps
from tonnage.sources.documents.embedded import leaves, value_at
from tonnage.sources.repository.charts import Chart
from tonnage.sources.repository.environment import Environment, Rendered
from tonnage.sources.repository.helm import built_chart
from tonnage.sources.repository.objects import Release
from tonnage.sources.repository.tracing import Feed, Field, spellings, trace
from tonnage.sources.repository.values import merged
from tonnage.sources.repository.workspace import Workspace

#: The mappings of an object that charts copy whole from their values.
_BLOCKS = ("resources", "annotations")
_REFERENCE = re.compile(r"\.Values((?:\.\w+)+)")


class ValuePath(NamedTuple):
    """The path of a value: that of a block which the chart copies, and the keys within it."""

    block: Steps
    within: Steps = ()

    @property
    def path(self) -> Steps:
        return (*self.block, *self.within)


def block_of(path: Steps) -> tuple[str, Steps]:
    """The name of the mapping that a field is in, and its keys in that. Empty if there is none."""
    depths = [depth for depth, step in enumerate(path) if step in _BLOCKS]
    return (str(path[depths[-1]]), path[depths[-1] + 1 :]) if depths else ("", ())


class ValueTracer:
    """Tries the likeliest paths first. Each round is one more run of helm, made only if needed."""

    def __init__(self, environment: Environment, release: Release, fields: list[Field]) -> None:
        self._environment = environment
        self._release = release
        self._fields = fields
        self._chart = built_chart(release, Workspace(environment.checkout))
        self.values = merged([self._chart.defaults, release.values])
        self._rounds = [self._present, self._named_blocks, self._unnamed_blocks, self._absent]
        self._found: list[dict[Field, Feed[ValuePath]]] = []

    def feeds(self, field: Field) -> Iterator[Feed[ValuePath]]:
        for number, candidates in enumerate(self._rounds):
            if number == len(self._found):
                before = self._environment.rendered
                self._found.append(trace(candidates(), self._render, before, self._fields))
            if field in self._found[number]:
                yield self._found[number][field]

    def _render(self, marks: dict[ValuePath, Any]) -> Rendered:
        by_path = {each.path: mark for each, mark in marks.items()}
        return self._environment.render({}, checks_schemas=False, marks={self._release.id: by_path})

    def _present(self) -> dict[ValuePath, Any]:
        """Values that equal the field's, whatever they are called."""
        wanted = spellings(self._fields, self._environment.rendered)
        return {ValuePath(k): value for k, value in leaves(self.values) if str(value) in wanted}

    def _named_blocks(self) -> dict[ValuePath, Any]:
        """Those that the values or the templates name."""
        candidates: dict[ValuePath, Any] = {}
        for name in self._block_names():
            stated = (path for path in _mappings(self.values) if name in str(path[-1:]).lower())
            candidates |= self._within([*stated, *_references(self._chart, name)], name)
        return candidates

    def _unnamed_blocks(self) -> dict[ValuePath, Any]:
        """Where a template takes them from a part of the values, as under `range` or `with`."""
        candidates: dict[ValuePath, Any] = {}
        parts = [each for each in _mappings(self.values) if not block_of(each)[0]]
        for name in self._block_names():
            keys = [name, f"pod{name.title()}"] if name == "annotations" else [name]
            candidates |= self._within([(*part, key) for part in parts for key in keys], name)
        return candidates

    def _absent(self) -> dict[ValuePath, Any]:
        """Single values with a default in the template."""
        keys = {re.escape(str(each.path[-1])) for each in self._fields}
        paths = _references(self._chart, "|".join(sorted(keys)))
        return {ValuePath(each): "1" for each in paths if self._is_free(each, dict_too=False)}

    def _block_names(self) -> list[str]:
        return sorted({block_of(each.path)[0] for each in self._fields} - {""})

    def _within(self, blocks: Collection[Steps], name: str) -> dict[ValuePath, Any]:
        places = (block_of(each.path) for each in self._fields)
        tails = sorted({tail for of, tail in places if of == name})
        free = [each for each in dict.fromkeys(blocks) if self._is_free(each, dict_too=True)]
        return {ValuePath(block, tail): "1" for block in free for tail in tails}

    def _is_free(self, path: Steps, *, dict_too: bool) -> bool:
        """Whether a mark can go there without taking the place of another kind of value."""
        parents = (value_at(self.values, path[:depth]) for depth in range(len(path)))
        value = value_at(self.values, path)
        is_open = value in (None, "") or (dict_too and isinstance(value, dict))
        return is_open and all(each is None or isinstance(each, dict | list) for each in parents)


def _mappings(value: Any, path: Steps = ()) -> Iterator[Steps]:
    """The paths of mappings, and of the nulls that stand for empty ones."""
    if value is None or isinstance(value, dict):
        yield path
    if isinstance(value, dict | list):
        for step, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _mappings(child, (*path, step))


def _references(chart: Chart, word: str) -> list[Steps]:
    """The values that templates use on a line that has the word, or next to one."""
    pattern = re.compile(word, re.IGNORECASE)
    found: list[Steps] = []
    for start, member in chart.family():
        for name in (each for each in member.files if each.startswith("templates/")):
            lines = member.files[name].decode(errors="replace").split("\n")
            for number in (number for number, line in enumerate(lines) if pattern.search(line)):
                near = " ".join(lines[max(number - 1, 0) : number + 2])
                found += [(*start, *each.split(".")[1:]) for each in _REFERENCE.findall(near)]
    return found
