"""A YAML or JSON file and its documents: whether a value can be set, and setting it."""

import functools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from tonnage.errors import InputError
from tonnage.model.origin import Steps
from tonnage.patch.edits import CHANGED, TEMPLATED, CannotEditError, Items, NewValue, NoSourceError
from tonnage.patch.text import diff
from tonnage.patch.text.splices import Splice, Splicer, Values, spliced
from tonnage.patch.text.syntax import SyntaxNode, inner_text, json_tree, yaml_tree
from tonnage.sources.documents.decoding import decode_text
from tonnage.sources.documents.embedded import INSIDE, value_at
from tonnage.sources.documents.splitting import split_yaml
from tonnage.sources.documents.yaml_tree import parse_yaml
from tonnage.sources.files import GZIP_MAGIC

#: As a document's index: the whole file, in which a path is the start and end of some text.
PLAIN_TEXT = -1

#: Helm, Compose and envsubst variables, and CloudFormation's dynamic references.
_TEMPLATE = re.compile(r"\{\{|\$")
_NOT_BLANK = re.compile(r"[^\s\ufeff]")
#: Files that were joined have a byte-order mark at each joint, before or after the `---`.
_JOINT = re.compile(r"\ufeff?(?:(?:---[ \t]*)?(?:#[^\r\n]*+)?(?:\r\n|\r|\n))*+\ufeff|\ufeff?")


def editable_text(content: bytes) -> tuple[str, str]:
    """The text and its encoding. A diff of the first line has to show the byte-order mark."""
    decoded = decode_text(content, "")
    return "\ufeff" * decoded.has_bom + decoded.text, decoded.encoding


class EditableFile:
    """A file's documents, and the encoding in which its edits are written back."""

    def __init__(self, content: bytes) -> None:
        if content.startswith(GZIP_MAGIC):
            raise NoSourceError("the file is compressed")
        try:
            self._text, self._encoding = editable_text(content)
        except InputError as error:
            raise CannotEditError(CHANGED) from error
        start = int(self._text.startswith("\ufeff"))
        self._documents = _json_documents(self._text, start) or _yaml_documents(self._text, start)

    @property
    def fits_in_diff(self) -> bool:
        """git and patch take UTF-16 and UTF-32 for binary data."""
        return "\n".encode(self._encoding) == b"\n"

    @property
    def encoding_name(self) -> str:
        return "-".join(self._encoding.upper().split("_")[:2])

    def document(self, index: int) -> "EditableDocument | PlainText":
        if index == PLAIN_TEXT:
            return PlainText(self._text)
        if index >= len(self._documents):
            raise CannotEditError(CHANGED)
        return self._documents[index]

    def edited(self, splices: Sequence[Splice]) -> bytes:
        return spliced(self._text, splices).encode(self._encoding)

    def diff(self, path: str, splices: Sequence[Splice]) -> str:
        """Encoded as UTF-8 with `surrogateescape`, it has the file's own bytes."""
        hunks = diff.hunks(self._text, splices).encode(self._encoding)
        return diff.header(path) + hunks.decode(errors="surrogateescape")

    def changed_lines(self, path: str, splices: Sequence[Splice]) -> str:
        return diff.header(path) + diff.changed_lines(self._text, splices)


class PlainText:
    """A file whose values another parser has found, as spans of its text."""

    def __init__(self, text: str) -> None:
        self._text = text

    def value_at(self, path: Steps) -> str:
        return self._text[int(path[0]) : int(path[1])]

    def check(self, path: Steps) -> None:
        if not self.value_at(path):
            raise CannotEditError(CHANGED)

    def splices(self, values: Mapping[Steps, NewValue]) -> list[Splice]:
        return sorted(Splice(int(at[0]), int(at[1]), str(value)) for at, value in values.items())


class EditableDocument:
    """One YAML or JSON document of a file."""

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
        return value_at(self.data, path)

    def check(self, path: Steps) -> None:
        """Raise `CannotEditError` unless a value can be set here, and would be set nowhere else."""
        if self.data is None:
            raise CannotEditError(CHANGED)
        node = self._root
        for depth, step in enumerate(path):
            _check_own(node)
            if step == INSIDE:
                self._inner(node).check(path[depth + 1 :])
                return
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

    def splices(self, values: Mapping[Steps, NewValue]) -> list[Splice]:
        """The changes to the file that set these checked values, proved by reading them back."""
        before, nested = self.data, dict[Any, Any]()
        for path, value in sorted(values.items(), key=lambda each: isinstance(each[1], Items)):
            parent = functools.reduce(lambda at, step: at.setdefault(step, {}), path[:-1], nested)
            parent[path[-1]] = (
                Items(value.items, parent.get(path[-1], {})) if isinstance(value, Items) else value
            )
        splices = Splicer(self.text, self._root, is_json=self._is_json).splices(nested)
        try:
            edited = self._read(spliced(self.text, splices))
        except (InputError, ValueError):
            edited = None
        if not _differs_only_by(before, edited, nested):
            raise CannotEditError("the edited text did not read back as intended; edit it by hand")
        return [Splice(s.start + self.offset, s.end + self.offset, s.text) for s in splices]

    @functools.cached_property
    def _root(self) -> SyntaxNode:
        return json_tree(self.text) if self._is_json else yaml_tree(self.text)

    def _inner(self, node: SyntaxNode) -> "EditableDocument":
        text = self.text[inner_text(self.text, node)]
        if node.style != "|" and text != node.text:
            raise CannotEditError("the value is inside a quoted string; write that as a | block")
        return EditableDocument(text, 0, is_json=False)

    def _read(self, text: str) -> Any:
        return json.loads(text) if self._is_json else parse_yaml(text, "").data

    def _check_insertion(self, parent: SyntaxNode, path: Steps, depth: int) -> None:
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


def _check_own(node: SyntaxNode) -> None:
    if node.kind == "alias" or node.shared:
        name = node.anchor or node.text
        raise CannotEditError(f"the value is shared through the YAML anchor &{name}")
    if node.tag and node.tag.startswith("!") and node.tag not in ("!", "!override"):
        raise CannotEditError(TEMPLATED)


def _differs_only_by(old: Any, new: Any, values: Values | NewValue) -> bool:
    if isinstance(values, Items):
        count = len(old or ())
        is_added = isinstance(new, list) and new[count:] == values.items
        return is_added and _differs_only_by(old or [], new[:count], values.within)
    if isinstance(values, Mapping) and INSIDE in values:
        return _differs_only_by(value_at(old, (INSIDE,)), value_at(new, (INSIDE,)), values[INSIDE])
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


def _json_documents(text: str, position: int) -> list[EditableDocument]:
    """Empty unless the text is JSON objects or lists, one after another."""
    documents = []
    decoder = json.JSONDecoder()
    while first := _NOT_BLANK.search(text, position):
        if first[0] not in "{[":
            return []
        try:
            _, position = decoder.raw_decode(text, first.start())
        except ValueError:
            return []
        piece = text[first.start() : position]
        documents.append(EditableDocument(piece, first.start(), is_json=True))
    return documents


def _yaml_documents(text: str, position: int) -> list[EditableDocument]:
    documents = []
    for _, _, piece in split_yaml(text[position:]):
        start = joint.end() if (joint := _JOINT.match(piece)) else 0
        documents.append(EditableDocument(piece[start:], position + start, is_json=False))
        position += len(piece)
    return documents
