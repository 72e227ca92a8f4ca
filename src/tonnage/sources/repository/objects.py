"""A rendered object, and the trail from it back to what people wrote."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tonnage.errors import InputError
from tonnage.model.kinds import api_group
from tonnage.model.origin import Origin, Steps
from tonnage.sources.documents.embedded import value_at


class UnavailableError(InputError):
    """Something that rendering needs is not in the repository. What was written is not at fault."""


@dataclass(frozen=True, eq=False)
class Manifest:
    """An object as it is rendered, or a document as it is written."""

    data: Any
    #: The document that defines it, or the template that Helm made it from.
    home: Origin
    #: The data at `home`. None for what Helm or a generator made.
    written: Any = None
    release: "Release | None" = None
    #: The kustomizations that it passes through, the innermost first.
    overlays: tuple["Overlay", ...] = ()
    #: The Flux and Argo CD objects that deploy it, the outermost first.
    deployers: tuple["Manifest", ...] = ()

    def get(self, *path: str | int) -> Any:
        return value_at(self.data, path)

    def text(self, *path: str | int) -> str:
        value = self.get(*path)
        return "" if value is None else str(value)

    def listed(self, *path: str | int) -> list[Any]:
        value = self.get(*path)
        if value is not None and not isinstance(value, list):
            raise self.home.at(*path).error(f"{path[-1]}: expected a list")
        return value or []

    def mapping(self, *path: str | int) -> dict[str, Any]:
        value = self.get(*path)
        if value is not None and not isinstance(value, dict):
            raise self.home.at(*path).error(f"{path[-1]}: expected a mapping")
        return value or {}

    @property
    def kind(self) -> str:
        return self.text("kind")

    @property
    def group(self) -> str:
        return api_group(self.text("apiVersion"))

    @property
    def name(self) -> str:
        return self.text("metadata", "name")

    @property
    def namespace(self) -> str:
        return self.text("metadata", "namespace")

    @property
    def identity(self) -> tuple[str, ...]:
        return self.group, self.kind, self.namespace, self.name

    def unavailable(self, cause: str) -> UnavailableError:
        return UnavailableError(cause, self.home.file, self.home.line)


class Place(NamedTuple):
    """A path in a manifest. It need not exist yet."""

    manifest: Manifest
    path: Steps = ()

    def at(self, *steps: str | int) -> "Place":
        return Place(self.manifest, (*self.path, *steps))

    @property
    def value(self) -> Any:
        return self.manifest.get(*self.path)


@dataclass(frozen=True, eq=False)
class Release:
    """A chart with its values."""

    #: A folder or an archive.
    chart: Path
    name: str
    namespace: str
    #: All but the chart's defaults, merged.
    values: dict[str, Any]
    #: Where values are written or could be, the weakest first.
    layers: tuple[Place, ...] = ()
    kube_version: str = ""
    api_versions: tuple[str, ...] = ()

    @property
    def id(self) -> tuple[object, ...]:
        """The same in each rendering of its environment."""
        return self.chart, self.name, self.namespace, json.dumps(self.values)


class Overlay(NamedTuple):
    """A kustomization, or the part of a Flux or Argo CD object that adds to one."""

    #: The mapping that has, or could have, `patches`.
    place: Place
    #: The strategic merge patches that it lists.
    patches: tuple[Place, ...] = ()
    #: What the object is called when these patches are applied.
    name: str = ""
    namespace: str = ""


def in_namespace(data: dict[str, Any], namespace: str) -> dict[str, Any]:
    """As it is installed, where the object states no namespace of its own."""
    metadata = data.get("metadata")
    if not namespace or not isinstance(metadata, dict) or metadata.get("namespace"):
        return data
    return {**data, "metadata": {**metadata, "namespace": namespace}}
