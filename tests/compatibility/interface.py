"""What the manual shows of the interface, one fact to a line, so that a removal is a lost line."""

import dataclasses
import inspect
import typing
from pathlib import Path

import msgspec
import polars

import tonnage
from tonnage.cli.app import COMMANDS, build_app

PINS = Path(__file__).with_name("pins.txt")
#: Users are handed these. What they read from them is pinned by the `attribute` lines.
NEVER_CONSTRUCTED = {"InputError", "PackChoice", "TonnageError", "UsageHistory"}
SAME_RESULT = {"demo": "plan"}


def pinned():
    return set(PINS.read_text().splitlines())


def current():
    facts = {f"python {name}" for name in tonnage.__all__}
    for name in set(tonnage.__all__) - NEVER_CONSTRUCTED:
        facts.update(python_facts(name, getattr(tonnage, name)))
    for command in COMMANDS:
        facts.update(flag_facts(command))
        if command not in SAME_RESULT:
            facts.update(f"json {command} {key}" for key in json_keys(result_type(command)))
    for command, other in SAME_RESULT.items():
        if result_type(command) is result_type(other):
            facts.add(f"result {command} is that of {other}")
    return facts


def result_type(command):
    return inspect.signature(getattr(tonnage, command)).return_annotation


def python_facts(name, value):
    parameters = inspect.signature(value).parameters.values()
    for position, each in enumerate(parameters):
        if each.kind is not each.POSITIONAL_ONLY:
            yield f"python {name} takes {each.name}"
        # The manual passes the first argument by position, and the others by name.
        if position == 0 and each.kind is not each.KEYWORD_ONLY:
            yield f"python {name} takes {each.name} first"
        if isinstance(each.default, str | int | float):
            yield f"python {name} defaults {each.name} to {each.default!r}"
    if inspect.isfunction(value):
        # Requiring fewer arguments keeps these lines, and requiring more loses one.
        required = sum(each.default is each.empty for each in parameters)
        yield from (f"python {name} requires at most {most}" for most in range(required, 3))


def arguments_of(command):
    app = build_app([command])
    arguments = app[command].assemble_argument_collection(
        default_parameter=app.default_parameter, parse_docstring=True
    )
    return [each for each in arguments if each.show]


def flag_facts(command):
    for argument in arguments_of(command):
        for flag in (name for name in argument.names if name.startswith("-")):
            yield f"flag {command} {flag}"
            yield from (f"flag {command} {flag} {each}" for each in argument.get_choices() or ())
            if default := default_of(argument):
                yield f"flag {command} {flag} defaults to {default}"


def default_of(argument):
    """As the manual shows it, which is not at all for a switch or for None."""
    default = argument.field_info.default
    if default is argument.field_info.empty or default is None or argument.is_flag():
        return ""
    return ",".join(default) if isinstance(default, tuple) else str(default)


def json_keys(hint, above=()):
    """Dotted paths, through lists and optional values."""
    record = typing.get_origin(hint) or hint
    if dataclasses.is_dataclass(record):
        fields = dataclasses.fields(record)
        keys = {each.name: each.name for each in fields if not each.metadata.get("view_only")}
    elif isinstance(record, type) and issubclass(record, msgspec.Struct):
        keys = {each.name: each.encode_name for each in msgspec.structs.fields(record)}
    else:
        for inner in typing.get_args(hint):
            yield from json_keys(inner, above)
        return
    if record in above:
        return
    hints = typing.get_type_hints(record, localns={"polars": polars})
    for name, key in keys.items():
        yield key
        yield from (f"{key}.{inner}" for inner in json_keys(hints[name], (*above, record)))
