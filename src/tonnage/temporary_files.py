"""Temporary files that outlive a block, and are removed even when Ctrl-C ends the process."""

import shutil
import tempfile
import weakref
from pathlib import Path

_folders: set[Path] = set()


def temporary_folder(owner: object) -> Path:
    """A private folder that goes when `owner` does, or when the process ends."""
    folder = Path(tempfile.mkdtemp(prefix="tonnage-"))
    _folders.add(folder)
    weakref.finalize(owner, _remove, folder)
    return folder


def remove_temporary_folders() -> None:
    """For an exit that skips Python's own clean-up."""
    for folder in list(_folders):
        _remove(folder)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    _folders.discard(folder)
