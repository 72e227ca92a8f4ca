"""How the kustomizations that list a component rename objects after it is applied."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tonnage.errors import InputError
from tonnage.sources.repository.kustomization import KUSTOMIZATION_FILES
from tonnage.sources.repository.workspace import Checkout, Workspace, files_under, git_root, real


class Renaming(NamedTuple):
    prefix: str
    suffix: str
    namespace: str


def renamings_after(component: Path) -> list[Renaming]:
    """The kustomization of the folder above counts even if it does not list the component yet."""
    folder, workspace, found = real(component), Workspace(Checkout()), []
    root = git_root(folder)
    files = files_under(root) if root else folder.parent.iterdir()
    for file in (each for each in files if each.name in KUSTOMIZATION_FILES):
        with suppress(InputError):
            written = workspace.whole_file(file)[0]
            listed = [real(file.parent / str(each)) for each in written.listed("components")]
            if folder in listed or file.parent == folder.parent:
                found.append(
                    Renaming(*map(written.text, ("namePrefix", "nameSuffix", "namespace")))
                )
    return found
