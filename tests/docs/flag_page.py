"""Makes docs/reference/flags.md from the command line's own definitions."""

from collections import Counter, defaultdict
from pathlib import Path

from tests.compatibility.interface import arguments_of, default_of
from tonnage.cli.app import COMMANDS

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "flags.md"

_INTRODUCTION = """\
# Flags

`tonnage COMMAND --help` prints the same. This page is
[generated](../concepts/architecture.md#checks).

Every command takes `--verbose`, which prints [all that does not fit one screen](reports.md), and
`--debug`, which shows tracebacks. `tonnage --version` prints the version, and
`tonnage --completion SHELL` a [completion script](../tasks/install.md#shell-completion).

| Exit status | Meaning |
| --- | --- |
| 0 | Answered. Pending pods and warnings are answers |
| 1 | A `--fail-on` condition was met, `review` failed, or `verify` found a regression |
| 2 | Bad input or usage, a source that cannot be read, or a file that cannot be written |
| 130 | Stopped by Ctrl-C, with no message. `probe` instead ends its measurement, and reports |
| 141 | The reader of the output closed the pipe. There is no message |
"""
_HEADER = "| Flag | Default | Meaning |\n| --- | --- | --- |"
_UNTITLED = ("Arguments", "Parameters")


def render():
    groups = {command: _groups(command) for command in COMMANDS}
    uses = Counter(each for found in groups.values() for each in found.items())
    shared = {}
    for (title, rows), count in uses.most_common():
        if count > 1 and title not in _UNTITLED:
            shared.setdefault(title, rows)
    parts = [_INTRODUCTION]
    for command, found in groups.items():
        linked = [title for title, rows in found.items() if shared.get(title) == rows]
        own = [row for title, rows in found.items() if title not in linked for row in rows]
        parts += [f"## `tonnage {command}`\n", COMMANDS[command] + "\n", _table(own)]
        if linked:
            links = (f"[{title}](#{title.lower().replace(' ', '-')})" for title in linked)
            parts.append(f"Also: {', '.join(links)}.\n")
    for title, rows in shared.items():
        parts += [f"## {title}\n", _table(rows)]
    return "\n".join(parts)


def _groups(command):
    groups = defaultdict(tuple)
    for argument in arguments_of(command):
        groups[argument.parameter.group[0].name] += (_row(argument),)
    return groups


def _row(argument):
    names = ", ".join(f"`{name}`" for name in argument.names)
    meaning = " ".join((argument.parameter.help or "").split())
    if choices := argument.get_choices():
        meaning += f" One of {', '.join(f'`{each}`' for each in choices)}."
    default = default_of(argument)
    cells = names, default and f"`{default}`", meaning.strip().replace("<", "&lt;")
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _table(rows):
    return "\n".join([_HEADER, *rows]) + "\n"
