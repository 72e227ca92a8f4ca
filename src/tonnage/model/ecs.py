"""What an ECS service has beyond a workload. ECS counts CPU in units and memory in MiB."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import msgspec

from tonnage.model.container import Container
from tonnage.model.node import Node
from tonnage.model.origin import GENERATED, Origin
from tonnage.model.quantity import Written
from tonnage.model.resources import CPU

UNITS_PER_VCPU = 1024
MIB_PER_GB = 1024
#: The API's integers have 32 bits.
LARGEST_INTEGER = 2**31 - 1

#: The kinds of ECS workloads. A task definition is one where no service in the input runs it.
SERVICE, TASK_DEFINITION = "Service", "TaskDefinition"
#: The namespace of an ECS workload is its cluster's name, or this where the input does not say.
UNNAMED_CLUSTER = "ecs"

#: The keys of a container instance's `Node.annotations`.
AGENT_VERSION = "ecs.agent-version"
CLUSTER = "ecs.cluster"
#: A label of a container instance, and one of a task.
CAPACITY_PROVIDER = "ecs.capacity-provider"
TASK_GROUP = "ecs.task-group"

LaunchType = Literal["EC2", "FARGATE", "EXTERNAL", "MANAGED_INSTANCES"]


class TaskSetting(NamedTuple):
    """A task-level `cpu` or `memory`."""

    #: In CPU units or MiB. None where it is absent or unknown.
    amount: int | None = None
    written: Written | None = None
    origin: Origin = GENERATED
    #: Whether it is set, but to a value that cannot be resolved.
    unknown: bool = False

    @property
    def is_set(self) -> bool:
        return self.unknown or self.amount is not None


class PlacementRule(NamedTuple):
    """A strategy (`binpack`, `spread`, `random`) or constraint (`distinctInstance`, `memberOf`)."""

    type: str
    #: A strategy's field, or a constraint's expression. None where it cannot be resolved.
    argument: str | None = ""


class EcsTask(msgspec.Struct, frozen=True):
    """A container's exact CPU units are its `cpu_shares`."""

    family: str
    cpu: TaskSetting = TaskSetting()
    memory: TaskSetting = TaskSetting()
    #: None where neither the service nor the task definition settles it.
    launch_type: LaunchType | None = None
    #: Fargate's rules apply to a definition that lists it, wherever the tasks then run.
    requires_fargate: bool = False
    windows: bool = False
    architecture: str = "X86_64"
    #: None where it cannot be resolved.
    network_mode: str | None = "bridge"
    strategies: tuple[PlacementRule, ...] = ()
    #: The service's and the task definition's.
    constraints: tuple[PlacementRule, ...] = ()
    capacity_providers: tuple[str, ...] = ()
    #: Whether the service runs one task on each instance.
    daemon: bool = False
    #: Whether the desired count cannot be resolved, so that the workload's `replicas` is a guess.
    unknown_count: bool = False
    #: Whether the file states no count, so that a deployment keeps the one that runs.
    keeps_count: bool = False
    #: Whether other values of the template's parameters would add containers.
    has_optional_containers: bool = False
    #: Set where CloudFormation names the service, as `STACK-LOGICAL_ID-SUFFIX`.
    logical_id: str | None = None
    #: None where the template does not show it.
    stack: str | None = None
    #: The task definition's mapping.
    origin: Origin = GENERATED

    def leaves_cpu_unreserved(self, container: Container) -> bool:
        """`cpu` 0 or absent in a task without a size: a choice to be placed by memory alone."""
        return not (self.cpu.is_set or container.cpu_shares or CPU in container.unknown)


class FargateSize(NamedTuple):
    cpu_units: int
    memory_mib: int


#: The memory sizes in MiB that go with each number of CPU units.
FARGATE_MEMORY: dict[int, Sequence[int]] = {
    256: (512, 1024, 2048),
    512: range(1024, 4097, 1024),
    1024: range(2048, 8193, 1024),
    2048: range(4096, 16385, 1024),
    4096: range(8192, 30721, 1024),
    8192: range(16384, 61441, 4096),
    16384: range(32768, 122881, 8192),
    32768: (61440, 122880, 249856),
}
_WINDOWS_FARGATE_CPUS = (1024, 2048, 4096)


def fargate_sizes(windows: bool = False) -> Iterator[FargateSize]:
    """Every valid size, by CPU and then by memory."""
    for cpu_units in _WINDOWS_FARGATE_CPUS if windows else FARGATE_MEMORY:
        yield from (FargateSize(cpu_units, memory) for memory in FARGATE_MEMORY[cpu_units])


def smallest_fargate_size(
    cpu_units: float, memory_mib: float, windows: bool = False
) -> FargateSize | None:
    """The smallest valid size that holds both amounts, or None if none does."""
    for size in fargate_sizes(windows):
        if size.cpu_units >= cpu_units and size.memory_mib >= memory_mib:
            return size
    return None


def is_generated_name(name: str, stack: str | None, logical_id: str) -> bool:
    """Whether CloudFormation may have named a service so. Without a `stack`, any will do."""
    pattern = f"{re.escape(stack) if stack else '.+'}-{re.escape(logical_id)}-[A-Za-z0-9]{{8,}}"
    return re.fullmatch(pattern, name) is not None


def units_to_millicores(units: int) -> int:
    return -(-units * 1000 // UNITS_PER_VCPU)


def millicores_to_units(millicores: int) -> int:
    """The inverse of `units_to_millicores`, to within one unit."""
    return millicores * UNITS_PER_VCPU // 1000


def agent_version(node: Node) -> tuple[int, ...] | None:
    parts = node.annotations.get(AGENT_VERSION, "").removeprefix("v").split(".")
    if all(part.isdecimal() and len(part) < 9 for part in parts):
        return tuple(map(int, parts))
    return None
