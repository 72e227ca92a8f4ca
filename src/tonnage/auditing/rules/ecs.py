"""What ECS refuses in a task or service, and CPU units that are legal but misleading."""

from collections.abc import Iterator

from tonnage.auditing.rules.validation import Refusal, memory_refusals, repeated_names
from tonnage.auditing.subject import Subject, Violation
from tonnage.model.container import Container
from tonnage.model.ecs import UNITS_PER_VCPU, EcsTask, fargate_sizes, smallest_fargate_size
from tonnage.model.pod import PodSpec
from tonnage.model.resources import CPU, MEMORY, MIB, NVIDIA_GPU

_EC2_TASK_UNITS = range(128, 196_608 + 1)
_MAX_STRATEGIES = 5
_MAX_CONSTRAINTS = 10


#: Below this, a twentieth of a core already reads as about 100%.
_FEW_UNITS = 64


def ecs_refusals(subject: Subject) -> Iterator[Violation]:
    task, spec = subject.workload.ecs, subject.spec
    if task is None:
        return
    fargate = task.requires_fargate or subject.on_fargate
    for container in spec.containers:
        refusals = [*memory_refusals(container), *_container_refusals(container, task, fargate)]
        for origin, message, fix in refusals:
            yield Violation("ecs-invalid-task", "error", origin, container.name, message, fix)
    refusals = [*repeated_names(spec), *_totals(task, spec, fargate), *_placement(subject, task)]
    for origin, message, fix in refusals:
        yield Violation("ecs-invalid-task", "error", origin, None, message, fix)
    for origin, message, fix in _fargate_size(task, spec) if fargate else ():
        yield Violation("fargate-size", "error", origin, None, message, fix)


def _container_refusals(container: Container, task: EcsTask, fargate: bool) -> Iterator[Refusal]:
    has_memory = MEMORY in container.requests or MEMORY in container.unknown
    if not (has_memory or task.memory.is_set or fargate):
        message = "Has neither memory nor memoryReservation, and the task has no memory."
        yield container.origin, message, "Set one of the three, in MiB."
    task_bytes, limit = (task.memory.amount or 0) * MIB, container.limits.get(MEMORY, 0)
    # A reservation above the task's memory is reported with the totals.
    if container.requests.get(MEMORY, 0) <= task_bytes < limit:
        message = f"Its memory is above the task's {task.memory.amount} MiB."
        yield container.origin_of("limits", MEMORY), message, "Lower it, or raise the task's."
    if fargate and (container.requests.get(NVIDIA_GPU) or NVIDIA_GPU in container.unknown):
        origin = container.origin_of("limits", NVIDIA_GPU)
        yield origin, "Fargate has no GPUs.", "Run it on EC2 or Managed Instances."


def _totals(task: EcsTask, spec: PodSpec, fargate: bool) -> Iterator[Refusal]:
    units, memory_mib = _container_totals(spec)
    if task.cpu.amount and task.cpu.amount not in _EC2_TASK_UNITS and not fargate:
        message = f"A task's cpu is from 128 to 196608 units, not {task.cpu.amount}."
        yield task.cpu.origin, message, "One vCPU is 1024 units, or '1 vCPU'."
    elif task.cpu.amount and units > task.cpu.amount:
        message = f"The containers' cpu adds up to {units}, above the task's {task.cpu.amount}."
        yield task.cpu.origin, message, "Lower the containers' cpu, or raise the task's."
    if task.memory.amount and memory_mib > task.memory.amount:
        message = f"The containers reserve {memory_mib} MiB, above the task's {task.memory.amount}."
        yield task.memory.origin, message, "Lower the containers' memory, or raise the task's."
    if task.requires_fargate and task.network_mode not in ("awsvpc", None):
        message = f"Fargate needs the awsvpc network mode, not {task.network_mode}."
        yield task.origin, message, "Set networkMode to awsvpc."


def _container_totals(spec: PodSpec) -> tuple[int, int]:
    units = sum(container.cpu_shares or 0 for container in spec.containers)
    return units, sum(container.requests.get(MEMORY, 0) for container in spec.containers) // MIB


def _placement(subject: Subject, task: EcsTask) -> Iterator[Refusal]:
    origin = subject.workload.origin
    rules = [rule for rule in task.strategies + task.constraints if rule.type != "unknown"]
    if subject.on_fargate and (rules or task.daemon):
        message = "Fargate takes no placement strategy or constraint, and runs no daemon service."
        yield origin, message, "Remove them, or use the EC2 launch type."
    if len(task.strategies) > _MAX_STRATEGIES or len(task.constraints) > _MAX_CONSTRAINTS:
        message = "A service has at most 5 placement strategies and 10 constraints."
        yield origin, message, "Remove some."


def _fargate_size(task: EcsTask, spec: PodSpec) -> Iterator[Refusal]:
    cpu, memory = task.cpu, task.memory
    if any(
        (cpu.unknown or cpu.amount == size.cpu_units)
        and (memory.unknown or memory.amount == size.memory_mib)
        for size in fargate_sizes(task.windows)
    ):
        return
    units, memory_mib = _container_totals(spec)
    size = smallest_fargate_size(cpu.amount or units, memory.amount or memory_mib, task.windows)
    fix = "No Fargate size is that large; use EC2."
    if size is not None:
        fix = f"The smallest size that holds it is cpu {size.cpu_units}, memory {size.memory_mib}."
    if not (cpu.is_set and memory.is_set):
        yield task.origin, "Fargate needs the task's own cpu and memory.", fix
        return
    pair = f"cpu {cpu.written or '(unknown)'} with memory {memory.written or '(unknown)'}"
    yield cpu.origin, f"Fargate{' for Windows' if task.windows else ''} has no {pair}.", fix


def cpu_units(subject: Subject) -> Iterator[Violation]:
    task = subject.workload.ecs
    if task is None or task.requires_fargate or (task.cpu.is_set and not task.windows):
        return
    known = [each.container for each in subject.members if CPU not in each.container.unknown]
    total = sum(container.cpu_shares or 0 for container in known)
    all_known = len(known) == len(subject.members)
    for container in known:
        origin, units = container.origin_of("requests", CPU), container.cpu_shares
        if task.windows:
            if not units:
                message = "On Windows, cpu is a hard cap, and 0 or none caps it at 1% of the host."
                fix = "Set cpu, or ECS_ENABLE_CPU_UNBOUNDED_WINDOWS_WORKAROUND=true on the agent."
                yield Violation("ecs-windows-cpu", "warning", origin, container.name, message, fix)
        elif not units and container.role != "init":
            message, fix = _unreserved(subject, total == 0 and all_known)
            yield Violation("ecs-cpu-unreserved", "info", origin, container.name, message, fix)
        elif units and total < _FEW_UNITS and all_known:
            yield Violation("ecs-cpu-tiny", "warning", origin, container.name, *_tiny(units, total))


def _unreserved(subject: Subject, whole_task: bool) -> tuple[str, str]:
    if not whole_task:
        return (
            "Reserves no CPU. Its usage still counts in the service's CPUUtilization, against "
            "the other containers' units.",
            "Keep it for a small sidecar. Otherwise set cpu to what it uses.",
        )
    host = subject.index.host_cpus("ecs")
    reading = f"about {1 / host:.1%} on {host:g} vCPUs" if host else "about 25% on 4 vCPUs"
    acts = " Autoscaling acts on that figure." if subject.workload.autoscaler else ""
    return (
        "Reserves no CPU, so it is placed by memory alone and yields to every task that does. "
        f"CPUUtilization is measured against the host: one busy core reads {reading}.{acts}",
        "Keep it if that is meant. Otherwise set cpu to what it uses; 1024 is one vCPU.",
    )


def _tiny(units: int, total: int) -> tuple[str, str]:
    return (
        f"The task reserves {total} of the {UNITS_PER_VCPU} units in a vCPU, and CPUUtilization "
        f"is measured against that: a tenth of a core reads {0.1 * UNITS_PER_VCPU / total:,.0%}.",
        f"Set cpu to what it uses ({units} vCPU would be {units * UNITS_PER_VCPU}), "
        "or to 0 to reserve nothing."
        if units <= 8
        else "Set cpu to what it uses, such as 128, or to 0 to reserve nothing.",
    )
