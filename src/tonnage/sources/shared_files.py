"""Files that other environments of a git repository take too, by a link or a Compose reference."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from tonnage.sources.compose.reader import COMPOSE_NAME, files_referenced_by
from tonnage.sources.repository.workspace import git_root, real


def other_users(files: Iterable[Path], *, of_compose: bool = False) -> dict[Path, list[Path]]:
    """By real path: the links to each of these files, or else the Compose files that share it."""
    wanted = set(files)
    links: dict[Path, list[Path]] = defaultdict(list)
    projects: dict[Path, list[Path]] = defaultdict(list)
    for root in sorted(filter(None, set(map(git_root, wanted)))):
        for entry in _entries(str(root)):
            if entry.is_symlink():
                links[real(entry.path)].append(Path(entry.path))
            elif of_compose and _is_compose_file(entry):
                for file in files_referenced_by(Path(entry.path)):
                    projects[Path(file)].append(Path(entry.path))
    shared = {file: users for file, users in projects.items() if len(users) > 1} | links
    return {file: sorted(shared[file]) for file in wanted & shared.keys()}


def _is_compose_file(entry: os.DirEntry[str]) -> bool:
    is_named = COMPOSE_NAME.search(entry.name) and entry.name.endswith((".yaml", ".yml"))
    return bool(is_named) and entry.is_file()


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    """All but folders. It asks nothing of each file, since a repository can be very large."""
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return
    for entry in entries:
        if not entry.is_dir(follow_symlinks=False):
            yield entry
        elif not entry.name.startswith(".") and entry.name != "node_modules":
            yield from _entries(entry.path)
