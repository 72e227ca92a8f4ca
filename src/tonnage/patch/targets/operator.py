"""Edits to the custom resource that an operator makes a workload from."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tonnage.model.cluster import Cluster
from tonnage.model.container import Container
from tonnage.model.definitions import dump_files, is_dumped
from tonnage.model.kinds import plain_kind
from tonnage.model.operators import ITEM, OPERATORS, CustomResource, Operator
from tonnage.model.origin import Origin
from tonnage.model.quantity import QuantityError, format_amount, parse_amount
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.wording import some
from tonnage.model.workload import Workload, containers_of
from tonnage.patch.edits import CannotEditError, Edit, NoSourceError, expect
from tonnage.patch.resize import Resize, joined
from tonnage.patch.targets.files import FileTarget
from tonnage.sources.documents.embedded import value_at

_MANAGER = "app.kubernetes.io/managed-by"


class _Match(NamedTuple):
    resource: CustomResource
    operator: Operator
    item: str


class OperatorTarget:
    """Takes the workloads that an operator owns, since it would undo a change to them."""

    def __init__(self, cluster: Cluster, files: FileTarget, stated: Sequence[Operator]) -> None:
        self._files = files
        self._operators = [*OPERATORS, *stated]
        self._dumps = dump_files(cluster)
        self._candidates: dict[str, list[tuple[CustomResource, Operator]]] = defaultdict(list)
        for resource in cluster.custom_resources:
            for operator in (each for each in self._operators if each.kind == resource.kind):
                self._candidates[resource.namespace].append((resource, operator))
        self._siblings: dict[object, list[Workload]] = defaultdict(list)
        for each in cluster.workloads:
            self._siblings[each.namespace, each.controller or each.key].append(each)

    def regrouped(self, resizes: list[Resize]) -> list[Resize]:
        """A container's sizes change together, as operators drop defaults once one is set."""
        workload = resizes[0].workload if resizes else None
        if workload is not None and self._candidates.get(workload.namespace):
            for container in containers_of(workload):
                if self._matches(workload, container.name):
                    resizes = joined(resizes, container)
        return resizes

    def add(self, resize: Resize) -> None:
        workload = resize.workload
        containers = {
            each.container.name: each.container for each in resize.settings if each.container
        }
        matches = {name: self._matches(workload, name) for name in containers}
        if not any(matches.values()):
            raise self._unmatched(workload, list(containers))
        if len(containers) > 1 or any(each.container is None for each in resize.settings):
            raise CannotEditError("its autoscaler or its other containers would have to change too")
        [(name, container)] = containers.items()
        self._check_alone(workload, name)
        block = self._block(self._chosen(matches[name], container))
        self._files.add_edits(resize, list(self._edits(resize, block)))

    def _matches(self, workload: Workload, container: str) -> list[_Match]:
        """One for each definition of the custom resource."""
        if workload.declared and not (workload.controller or is_dumped(workload, self._dumps)):
            return []
        found = []
        for resource, operator in self._candidates.get(workload.namespace, ()):
            pattern = "(.+)".join(map(re.escape, operator.workload_of(resource).split(ITEM)))
            named = re.fullmatch(pattern, f"{plain_kind(workload.kind)}/{workload.name}")
            if named and operator.container == container:
                found.append(_Match(resource, operator, named[1] if named.groups() else ""))
        last = max((each.operator for each in found), key=self._operators.index, default=None)
        return [each for each in found if each.operator is last]

    def _unmatched(self, workload: Workload, containers: list[str]) -> CannotEditError:
        if workload.controller is None:
            manager = workload.labels.get(_MANAGER, "")
            if workload.declared or not manager.endswith("-operator"):
                return NoSourceError("no operator is known to own it")
            return CannotEditError(f"{manager} would undo a change; pass its custom resource")
        kind, name = workload.controller
        is_known = any(
            plain_kind(each.kind) == plain_kind(kind) and each.container in containers
            for each in self._operators
        )
        how = "add it to tonnage.toml as an [[operator]], and " * (not is_known)
        return CannotEditError(
            f"the {kind} {name} owns it and would undo a change; {how}pass its manifest"
        )

    def _check_alone(self, workload: Workload, container: str) -> None:
        """Shards are several workloads with one `resources`."""
        others = [
            each.key
            for each in self._siblings[workload.namespace, workload.controller or workload.key]
            if any(own.name == container for own in each.template.containers)
            and not self._matches(each, container)
        ]
        if others:
            raise CannotEditError(f"its sizes may be shared with {some(others)}")

    def _chosen(self, matches: list[_Match], container: Container) -> _Match:
        """Of several definitions, the one with the sizes that run."""

        def runs(match: _Match) -> bool:
            block = self._files.lookup(self._block(match))
            return all(
                _amount(block, "requests", each) == container.requests.get(each)
                for each in (CPU, MEMORY)
            )

        fitting = matches if len(matches) == 1 else list(filter(runs, matches))
        if len(fitting) != 1:
            files = some([each.resource.origin.file for each in matches])
            raise CannotEditError(f"its custom resource is in {files}; pass only the one to edit")
        return fitting[0]

    def _block(self, match: _Match) -> Origin:
        origin = match.resource.origin
        expect(self._files.lookup, origin.at("metadata", "name"), match.resource.name)
        for key, name in match.operator.steps(match.item):
            origin = origin.at(key)
            if name:
                items = self._files.lookup(origin)
                names = [value_at(each, ("name",)) for each in items or ()]
                if name not in names:
                    reason = f"its custom resource has no {name} under {key}; add one, by name"
                    raise CannotEditError(reason, origin)
                origin = origin.at(names.index(name))
        return origin

    def _edits(self, resize: Resize, origin: Origin) -> Iterator[Edit]:
        block = self._files.lookup(origin)
        final = {
            (of, part): _amount(block, f"{part}s", of)
            for of in (CPU, MEMORY)
            for part in ("request", "limit")
        }
        for each in resize.settings:
            old = final[each.resource, each.part]
            # What stays is written only where it would otherwise be lost, or follow a new limit.
            is_at_risk = not block or (each.part == "request" and old is None)
            if old != each.new and (each.differs or is_at_risk):
                final[each.resource, each.part] = each.new
                place = origin.at(f"{each.part}s", each.resource)
                yield Edit(place, format_amount(each.resource, each.new))
        for resource in (CPU, MEMORY):
            request, limit = final[resource, "request"], final[resource, "limit"]
            if request and limit and request > limit:
                raise CannotEditError(f"it would request more than its {resource} limit", origin)


def _amount(block: Any, part: str, resource: str) -> int | None:
    written = value_at(block, (part, resource))
    try:
        return parse_amount(resource, written) if isinstance(written, str | int | float) else None
    except QuantityError:
        return None
