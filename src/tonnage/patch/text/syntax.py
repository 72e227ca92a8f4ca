"""YAML and JSON as trees that know where in the text each value stands."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import yaml

from tonnage.sources.documents.yaml_tree import YamlParser

_JSON_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[\[\]{}]|[^\s,:"\[\]{}]+')
_NULLS = ("", "~", "null", "Null", "NULL")


@dataclass(slots=True, eq=False)
class SyntaxNode:
    """A value or a key, with its place in the text."""

    kind: Literal["scalar", "mapping", "sequence", "alias"]
    #: Offsets in characters. They take in an anchor or a tag, and no trailing comment.
    start: int
    end: int
    #: A scalar's value, or the name that an alias refers to.
    text: str = ""
    #: A scalar's quote or block indicator, or `flow` for a collection in brackets.
    style: str = ""
    #: A sequence's items, or a mapping's keys and values in turn.
    children: Sequence["SyntaxNode"] = ()
    anchor: str | None = None
    tag: str | None = None
    #: Whether an alias refers to it.
    shared: bool = False

    @property
    def is_null(self) -> bool:
        return self.kind == "scalar" and not self.style and self.text in _NULLS

    def entries(self) -> Iterator[tuple["SyntaxNode", "SyntaxNode"]]:
        return zip(self.children[::2], self.children[1::2], strict=True)

    def entry(self, key: str) -> "tuple[SyntaxNode, SyntaxNode] | None":
        """Of a repeated key the last, since that is the one that readers keep."""
        for index in range(len(self.children) - 2, -1, -2):
            if self.children[index].text == key:
                return self.children[index], self.children[index + 1]
        return None

    def last_leaf(self) -> "SyntaxNode":
        node = self
        while node.children and node.style != "flow":
            node = node.children[-1]
        return node


def yaml_tree(text: str) -> SyntaxNode:
    """The tree of one YAML document that is known to be valid. An empty one is a null."""
    top = SyntaxNode("sequence", 0, len(text), children=[])
    open_nodes: list[Any] = [top]
    anchors: dict[str, SyntaxNode] = {}
    event: Any
    for event in iter(YamlParser(text).get_event, None):
        kind, start, end = type(event), event.start_mark.index, event.end_mark.index
        if kind is yaml.ScalarEvent:
            node = SyntaxNode("scalar", start, end, event.value, event.style or "")
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            style = "flow" if event.flow_style else ""
            is_mapping = kind is yaml.MappingStartEvent
            node = SyntaxNode("mapping" if is_mapping else "sequence", start, end, "", style, [])
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            closed = open_nodes.pop()
            closed.end = end if closed.style else closed.children[-1].end
            continue
        elif kind is yaml.AliasEvent:
            anchors[event.anchor].shared = True
            open_nodes[-1].children.append(SyntaxNode("alias", start, end, event.anchor))
            continue
        else:
            continue
        node.anchor, node.tag = event.anchor, event.tag
        if node.anchor:
            anchors[node.anchor] = node
        open_nodes[-1].children.append(node)
        if node.kind != "scalar":
            open_nodes.append(node)
    return top.children[0] if top.children else SyntaxNode("scalar", 0, 0)


def inner_text(text: str, node: SyntaxNode) -> slice:
    """Where a string's content stands. A block keeps its indent, which YAML does not mind."""
    if node.style == "|":
        return slice(text.index("\n", node.start), node.end)
    return slice(node.start + 1, node.end - 1)


def json_tree(text: str) -> SyntaxNode:
    """The tree of one JSON value that is known to be valid."""
    top = SyntaxNode("sequence", 0, len(text), children=[])
    open_nodes: list[Any] = [top]
    for match in _JSON_TOKEN.finditer(text):
        token, (start, end) = match[0], match.span()
        if token[0] == '"':
            value = json.loads(token) if "\\" in token else token[1:-1]
            open_nodes[-1].children.append(SyntaxNode("scalar", start, end, value, '"'))
        elif token in "{[":
            node = SyntaxNode("mapping" if token == "{" else "sequence", start, end, "", "flow", [])
            open_nodes[-1].children.append(node)
            open_nodes.append(node)
        elif token in "}]":
            open_nodes.pop().end = end
        else:
            open_nodes[-1].children.append(SyntaxNode("scalar", start, end, token))
    return top.children[0]
