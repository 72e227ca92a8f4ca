"""Reads the files that recommendations would change, and writes the changes out."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tonnage.allocation.team import Team
from tonnage.errors import InputError
from tonnage.garbage import collector_paused
from tonnage.model.cluster import Cluster
from tonnage.model.config import NO_CONFIG, Config
from tonnage.model.recommendation import Recommendation, Refusal
from tonnage.output_files.kinds import PATCH_FOLDER
from tonnage.output_files.transaction import EditedFile, NewFile, make_folder, write_files
from tonnage.patch.choice import EVERYTHING, PatchChoice
from tonnage.patch.planner import Patchable, plan_patches, unpatchable
from tonnage.patch.result import Patches, Source
from tonnage.patch.targets.files import source_files
from tonnage.patch.targets.kustomize import component_files
from tonnage.sources.documents.decoding import decode_text
from tonnage.sources.files import PathLike, unreadable
from tonnage.sources.repository.components import renamings_after
from tonnage.sources.shared_files import other_users


class Owners(NamedTuple):
    """What `--by` and `--team` make of the patches."""

    #: By workload. Each team gets a part.
    teams: Mapping[str, str] = {}
    #: The one whose recommendations these are.
    only: Team | None = None


NO_OWNERS = Owners()


def make_patches(
    cluster: Cluster,
    recommendations: Sequence[Recommendation],
    order: Mapping[str, bool] | None = None,
    config: Config = NO_CONFIG,
    choice: bool | PatchChoice = True,
    owners: Owners = NO_OWNERS,
) -> Patches:
    """What it takes to apply the recommendations. Nothing is written."""
    sources, top = _sources(cluster)
    with collector_paused():
        chosen = choice if isinstance(choice, PatchChoice) else EVERYTHING
        patches = plan_patches(
            Patchable(cluster, sources, config.operators),
            recommendations,
            order,
            chosen,
            {} if owners.only else owners.teams,
        )
    notes = list(patches.notes)
    if patches.diff and top != Path.cwd():
        notes.append(f"apply the diff in {top}")
    if recommendations and not cluster.workloads:
        notes.append("there is nothing to patch: pass the manifests as well as the usage")
    if team := owners.only:
        # The edits are the team's own, and must stay as they are to apply.
        return replace(patches, notes=team.cut(notes), left_alone=team.cut(patches.left_alone))
    return replace(patches, notes=notes)


def refusals(
    cluster: Cluster, recommendations: Sequence[Recommendation], config: Config = NO_CONFIG
) -> list[Refusal]:
    """The recommendations that no patch can carry out."""
    inputs = Patchable(cluster, _sources(cluster)[0], config.operators)
    return list(unpatchable(inputs, recommendations))


def write_patches(patches: Patches, *, edit: bool = False, folder: PathLike | None = None) -> None:
    """Edit the user's files, fill a `--patch-dir`, or both: all of it, or none."""
    files: list[NewFile | EditedFile] = []
    if edit:
        files += [EditedFile(name, *rewrite) for name, rewrite in patches.files.items()]
    if folder is not None:
        make_folder(folder)
        texts = _component(patches, Path(folder)) | dict(patches.scripts)
        files += [NewFile(Path(folder, name), PATCH_FOLDER.kind, texts[name]) for name in texts]
    write_files(files)


def _sources(cluster: Cluster) -> tuple[dict[str, Source], Path]:
    """The files that can be edited, and the folder that their names in a diff are relative to."""
    paths = {name: Path(name).resolve() for name in source_files(cluster) if _is_file(name)}
    top = _top_folder(list(paths.values()))
    has_compose = any(each.platform == "compose" for each in cluster.workloads)
    users = other_users(paths.values(), of_compose=has_compose)
    return {
        name: Source(
            path.relative_to(top).as_posix(),
            _read(name),
            [os.path.relpath(each) for each in users.get(path, ())],
        )
        for name, path in paths.items()
    }, top


def _component(patches: Patches, folder: Path) -> dict[str, str]:
    own = [each for each in PATCH_FOLDER.own_files(folder) if each.suffix == ".yaml"]
    earlier = {each.name: decode_text(_read(str(each)), each.name).text for each in own}
    try:
        return component_files(patches.component, earlier, renamings_after(folder))
    except InputError as error:
        raise InputError(error.cause, str(folder / str(error.file)), error.line) from error


def _is_file(name: str) -> bool:
    """Not standard input, a pipe or a server."""
    return os.path.isfile(name) and not name.startswith("/dev/std")  # noqa: PTH113 (never raises)


def _top_folder(paths: Sequence[Path]) -> Path:
    """git and patch refuse a path that leaves the folder that they run in."""
    if all(path.is_relative_to(Path.cwd()) for path in paths):
        return Path.cwd()
    return Path(os.path.commonpath([path.parent for path in paths]))


def _read(name: str) -> bytes:
    try:
        return Path(name).read_bytes()
    except OSError as error:
        raise unreadable(name, error) from error
