"""Task definitions, in the API's spelling or CloudFormation's."""

import re
from typing import NamedTuple

from tonnage.model.container import Container, HostPort, Role, Unresolved, WrittenResources
from tonnage.model.ecs import (
    LARGEST_INTEGER,
    MIB_PER_GB,
    UNITS_PER_VCPU,
    EcsTask,
    LaunchType,
    PlacementRule,
    TaskSetting,
    units_to_millicores,
)
from tonnage.model.pod import PodSpec
from tonnage.model.quantity import quoted_amount
from tonnage.model.resources import CPU, MEMORY, MIB, NVIDIA_GPU
from tonnage.model.runtimes.commands import HIDDEN
from tonnage.sources.documents.cursor import Cursor

#: Stands for all the containers of a Terraform plan that does not know them yet.
UNKNOWN_CONTAINERS = "(known after apply)"

_WITH_UNIT = re.compile(r"([0-9]{1,6}(?:\.[0-9]*)?|\.[0-9]+) *([a-zA-Z]+)")


class TaskDefinition(NamedTuple):
    """An ECS task definition: its size, its containers and its tags."""

    task: EcsTask
    spec: PodSpec
    #: With its containers' `tonnage/` labels, each key ending in the container's name.
    tags: dict[str, str]
    revision: int = 0


def read_definition(definition: Cursor, default_family: str) -> TaskDefinition:
    listed = definition["containerDefinitions"]
    if listed.unknown or any(each.unknown for each in listed.items()):
        raise UnresolvedError(listed)
    if not listed.items():
        raise listed.error("a task definition needs at least one container")
    task = _task(definition, default_family)
    return with_containers(task, listed, tags(definition), definition["revision"].whole_number())


def with_containers(
    task: EcsTask, listed: Cursor, own_tags: dict[str, str], revision: int | None = None
) -> TaskDefinition:
    entries = listed.items()
    awaited = {
        dependency["containerName"].text()
        for entry in entries
        for dependency in entry["dependsOn"].items()
        if dependency["condition"].text() in ("SUCCESS", "COMPLETE")
    }
    containers = tuple(
        _container(entry, task, "init" if entry["name"].text() in awaited else "main")
        for entry in entries
    )
    for entry, container in zip(entries, containers, strict=True):
        for key, value in entry["dockerLabels"].entries():
            if key.startswith("tonnage/") and (text := value.text()) is not None:
                own_tags[f"{key}.{container.name}"] = text
    return TaskDefinition(task, _pod_spec(task, containers), own_tags, revision or 0)


class UnresolvedError(Exception):
    """The containers depend on something outside the file, so there is nothing to read."""

    def __init__(self, place: Cursor) -> None:
        super().__init__(f"line {place.origin.line}: the containers cannot be resolved")


def tags(resource: Cursor) -> dict[str, str]:
    pairs = ((tag["key"].text() or "", tag["value"].text()) for tag in resource["tags"].items())
    return {key: value for key, value in pairs if value is not None}


def placement_rules(rules: Cursor, argument: str) -> tuple[PlacementRule, ...]:
    if rules.unknown:
        return (PlacementRule("unknown", None),)
    return tuple(
        PlacementRule(
            rule["type"].text() or "unknown",
            None if rule[argument].unknown else rule[argument].text() or "",
        )
        for rule in rules.items()
    )


def task_size(task: Cursor) -> tuple[TaskSetting, TaskSetting]:
    """The task-level `cpu` and `memory`."""
    cpu, memory = task["cpu"], task["memory"]
    return _task_setting(cpu, "vCPU", UNITS_PER_VCPU), _task_setting(memory, "GB", MIB_PER_GB)


def _task_setting(value: Cursor, unit: str, size_of_unit: int) -> TaskSetting:
    """`1024`, or with its unit, `1 vCPU` or `1 GB`."""
    text = (value.text() or "").strip()
    if not text:
        return TaskSetting(origin=value.origin, unknown=value.unknown)
    with_unit = _WITH_UNIT.fullmatch(text)
    if with_unit and with_unit[2].lower() == unit.lower():
        return TaskSetting(round(float(with_unit[1]) * size_of_unit), value.value, value.origin)
    if not (text.isascii() and text.isdecimal() and len(text) < 10):
        forms = f"a whole number or a size such as '1 {unit}'"
        raise value.error(f"{quoted_amount(text)} must be {forms}")
    return TaskSetting(int(text), value.value, value.origin)


def _task(definition: Cursor, default_family: str) -> EcsTask:
    compatibilities = {each.text() for each in definition["requiresCompatibilities"].items()}
    platform, network_mode = definition["runtimePlatform"], definition["networkMode"]
    listed = definition["containerDefinitions"]
    return EcsTask(
        definition["family"].text() or default_family,
        *task_size(definition),
        launch_type=_only_launch_type(compatibilities),
        requires_fargate="FARGATE" in compatibilities,
        windows=(platform["operatingSystemFamily"].text() or "").startswith("WINDOWS"),
        architecture=platform["cpuArchitecture"].text() or "X86_64",
        network_mode=None if network_mode.unknown else network_mode.text() or "bridge",
        constraints=placement_rules(definition["placementConstraints"], "expression"),
        has_optional_containers=any(each.absent for each in listed.items(with_absent=True)),
        origin=definition.origin,
    )


def _only_launch_type(compatibilities: set[str | None]) -> LaunchType | None:
    if compatibilities == {"FARGATE"}:
        return "FARGATE"
    return "EC2" if compatibilities <= {"EC2"} else None


def _pod_spec(task: EcsTask, containers: tuple[Container, ...]) -> PodSpec:
    """ECS reserves for every container at once, even for one that has finished."""
    reserved = {
        CPU: units_to_millicores(task.cpu.amount or sum(c.cpu_shares or 0 for c in containers)),
        MEMORY: (task.memory.amount or 0) * MIB
        or sum(each.requests.get(MEMORY, 0) for each in containers),
    }
    settings = {CPU: task.cpu, MEMORY: task.memory}
    limits = {name: reserved[name] for name, setting in settings.items() if setting.amount}
    written = {name: each.written for name, each in settings.items() if each.written is not None}
    has_init = any(each.role == "init" for each in containers)
    return PodSpec(
        tuple(sorted(containers, key=lambda each: each.role != "init")),
        pod_requests={name: n for name, n in reserved.items() if n} if has_init else limits,
        pod_limits=limits,
        priority=0,
        written=WrittenResources(written, written),
        origin=task.origin,
    )


def _container(entry: Cursor, task: EcsTask, role: Role) -> Container:
    cpu, memory, reservation = entry["cpu"], entry["memory"], entry["memoryReservation"]
    units = cpu.whole_number(LARGEST_INTEGER)
    limit_mib = memory.whole_number(LARGEST_INTEGER)
    reserved_mib = reservation.whole_number(LARGEST_INTEGER)
    requests, limits = {}, {}
    unknown = [CPU] if cpu.unknown else []
    if units is not None:
        requests[CPU] = units_to_millicores(units)
    if units and task.windows:
        limits[CPU] = requests[CPU]
    if limit_mib:
        limits[MEMORY] = limit_mib * MIB
    if not reservation.unknown and (held_mib := reserved_mib or limit_mib):
        requests[MEMORY] = held_mib * MIB
    if memory.unknown or reservation.unknown:
        unknown.append(MEMORY)
    values = {"requests.cpu": cpu, "requests.memory": reservation, "limits.memory": memory}
    places = {key: value.origin for key, value in values.items()}
    if (gpus := _gpu_requirement(entry)) is not None:
        places[f"limits.{NVIDIA_GPU}"] = gpus.origin
        if gpus.absent or gpus.unknown or gpus.text() == "ALL":
            unknown.append(NVIDIA_GPU)
        else:
            requests[NVIDIA_GPU] = limits[NVIDIA_GPU] = gpus.whole_number(LARGEST_INTEGER) or 0
    return Container(
        entry["name"].text() or f"container-{entry.origin.path[-1]}",
        requests,
        limits,
        role,
        entry["image"].text() or "",
        command=_words(entry["entryPoint"]),
        args=_words(entry["command"]),
        env=_environment(entry),
        has_hidden_env=entry["environment"].unknown or bool(entry["environmentFiles"].value),
        host_ports=_host_ports(entry, task.network_mode),
        written=WrittenResources(
            _written({CPU: cpu, MEMORY: reservation}), _written({MEMORY: memory})
        ),
        origin=entry.origin,
        cpu_shares=units,
        unknown=tuple(unknown),
        places=places,
    )


def _written(values: dict[str, Cursor]) -> dict[str, str | int | float]:
    return {name: each.value for name, each in values.items() if not (each.absent or each.unknown)}


def _gpu_requirement(entry: Cursor) -> Cursor | None:
    for requirement in entry["resourceRequirements"].items():
        if requirement["type"].text() == "GPU":
            return requirement["value"]
    return None


def _words(words: Cursor) -> tuple[str, ...]:
    if words.unknown:
        return (HIDDEN,)
    return tuple(HIDDEN if word.unknown else word.text() or "" for word in words.items())


def _environment(entry: Cursor) -> dict[str, str | Unresolved]:
    env: dict[str, str | Unresolved] = {}
    for variable in entry["environment"].items():
        value = variable["value"]
        env[variable["name"].text() or ""] = Unresolved() if value.unknown else value.text() or ""
    for secret in entry["secrets"].items():
        env[secret["name"].text() or ""] = Unresolved()
    return env


def _host_ports(entry: Cursor, network_mode: str | None) -> tuple[HostPort, ...]:
    """With `awsvpc` each task has its own interface, and its ports clash with no other's."""
    ports = []
    for mapping in entry["portMappings"].items() if network_mode != "awsvpc" else ():
        key = "containerPort" if network_mode == "host" else "hostPort"
        if port := mapping[key].whole_number(65_535):
            ports.append(HostPort(port, (mapping["protocol"].text() or "tcp").upper()))
    return tuple(ports)
