"""The resources of a plan or state, and which of them an attribute refers to."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tonnage.model.origin import Origin, Rendering
from tonnage.model.terraform import Address, ModuleCall, parse_address
from tonnage.sources.documents.cursor import UNKNOWN, Cursor
from tonnage.sources.documents.document import Document

_REFERENCE = re.compile(r"""([\w-]+)\.([\w-]+)(?:\[("?)(.*?)\3\])?(?:\.([\w-]+))?""")
_MAX_REFERENCES_FOLLOWED = 50


@dataclass(frozen=True)
class Resource:
    """One instance of a managed resource."""

    address: Address
    #: An attribute that is known only after apply is unknown.
    values: Cursor
    #: Its attributes before the plan, if it exists.
    prior: Cursor
    #: Mirrors `values`, with true for what Terraform hides in its own output.
    sensitive: Cursor

    @property
    def origin(self) -> Origin:
        return self.values.origin


def is_terraform_json(data: object) -> bool:
    """An empty state has nothing but its format's version."""
    if not (isinstance(data, dict) and "format_version" in data):
        return False
    return len(data) == 1 or not data.keys().isdisjoint({"planned_values", "values", "errored"})


class Resources:
    """What will exist after a plan, or what a state holds."""

    def __init__(self, document: Document) -> None:
        root = Cursor(document.data, document.origin)
        if root["errored"].value is True:
            raise root.origin.error("Terraform could not finish this plan; mend it and plan again")
        self._configuration = root["configuration"]["root_module"]
        self._changes = {
            each["address"].text(): each["change"]
            for each in root["resource_changes"].items()
            if each["deposed"].absent
        }
        values = root["values"] if root["planned_values"].absent else root["planned_values"]
        self.all = list(self._of_module(values["root_module"]))

    def of_type(self, kind: str) -> list[Resource]:
        return [each for each in self.all if each.address.type == kind]

    def referred(self, resource: Resource, attribute: str, kind: str) -> Resource | None:
        """The one resource of this kind that the attribute's expression leads to.

        A plan does not show the expressions of locals. Through one, the module's own resource of
        that kind is taken.
        """
        address, block = resource.address, self._block(resource.address)
        found = list(self._follow(block["expressions"][attribute], address.modules, block, kind))
        found = list({each.address: each for each in found}.values())
        if len(found) > 1:
            keys = {address.key, *(call.key for call in address.modules)} - {None}
            found = [each for each in found if _last_key(each.address) in keys]
        return found[0] if len(found) == 1 else None

    def is_omitted(self, resource: Resource, attribute: str) -> bool:
        """A plan shows an attribute that AWS will give its default as unknown."""
        block = self._block(resource.address)
        return not block.absent and block["expressions"][attribute].absent

    def _block(self, address: Address) -> Cursor:
        blocks = self._module(address.modules)["resources"]
        name = f"{address.type}.{address.name}"
        found = (each for each in blocks.items() if each["address"].text() == name)
        return next(found, blocks.holding(None))

    def _of_module(self, module: Cursor) -> Iterator[Resource]:
        for each in module["resources"].items():
            if each["mode"].text() != "data" and each["deposed_key"].absent:
                yield self._resource(each)
        for child in module["child_modules"].items():
            yield from self._of_module(child)

    def _resource(self, listed: Cursor) -> Resource:
        text, place = listed["address"].text() or "", listed.origin
        if (address := parse_address(text)) is None:
            raise listed["address"].error("expected the address of a resource")
        # What is read from it has the API's spelling, and so no line of its own.
        origin = Origin(
            place.file,
            place.document,
            (text,),
            lambda _: place.line or 1,
            Rendering("terraform", text),
        )
        change = self._changes.get(text) or listed["change"]
        values = _with_unknowns(listed["values"].value, change["after_unknown"].value)
        cursor = Cursor(values, origin)
        return Resource(address, cursor, change["before"], listed["sensitive_values"])

    def _module(self, calls: tuple[ModuleCall, ...]) -> Cursor:
        module = self._configuration
        for call in calls:
            module = module["module_calls"][call.name]["module"]
        return module

    def _follow(
        self, expression: Cursor, calls: tuple[ModuleCall, ...], block: Cursor, kind: str
    ) -> Iterator[Resource]:
        """Through variables, modules' outputs and `for_each`. `block` holds the expression."""
        queue = [(expression, calls, block)]
        for _ in range(_MAX_REFERENCES_FOLLOWED):
            if not queue:
                return
            expression, calls, block = queue.pop()
            for first, name, key, attribute in _references(expression):
                if first == "each" and name == "value":
                    queue.append((block["for_each_expression"], calls, block))
                elif first == "var" and calls:
                    call = self._module(calls[:-1])["module_calls"][calls[-1].name]
                    queue.append((call["expressions"][name], calls[:-1], call))
                elif first == "module":
                    for inner in self._instances(calls, name, key):
                        queue += [
                            (output["expression"], inner, output)
                            for label, output in self._module(inner)["outputs"].entries()
                            if attribute in (None, label)
                        ]
                elif first in (kind, "local"):
                    yield from (
                        each
                        for each in self.of_type(kind)
                        if each.address.modules == calls
                        if first == "local"
                        or (each.address.name == name and key in (None, each.address.key))
                    )

    def _instances(
        self, calls: tuple[ModuleCall, ...], name: str, key: str | None
    ) -> set[tuple[ModuleCall, ...]]:
        paths = {each.address.modules[: len(calls) + 1] for each in self.all}
        return {
            path
            for path in paths
            if path and path[:-1] == calls and path[-1].name == name and key in (None, path[-1].key)
        }


def _references(expression: Cursor) -> Iterator[tuple[str, str, str | None, str | None]]:
    """Terraform also lists each shorter start of a reference, which says less."""
    texts = [each.text() or "" for each in expression["references"].items()]
    for text in texts:
        is_start = any(other.startswith((f"{text}.", f"{text}[")) for other in texts)
        if not is_start and (parts := _REFERENCE.match(text)):
            yield parts[1], parts[2], parts[4], parts[5]


def _last_key(address: Address) -> str | None:
    keys = [*(call.key for call in address.modules), address.key]
    return next((key for key in reversed(keys) if key is not None), None)


def _with_unknowns(values: Any, unknown: Any) -> Any:
    if unknown is True:
        return UNKNOWN
    if isinstance(values, dict) and isinstance(unknown, dict):
        return {key: _with_unknowns(values.get(key), unknown.get(key)) for key in values | unknown}
    if isinstance(values, list) and isinstance(unknown, list) and len(values) == len(unknown):
        return list(map(_with_unknowns, values, unknown))
    return values
