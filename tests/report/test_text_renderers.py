import csv
import io
import shlex
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.support.reports import plan_like_report, report_of, report_saying
from tonnage.cli.output import invoked_as, show
from tonnage.errors import InputError
from tonnage.model.result import Result
from tonnage.report import formatting
from tonnage.report.csv import render_csv
from tonnage.report.layout import (
    Code,
    Column,
    NextCommand,
    Notes,
    Paragraph,
    Report,
    Table,
    grouped,
)
from tonnage.report.markdown import render_markdown
from tonnage.report.terminal import render_terminal

COLUMNS = [Column("Name"), Column("CPU", True, "cpu_cores"), Column("Why so", detail=True)]
ROWS = [["web", formatting.cores(0.12345), "a, b"], ["db", formatting.cores(None), '"q"\nr']]
TABLE = Table("Requests", COLUMNS, ROWS, brief_rows=1)
MARKUP = st.text("ab1 _*`[]()<>|~&;#!$\\-+=.:/@", min_size=1).map(str.strip).filter(bool)


def parsed(markdown):
    """Each block's tag and plain text, as an independent parser sees them."""
    blocks, tag = [], None
    for token in MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown):
        if token.type == "inline":
            parts = [p for p in token.children if (p.type, p.content) != ("html_inline", "<!---->")]
            assert {part.type for part in parts} <= {"text", "strong_open", "strong_close"}
            blocks.append((tag, "".join(part.content for part in parts)))
        elif token.nesting == 1:
            tag = f"{tag} p" if token.tag == "p" and token.level else token.tag
        elif token.nesting == 0:
            blocks.append((token.tag, token.content))
    return blocks


def test_the_terminal_leads_with_the_answer_and_says_what_it_holds_back():
    lines = render_terminal(report_of(TABLE, Notes("Empty", []))).splitlines()
    assert lines[:3] == ["The answer.", "", "Requests"]
    assert [lines[3].split(), lines[5].split()] == [["Name", "CPU"], ["web", "123m"]]
    assert lines[6:] == ["... and 1 more; --verbose has them all"]


def test_the_short_form_counts_what_only_verbose_shows():
    assumed = Notes("Assumptions", ["flat earth", "free lunch"], shown="verbose")
    report = report_of(TABLE, assumed, Paragraph("drawn", shown="page"))
    for render in (render_terminal, render_markdown):
        short, whole = render(report), render(report, verbose=True)
        assert "--verbose adds: assumptions (2)." in short
        assert [word in short for word in ("db", "lunch", "drawn")] == [False, False, False]
        assert [word in whole for word in ("db", "lunch", "drawn")] == [True, True, False]


def test_lists_are_cut_to_fit_the_screen_but_never_one_that_must_stay_whole():
    def numbered(title, brief):
        return Notes(title, [f"{title} {number}." for number in range(30)], brief_items=brief)

    text = render_terminal(report_of(numbered("a", 30), numbered("b", 30), numbered("c", None)))
    assert len(text.splitlines()) <= 60
    assert text.count("- c ") == 30
    assert text.count(f"and {30 - text.count('- a ')} more") == 2


def test_what_repeats_is_said_once():
    notes = Notes("Left", grouped((f"w{number}", "has a sidecar") for number in range(8)))
    assert render_terminal(report_of(notes)).endswith("Left\n- w0, w1 and 6 more: has a sidecar\n")


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("plan a.json", "tonnage plan a.json --html p.html"),
        ("plan 'a --b' --html=x", "tonnage plan 'a --b' --html=x --write"),
        (
            f"plan {'--usage some/file ' * 9}",
            f"tonnage plan {'--usage some/file ' * 9} --html p.html",
        ),
        ("plan --prometheus-token hunter2", "--html p.html"),
        ("plan --catalog https://me:hunter2@example.com", "--html p.html"),
    ],
)
def test_the_next_command_is_the_first_not_taken_and_repeats_no_secret(capsys, typed, offered):
    steps = [NextCommand("look", "--html p.html"), NextCommand("apply", "--write")]
    with invoked_as(shlex.split(typed), verbose=False):
        show(Answer(3), lambda _: Report("", "Yes.", [], next_commands=steps), "table")
    command = capsys.readouterr().out.partition(":\n")[2]
    assert shlex.split(command.replace("\\\n", "")) == shlex.split(offered)
    assert max(map(len, command.splitlines())) <= 100


@pytest.mark.parametrize("report", [plan_like_report(5, 30), report_saying("n" * 99)])
def test_the_terminal_fits_100_columns(report):
    assert max(map(len, render_terminal(report).splitlines())) <= 100


def test_text_cannot_style_or_steer_a_terminal():
    text = render_terminal(report_saying("[bold]:smile:\x1b[2J\r\u202e"))
    assert "[bold]:smile:\\x1b[2J\\r\\u202e" in text
    assert not set(text) & set("\x1b\r\u202e")


@given(MARKUP | st.sampled_from(["- a", "+ a", "1. a", "2) a", "---", "a_b_c"]))
def test_markdown_reads_back_as_the_text_that_went_in(text):
    blocks = [Paragraph(text), Table(text, [Column(text)], [[text]]), Notes("", [text])]
    tags = ["h2", "blockquote p", "p", "p", "h3", "th", "td", "li p"]
    assert parsed(render_markdown(Report(text, text, blocks, banner=text))) == [
        (tag, text) for tag in tags
    ]


def test_code_cannot_close_its_own_fence():
    code = "a\n```\n# b\n````\n"
    assert parsed(render_markdown(report_of(Code("", code))))[-1] == ("code", code)


def test_markdown_makes_no_link_and_mentions_nobody():
    markdown = render_markdown(report_of(Paragraph("@team www.example.com https://example.com")))
    assert not any(trigger in markdown for trigger in ("@team", "www.", "://"))


def test_csv_has_every_row_and_column_with_exact_figures():
    assert list(csv.reader(io.StringIO(render_csv(TABLE)))) == [
        ["name", "cpu_cores", "why_so"],
        ["web", "0.12345", "a, b"],
        ["db", "", '"q"\nr'],
    ]


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1+1", "@SUM(A1)", " =1", "\t=1"])
def test_a_spreadsheet_runs_no_cell_but_still_reads_negative_figures(formula):
    table = Table("", COLUMNS[:2], [[formula, formatting.cores(-2)]])
    assert list(csv.reader(io.StringIO(render_csv(table))))[1] == [f"'{formula}", "-2"]


@dataclass(frozen=True)
class Answer(Result):
    nodes: int


def test_json_is_alone_on_standard_output_when_a_page_is_written_too(capsys, tmp_path):
    show(Answer(3), lambda _: report_of(TABLE), "json", tmp_path / "page.html")
    assert capsys.readouterr().out == '{"schema":1,"nodes":3}\n'
    assert "The answer." in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_csv_of_a_result_with_no_table_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(InputError, match="no table"):
        show(Answer(3), lambda _: report_of(), "csv", tmp_path / "page.html")
    assert not list(tmp_path.iterdir())
