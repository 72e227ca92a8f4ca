"""Finds Flux and Argo CD objects in files, without parsing the files that have none."""

import re
from contextlib import suppress
from pathlib import Path

from tonnage.errors import InputError
from tonnage.output_files.kinds import GENERATED_HEADER
from tonnage.sources.repository.objects import Manifest
from tonnage.sources.repository.workspace import (
    MANIFEST_SUFFIXES,
    Checkout,
    files_under,
    git_root,
    parse_manifests,
    real,
)

APPLICATION = "argoproj.io", "Application"
APPLICATION_SET = "argoproj.io", "ApplicationSet"
FLUX_KUSTOMIZATION = "kustomize.toolkit.fluxcd.io", "Kustomization"
HELM_RELEASE = "helm.toolkit.fluxcd.io", "HelmRelease"
#: Where such an object is not rendered, the sizes in its values are of use only to an audit.
UNRENDERED_KINDS = HELM_RELEASE[1], APPLICATION[1], APPLICATION_SET[1]

#: Anything larger is a dump.
_MAX_SOURCE_BYTES = 8 * 2**20
_GROUPS = re.compile(rb"toolkit\.fluxcd\.io/v|argoproj\.io/v")
_KINDS = re.compile(
    rb"""kind["']?\s*:\s*["']?(Application|Kustomization|Helm[A-Z]|(Git|OCI)Repository)"""
)


def deployer_kind(manifest: Manifest) -> tuple[str, str] | None:
    """None too for an object that was read from a cluster, where its pods speak for it."""
    kind = manifest.group, manifest.kind
    is_dumped = manifest.get("metadata", "uid") or manifest.get("metadata", "resourceVersion")
    is_deployer = kind in (APPLICATION, FLUX_KUSTOMIZATION, HELM_RELEASE) and not is_dumped
    return kind if is_deployer else None


def source_bytes(file: Path) -> bytes:
    """For searching, so without the zeros of UTF-16. Empty for what cannot be a source file."""
    with suppress(OSError):
        if file.is_file() and file.stat().st_size <= _MAX_SOURCE_BYTES:
            return file.read_bytes().replace(b"\0", b"")
    return b""


def is_generated(file: Path) -> bool:
    """Whether it is one of the files of a `--patch-dir`."""
    start = GENERATED_HEADER.strip().encode()
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as stream:
                return stream.readline(len(start) + 2).rstrip() == start
    return False


def objects_in(file: Path, checkout: Checkout) -> list[Manifest]:
    """The documents of a file that mentions Flux or Argo CD. Its reader reports a broken one."""
    with suppress(InputError):
        if _GROUPS.search(content := source_bytes(file)) and _KINDS.search(content):
            return parse_manifests(checkout.read(file), checkout.name(file))
    return []


def repository_files(root: Path, checkout: Checkout) -> list[Path]:
    return checkout.once(("files", root), lambda: [real(each) for each in files_under(root)])


def flux_and_argo_objects(
    inside: Path, checkout: Checkout, root: Path | None = None
) -> list[Manifest]:
    """All those of the git repository that has this path or, outside git, all those in `root`."""
    root = git_root(inside) or root
    if root is None:
        return []
    files = [each for each in repository_files(root, checkout) if each.suffix in MANIFEST_SUFFIXES]
    return checkout.once(
        ("objects", root),
        lambda: [each for file in files for each in objects_in(file, checkout) if each.group],
    )
