"""Moves edits of a Terraform plan's ECS values to the literals in the `.tf` files."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from tonnage.model.cluster import Cluster
from tonnage.model.origin import Origin
from tonnage.model.resources import CPU
from tonnage.model.terraform import Address, parse_address
from tonnage.model.wording import some
from tonnage.model.workload import Workload
from tonnage.patch.edits import CannotEditError, Edit, Lookup
from tonnage.patch.formats.ecs import ecs_edits, ecs_places, setting_name
from tonnage.patch.formats.terraform_modules import ContainerName, RootModule, Trace, has_source
from tonnage.patch.resize import Resize, Setting

_TARGET_PATH = "target_tracking_scaling_policy_configuration", "target_value"
_NOT_BESIDE = "is in .tf files, which tonnage edits if they are beside the plan"
_STALE = "is not what the plan has; plan again"


class TerraformSource:
    """The `.tf` files behind a cluster's Terraform plans."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._root = functools.cache(self._find_root)
        self._trace = functools.cache(self._follow)
        self._places = [
            (workload, origin)
            for workload in cluster.workloads
            for origin in ecs_places(workload)
            if _address(origin)
        ]

    @functools.cached_property
    def _users(self) -> dict[tuple[str, int], set[str]]:
        """The workloads that take a value from each literal."""
        users = defaultdict(set)
        for workload, origin in self._places:
            if (last := self._trace_of(origin, workload).last) and last.kind == "literal":
                users[last.source.name, last.start].add(workload.key)
        return users

    def files(self) -> set[str]:
        traces = (self._trace_of(origin, workload) for workload, origin in self._places)
        return {each.last.source.name for each in traces if each.last and not each.obstacle}

    def moved(self, resize: Resize, edits: list[Edit], lookup: Lookup) -> tuple[Resize, list[Edit]]:
        """The edits with those of a plan replaced, and the resize that they make."""
        if not any(_address(each.origin) for each in edits):
            return resize, edits
        workload = resize.workload
        resize = Resize(workload, [self._tied_to_task(each, resize) for each in resize.settings])
        edits = ecs_edits(resize, lookup)
        traces = {e: self._trace_of(e.origin, workload) for e in edits if _address(e.origin)}
        for edit, trace in traces.items():
            if obstacle := trace.obstacle or self._conflict(edit, traces, workload):
                changes = dict.fromkeys(_changes(edits, traces, workload))
                subject = f"in {edit.origin.address}, {setting_name(edit.origin, workload)}"
                reason = f"{subject} {obstacle}; set {', and '.join(changes)}"
                raise CannotEditError(reason, trace.last.origin if trace.last else edit.origin)
        moved = [
            Edit(literal.origin, edit.value, literal.text)
            for edit, trace in traces.items()
            if (literal := trace.last)
        ]
        return resize, moved + [each for each in edits if each not in traces]

    def _tied_to_task(self, setting: Setting, resize: Resize) -> Setting:
        """Modules often size a task and its one container by the same variable."""
        workload, task, container = resize.workload, resize.workload.ecs, setting.container
        if not (task and container and _address(task.origin)):
            return setting
        size = task.cpu if setting.resource == CPU else task.memory
        # A container with no reservation reserves its limit.
        block = "limits" if setting.written is None else f"{setting.part}s"
        own = container.origin_of(block, setting.resource)
        if _same_literal(self._trace_of(own, workload), self._trace_of(size.origin, workload)):
            for each in resize.settings:
                if (each.container, each.resource, each.part) == (
                    None,
                    setting.resource,
                    "request",
                ):
                    return setting._replace(new=each.new)
            return setting._replace(new=setting.old or setting.new)
        return setting

    def _conflict(self, edit: Edit, traces: dict[Edit, Trace], workload: Workload) -> str | None:
        """Why a literal that was found may not be changed."""
        trace, origin = traces[edit], edit.origin
        assert trace.last is not None
        if not _is_same_value(trace.last.text, edit.old or _old_target(origin, workload)):
            return _STALE
        if others := self._users[trace.last.source.name, trace.last.start] - {workload.key}:
            return f"is shared with {some(sorted(others))}"
        twins = [each for each in traces if _same_literal(trace, traces[each])]
        followed = {place for each in twins for place in traces[each].followed}
        if trace.uses - followed or any(str(each.value) != str(edit.value) for each in twins):
            return f"is {trace.name}, which sets other values too"
        return None

    def _trace_of(self, origin: Origin, workload: Workload) -> Trace:
        return self._trace(origin.file, _address(origin), _path(origin, workload))

    def _follow(self, plan: str, address: Address, path: tuple[str, ...]) -> Trace:
        root = self._root(plan)
        return root.trace(address, path) if root else Trace(obstacle=_NOT_BESIDE)

    def _find_root(self, plan: str) -> RootModule | None:
        """The plan's folder, else that of the topmost named `.tf` file, else a pipe's own."""
        is_file = Path(plan).is_file()
        named = {Path(each).parent for each in self._cluster.terraform_files}
        folders = [
            *([Path(plan).parent] if is_file else []),
            *(each for each in named if all(other.is_relative_to(each) for other in named)),
            *([] if is_file else [Path()]),
        ]
        return next(map(RootModule, filter(has_source, folders)), None)


def _address(origin: Origin) -> Address | None:
    rendering = origin.rendered_from
    return (
        parse_address(rendering.template) if rendering and rendering.tool == "terraform" else None
    )


def _path(origin: Origin, workload: Workload) -> tuple[str, ...]:
    """The steps to a value from its resource, in Terraform's spelling."""
    if origin.path[-1] == "TargetValue":
        return _TARGET_PATH
    for container in workload.template.containers:
        if origin.path[:-1] == container.origin.path:
            return "container_definitions", ContainerName(container.name), str(origin.path[-1])
    return (str(origin.path[-1]),)


def _old_target(origin: Origin, workload: Workload) -> float | None:
    targets = workload.autoscaler.targets if workload.autoscaler else ()
    shares = (each.utilisation for each in targets if each.origin == origin)
    return next((round(share * 100, 6) for share in shares if share), None)


def _is_same_value(text: str, value: object) -> bool:
    try:
        return float(text) == float(str(value))
    except ValueError:
        return text == value


def _same_literal(one: Trace, other: Trace) -> bool:
    """Or the same variable."""
    if one.last is None or other.last is None:
        return False
    is_value = one.last.kind == "literal" or (one.name == other.name and "var." in one.name)
    return is_value and (one.last.source.name, one.last.start) == (
        other.last.source.name,
        other.last.start,
    )


def _changes(edits: Sequence[Edit], traces: dict[Edit, Trace], workload: Workload) -> Iterator[str]:
    for edit in edits:
        trace = traces.get(edit, Trace())
        is_named = "." in trace.name
        name = trace.name if is_named else setting_name(edit.origin, workload)
        is_variable = trace.name.startswith("var.")
        place = f" ({trace.last.origin})" if trace.last and not is_variable else ""
        yield f"{name} to {edit.value}{place}"
