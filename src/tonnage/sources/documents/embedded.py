"""Paths through a document, and on into the YAML that one of its strings holds."""

import functools
from collections.abc import Iterator
from typing import Any

from tonnage.errors import InputError
from tonnage.model.origin import Steps
from tonnage.sources.documents.yaml_tree import Tree, parse_yaml

#: The step from a string, such as an inline patch, to the document that it holds.
INSIDE = "(yaml)"


@functools.lru_cache(maxsize=1024)
def embedded_tree(text: str) -> Tree:
    """Its data is None unless the text is one mapping or list."""
    try:
        tree = parse_yaml(text, "")
    except InputError:
        return Tree(None, 1)
    return tree if isinstance(tree.data, dict | list) else Tree(None, 1)


def value_at(data: Any, path: Steps) -> Any:
    """None where it is absent."""
    for step in path:
        if isinstance(data, str):
            data = embedded_tree(data).data if step == INSIDE else None
            continue
        try:
            data = data[step]
        except (LookupError, TypeError):
            return None
    return data


def leaves(data: Any, path: Steps = ()) -> Iterator[tuple[Steps, Any]]:
    """Every scalar, with its path."""
    if isinstance(data, dict | list):
        for step, child in data.items() if isinstance(data, dict) else enumerate(data):
            yield from leaves(child, (*path, step))
    else:
        yield path, data


def with_value(data: Any, path: Steps, value: Any) -> Any:
    """A copy with the value set. What lies on the way to it is made where it is missing."""
    if not path:
        return value
    step, rest = path[0], path[1:]
    if isinstance(step, int):
        items = list(data) if isinstance(data, list) else []
        items += [None] * (step + 1 - len(items))
        items[step] = with_value(items[step], rest, value)
        return items
    mapping = data if isinstance(data, dict) else {}
    return {**mapping, step: with_value(mapping.get(step), rest, value)}
