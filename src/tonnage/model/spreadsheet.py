"""Keeps text in a CSV file from being run as a formula, in a way that can be undone."""

import re

#: Text that is already marked is marked again, so that every text reads back as itself.
FORMULA = r"'* *[=+\-@\t\r]"

_FORMULA = re.compile(FORMULA)


def marked_as_text(text: str) -> str:
    """A leading apostrophe is how a spreadsheet is told that a cell is text."""
    return f"'{text}" if _FORMULA.match(text) else text
