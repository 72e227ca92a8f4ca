"""HCL files as expressions that know where in the text they stand."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from tonnage.model.origin import Origin
from tonnage.patch.text.document import PLAIN_TEXT
from tonnage.patch.text.syntax import SyntaxNode, json_tree

if TYPE_CHECKING:
    from tree_sitter import Node

#: A name or key of a reference. None is an index that is computed.
Step = str | None

EACH_KEY = "${each.key}"

_WRAPPERS = ("expression", "literal_value", "collection_value", "template_expr")
_SUFFIXES = ("get_attr", "index", "splat")
_INTERPOLATION = re.compile(r"\$\{[^{}\n]*\}")
_ONE_REFERENCE = re.compile(r"\$\{\s*([\w.-]+)\s*\}")


@dataclass(frozen=True, eq=False)
class SourceText:
    name: str
    text: str


@dataclass(eq=False)
class Expression:
    """A value in a file. A block is an object of its attributes and inner blocks."""

    kind: Literal["literal", "object", "tuple", "reference", "call", "heredoc", "other"]
    source: SourceText
    #: Offsets in characters. Of a string or a heredoc, what is inside it.
    start: int
    end: int
    #: An object's entries, or by their index a tuple's items and a call's arguments.
    parts: dict[str, "Expression"] = field(default_factory=dict)
    #: The steps of a reference, or the name of a called function.
    steps: tuple[Step, ...] = ()

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def origin(self) -> Origin:
        line = self.source.text.count("\n", 0, self.start) + 1
        return Origin(self.source.name, PLAIN_TEXT, (self.start, self.end), lambda _: line)


@dataclass
class Block:
    """A top-level block, such as `resource "a" "b"`."""

    labels: tuple[str, ...]
    body: Expression
    #: Every reference in it, however deep in an expression.
    references: list[Expression]


def parse_hcl(source: SourceText) -> list[Block] | None:
    """None if the file is not valid."""
    import tree_sitter
    import tree_sitter_hcl

    content = source.text.encode()
    parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_hcl.language()))
    root = parser.parse(content).root_node
    return None if root.has_error else list(_Reader(source, content).blocks(root))


def parse_json_template(source: SourceText, start: int, end: int) -> Expression | None:
    """JSON in which `${...}` may stand for a value. None if it has other directives."""
    text = _INTERPOLATION.sub(lambda each: "$" * len(each[0]), source.text[start:end])
    if "${" in text or "%{" in text:
        return None
    try:
        return _from_json(json_tree(text.replace("\ufeff", " ")), source, start)
    except (LookupError, ValueError):
        return None


def _from_json(node: SyntaxNode, source: SourceText, offset: int) -> Expression:
    quote = int(node.style == '"')
    found = Expression("literal", source, offset + node.start + quote, offset + node.end - quote)
    if node.kind == "mapping":
        found.kind = "object"
        found.parts = {key.text: _from_json(each, source, offset) for key, each in node.entries()}
    elif node.kind == "sequence":
        found.kind = "tuple"
        found.parts = {str(n): _from_json(e, source, offset) for n, e in enumerate(node.children)}
    elif reference := _ONE_REFERENCE.fullmatch(found.text):
        found.kind, found.steps = "reference", tuple(reference[1].split("."))
        found.start, found.end = (found.start + each for each in reference.span(1))
    elif "${" in found.text:
        found.kind = "other"
    return found


class _Reader:
    def __init__(self, source: SourceText, content: bytes) -> None:
        self._source = source
        self._content = content
        self._is_ascii = content.isascii()

    def blocks(self, root: "Node") -> Iterator[Block]:
        for body in _children(root, "body"):
            for block in _children(body, "block"):
                labels = (_text(e).strip('"') for e in _children(block, "identifier", "string_lit"))
                yield Block(tuple(labels), self._body(block), list(self._references(block)))

    def _made(self, kind: str, first: "Node", last: "Node | None" = None) -> Expression:
        start, end = self._offset(first.start_byte), self._offset((last or first).end_byte)
        return Expression(kind, self._source, start, end)  # type: ignore[arg-type]

    def _offset(self, byte: int) -> int:
        return byte if self._is_ascii else len(self._content[:byte].decode())

    def _body(self, block: "Node") -> Expression:
        found = self._made("object", block)
        for body in _children(block, "body"):
            for each in _children(body, "attribute", "block"):
                name, *_, last = _children(each)
                is_block = each.type == "block"
                found.parts[_text(name)] = self._body(each) if is_block else self._value(last)
        return found

    def _value(self, node: "Node") -> Expression:
        inner = _children(node)
        if inner and inner[0].type == "variable_expr" and node.type == "expression":
            return self._reference(inner)
        if node.type in _WRAPPERS and len(inner) == 1:
            return self._value(inner[0])
        found = self._made("other", node)
        match node.type, inner:
            case "numeric_lit", _:
                found.kind = "literal"
            case "string_lit", _:
                found.kind, found.start, found.end = "literal", found.start + 1, found.end - 1
            case "quoted_template", [_, only, _] if only.type == "template_interpolation":
                return self._value(_children(only, "expression")[0])
            case "heredoc_template", [_, opening, *_, closing]:
                found.kind = "heredoc"
                found.start, found.end = map(self._offset, (opening.end_byte, closing.start_byte))
            case "object", _:
                found.kind = "object"
                for key, value in map(_children, _children(node, "object_elem")):
                    found.parts[_text(key).strip('"')] = self._value(value)
            case "tuple", _:
                found.kind, found.parts = "tuple", self._items(node)
            case "function_call", [name, arguments]:
                found.kind, found.steps, found.parts = (
                    "call",
                    (_text(name),),
                    self._items(arguments),
                )
        return found

    def _items(self, node: "Node") -> dict[str, Expression]:
        return {str(n): self._value(e) for n, e in enumerate(_children(node, "expression"))}

    def _reference(self, nodes: list["Node"]) -> Expression:
        found = self._made("reference", nodes[0], nodes[-1])
        found.steps = tuple(map(_step, nodes))
        return found

    def _references(self, block: "Node") -> Iterator[Expression]:
        pending = [block]
        while pending:
            children = _children(pending.pop())
            pending += children
            for start, child in enumerate(children):
                if child.type == "variable_expr":
                    end = start + 1
                    while end < len(children) and children[end].type in _SUFFIXES:
                        end += 1
                    yield self._reference(children[start:end])


def _step(node: "Node") -> Step:
    text = _text(node).strip()
    if node.type != "index":
        return None if node.type == "splat" else text.removeprefix(".").strip()
    key = text.strip(".[] ")
    if key in ("each.key", "count.index"):
        return EACH_KEY
    return key.strip('"') if re.fullmatch(r'[0-9]+|"[^"$]*"', key) else None


def _children(node: "Node", *types: str) -> list["Node"]:
    named = (each for each in node.named_children if each.type != "comment")
    return [each for each in named if not types or each.type in types]


def _text(node: "Node") -> str:
    return (node.text or b"").decode()
