"""A release's values: layers merged as Helm merges them, and `--set` paths."""

import re
from collections.abc import Iterable
from typing import Any

from tonnage.model.origin import Origin, Steps
from tonnage.sources.documents.embedded import INSIDE
from tonnage.sources.documents.yaml_tree import parse_yaml
from tonnage.sources.repository.objects import Place

_STEP = re.compile(r"\[([0-9]{1,4})\]|((?:\\.|[^.\[\\])+)")
_WORDS = {"true": True, "false": False, "null": None}


def merged(layers: Iterable[Any]) -> dict[str, Any]:
    """Mappings merge, and anything else replaces. A null stays, for Helm to drop a default by."""
    values: dict[str, Any] = {}
    for layer in layers:
        for key, value in (layer or {}).items():
            both = isinstance(value, dict) and isinstance(values.get(key), dict)
            values[key] = merged([values[key], value]) if both else value
    return values


def layer_values(layer: Place) -> dict[str, Any]:
    values, origin = layer.value, layer.manifest.home.at(*layer.path)
    if layer.path[-1:] == (INSIDE,) and values is None:
        text = layer.manifest.text(*layer.path[:-1])
        values = parse_yaml(text, origin.file, (origin.line or 0) + 1).data
    if values is not None and not isinstance(values, dict):
        raise origin.error("a chart's values must be a mapping")
    return values or {}


def set_path(name: str, about: Origin) -> Steps:
    r"""`a.b[0].c\.d`, as Helm's `--set` reads it."""
    steps = [int(i) if i else re.sub(r"\\(.)", r"\1", key) for i, key in _STEP.findall(name)]
    if not steps or isinstance(steps[0], int):
        raise about.error(f"{name!r} is not the path of a value")
    return tuple(steps)


def set_value(text: str) -> Any:
    """Typed as `--set` types it."""
    if text.startswith("{") and text.endswith("}"):
        return [set_value(each) for each in text[1:-1].split(",")]
    if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text):
        return int(text)
    return _WORDS.get(text.lower(), text)
