"""Real servers and browsers. `.ci/run` installs them into `.tools/bin`."""

import os
import shutil
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / ".tools" / "bin"


def find_program(name):
    folders = os.pathsep.join(filter(None, [os.environ.get("TONNAGE_TEST_PROGRAMS"), str(TOOLS)]))
    return shutil.which(name, path=folders) or shutil.which(name)


def program(name):
    """The program's path. Without it the test is skipped, except in CI, where it fails."""
    path = find_program(name)
    if path is None:
        reason = f"{name} is not installed; .ci/install-programs installs it"
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason)
    return path
