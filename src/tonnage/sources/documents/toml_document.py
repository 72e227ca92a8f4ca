"""TOML as a document that can cite its lines."""

import re
import tomllib

from tonnage.errors import InputError
from tonnage.model.origin import Origin, Steps
from tonnage.sources.documents.document import Document, ParsedDocument


def toml_document(text: str, source: str) -> Document:
    try:
        data = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        line = re.search(r"at line (\d+)", str(error))
        raise InputError(f"not valid TOML: {error}", source, line and int(line[1])) from error
    return ParsedDocument(data, Origin(source, find_line=lambda path: _find_line(text, path)))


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
