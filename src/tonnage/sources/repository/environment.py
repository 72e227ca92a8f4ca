"""An environment: what one chart, kustomization or file deploys, followed to its last object."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tonnage.errors import InputError
from tonnage.model.origin import Steps
from tonnage.sources.repository import argo, flux
from tonnage.sources.repository.objects import Manifest, UnavailableError
from tonnage.sources.repository.survey import (
    APPLICATION,
    FLUX_KUSTOMIZATION,
    HELM_RELEASE,
    deployer_kind,
    flux_and_argo_objects,
    source_bytes,
)
from tonnage.sources.repository.workspace import MANIFEST_SUFFIXES, Checkout, Workspace, real

#: Tells an object from its namesakes under other Flux or Argo CD objects.
ObjectKey = tuple[object, ...]


@dataclass
class Rendered:
    """The outcome of one rendering."""

    workspace: Workspace
    objects: dict[ObjectKey, Manifest] = field(default_factory=dict)
    #: The Flux and Argo CD objects that were rendered in turn. They are not among `objects`.
    deployers: list[Manifest] = field(default_factory=list)
    errors: list[InputError] = field(default_factory=list)
    #: Whether not even the environment's own chart or kustomization could be rendered.
    has_failed: bool = False

    @property
    def files(self) -> set[Path]:
        return self.workspace.used | self.workspace.consulted


@dataclass(eq=False)
class Environment:
    """What the user named, or what a named folder holds that nothing else includes."""

    #: The kustomization, the chart's last values file, or the file of Flux or Argo CD objects.
    file: Path
    checkout: Checkout
    start: Callable[[Workspace], list[Manifest]]
    #: The other files of the input, which may hold the ConfigMaps and sources that it refers to.
    neighbours: Sequence[Path] = ()
    #: Whether the objects of `start` are read as a plain file, and only what they deploy is here.
    is_plain_file: bool = False
    #: Whether the user named it, and not a folder above it.
    named: bool = False

    @property
    def name(self) -> str:
        return self.checkout.name(self.file)

    @functools.cached_property
    def rendered(self) -> Rendered:
        return self.render({})

    def render(
        self,
        edits: Mapping[Path, bytes],
        *,
        checks_schemas: bool = True,
        marks: Mapping[Hashable, Mapping[Steps, Any]] | None = None,
        attempt: int = 0,
    ) -> Rendered:
        workspace = Workspace(self.checkout, edits, checks_schemas, marks or {}, attempt)
        rendered = Rendered(workspace)
        try:
            found = self.start(workspace)
        except InputError as error:
            rendered.errors.append(error)
            rendered.has_failed = True
            return rendered
        own = len(found) if self.is_plain_file else 0
        self._deploy(found, rendered)
        for each in _distinct(found[own:]):
            if each not in rendered.deployers:
                key: ObjectKey = (*(by.identity for by in each.deployers), each.identity)
                while key in rendered.objects:
                    key = (*key, "again")
                rendered.objects[key] = each
        return rendered

    def _deploy(self, found: list[Manifest], rendered: Rendered) -> None:
        """Releases come last, since any kustomization may hold their values and sources."""
        workspace = rendered.workspace
        find = functools.partial(self._find, found, workspace)
        renderers: dict[object, Callable[[Manifest], list[Manifest]]] = {
            APPLICATION: lambda each: argo.render_application(each, workspace),
            FLUX_KUSTOMIZATION: lambda each: flux.render_kustomization(each, find, workspace),
            HELM_RELEASE: lambda each: flux.render_helm_release(each, find, workspace),
        }
        waiting = list(filter(deployer_kind, found))
        while waiting:
            deployer = min(waiting, key=lambda each: deployer_kind(each) == HELM_RELEASE)
            waiting.remove(deployer)
            # Flux's first Kustomization, and many an Application, deploy themselves.
            if any(_is_same(deployer, each) for each in rendered.deployers) or any(
                deployer.identity == each.identity for each in deployer.deployers
            ):
                rendered.deployers.append(deployer)
                continue
            try:
                made = renderers[deployer_kind(deployer)](deployer)
            except InputError as error:
                cause = f"{deployer.kind} {deployer.name} is not rendered: {error.cause}"
                kind = UnavailableError if isinstance(error, UnavailableError) else InputError
                rendered.errors.append(kind(cause, error.file, error.line))
                continue
            rendered.deployers.append(deployer)
            lineage = (*deployer.deployers, deployer)
            made = [dataclasses.replace(each, deployers=lineage) for each in made]
            found += made
            waiting += filter(deployer_kind, made)

    def _find(
        self,
        found: list[Manifest],
        workspace: Workspace,
        kind: str,
        namespace: str,
        name: str,
        user: Manifest,
    ) -> Manifest | None:
        """The nearest: what is deployed with the user, the files around it, then the repository."""

        def fits(each: Manifest) -> bool:
            in_namespace = each.namespace == namespace or not (each.namespace and namespace)
            return (each.kind, each.name) == (kind, name) and in_namespace

        rendered = sorted(filter(fits, found), key=lambda each: each.deployers != user.deployers)
        if rendered:
            return rendered[0]
        folder = real(user.home.file).parent
        beside = sorted(real(each) for each in folder.iterdir() if each.is_file())
        for file in [*(beside if self.is_plain_file else ()), *self.neighbours]:
            if file.suffix in MANIFEST_SUFFIXES and name.encode() in source_bytes(file):
                with suppress(InputError):
                    if any(map(fits, Workspace(self.checkout).documents(file))):
                        return next(filter(fits, workspace.consult(file)), None)
        return next(filter(fits, flux_and_argo_objects(self.file, self.checkout)), None)


def _is_same(one: Manifest, other: Manifest) -> bool:
    places = [(each.home.file, each.home.document) for each in (one, other)]
    return places[0] == places[1] and one.data == other.data


def _distinct(manifests: Iterable[Manifest]) -> Iterator[Manifest]:
    """What an environment deploys again, by deploying itself, is there once."""
    seen: dict[object, list[Manifest]] = {}
    for manifest in manifests:
        namesakes = seen.setdefault(manifest.identity, [])
        above = (e for e in namesakes if manifest.deployers[: len(e.deployers)] == e.deployers)
        if not any(_is_same(manifest, each) for each in above):
            namesakes.append(manifest)
            yield manifest
