"""TOML as a document that can cite its lines."""

import re
import tomllib

from tonnage.errors import InputError
from tonnage.model.origin import Origin, Steps
from tonnage.sources.documents.document import (
    Document,
    ParsedDocument,
    RepeatedKeyError,
    typing_fault,
)

_KEY = re.compile(r"""\s*(?:([\w."'-]+)\s*=|\[+\s*([\w.-]+)\s*]+\s*(?:#|$))""")


def toml_document(text: str, source: str) -> Document:
    text = re.sub(r"\r\n?", "\n", text)
    try:
        data = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise _explained(str(error), text, source) from error
    return ParsedDocument(data, Origin(source, find_line=lambda path: _find_line(text, path)))


def _explained(cause: str, text: str, source: str) -> InputError:
    lines = text.rstrip().split("\n")
    place = re.search(r"at line (\d+)|at end of document", cause)
    if place is None:
        return InputError(f"not valid TOML: {cause}", source)
    line = min(int(place[1] or len(lines)), len(lines))
    if cause.startswith("Cannot overwrite a value"):
        # tomllib does not name the key, and points at the end of its value.
        for start in range(line, 0, -1):
            if key := _KEY.match(lines[start - 1]):
                return RepeatedKeyError(key[1] or key[2], "keep one", source, start)
    return InputError(f"not valid TOML: {typing_fault(lines[line - 1]) or cause}", source, line)


def _find_line(text: str, path: Steps) -> int:
    """tomllib keeps no positions, so each key is looked for from where the one before it stands."""
    position, previous = 0, ""
    for step in path:
        if isinstance(step, int):
            header = re.compile(rf"^[ \t]*\[\[\s*{re.escape(previous)}\s*]]", re.MULTILINE)
            headers = [each.end() for each in header.finditer(text)]
            position = headers[step] if step < len(headers) else position
            continue
        key = re.compile(rf"^[^#\n]*?\b({re.escape(step)})\s*[=\]]", re.MULTILINE)
        found = key.search(text, text.rfind("\n", 0, position) + 1)
        position, previous = found.start(1) if found else position, step
    return text.count("\n", 0, position) + 1
