"""Splits a file into JSON or YAML documents, whichever its content is."""

import json
import re
from collections.abc import Callable, Iterator

import msgspec

from tonnage import progress
from tonnage.errors import InputError
from tonnage.model.origin import Origin, Rendering
from tonnage.sources.documents.document import Document, Likeness, ParsedDocument
from tonnage.sources.documents.json_document import json_document
from tonnage.sources.documents.yaml_tree import parse_yaml
from tonnage.sources.files import Content

#: Parsed YAML takes about twenty times its size in memory.
MAX_YAML_BYTES = 2**30
#: Below this, loading the compiled scanner takes longer than it saves.
MIN_SCANNED_BYTES = 32 * 2**20
#: Less is parsed before a bar could be seen.
MIN_YAML_BYTES_WITH_PROGRESS = 2**21

_LOOKS_LIKE_JSON = re.compile(rb'\s*(\{\s*["}]|\[\s*[{\]])')
_DOCUMENT_START = re.compile(r"^(?=\ufeff?---(?:\s|$))", re.MULTILINE)
_BLANKS = re.compile(r"\s*")
_TEMPLATE = re.compile(r"\{\{.{0,500}?\}\}")
# Directives such as %YAML 1.2 belong to the document that follows.
_DIRECTIVES = re.compile(r"(?:\A|^\.\.\. *\n)(?:[ \t]*(?:#.*)?\n)*+(?:%.*\n)++\s*\Z", re.MULTILINE)
# `helm template` and `helm get manifest` put this above each document.
_HELM_SOURCE = re.compile(r"(?:---.*\n)?\s*# Source: (\S+/(?:templates|crds)/.*\S)")
_BYTE_OFFSET = re.compile(r" \(byte (\d+)\)")
_LINE_END = re.compile(r"\r\n?")


class TemplateError(InputError):
    """A file that has to be rendered before it can be read."""


def parse_documents(
    content: Content,
    file: str,
    *,
    is_yaml: bool = False,
    likeness: Callable[[], Likeness] | None = None,
) -> Iterator[Document | InputError]:
    """Each document of UTF-8 `content`. A broken one yields its error, and the rest follow.

    With a `likeness`, a large JSON list finds the copies among its items.
    """
    try:
        if _LOOKS_LIKE_JSON.match(content) and not (is_yaml or _is_yaml_stream(content)):
            yield from _json_documents(content, file, likeness)
        elif len(content) > MAX_YAML_BYTES:
            cause = f"is over {MAX_YAML_BYTES / 2**30:g} GiB of YAML; save it as JSON, or split it"
            raise InputError(cause, file)
        elif len(content) >= MIN_YAML_BYTES_WITH_PROGRESS:
            yield from _long_yaml_documents(_text(content[:], file), file)
        else:
            yield from _yaml_documents(_text(content[:], file), file)
    except InputError as error:
        yield error
    except RecursionError:
        yield InputError("the JSON is nested too deeply", file)


def _is_yaml_stream(content: Content) -> bool:
    """Whether JSON objects are joined by `---`. A large dump is not searched to its end."""
    return content.find(b"\n---", 0, 2**20) >= 0


def _text(content: bytes, file: str) -> str:
    try:
        # Files that were joined have a byte-order mark at each joint.
        return _LINE_END.sub("\n", content.decode()).replace("\n\ufeff", "\n")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError("not UTF-8 text; expected JSON or YAML", file, line) from error


def _json_documents(
    content: Content, file: str, likeness: Callable[[], Likeness] | None
) -> Iterator[Document]:
    start = len(content[:4096]) - len(content[:4096].lstrip())
    line = content[:start].count(b"\n") + 1
    text = content[start:] if start else content
    if likeness and len(text) >= MIN_SCANNED_BYTES:
        from tonnage.sources.documents.json_list import scanned_list

        if scanned := scanned_list(text, file, line, likeness()):
            yield scanned
            return
    whole = json_document(text, file, line=line)
    try:
        whole.check_syntax()
    except (msgspec.DecodeError, UnicodeError) as error:
        if "truncated" in str(error):
            last_line = content[:].rstrip().count(b"\n") + 1
            raise InputError("the JSON is cut off; save it again", file, last_line) from error
        yield from _concatenated_json(_text(content[:], file), file)
    else:
        yield whole


def _concatenated_json(text: str, file: str) -> Iterator[Document]:
    """Objects one after another, as several runs of kubectl write them."""
    position, line, index = 0, 1, 0
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)
    while (blanks := _BLANKS.match(text, position)) and blanks.end() < len(text):
        start = blanks.end()
        line += text.count("\n", position, start)
        try:
            _, position = decoder.raw_decode(text, start)
            piece = text[start:position].encode()
            document = json_document(piece, file, index, line)
            document.check_syntax()
        except json.JSONDecodeError as error:
            cause, before, after = error.msg, text[: error.pos].rstrip(), text[error.pos :]
            if after.startswith(("//", "/*")):
                cause = "it has no comments; remove this one"
            elif before.endswith(",") and after.startswith(("]", "}")):
                cause = "a comma comes before a closing bracket; remove it"
            problem = InputError(f"not valid JSON: {cause}", file, error.lineno)
            raise _blame_template(problem, text, 1) from error
        except msgspec.DecodeError as error:
            # Python's decoder lets NaN and Infinity through, and msgspec names only the byte.
            place = _BYTE_OFFSET.search(str(error))
            line += piece.count(b"\n", 0, int(place[1])) if place else 0
            cause = _BYTE_OFFSET.sub("", str(error)).removeprefix("JSON is malformed: ")
            raise InputError(f"not valid JSON: {cause}", file, line) from error
        yield document
        line += text.count("\n", start, position)
        index += 1


def split_yaml(text: str) -> Iterator[tuple[int, int, str]]:
    """The index (as in `Origin.document`), first line and text of each YAML document."""
    line = 1
    for index, piece in enumerate(_DOCUMENT_START.split(text)):
        yield index, line, piece
        line += piece.count("\n")


def _long_yaml_documents(text: str, file: str) -> list[Document | InputError]:
    lines, done = text.count("\n") + 1, 0
    with progress.task(f"Parsing {file}", lines) as advance:

        def reach(line: int) -> None:
            nonlocal done
            advance(line - done)
            done = line

        documents = list(_yaml_documents(text, file, reach))
        reach(lines)
    return documents


def _yaml_documents(
    text: str, file: str, on_line: Callable[[int], None] | None = None
) -> Iterator[Document | InputError]:
    values_from_aliases = 0
    for index, line, piece in split_yaml(text):
        if on_line:
            on_line(line)
        if piece.startswith("%") or "\n%" in piece:
            piece = _DIRECTIVES.sub("", piece)
        try:
            tree = parse_yaml(piece, file, line, values_from_aliases, on_line)
        except InputError as error:
            yield _blame_template(error, piece, line)
            continue
        values_from_aliases = tree.values_from_aliases
        if tree.data is not None:
            source = _HELM_SOURCE.match(piece)
            rendering = Rendering("helm", source[1]) if source else None
            yield ParsedDocument(tree.data, Origin(file, index, (), tree.find_line, rendering))


def _blame_template(error: InputError, text: str, first_line: int) -> InputError:
    """Prefer to report a template action that stands at or before the broken line."""
    action = _TEMPLATE.search(text)
    if action is None:
        return error
    line = first_line + text.count("\n", 0, action.start())
    if error.line is not None and line > error.line:
        return error
    cause = (
        "this is a template ({{ ... }}); render it first and pass the result on "
        "standard input, as in: helm template CHART | tonnage audit -"
    )
    return TemplateError(cause, error.file, line)
