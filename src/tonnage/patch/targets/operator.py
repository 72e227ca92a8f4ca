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
from tonnage.patch.targets.cluster import ClusterTarget, ResourcePatch
from tonnage.patch.targets.files import FileTarget
from tonnage.sources.documents.embedded import value_at

_MANAGER = "app.kubernetes.io/managed-by"


class _Match(NamedTuple):
    resource: CustomResource
    operator: Operator
    item: str


class OperatorTarget:
    """Takes the workloads that an operator owns, since it would undo a change to them."""

    def __init__(
        self, cluster: Cluster, files: FileTarget, live: ClusterTarget, stated: Sequence[Operator]
    ) -> None:
        self._live = live
        self._files = files
        self._operators = [*OPERATORS, *stated]
        self._dumps = dump_files(cluster)
        self._candidates: dict[str, list[tuple[CustomResource, Operator]]] = defaultdict(list)
        for resource in cluster.custom_resources:
            # Of a cluster's resource, only the places of the built-in operators are kept.
            known = OPERATORS if resource.uid else self._operators
            for operator in (each for each in known if each.kind == resource.kind):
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
        match = self._chosen(matches[name], container)
        block = self._block(match)
        self._check_not_overridden(match)
        edits = list(_edits(resize, block, self._lookup(match, block)))
        if not match.resource.uid:
            self._files.add_edits(resize, edits)
        elif edits:
            sizes: dict[str, dict[str, str]] = {}
            for origin, value, _ in edits:
                sizes.setdefault(str(origin.path[-2]), {})[str(origin.path[-1])] = str(value)
            steps = block.path[len(match.resource.origin.path) :]
            self._live.add_operated(resize, ResourcePatch(match.resource, steps, sizes))

    def _lookup(self, match: _Match, origin: Origin) -> Any:
        resource = match.resource
        if resource.uid:
            return value_at(resource.outline, origin.path[len(resource.origin.path) :])
        return self._files.lookup(origin)

    def _check_not_overridden(self, match: _Match) -> None:
        if not match.operator.override:
            return
        try:
            override = self._block(match, of_override=True)
        except CannotEditError:
            return
        if self._lookup(match, override):
            reason = f"{match.operator.override} wins in its custom resource; set the sizes there"
            raise CannotEditError(reason, override)

    def _matches(self, workload: Workload, container: str) -> list[_Match]:
        """One for each manifest of the custom resource, or else the one in the cluster."""
        if workload.declared and not (workload.controller or is_dumped(workload, self._dumps)):
            return []
        found = []
        for resource, operator in self._candidates.get(workload.namespace, ()):
            pattern = "(.+)".join(map(re.escape, operator.workload_of(resource).split(ITEM)))
            named = re.fullmatch(pattern, f"{plain_kind(workload.kind)}/{workload.name}")
            if named and operator.container == container:
                found.append(_Match(resource, operator, named[1] if named.groups() else ""))
        last = max((each.operator for each in found), key=self._operators.index, default=None)
        found = [each for each in found if each.operator is last]
        return [each for each in found if not each.resource.uid] or found[-1:]

    def _unmatched(self, workload: Workload, containers: list[str]) -> CannotEditError:
        for each in workload.template.containers:
            for match in self._matches(workload, each.name):
                kind, name = plain_kind(match.resource.kind), match.resource.name
                reason = f"the {kind} {name} owns it and would undo a change"
                return CannotEditError(f"{reason}; name its place as an [[operator]]")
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
            block = self._lookup(match, self._block(match))
            return all(
                _amount(block, "requests", each) == container.requests.get(each)
                for each in (CPU, MEMORY)
            )

        fitting = matches if len(matches) == 1 else list(filter(runs, matches))
        if len(fitting) != 1:
            files = some([each.resource.origin.file for each in matches])
            raise CannotEditError(f"its custom resource is in {files}; pass only the one to edit")
        return fitting[0]

    def _block(self, match: _Match, *, of_override: bool = False) -> Origin:
        origin = match.resource.origin
        if not match.resource.uid:
            expect(self._files.lookup, origin.at("metadata", "name"), match.resource.name)
        for key, name in match.operator.steps(match.item, of_override=of_override):
            origin = origin.at(key)
            if name:
                items = self._lookup(match, origin)
                names = [value_at(each, ("name",)) for each in items or ()]
                if name not in names:
                    reason = f"its custom resource has no {name} under {key}; add one, by name"
                    raise CannotEditError(reason, origin)
                origin = origin.at(names.index(name))
        return origin


def _edits(resize: Resize, origin: Origin, block: Any) -> Iterator[Edit]:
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
