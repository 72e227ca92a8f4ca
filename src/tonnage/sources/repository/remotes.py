"""Whether a URL in a Flux or Argo CD object is that of the repository which holds the object."""

import re
from pathlib import Path

from tonnage.sources.repository.objects import Manifest
from tonnage.sources.repository.workspace import from_root, git_root, real

_REMOTE_URL = re.compile(r"^\s*url\s*=\s*(\S*(?:://|@)\S+)", re.MULTILINE)


def local_path(reference: str, url: str, about: Manifest) -> Path:
    """Where a path in the repository at `url` is in this checkout."""
    path = from_root(reference, about)
    remotes = _remote_names(git_root(real(about.home.file)))
    if url and remotes and _name(url) not in remotes:
        raise about.unavailable(
            f"{reference} is in another repository, {_name(url)}; clone that and name the folder"
        )
    if path is None:
        raise about.unavailable(
            f"{reference} is not in this repository; if it is in another, clone that and name it"
        )
    return path


def _remote_names(root: Path | None) -> set[str]:
    """Only the last part of a URL is compared, since forks and mirrors keep it."""
    config = root / ".git" / "config" if root else None
    if config is None or not config.is_file():
        return set()
    return set(map(_name, _REMOTE_URL.findall(config.read_text("utf-8", errors="replace"))))


def _name(url: str) -> str:
    return re.split(r"[/:]", url.rstrip("/").removesuffix(".git"))[-1].lower()
