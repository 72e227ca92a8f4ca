"""The manual's commands run, its flags exist and its links lead somewhere.

`console` and `python` blocks run in a folder that holds `examples/` and an exported `sample/`.
Commands in `sh` blocks need something else, such as a cluster, so they are only parsed.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.docs import flag_page
from tonnage.cli.app import COMMANDS, build_app
from tonnage.sample.export import write_sample

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted([*ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*/*.md")])]
SHELL_OPERATORS = ("|", ">", ">>", "<", "&&", ";")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def lines(page, language):
    return "".join(blocks(page, language)).replace("\\\n", " ").splitlines()


def for_pages(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def for_pages_with(language):
    return for_pages([page for page in PAGES if blocks(page, language)])


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    write_sample(folder, 0)
    return folder


@pytest.fixture
def _in_a_readers_folder(sample, tmp_path, monkeypatch):
    shutil.copytree(sample, tmp_path / "sample")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@for_pages_with("console")
@pytest.mark.usefixtures("_in_a_readers_folder")
def test_commands_run(cli, page):
    commands = [line[2:] for line in lines(page, "console") if line.startswith("$ ")]
    assert commands
    for command in commands:
        program, *arguments = shlex.split(command, comments=True)
        saved = arguments[-1] if arguments[-2:-1] == [">"] else None
        arguments = arguments[:-2] if saved else arguments
        assert program == "tonnage", f"put this in an sh block: {command}"
        outcome = cli(*arguments)
        may_fail = arguments[0] == "audit" or "--fail-on" in arguments
        assert outcome.status in ((0, 1) if may_fail else (0,)), f"{command}\n{outcome.err}"
        assert outcome.out, command
        if saved:
            Path(saved).write_text(outcome.out)


@for_pages_with("python")
@pytest.mark.usefixtures("_in_a_readers_folder")
def test_python_runs(page):
    names = {"__name__": "example"}
    for block in blocks(page, "python"):
        exec(compile(block, str(page), "exec"), names)


@for_pages_with("sh")
def test_commands_that_need_more_have_real_flags(page):
    app = build_app()
    for line in lines(page, "sh"):
        if found := re.search(rf"\btonnage ((?:{'|'.join(COMMANDS)})\b.*)", line):
            words = shlex.split(re.sub(r"\$\([^)]*\)", "1", found[1]), comments=True)
            end = next((at for at, word in enumerate(words) if word in SHELL_OPERATORS), None)
            app.parse_args(words[:end], exit_on_error=False)


def anchors(page):
    """GitHub's anchor for each heading."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    found = re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)]*)\)", page.read_text())
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


@for_pages([*PAGES, ROOT / "CHANGELOG.md"])
def test_links_lead_to_files_and_headings(page):
    broken = [
        (path.name, anchor)
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    listed = {path for path, _ in links(ROOT / "README.md")}
    assert {page.resolve() for page in ROOT.glob("docs/**/*.md")} - listed == set()


def test_the_flag_page_is_current():
    is_current = flag_page.PAGE.read_text() == flag_page.render()
    assert is_current, "run: python -m tests.compatibility.refresh"
