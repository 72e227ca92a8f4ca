"""Compose's `${NAME:-default}`, and the `.env` files that set its variables."""

import io
import re
from collections.abc import Mapping
from pathlib import Path

from tonnage.errors import InputError
from tonnage.sources.files import InputFile

#: Stands in the text for a variable that has no value and no default. The shell may set it.
UNSET = "\0"

Variables = Mapping[str, str]

_INNERMOST = re.compile(r"\$\{(\w+)(?:(:?)([-?+])([^${}]*))?\}|\$([A-Za-z_]\w*)")
_ESCAPED_DOLLAR = "\1"
#: A variable's value is never expanded again, and its braces close nothing.
_HIDE = str.maketrans("${}", "\1\2\3")
_SHOW = str.maketrans("\1\2\3", "${}")
_MAX_NESTING = 10
_MAX_TEXT_LENGTH = 100_000
_COLON_FORM = re.compile(r"^([ \t]*[\w.-]+)[ \t]*:", re.MULTILINE)


def interpolated(text: str, variables: Variables) -> str:
    if "$" not in text:
        return text

    def value(reference: re.Match[str]) -> str:
        name, colon, operator, other = reference[1] or reference[5], *reference.group(2, 3, 4)
        is_set = bool(variables.get(name)) if colon else name in variables
        if operator == "+":
            return other if is_set else ""
        if is_set:
            return variables[name].translate(_HIDE)
        return other if operator == "-" else UNSET

    text = text.replace("$$", _ESCAPED_DOLLAR)
    for _ in range(_MAX_NESTING):
        text, count = _INNERMOST.subn(value, text)
        if not count:
            break
    return text.translate(_SHOW) if len(text) <= _MAX_TEXT_LENGTH else UNSET


def read_variables(files: list[Path], stronger: Variables) -> Variables:
    """A later file wins over an earlier one, and `stronger` over all."""
    variables = dict(stronger)
    for path in filter(Path.is_file, files):
        from dotenv.parser import parse_stream

        text = _COLON_FORM.sub(r"\1=", InputFile(path).read_utf8().decode())
        for name, value, (line, number), is_broken in parse_stream(io.StringIO(text)):
            if is_broken:
                number += line[: len(line) - len(line.lstrip())].count("\n")
                raise InputError("expected NAME=value", str(path), number)
            if name is not None and value is not None and name not in stronger:
                is_literal = line.partition("=")[2].lstrip().startswith("'")
                variables[name] = value if is_literal else interpolated(value, variables)
    return variables
