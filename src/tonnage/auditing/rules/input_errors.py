"""Documents that could not be read, as findings."""

import difflib
import re
from collections.abc import Iterator, Sequence

from tonnage.errors import InputError
from tonnage.model.finding import Finding
from tonnage.sources.documents.splitting import TemplateError

_RENDER = "Name its chart's folder, or render it first: helm template CHART | tonnage audit -"
_BAD_UNIT = re.compile(r"([\w./-]+): unknown unit '[^']*' in '([0-9.]+) *([a-zA-Z]+)'")
_UNKNOWN_FIELD = re.compile(r"resources: object contains unknown field '([^']*)'")


def input_findings(errors: Sequence[InputError]) -> Iterator[Finding]:
    templates = set()
    for error in errors:
        file, message = error.file or "", f"{error.cause}."
        if not (isinstance(error, TemplateError) or "{{" in error.cause):
            fix = _suggestion(error.cause) or "Correct it; until then its document is not audited."
            yield Finding("invalid-input", "error", file, error.line, None, None, message, fix)
        elif file not in templates:
            templates.add(file)
            message = "This is a template, and its values are not filled in."
            yield Finding(
                "unrendered-template", "error", file, error.line, None, None, message, _RENDER
            )


def _suggestion(cause: str) -> str | None:
    if bad := _BAD_UNIT.match(cause):
        resource, number, unit = bad[1], bad[2], bad[3].upper()
        if resource.endswith("cpu"):
            return f"Did you mean {number}{'m' if unit.startswith('M') else ''}?"
        return f"Did you mean {number}{unit[0]}i?" if unit[0] in "KMGT" else None
    if field := _UNKNOWN_FIELD.search(cause):
        close = difflib.get_close_matches(field[1][:100], ("requests", "limits"), n=1)
        return f"Did you mean {close[0]}?" if close else "Put it under requests or limits."
    if "missing the field" in cause:
        return "Add it. If this is a patch, name the folder of the kustomization that lists it."
    return None
