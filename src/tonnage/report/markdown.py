"""A report as GitHub-flavoured Markdown, short enough for a pull-request comment."""

import re

from tonnage.report.escaping import markdown_text, printable
from tonnage.report.excerpt import Excerpt, excerpts, held_back
from tonnage.report.layout import Code, Notes, Paragraph, Report, Table, as_cell, note_text


def render_markdown(report: Report, *, verbose: bool = False) -> str:
    parts = [f"## {markdown_text(report.title)}"]
    if report.banner:
        parts.append(f"> {markdown_text(report.banner)}")
    parts.append(f"**{markdown_text(report.headline)}**")
    for excerpt in excerpts(report, verbose):
        parts += _block(excerpt)
    if not verbose:
        parts.append(markdown_text(held_back(report)))
    return "\n\n".join(part for part in parts if part) + "\n"


def _block(excerpt: Excerpt) -> list[str]:
    block, more = excerpt
    match block:
        case Paragraph():
            return [markdown_text(block.text)]
        case Table():
            return [_heading(block.title), _table(block), more, markdown_text(block.caption)]
        case Notes():
            items = "\n".join(f"- {markdown_text(note_text(item))}" for item in block.items)
            return [_heading(block.title), items, more]
        case Code():
            text = printable(str(block.text).replace("\r\n", "\n")).rstrip("\n")
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            return [_heading(block.title), f"{fence}{block.language}\n{text}\n{fence}"]


def _heading(title: str) -> str:
    return f"### {markdown_text(title)}" if title else ""


def _table(table: Table) -> str:
    shown = [index for index, column in enumerate(table.columns) if not column.detail]
    lines = [
        [markdown_text(table.columns[index].title) for index in shown],
        ["--:" if table.columns[index].numeric else "---" for index in shown],
    ]
    for row in table.rows:
        lines.append([markdown_text(as_cell(row[index]).text) for index in shown])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
