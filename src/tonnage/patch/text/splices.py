"""The smallest changes to a document's text that set values, in the document's own style."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import yaml

from tonnage.patch.edits import Items
from tonnage.patch.text.syntax import SyntaxNode, inner_text, yaml_tree
from tonnage.sources.documents.embedded import INSIDE
from tonnage.sources.documents.yaml_tree import plain_scalar

#: New values by key or index, nested as the document is.
Values = Mapping[Any, Any]

_PROPERTIES = re.compile(r"(?:[&!]\S*\s+)*")
_PLAIN_KEY = re.compile(r"\w[\w./-]*")
_INDENT = re.compile(r"[ \t]*")
_LINE_END = re.compile(r"\r?\n|\Z")


class Splice(NamedTuple):
    """Text that replaces the characters from `start` to `end`."""

    start: int
    end: int
    text: str


def spliced(text: str, splices: Iterable[Splice]) -> str:
    """`splices` are in order and do not overlap."""
    pieces: list[str] = []
    position = 0
    for splice in splices:
        pieces += text[position : splice.start], splice.text
        position = splice.end
    return "".join([*pieces, text[position:]])


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = "|" if "\n" in data else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def block_yaml(data: object) -> str:
    """Without a last line end. Text of several lines is written as a block."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=1000).rstrip("\n")


class Splicer:
    """Works out the splices that set values in one document."""

    def __init__(self, text: str, root: SyntaxNode, *, is_json: bool) -> None:
        self._text = text
        self._root = root
        self._is_json = is_json
        self._newline = "\r\n" if text.count("\r\n") * 2 > text.count("\n") else "\n"
        self._step = self._indent_step()

    def splices(self, values: Values) -> list[Splice]:
        if not (self._root.children or self._is_json):
            return [self._first_entries(values)]
        # The sort is stable, which keeps a child's new keys ahead of its parent's.
        return sorted(self._set(self._root, values), key=lambda splice: splice.start)

    def _first_entries(self, values: Values) -> Splice:
        """In a document that is `{}`, or has only comments."""
        lines = self._newline.join(self._block_lines(values, ""))
        if self._root.end > self._root.start:
            return Splice(self._root.start, self._root.end, lines)
        gap = self._newline if self._text[-1:] not in "\n" else ""
        return Splice(len(self._text), len(self._text), gap + lines + self._newline)

    def _set(self, node: SyntaxNode, values: Values) -> Iterator[Splice]:
        missing = {}
        for step, value in values.items():
            if step == INSIDE:
                inner = inner_text(self._text, node)
                text = self._text[inner]
                own = Splicer(text, yaml_tree(text), is_json=False).splices(value)
                yield from (Splice(s.start + inner.start, s.end + inner.start, s.text) for s in own)
            elif isinstance(step, int):
                yield from self._set(node.children[step], value)
            elif entry := node.entry(step):
                yield from self._replace(node, *entry, value)
            else:
                missing[step] = value
        if missing:
            add = self._add_flow_entries if node.style == "flow" else self._add_block_entries
            yield add(node, missing)

    def _replace(
        self, parent: SyntaxNode, key: SyntaxNode, old: SyntaxNode, value: Any
    ) -> Iterator[Splice]:
        space = " " if old.start == old.end and self._text[old.start - 1] == ":" else ""
        if not isinstance(value, Mapping | Items):
            properties = _PROPERTIES.match(self._text, old.start, old.end)
            start = properties.end() if properties else old.start
            yield Splice(start, old.end, space + self._scalar(value, key, old))
        elif isinstance(value, Items) and old.children:
            yield from self._set(old, value.within)
            yield self._add_items(old, value)
        elif isinstance(value, Mapping) and (old.children or INSIDE in value):
            yield from self._set(old, value)
        elif parent.style == "flow":
            indent = self._indent(key) if self._starts_line(key) else None
            yield Splice(old.start, old.end, space + self._flow(value, key, indent))
        else:
            colon = self._text.index(":", key.end) + 1
            yield Splice(colon, max(colon, old.end), "")
            yield self._lines_after(old, value, " " * self._column(key) + self._step)

    def _add_items(self, node: SyntaxNode, new: Items) -> Splice:
        last = node.children[-1]
        if node.style == "flow":
            return Splice(last.end, last.end, f", {json.dumps(new.items)[1:-1]}")
        dash = self._text.rindex("-", 0, last.start)
        return self._lines_after(last, new, " " * (dash - self._text.rfind("\n", 0, dash) - 1))

    def _scalar(self, value: str | int, key: SyntaxNode, old: SyntaxNode | None = None) -> str:
        if old is not None and old.style in ("'", '"'):
            return f"{old.style}{value}{old.style}"
        # Text that replaces nothing has no style to keep, and must not be read as a number.
        is_ambiguous = old is None and plain_scalar(str(value)) != value
        return json.dumps(value) if is_ambiguous or self._quotes(key) else str(value)

    def _quotes(self, key: SyntaxNode) -> bool:
        """Whether new text beside this key is written as JSON."""
        return self._is_json or key.style == '"'

    def _add_block_entries(self, node: SyntaxNode, values: Values) -> Splice:
        # What follows a block scalar could change the blank lines that it keeps.
        olds = node.children[1::2]
        plain = [old for old in olds if old.last_leaf().style not in ("|", ">")]
        return self._lines_after((plain or olds)[-1], values, " " * self._column(node.children[0]))

    def _lines_after(self, node: SyntaxNode, values: Values | Items, indent: str) -> Splice:
        after_break = self._text[node.end - 1] == "\n"
        line_end = _LINE_END.search(self._text, node.end)
        position = node.end if after_break or line_end is None else line_end.start()
        lines = list(self._block_lines(values, indent))
        if after_break:
            return Splice(position, position, "".join(line + self._newline for line in lines))
        return Splice(position, position, "".join(self._newline + line for line in lines))

    def _block_lines(self, values: Values | Items, indent: str) -> Iterator[str]:
        if isinstance(values, Items):
            yield from (indent + line for line in block_yaml(values.items).split("\n"))
            return
        for name, value in values.items():
            is_plain = _PLAIN_KEY.fullmatch(name) and plain_scalar(name) == name
            key = name if is_plain else json.dumps(name)
            if isinstance(value, Mapping | Items):
                yield f"{indent}{key}:"
                yield from self._block_lines(value, indent + self._step)
            else:
                yield f"{indent}{key}: {self._scalar(value, self._root)}"

    def _add_flow_entries(self, node: SyntaxNode, values: Values) -> Splice:
        if not node.children:
            return Splice(node.start, node.end, self._flow(values, node, None))
        key, last = node.children[-2:]
        indent = self._indent(key) if self._starts_line(key) else None
        gap = " " if indent is None else self._newline + indent
        entries = self._flow_entries(values, key, indent)
        return Splice(last.end, last.end, "".join(f",{gap}{entry}" for entry in entries))

    def _flow_entries(self, values: Values, like: SyntaxNode, indent: str | None) -> Iterator[str]:
        for key, value in values.items():
            nested = isinstance(value, Mapping | Items)
            text = self._flow(value, like, indent) if nested else self._scalar(value, like)
            yield f"{self._scalar(key, like)}: {text}"

    def _flow(self, values: Values | Items, like: SyntaxNode, indent: str | None) -> str:
        """A mapping in braces: on one line, or under a key that has this indent."""
        if isinstance(values, Items):
            return json.dumps(values.items)
        if indent is None:
            return "{" + ", ".join(self._flow_entries(values, like, None)) + "}"
        inner = indent + self._step
        entries = [self._newline + inner + each for each in self._flow_entries(values, like, inner)]
        return "{" + ",".join(entries) + self._newline + indent + "}"

    def _indent_step(self) -> str:
        """One level of indentation, as the first nested mapping has it."""
        root = self._root
        while root.kind == "sequence" and root.children:
            root = root.children[0]
        if root.style == "flow" and root.children and self._starts_line(root.children[0]):
            return self._indent(root.children[0])[self._column(root) :] or "  "
        for key, value in root.entries() if root.kind == "mapping" else ():
            inner = value.children[0] if value.kind == "mapping" and value.children else None
            if inner is not None and self._starts_line(inner):
                return self._indent(inner)[self._column(key) :] or "  "
        return "  "

    def _column(self, node: SyntaxNode) -> int:
        return node.start - self._text.rfind("\n", 0, node.start) - 1

    def _indent(self, node: SyntaxNode) -> str:
        blanks = _INDENT.match(self._text, node.start - self._column(node))
        return blanks[0] if blanks else ""

    def _starts_line(self, node: SyntaxNode) -> bool:
        # Scanning back over blanks only keeps this quick in a file that is one long line.
        position = node.start
        while position and self._text[position - 1] in " \t":
            position -= 1
        return position > 0 and self._text[position - 1] == "\n"
