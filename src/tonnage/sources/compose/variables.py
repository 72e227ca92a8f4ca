"""Compose's `${NAME:-default}`, with no variable set."""

import re
from typing import Any

from tonnage.model.origin import Origin
from tonnage.sources.documents.cursor import UNKNOWN

#: Stands in the text for a variable that has no default.
UNSET = "\0"

_INNERMOST = re.compile(r"\$\{\w+(?:(:?[-?+])([^${}]*))?\}|\$[A-Za-z_]\w*")
_ESCAPED_DOLLAR = "\1"
_MAX_NESTING = 10


def with_defaults(text: str) -> str:
    text = text.replace("$$", _ESCAPED_DOLLAR)
    for _ in range(_MAX_NESTING):
        text, count = _INNERMOST.subn(lambda m: m[2] if m[1] in ("-", ":-") else UNSET, text)
        if not count:
            break
    return text.replace(_ESCAPED_DOLLAR, "$")


def interpolate(raw: Any, origin: Origin) -> tuple[Any, Origin]:
    if not (isinstance(raw, str) and "$" in raw):
        return raw, origin
    text = with_defaults(raw)
    return UNKNOWN if UNSET in text else text or None, origin
