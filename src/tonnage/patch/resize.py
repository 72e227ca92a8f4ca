"""Recommendations as resizes: settings that have to change together, each at its stage."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from msgspec.structs import replace

from tonnage.model.container import Container
from tonnage.model.quantity import Written, format_amount
from tonnage.model.recommendation import Recommendation
from tonnage.model.resources import CPU, MEMORY, to_millicores
from tonnage.model.sidecars import SIDECAR_ANNOTATIONS
from tonnage.model.workload import ScalingTarget, Workload, containers_of
from tonnage.patch.result import STAGES, Stage

_PARTS: tuple[Literal["request", "limit"], ...] = "request", "limit"


class Setting(NamedTuple):
    """One request, limit or autoscaler target, in millicores, bytes or percent."""

    resource: str
    part: Literal["request", "limit", "target"]
    old: int | None
    new: int
    #: None for a setting of the whole pod or task, or of its autoscaler.
    container: Container | None = None
    target: ScalingTarget | None = None
    #: For an injected sidecar, the annotation of the pod that sets it.
    annotation: str | None = None

    @property
    def differs(self) -> bool:
        return self.old != self.new

    @property
    def stage(self) -> Stage:
        """A first limit takes room away, and so does a higher target."""
        if self.old is None:
            tightens = self.part == "limit"
        else:
            tightens = self.new > self.old if self.part == "target" else self.new < self.old
        if not tightens:
            return "increases"
        return "cpu-decreases" if self.resource == CPU else "memory-decreases"

    @property
    def written(self) -> Written | None:
        """A container's old value as its author spelled it."""
        if self.container is None:
            return None
        written = self.container.written
        return (written.requests if self.part == "request" else written.limits).get(self.resource)

    @property
    def as_annotation(self) -> str:
        """Never a bare number, which YAML would not take for text."""
        return f"{self.new}m" if self.resource == CPU else self.spelled(self.new)

    def spelled(self, amount: int) -> str:
        return f"{amount}%" if self.part == "target" else format_amount(self.resource, amount)


@dataclass(frozen=True, eq=False)
class Resize:
    """The settings of one workload that change together or not at all."""

    workload: Workload
    #: A request is here beside its new limit even if it stays, since it may default to the limit.
    settings: Sequence[Setting]
    earliest: Stage = "increases"

    @property
    def stage(self) -> Stage:
        return max(self.earliest, *(setting.stage for setting in self.settings), key=STAGES.index)

    def __str__(self) -> str:
        return ", ".join(_described(setting) for setting in self.settings if setting.differs)


def new_amounts(settings: Sequence[Setting], of: Container | None, part: str) -> dict[str, int]:
    return {s.resource: s.new for s in settings if s.container is of and s.part == part}


def resized(container: Container, settings: Sequence[Setting]) -> Container:
    return replace(
        container,
        requests={**container.requests, **new_amounts(settings, container, "request")},
        limits={**container.limits, **new_amounts(settings, container, "limit")},
    )


def _described(setting: Setting) -> str:
    owner = "" if setting.container is None else f"{setting.container.name} "
    return f"{owner}{setting.resource} {setting.part} to {setting.spelled(setting.new)}"


def resizes_of(workload: Workload, recommendations: Sequence[Recommendation]) -> list[Resize]:
    containers = {container.name: container for container in containers_of(workload)}
    groups: list[list[Setting]] = []
    for resource in (CPU, MEMORY):
        own = [
            list(_container_settings(containers[each.container], each, resource))
            for each in recommendations
            if each.container in containers
        ]
        shared = [
            *_pod_settings(workload, recommendations, resource),
            *_targets(workload, recommendations, resource),
        ]
        if any(setting.differs for setting in shared):
            own = [[setting for group in [*own, shared] for setting in group]]
        groups += own
    resizes = [group for group in groups if any(setting.differs for setting in group)]
    if workload.platform == "ecs" and resizes:
        # A revision of a task definition is valid or not as a whole.
        settings = [setting for group in resizes for setting in group]
        apart = [each for each in settings if reserves_first_cpu(each, workload)]
        resizes = [[each for each in settings if each not in apart], apart]
    found = [Resize(workload, group) for group in resizes if any(each.differs for each in group)]
    for name in SIDECAR_ANNOTATIONS.keys() & containers.keys() if found else ():
        if _is_injected(name, workload):
            # Istio drops all its default sizes once one annotation is set.
            found = [_annotated(each, name) for each in joined(found, containers[name])]
    return found


def joined(resizes: Sequence[Resize], container: Container) -> list[Resize]:
    """With those that change the container as one, which also holds its sizes that stay."""
    own = [each for each in resizes if any(s.container is container for s in each.settings)]
    if not own:
        return list(resizes)
    settings = [setting for each in own for setting in each.settings]
    for resource in (CPU, MEMORY):
        for part, amounts in zip(_PARTS, (container.requests, container.limits), strict=True):
            if resource in amounts and resource not in new_amounts(settings, container, part):
                amount = amounts[resource]
                settings.append(Setting(resource, part, amount, amount, container))
    return [*(each for each in resizes if each not in own), Resize(own[0].workload, settings)]


def _is_injected(name: str, workload: Workload) -> bool:
    """Without the workload's object, only a gateway has the proxy as a container of its own."""
    own = {each.name for each in workload.template.containers if each.role != "init"}
    return name not in own or (not workload.declared and len(own) > 1)


def _annotated(resize: Resize, name: str) -> Resize:
    keys = SIDECAR_ANNOTATIONS[name]
    settings = [
        each._replace(annotation=keys[each.resource, each.part])
        if each.container and each.container.name == name
        else each
        for each in resize.settings
    ]
    return Resize(resize.workload, settings)


def reserves_first_cpu(setting: Setting, workload: Workload) -> bool:
    """Whether it would end an ECS container's `cpu: 0`."""
    task, container = workload.ecs, setting.container
    if task is None or container is None or setting.resource != CPU:
        return False
    return task.leaves_cpu_unreserved(container)


def _amount(resource: str, figure: float) -> int:
    return to_millicores(figure) if resource == CPU else math.ceil(figure)


def _container_settings(
    container: Container, recommendation: Recommendation, resource: str
) -> Iterator[Setting]:
    request = (
        recommendation.cpu_request_cores if resource == CPU else recommendation.memory_request_bytes
    )
    limit = recommendation.cpu_limit_cores if resource == CPU else recommendation.memory_limit_bytes
    if request is None:
        return
    old = container.requests.get(resource)
    yield Setting(resource, "request", old, _amount(resource, request), container)
    if limit is not None:
        old = container.limits.get(resource)
        yield Setting(resource, "limit", old, _amount(resource, limit), container)


def _pod_settings(
    workload: Workload, recommendations: Sequence[Recommendation], resource: str
) -> Iterator[Setting]:
    figures = [
        each.pod_cpu_cores if resource == CPU else each.pod_memory_bytes for each in recommendations
    ]
    figure = next((figure for figure in figures if figure is not None), None)
    if figure is None:
        return
    new = _amount(resource, figure)
    request = workload.template.pod_requests.get(resource)
    limit = workload.template.pod_limits.get(resource)
    yield Setting(resource, "request", request, new)
    if limit is not None and (limit == request or limit < new):
        yield Setting(resource, "limit", limit, new)


def _targets(
    workload: Workload, recommendations: Sequence[Recommendation], resource: str
) -> Iterator[Setting]:
    for target in workload.autoscaler.targets if workload.autoscaler else ():
        if target.resource != resource or target.utilisation is None:
            continue
        shares = [
            each.cpu_target_utilisation if resource == CPU else each.memory_target_utilisation
            for each in recommendations
            if target.container in (None, each.container)
        ]
        share = next((share for share in shares if share is not None), target.utilisation)
        old, new = round(target.utilisation * 100), round(share * 100)
        if new != old:
            yield Setting(resource, "target", old, new, target=target)
