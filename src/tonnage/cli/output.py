"""Prints a result in the format that was asked for."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from tonnage.errors import InputError
from tonnage.model.result import Result
from tonnage.output_files.kinds import PAGE
from tonnage.output_files.transaction import write_file
from tonnage.report.csv import render_csv
from tonnage.report.layout import Report
from tonnage.report.markdown import render_markdown

R = TypeVar("R", bound=Result)


def show(result: R, view: Callable[[R], Report], output: str, html: Path | None = None) -> None:
    report = view(result) if html is not None or output != "json" else None
    text = result.to_json() + "\n" if report is None or output == "json" else _text(report, output)
    if report is not None and html is not None:
        write_page(report, html)
    sys.stdout.write(text)


def write_page(report: Report, path: Path) -> None:
    from tonnage.report.html import render_html

    write_file(path, PAGE, render_html(report))


def _text(report: Report, output: str) -> str:
    if output == "markdown":
        return render_markdown(report)
    if output == "csv":
        if report.csv is None:
            raise InputError("this result has no table to print as CSV; use -o json", "--output")
        return render_csv(report.csv)
    from tonnage.report.terminal import render_terminal

    return render_terminal(report)
