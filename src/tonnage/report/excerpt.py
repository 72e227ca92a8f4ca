"""The part of a report that shows as text, and the count of what does not."""

from dataclasses import replace
from typing import NamedTuple

from tonnage.report.layout import (
    Block,
    Code,
    Column,
    NextCommand,
    Notes,
    Paragraph,
    Report,
    Table,
    Waterfall,
    has_content,
)

#: Even `--verbose` stops here: laying out 100,000 rows takes minutes, and nobody reads them.
_VERBOSE_LENGTH = 1000
_TextBlock = Paragraph | Table | Notes | Code


class Excerpt(NamedTuple):
    """A block with only the rows that show, and a line that counts the others."""

    block: _TextBlock
    more: str = ""


def excerpts(report: Report, verbose: bool, longest: int = _VERBOSE_LENGTH) -> list[Excerpt]:
    """`longest` shortens the lists that may be cut. The first such table gets twice as much."""
    shown = ("always", "summary", "verbose") if verbose else ("always", "summary")
    texts = (_as_text(each) for each in report.blocks if each.shown in shown)
    blocks = [each for each in texts if each and has_content(each)]
    first = next((each for each in blocks if isinstance(each, Table) and each.brief_rows), None)
    return [_cut(each, verbose, longest * (2 if each is first else 1)) for each in blocks]


def held_back(report: Report) -> str:
    """Names all that only `--verbose` shows, so that nothing is dropped in silence."""
    blocks = [_as_text(each) for each in report.blocks if each.shown == "verbose"]
    names = [_name(each) for each in blocks if each and has_content(each)]
    return f"--verbose adds: {'; '.join(dict.fromkeys(names))}." if names else ""


def next_step(step: NextCommand, typed: str) -> tuple[str, str]:
    """A sentence, and what to type."""
    if not step.adds_flags:
        return f"Next, {step.purpose}:", step.command
    if typed:
        return f"Next, {step.purpose}:", f"{typed} {step.command}"
    return f"Next, {step.purpose}. Run the same command with:", step.command


def _as_text(block: Block) -> _TextBlock | None:
    if isinstance(block, Waterfall):
        columns = [Column("Cause"), Column(block.unit, numeric=True), Column("What it is")]
        rows = [[bar.label, bar.amount, bar.meaning] for bar in block.bars if not bar.is_total]
        return Table(block.title, columns, rows)  # type: ignore[arg-type]
    if isinstance(block, Code) and not isinstance(block.text, str):
        return replace(block, text="\n".join(part.text for part in block.text))
    return block if isinstance(block, _TextBlock) else None


def _cut(block: _TextBlock, verbose: bool, longest: int) -> Excerpt:
    if isinstance(block, Table) and block.brief_rows is not None:
        length, more = _length(len(block.rows), min(block.brief_rows, longest), verbose)
        return Excerpt(replace(block, rows=block.rows[:length]), more)
    if isinstance(block, Notes) and block.brief_items is not None:
        length, more = _length(len(block.items), min(block.brief_items, longest), verbose)
        return Excerpt(replace(block, items=block.items[:length]), more)
    return Excerpt(block)


def _length(count: int, brief: int, verbose: bool) -> tuple[int, str]:
    length = _VERBOSE_LENGTH if verbose else brief
    source = "-o json or --html" if count > _VERBOSE_LENGTH else "--verbose"
    return length, f"... and {count - length:,} more; {source} has them all" * (count > length)


def _name(block: _TextBlock) -> str:
    if isinstance(block, Paragraph) or not block.title:
        return "notes"
    name = block.title if block.title[1:2].isupper() else block.title[0].lower() + block.title[1:]
    if isinstance(block, Notes):
        return f"{name} ({len(block.items):,})"
    if isinstance(block, Table) and block.brief_rows is not None:
        return f"{name} ({len(block.rows):,})"
    return name
