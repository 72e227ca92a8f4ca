"""Unified diffs of a text and its splices: one to apply, and one that is safe to pass around."""

import difflib
import re
from collections.abc import Callable, Iterator, Sequence

from tonnage.patch.text.splices import Splice

_CONTEXT_LINES = 3
# `str.splitlines` also breaks at form feeds and other characters, where git and patch do not.
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_NEEDS_ESCAPE = re.compile(r'[\x00-\x1f"\\\x7f]')
_PUNCTUATION = re.compile(r"[\s,{}\[\]-]*")
_LAST_KEY = re.compile(r"""(?<![\w"'])(["']?)\w{1,40}\1(?: ?:| {0,24}=) {0,8}"?\Z""")
_LONGEST_KEY = 60


def header(path: str) -> str:
    """It has no `diff --git` line, which would tie its paths to a repository's top folder."""
    return f"--- {_quoted(f'a/{path}')}\n+++ {_quoted(f'b/{path}')}\n"


def hunks(text: str, splices: Sequence[Splice]) -> str:
    return _hunks(_SpliceMatcher(text, splices, str), _CONTEXT_LINES)


def changed_lines(text: str, splices: Sequence[Splice]) -> str:
    """Hunks without context, in which `...` stands for whatever shares a line with a change."""
    return _hunks(_SpliceMatcher(text, splices, _elided), 0)


class _SpliceMatcher(difflib.SequenceMatcher[str]):
    """Compares only the spliced lines. On a whole file of manifests difflib is quadratic."""

    def __init__(self, text: str, splices: Sequence[Splice], shown: Callable[[str], str]) -> None:
        super().__init__()
        self.old: list[str] = []
        self.new: list[str] = []
        self._blocks: list[difflib.Match] = []
        position = 0
        for start, end, members in _spliced_lines(text, splices):
            self._add_unchanged(text[position:start])
            before: list[str] = []
            after: list[str] = []
            for splice in members:
                kept = shown(text[start : splice.start])
                before += kept, text[splice.start : splice.end]
                after += kept, splice.text
                start = splice.end
            rest, position = shown(text[start:end]), end
            old, new = (_LINE.findall("".join(each) + rest) for each in (before, after))
            self._add(old, new, difflib.SequenceMatcher(None, old, new).get_matching_blocks())
        self._add_unchanged(text[position:])

    def get_matching_blocks(self) -> list[difflib.Match]:
        return [*self._blocks, difflib.Match(len(self.old), len(self.new), 0)]

    def _add_unchanged(self, text: str) -> None:
        lines = _LINE.findall(text)
        self._add(lines, lines, [difflib.Match(0, 0, len(lines))])

    def _add(self, old: list[str], new: list[str], blocks: Sequence[difflib.Match]) -> None:
        for a, b, size in (block for block in blocks if block.size):
            a, b = a + len(self.old), b + len(self.new)
            last = self._blocks[-1] if self._blocks else None
            if last and (last.a + last.size, last.b + last.size) == (a, b):
                a, b, size = last.a, last.b, self._blocks.pop().size + size
            self._blocks.append(difflib.Match(a, b, size))
        self.old += old
        self.new += new


def _spliced_lines(text: str, splices: Sequence[Splice]) -> Iterator[tuple[int, int, list[Splice]]]:
    """Where each run of whole lines starts and ends, with the splices in it."""
    start, end, members = 0, 0, list[Splice]()
    for splice in splices:
        if members and splice.start >= end and text[end - 1] == "\n":
            yield start, end, members
            members = []
        if not members:
            start = text.rfind("\n", 0, splice.start) + 1
        if splice.end >= end:
            end = text.find("\n", splice.end) + 1 or len(text)
        members.append(splice)
    if members:
        yield start, end, members


def _elided(kept: str) -> str:
    """Of the text beside a change: its indent, its line end and the key of the value after it."""
    body = kept.rstrip("\r\n")
    key = _LAST_KEY.search(body, max(len(body) - _LONGEST_KEY, 0)) if body == kept else None
    before = body[: key.start()] if key else body
    if _PUNCTUATION.fullmatch(before):
        return kept
    return f" ... {key[0]}" if key else f" ...{kept[len(body) :]}"


def _hunks(matcher: _SpliceMatcher, context_lines: int) -> str:
    parts = []
    for hunk in matcher.get_grouped_opcodes(context_lines):
        old, new = _range(hunk[0][1], hunk[-1][2]), _range(hunk[0][3], hunk[-1][4])
        parts.append(f"@@ -{old} +{new} @@\n")
        for tag, old_start, old_end, new_start, new_end in hunk:
            parts += _marked(" " if tag == "equal" else "-", matcher.old[old_start:old_end])
            if tag != "equal":
                parts += _marked("+", matcher.new[new_start:new_end])
    return "".join(parts)


def _range(start: int, end: int) -> str:
    """An empty range is numbered by the line before it."""
    return f"{start + (end > start)},{end - start}"


def _marked(mark: str, lines: list[str]) -> list[str]:
    unended = "\n\\ No newline at end of file\n"
    return [mark + line + ("" if line.endswith("\n") else unended) for line in lines]


def _quoted(path: str) -> str:
    if _NEEDS_ESCAPE.search(path):
        return '"' + _NEEDS_ESCAPE.sub(lambda match: f"\\{ord(match[0]):03o}", path) + '"'
    return f"{path}\t" if " " in path else path
