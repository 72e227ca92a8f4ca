"""One YAML or JSON document of a file: whether a value in it can be set, and setting it."""

import functools
import json
import re
from collections.abc import Mapping
from typing import Any

from tonnage.errors import InputError
from tonnage.model.origin import Steps
from tonnage.patch.edits import CHANGED, TEMPLATED, CannotEditError
from tonnage.patch.splices import Splice, Splicer, Values, spliced
from tonnage.patch.syntax import Node, json_tree, yaml_tree
from tonnage.sources.documents.yaml_tree import parse_yaml

#: Helm, Compose and envsubst variables, and CloudFormation's dynamic references.
_TEMPLATE = re.compile(r"\{\{|\$")


class EditableDocument:
    def __init__(self, text: str, offset: int, *, is_json: bool) -> None:
        self.text = text
        #: Where it starts in its file.
        self.offset = offset
        self._is_json = is_json

    @functools.cached_property
    def data(self) -> Any:
        try:
            return self._read(self.text)
        except (InputError, ValueError) as error:
            raise CannotEditError(CHANGED) from error

    def value_at(self, path: Steps) -> Any:
        """None where it is absent."""
        return _value_at(self.data, path)

    def check(self, path: Steps) -> None:
        """Raise `CannotEditError` unless a value can be set here, and would be set nowhere else."""
        node = self._root
        for depth, step in enumerate(path):
            _check_own(node)
            if _is_intrinsic(str(step)):
                raise CannotEditError(TEMPLATED)
            if isinstance(step, int) and node.kind == "sequence" and step < len(node.children):
                node = node.children[step]
            elif isinstance(step, str) and node.kind == "mapping" and (entry := node.entry(step)):
                node = entry[1]
            else:
                self._check_insertion(node, path, depth)
                return
        _check_own(node)
        if node.kind != "scalar" or _TEMPLATE.search(node.text):
            raise CannotEditError(TEMPLATED)
        if node.style in ("|", ">"):
            raise CannotEditError("the value is a block of text; write it on one line")

    def splices(self, values: Mapping[Steps, str | int]) -> list[Splice]:
        """The changes to the file that set these checked values, proved by reading them back."""
        nested: dict[Any, Any] = {}
        for path, value in values.items():
            parent = functools.reduce(lambda at, step: at.setdefault(step, {}), path[:-1], nested)
            parent[path[-1]] = value
        splices = Splicer(self.text, self._root, is_json=self._is_json).splices(nested)
        try:
            edited = self._read(spliced(self.text, splices))
        except (InputError, ValueError):
            edited = None
        if not _differs_only_by(self.data, edited, nested):
            raise CannotEditError("the edited text did not read back as intended; edit it by hand")
        return [Splice(s.start + self.offset, s.end + self.offset, s.text) for s in splices]

    @functools.cached_property
    def _root(self) -> Node:
        if self.data is None:
            raise CannotEditError(CHANGED)
        return json_tree(self.text) if self._is_json else yaml_tree(self.text)

    def _read(self, text: str) -> Any:
        return json.loads(text) if self._is_json else parse_yaml(text, "").data

    def _check_insertion(self, parent: Node, path: Steps, depth: int) -> None:
        container = self.value_at(path[:depth])
        if isinstance(container, dict) and path[depth] in container:
            raise CannotEditError("the value is shared through a YAML merge key (<<)")
        if isinstance(container, dict) and any(map(_is_intrinsic, container)):
            raise CannotEditError(TEMPLATED)
        has_index = any(isinstance(step, int) for step in path[depth:])
        if has_index or not (parent.kind == "mapping" or parent.is_null):
            raise CannotEditError(CHANGED)


def _is_intrinsic(key: str) -> bool:
    return key == "Ref" or key.startswith("Fn::")


def _check_own(node: Node) -> None:
    if node.kind == "alias" or node.shared:
        name = node.anchor or node.text
        raise CannotEditError(f"the value is shared through the YAML anchor &{name}")
    if node.tag and node.tag.startswith("!") and node.tag not in ("!", "!override"):
        raise CannotEditError(TEMPLATED)


def _value_at(data: Any, path: Steps) -> Any:
    for step in path:
        try:
            data = data[step]
        except (LookupError, TypeError):
            return None
    return data


def _differs_only_by(old: Any, new: Any, values: Values | str | int) -> bool:
    if not isinstance(values, Mapping):
        return str(new) == str(values) or (isinstance(new, float) and str(values) == f"{new:g}")
    if isinstance(old, list) and isinstance(new, list):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    old = old or {}
    if not isinstance(new, dict) or new.keys() != old.keys() | values.keys():
        return False
    return all(
        _differs_only_by(old.get(key), value, values[key]) if key in values else value == old[key]
        for key, value in new.items()
    )
