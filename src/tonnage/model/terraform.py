"""The address of a Terraform resource, such as `module.web["eu"].aws_ecs_service.this[0]`."""

import re
from typing import NamedTuple

_STEP = r"""([\w-]+)\.([\w-]+)(?:\[(?:([0-9]+)|"((?:[^"\\]|\\.)*)")\])?"""
_ADDRESS = re.compile(rf"(?:{_STEP}\.)*{_STEP}")

SOURCE_SUFFIXES = (".tf", ".tofu")


class ModuleCall(NamedTuple):
    name: str
    #: Its key of `for_each`, or its index of `count`.
    key: str | None = None


class Address(NamedTuple):
    modules: tuple[ModuleCall, ...]
    type: str
    name: str
    key: str | None = None


def parse_address(text: str) -> Address | None:
    if not _ADDRESS.fullmatch(text):
        return None
    *calls, last = ((each[1], each[2], each[3] or each[4]) for each in re.finditer(_STEP, text))
    return Address(tuple(ModuleCall(name, key) for _, name, key in calls), *last)
