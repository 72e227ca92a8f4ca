"""Refuses arguments that commands cannot use."""

from typing import TypeVar

from tonnage.errors import InputError

Choice = TypeVar("Choice", bound=str)

_MAX_LOAD = 100


def one_of(value: str, choices: tuple[Choice, ...], flag: str) -> Choice:
    for choice in choices:
        if value == choice:
            return choice
    raise InputError(f"{value!r} is not one of {', '.join(choices)}", flag)


def refuse_if(condition: object, cause: str, source: str) -> None:
    """`source` is the flag or file to blame."""
    if condition:
        raise InputError(cause, source)


def check_load(load: float) -> None:
    if not 0 < load <= _MAX_LOAD:
        raise InputError(f"{load:g} is not a factor above 0 and up to {_MAX_LOAD}", "--load")
