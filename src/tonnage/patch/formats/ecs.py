"""Where an ECS task definition keeps each setting, in the API's spelling or CloudFormation's."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from tonnage.model.container import Container
from tonnage.model.ecs import (
    MIB_PER_GB,
    UNITS_PER_VCPU,
    EcsTask,
    TaskSetting,
    millicores_to_units,
    smallest_fargate_size,
    units_to_millicores,
)
from tonnage.model.origin import Origin
from tonnage.model.resources import CPU, MEMORY, MIB
from tonnage.model.workload import Workload
from tonnage.patch.edits import TEMPLATED, CannotEditError, Edit, Lookup
from tonnage.patch.resize import Resize, Setting, reserves_first_cpu, resized

_UNIT = re.compile(r" *[a-zA-Z]+$")


def prepare_ecs(resize: Resize, _lookup: Lookup) -> Resize:
    """The resize as ECS would accept it."""
    task = _task(resize)
    if any(reserves_first_cpu(each, resize.workload) for each in resize.settings):
        raise CannotEditError("its cpu is 0, which may be meant: it is placed by memory alone")
    settings = [each for each in resize.settings if _applies(each, task)]
    if task.requires_fargate or task.launch_type == "FARGATE":
        settings = _on_fargate(settings, task)
    for resource in {setting.resource for setting in settings}:
        _check_fit(resize.workload.template.containers, settings, resource, task)
    return Resize(resize.workload, settings)


def _task(resize: Resize) -> EcsTask:
    return resize.workload.ecs or EcsTask(resize.workload.name)


def _size(task: EcsTask, resource: str) -> TaskSetting:
    return task.cpu if resource == CPU else task.memory


def _in_ecs_units(resource: str, amount: int) -> int:
    return millicores_to_units(amount) if resource == CPU else -(-amount // MIB)


def _from_ecs_units(resource: str, amount: int) -> int:
    return units_to_millicores(amount) if resource == CPU else amount * MIB


def _applies(setting: Setting, task: EcsTask) -> bool:
    """A task has one size, and its containers are given no bounds within it that they lacked."""
    size = _size(task, setting.resource)
    if setting.container is not None:
        stated = bool(setting.old) or setting.resource in setting.container.unknown
        return stated or not size.is_set
    return setting.part == "target" or (setting.part == "request" and size.is_set)


def _task_amount(settings: Sequence[Setting], resource: str, task: EcsTask) -> int | None:
    for setting in settings:
        if (setting.container, setting.part, setting.resource) == (None, "request", resource):
            return _in_ecs_units(resource, setting.new)
    return _size(task, resource).amount


def _on_fargate(settings: list[Setting], task: EcsTask) -> list[Setting]:
    others = [each for each in settings if each.container or each.target]
    if len(others) == len(settings):
        return settings
    units, memory_mib = (_task_amount(settings, resource, task) for resource in (CPU, MEMORY))
    if units is None or memory_mib is None:
        raise CannotEditError("Fargate needs both the task's cpu and its memory to be known")
    size = smallest_fargate_size(units, memory_mib, task.windows)
    if size is None:
        raise CannotEditError("no Fargate size is that large")
    if size != (units, memory_mib) and any(each.target for each in settings):
        raise CannotEditError("the scaling target was worked out for a size that Fargate lacks")
    for resource, amount in zip((CPU, MEMORY), size, strict=True):
        old = _from_ecs_units(resource, _size(task, resource).amount or 0)
        others.append(Setting(resource, "request", old, _from_ecs_units(resource, amount)))
    return others


def _check_fit(
    containers: Sequence[Container], settings: Sequence[Setting], resource: str, task: EcsTask
) -> None:
    after = [resized(container, settings) for container in containers]
    requests = [_in_ecs_units(resource, each.requests.get(resource, 0)) for each in after]
    limits = [_in_ecs_units(resource, each.limits.get(resource, 0)) for each in after]
    if any(0 < limit < request for request, limit in zip(requests, limits, strict=True)):
        raise CannotEditError(f"a container would reserve more than its {resource} limit")
    bound = _task_amount(settings, resource, task)
    if bound is not None and max(sum(requests), *limits) > bound:
        raise CannotEditError(f"the containers would take more {resource} than the task has")
    before = sum(_in_ecs_units(resource, each.requests.get(resource, 0)) for each in containers)
    if _size(task, resource).unknown and sum(requests) > before:
        raise CannotEditError(f"the task's {resource} is set elsewhere, and may have to grow too")


def ecs_places(workload: Workload) -> Iterator[Origin]:
    """Where each value stands that advice can change."""
    if workload.ecs is not None:
        yield from (workload.ecs.cpu.origin, workload.ecs.memory.origin)
        for container in workload.template.containers:
            yield from container.places.values()
        yield from (e.origin for e in (workload.autoscaler.targets if workload.autoscaler else ()))


def setting_name(origin: Origin, workload: Workload) -> str:
    """A value as a person would look for it, such as `app's memoryReservation`."""
    key = str(origin.path[-1])
    key = "scaling target" if key == "TargetValue" else key[:1].lower() + key[1:]
    owners = (e.name for e in workload.template.containers if e.origin.path == origin.path[:-1])
    return next((f"{name}'s {key}" for name in owners), key)


def ecs_edits(resize: Resize, _lookup: Lookup) -> list[Edit]:
    edits = list(_edits(resize))
    constructs: dict[str, list[str]] = defaultdict(list)
    for origin, value, _ in edits:
        if origin.rendered_from and origin.rendered_from.tool == "cdk":
            change = f"{setting_name(origin, resize.workload)} to {value}"
            constructs[origin.rendered_from.template].append(change)
    if constructs:
        changes = "; ".join(f"in {path} set {', '.join(e)}" for path, e in constructs.items())
        raise CannotEditError(f"cdk synth writes this file; {changes}", edits[0].origin)
    return edits


def _edits(resize: Resize) -> Iterator[Edit]:
    if not resize.workload.declared:
        raise CannotEditError("its task definition is not in the input")
    for setting in resize.settings:
        if setting.target is not None:
            if setting.target.origin.path[0] == "ScalingPolicies":
                reason = "its scaling policy must change too, and is in no template"
                raise CannotEditError(reason, setting.target.origin)
            yield Edit(setting.target.origin, setting.new)
        elif setting.container is not None:
            yield from _container_edit(setting, setting.container, resize)
        elif setting.differs:
            yield _task_edit(setting, _size(_task(resize), setting.resource))


def _container_edit(setting: Setting, container: Container, resize: Resize) -> Iterator[Edit]:
    resource, amount = setting.resource, _in_ecs_units(setting.resource, setting.new)
    if resource in container.unknown:
        raise CannotEditError(TEMPLATED, container.origin_of("requests", resource))
    limit = _in_ecs_units(resource, resized(container, resize.settings).limits.get(resource, 0))
    if resource == CPU:
        # On Windows the one value is also a hard cap.
        amount = max(amount, limit)
        # Millicores do not hold every number of units, so one that stays is not converted back.
        if setting.part == "limit" or units_to_millicores(amount) == setting.old:
            return
    elif setting.part == "request" and amount == limit:
        if setting.written is None:
            return
        amount -= 1  # ECS wants `memory` to be above `memoryReservation`
    if str(setting.written) != str(amount):
        yield Edit(container.origin_of(f"{setting.part}s", resource), amount, setting.written)


def _task_edit(setting: Setting, size: TaskSetting) -> Edit:
    if size.unknown:
        raise CannotEditError(TEMPLATED, size.origin)
    amount = _in_ecs_units(setting.resource, setting.new)
    in_units = amount / (UNITS_PER_VCPU if setting.resource == CPU else MIB_PER_GB)
    unit = _UNIT.search(str(size.written))
    if unit and (in_units * 4).is_integer():
        return Edit(size.origin, f"{in_units:g}{unit[0]}", size.written)
    return Edit(size.origin, amount, size.written)
