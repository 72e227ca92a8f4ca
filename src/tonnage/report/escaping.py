"""Keeps users' text as text."""

import re

from tonnage.model.spreadsheet import marked_as_text

# Control characters, and the marks that reverse the direction of what follows.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|~&#!$]|(?<![^\W_])_|_(?![^\W_])")
# What comes before a mark that would start a list or a rule.
_LIST_MARK = re.compile(r"^(?=[-+](?:[- ]|$))|^[0-9]+(?=[.)](?: |$))")
# GitHub turns these into links and mentions, whatever is escaped around them.
_AUTOLINK = re.compile(r"(?<=:)(?=//)|(?<=www)(?=\.)|(?<=@)(?=\w)")


def printable(text: str) -> str:
    """Text that cannot move the cursor or recolour a terminal. It keeps its lines and tabs."""
    if text.isprintable():
        return text
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", " ")


def markdown_text(text: str) -> str:
    escaped = _MARKDOWN.sub(r"\\\g<0>", one_line(text).strip())
    return _AUTOLINK.sub("<!---->", _LIST_MARK.sub(r"\g<0>\\", escaped))


def spreadsheet_text(text: str) -> str:
    return printable(marked_as_text(text))
