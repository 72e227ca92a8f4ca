"""Where an environment's own files can set a value of a Helm release."""

from collections.abc import Collection, Iterator
from pathlib import Path

from tonnage.patch.targets.overlay import ObjectValues, depth_in, patch_options, written_options
from tonnage.patch.targets.writes import Option
from tonnage.sources.documents.embedded import leaves, value_at
from tonnage.sources.repository.charts import VALUES_FILE
from tonnage.sources.repository.objects import Manifest, Place, Release
from tonnage.sources.repository.tracing import Field
from tonnage.sources.repository.value_paths import ValuePath, ValueTracer
from tonnage.sources.repository.workspace import Workspace


def value_sets(
    manifest: Manifest, field: Field, at: ValuePath, value: str | int, tracer: ValueTracer
) -> list[ObjectValues]:
    """The value alone, and with the rest of its block.

    A block takes the place of a preset whole, so what the preset gave has to be written too.
    """
    alone = {at.path: (value, False)}
    rendered = manifest.get(*field.path[: len(field.path) - len(at.within)])
    if not at.within or not isinstance(rendered, dict) or "resources" not in field.path:
        return [alone]
    kept = {
        (*at.block, *path): (old if isinstance(old, int) else str(old), True)
        for path, old in leaves(rendered)
        if len(path) == len(at.within)
    }
    whole = kept | alone
    if whole == alone:
        return [alone]
    return [alone, whole] if value_at(tracer.values, at.block) else [whole, alone]


def layer_options(
    release: Release, values: ObjectValues, own: Collection[Path], workspace: Workspace
) -> Iterator[Option]:
    """In the values that it has, the strongest first, and only then in ones that it could have."""
    defaults = release.chart / VALUES_FILE
    layers = [
        *map(Place, workspace.whole_file(defaults) if defaults in own else ()),
        *release.layers,
    ]
    first = next(iter(values))
    layers.sort(key=lambda layer: (layer.value is not None, depth_in(layer, first)))
    for layer in reversed(layers):
        placed = {(*layer.path, *path): value for path, value in values.items()}
        yield from written_options(layer.manifest, placed, own)
        # A patch that gives one item of a list would replace the rest.
        if all(isinstance(step, str) for step in first) or layer.at(*first).value is not None:
            yield from patch_options(layer.manifest, placed, own)
