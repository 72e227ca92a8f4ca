"""Rendered objects as documents whose values cite the lines that people wrote."""

import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tonnage.model.origin import Origin, Rendering, Steps
from tonnage.sources.documents.document import Document, ParsedDocument
from tonnage.sources.documents.embedded import INSIDE, embedded_tree, leaves, value_at
from tonnage.sources.repository.environment import Environment, ObjectKey
from tonnage.sources.repository.objects import Manifest
from tonnage.sources.repository.tracing import Feed, Field, Slot, written_feeds
from tonnage.sources.repository.workspace import Workspace, real

_SIZES = frozenset({"requests", "limits", "averageUtilization", "targetCPUUtilizationPercentage"})


class RenderedObject(NamedTuple):
    """An object of an environment. It is what `Rendering.source` holds."""

    environment: Environment
    key: ObjectKey

    @property
    def data(self) -> Any:
        return self.environment.rendered.objects[self.key].data

    def locate(self, path: Steps) -> Origin:
        return citations(self.environment).locate(Field(self.key, path))


def citations(environment: Environment) -> "Citations":
    return environment.checkout.once(("citations", environment), lambda: Citations(environment))


def rendered_documents(environment: Environment) -> Iterator[Document]:
    """Their file is the environment's, which tells one environment's objects from another's."""
    for index, (key, manifest) in enumerate(environment.rendered.objects.items()):
        rendering = Rendering(
            "helm" if manifest.release else "kustomize",
            manifest.home.file,
            RenderedObject(environment, key),
        )
        first = manifest.deployers[0].home if environment.is_plain_file else Origin("")
        line = functools.partial(_same_line, first.line or 1)
        yield ParsedDocument(manifest.data, Origin(environment.name, index, (), line, rendering))


def _same_line(line: int, _: Steps) -> int:
    return line


class Citations:
    """Where the sizes of an environment are written. They are traced when one is first cited."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment

    def locate(self, field: Field) -> Origin:
        """The value that feeds it, or else the nearest line of its definition or its template."""
        manifest = self._environment.rendered.objects[field.key]
        if traced := self._traced(field):
            return traced
        if manifest.written is not None:
            return manifest.home.at(*path_in(manifest.written, manifest.data, field.path)[0])
        if manifest.home.find_line is not None or manifest.release is None:
            return manifest.home
        template = self._environment.checkout.contents.get(real(manifest.home.file), b"")
        line = _template_line(template.decode(errors="replace"), manifest, field.path)
        return Origin(manifest.home.file, find_line=functools.partial(_same_line, line))

    def _traced(self, field: Field) -> Origin | None:
        if not _is_size(field.path) or (feed := self._feeds.get(field)) is None:
            return None
        file, index, path = feed.source
        documents = Workspace(self._environment.checkout).documents(file)
        document = next(each for each in documents if each.home.document == index)
        line = _line_in(document, path)
        return Origin(document.home.file, index, path, functools.partial(_same_line, line))

    @functools.cached_property
    def _feeds(self) -> dict[Field, Feed[Slot]]:
        rendered = self._environment.rendered
        fields = {
            Field(key, path)
            for key, manifest in rendered.objects.items()
            if manifest.kind != "CustomResourceDefinition"
            for path, _ in leaves(manifest.data)
            if _is_size(path)
        }
        return written_feeds(self._environment, rendered.files, fields)


def _is_size(path: Steps) -> bool:
    return not _SIZES.isdisjoint(path[-2:])


def _line_in(document: Manifest, path: Steps) -> int:
    """A block of YAML starts on the line after its key."""
    depth = path.index(INSIDE) if INSIDE in path else len(path)
    line, text = document.home.at(*path[:depth]).line or 1, document.text(*path[:depth])
    return line + embedded_tree(text).find_line(path[depth + 1 :]) if "\n" in text else line


def path_in(written: Any, rendered: Any, path: Steps) -> tuple[Steps, bool]:
    """The same place in a document that was merged into `rendered`, and whether it can be there.

    Items of a list go by name. Where the document lacks the item, the path stops at the list.
    """
    steps: Steps = ()
    for depth, step in enumerate(path):
        if isinstance(step, int):
            items, name = value_at(written, steps), value_at(rendered, (*path[: depth + 1], "name"))
            names = [value_at(each, ("name",)) for each in items] if isinstance(items, list) else []
            if name not in names or (name is None and step >= len(names)):
                return steps, False
            step = step if name is None else names.index(name)
        steps = (*steps, step)
    return steps, True


def _template_line(template: str, manifest: Manifest, path: Steps) -> int:
    """A template cannot be parsed, so each key is looked for below the one before it."""
    patterns = [rf"^kind:\s*{re.escape(manifest.kind)}\b"]
    for depth, step in enumerate(path):
        name = re.escape(manifest.text(*path[: depth + 1], "name"))
        named = rf"\bname:\s*[\"']?{name}[\"']?\s*$"
        patterns.append(named if isinstance(step, int) else rf"\b{re.escape(step)}:")
    position = 0
    for pattern in patterns:
        if found := re.compile(pattern, re.MULTILINE).search(template, position):
            position = found.start()
    return template.count("\n", 0, position) + 1
