"""Where an environment's own files can set a value of an object: in its definition, or a patch."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from tonnage.model.origin import Steps
from tonnage.patch.targets.writes import NewPatch, Option, Write
from tonnage.sources.documents.embedded import INSIDE, value_at
from tonnage.sources.repository.citing import path_in
from tonnage.sources.repository.objects import Manifest, Place
from tonnage.sources.repository.tracing import Slot
from tonnage.sources.repository.workspace import real

#: By path: each value, and whether it only keeps what is rendered now.
ObjectValues = Mapping[Steps, tuple[str | int, bool]]


def written_options(
    manifest: Manifest, values: ObjectValues, own: Collection[Path]
) -> Iterator[Option]:
    """In the documents that it is merged from. One that has more of the path comes first."""
    patches = [
        patch
        for overlay in reversed(manifest.overlays)
        for patch in reversed(overlay.patches)
        if patch.at("kind").value == manifest.kind
        and str(patch.at("metadata", "name").value) in (overlay.name, manifest.overlays[0].name)
    ]
    home = [] if manifest.written is None else [_as_written(manifest)]
    found = []
    for place in (*patches, *home):
        paths = [path_in(place.value, manifest.data, path) for path in values]
        slots = [_slot(place.at(*path), own) for path, is_there in paths if is_there]
        if len(slots) == len(values) and all(slots):
            writes = (Write(s, *v) for s, v in zip(slots, values.values(), strict=True) if s)
            found.append((depth_in(place, paths[0][0]), tuple(writes)))
    yield from (option for _, option in sorted(found, key=lambda each: -each[0]))


def patch_options(
    manifest: Manifest, values: ObjectValues, own: Collection[Path]
) -> Iterator[Option]:
    """In a new patch, in the kustomization nearest to the object that is the environment's own."""
    if any(INSIDE in path for path in values):
        return
    for overlay in manifest.overlays:
        if (slot := _slot(overlay.place.at("patches"), own)) is None:
            continue
        for namespace in dict.fromkeys(["", overlay.namespace]):
            patch = NewPatch(manifest, overlay.name, namespace)
            yield tuple(Write(slot, *value, patch, path) for path, value in values.items())


def depth_in(place: Place, path: Steps) -> int:
    """How many steps of the path are there already."""
    return sum(place.at(*path[: depth + 1]).value is not None for depth in range(len(path)))


def _as_written(manifest: Manifest) -> Place:
    return Place(Manifest(manifest.written, manifest.home, manifest.written))


def _slot(place: Place, own: Collection[Path]) -> Slot | None:
    home, path = place.manifest.home, place.path
    is_there = INSIDE not in path or value_at(place.manifest.written, path[: path.index(INSIDE)])
    if place.manifest.written is None or not is_there or real(home.file) not in own:
        return None
    return Slot(real(home.file), home.document, path)
