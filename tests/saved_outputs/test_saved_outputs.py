"""A change to any command's answer shows here, so that none is made by accident."""

import math

import pytest

from tests.saved_outputs.commands import COMMANDS, output_of, saved, write_inputs


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_inputs(path := tmp_path_factory.mktemp("inputs"))
    return path


def differences(old, new, path=""):
    """Keys may be added. Processors differ in the last digits of a sum."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            yield from differences(value, new.get(key, "(absent)"), f"{path}.{key}")
    elif isinstance(old, list) and isinstance(new, list):
        if len(old) != len(new):
            yield f"{path}: {len(old)} entries became {len(new)}"
        for index, pair in enumerate(zip(old, new, strict=False)):
            yield from differences(*pair, f"{path}[{index}]")
    elif isinstance(old, float) and isinstance(new, float):
        if not math.isclose(old, new, rel_tol=1e-5, abs_tol=1e-9):
            yield f"{path}: {old} became {new}"
    elif old != new:
        yield f"{path}: {old!r} became {new!r}"


@pytest.mark.parametrize("name", COMMANDS)
def test_the_output_is_as_saved(name, folder):
    found = list(differences(saved(name), output_of(name, folder)))
    assert not found, "\n".join([f"{len(found)} differences", *found[:12]])
