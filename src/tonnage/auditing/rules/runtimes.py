"""Rules that compare a runtime's threads and heap with the CPU and memory that it is given."""

import math
from collections.abc import Iterator, Sequence

from tonnage.auditing.rules.requests import is_implausible_cpu
from tonnage.auditing.subject import AuditedContainer, Subject, Violation, cpus_text
from tonnage.model.ecs import UNITS_PER_VCPU, smallest_fargate_size
from tonnage.model.finding import Severity
from tonnage.model.origin import Origin
from tonnage.model.quantity import format_amount
from tonnage.model.resources import CPU, MEMORY, MIB
from tonnage.model.runtimes.memory import memory_settings
from tonnage.model.runtimes.settings import NGINX_AUTOTUNE

#: Garbage collection and helper threads can put this much to use beyond the ceiling.
_SPARE_CORES = 0.2
_THROTTLED_OFTEN = 0.1
_THROTTLED_HARDLY = 0.01
#: Only `info`: idle workers of these cost little, or a newer version reads the CPU limit itself.
_MOSTLY_HARMLESS = ("nginx", "envoy", "haproxy", "go", "java", "dotnet")


_HEAP_SHARE_OF_LIMIT = 0.75


def cpu_above_ceiling(subject: Subject) -> Iterator[Violation]:
    ceilings = [member.ceiling.usable_cpus or 0 for member in subject.running]
    if subject.shared_request and ceilings and all(ceilings) and subject.all_shown:
        if subject.shared_request > sum(ceilings) + _SPARE_CORES:
            yield _shared_excess(subject, subject.shared_request, sum(ceilings))
        return
    for member in subject.running:
        usable = member.ceiling.usable_cpus
        if usable is None or is_implausible_cpu(member.container):
            continue
        if member.request and member.request > usable + _SPARE_CORES:
            yield _own_excess(subject, member, member.request, usable)
        elif subject.workload.platform == "compose" and (member.limit or 0) > usable + _SPARE_CORES:
            yield _idle_allowance(member, member.limit or 0, usable)


def _own_excess(
    subject: Subject, member: AuditedContainer, request: float, usable: float
) -> Violation:
    change = f"request {cpus_text(usable)}"
    if subject.workload.ecs is not None:
        change = f"set cpu to {math.ceil(usable * UNITS_PER_VCPU)}"
    written = member.container.written
    block = "limits" if CPU in written.limits and CPU not in written.requests else "requests"
    return Violation(
        "cpu-above-ceiling",
        "warning",
        member.container.origin_of(block, CPU),
        member.name,
        _excess_message(request, usable, [member]),
        _confirmed(f"{change}, or run more threads or processes", [member]),
        (request - usable) * subject.replicas,
    )


def _shared_excess(subject: Subject, request: float, usable: float) -> Violation:
    task, needed = subject.workload.ecs, usable
    origin = subject.spec.origin.at("resources", "requests", CPU)
    change = f"request {cpus_text(usable)} for the pod"
    if task is not None:
        origin, units = task.cpu.origin, math.ceil(usable * UNITS_PER_VCPU)
        size = smallest_fargate_size(units, task.memory.amount or 0, task.windows)
        if task.requires_fargate and size is not None:
            units, needed = size.cpu_units, size.cpu_units / UNITS_PER_VCPU
        change = f"set the task's cpu to {units}"
    message = _excess_message(request, usable, subject.running)
    name = subject.sole_container
    if needed >= request:
        fix = "Fargate has no smaller size with this memory; run more workers in the task."
        return Violation("cpu-above-ceiling", "info", origin, name, message, fix)
    fix = _confirmed(f"{change}, or run more threads or processes", subject.running)
    wasted = (request - needed) * subject.replicas
    return Violation("cpu-above-ceiling", "warning", origin, name, message, fix, wasted)


def _idle_allowance(member: AuditedContainer, limit: float, usable: float) -> Violation:
    return Violation(
        "cpu-above-ceiling",
        "info",
        member.container.origin_of("limits", CPU),
        member.name,
        f"Is allowed {cpus_text(limit)} but can use about {usable:g}: {member.ceiling.evidence}.",
        "A limit reserves nothing, so nothing is wasted. For more throughput, add replicas.",
    )


def _excess_message(request: float, usable: float, members: Sequence[AuditedContainer]) -> str:
    evidence = "; ".join(dict.fromkeys(member.ceiling.evidence for member in members))
    return f"Reserves {cpus_text(request)} but can use about {usable:g}: {evidence}."


def _confirmed(change: str, members: Sequence[AuditedContainer]) -> str:
    """Worker threads do not show in a manifest, so advice from it alone needs a check."""
    if all(member.observed or member.ceiling.confidence == "stated" for member in members):
        peak = sum(member.observed.peak_cores for member in members if member.observed)
        seen = f" Usage peaked at {peak:.2f} cores." if peak else ""
        return f"{change[0].upper()}{change[1:]}.{seen}"
    return f"Confirm with 'tonnage probe' under load, then {change}."


def threads_above_limit(subject: Subject) -> Iterator[Violation]:
    for member in subject.running:
        if member.limit is None:
            continue
        ceiling, throttled = member.ceiling, member.observed and member.observed.throttled_share
        threads = ceiling.busy_threads if ceiling.sizing == "fixed" else None
        seen = "" if throttled is None else f" It was throttled in {throttled:.0%} of periods."
        if threads is not None and threads > max(1, member.limit):
            message = (
                f"Runs {threads} busy threads or processes ({ceiling.evidence}) under a limit of "
                f"{cpus_text(member.limit)}: under load they stall for "
                f"{100 - 100 * member.limit / threads:.0f} ms in every 100.{seen}"
            )
            fewer = max(1, math.floor(member.limit))
            fix = (
                f"Raise the limit to {threads} CPUs, or lower {ceiling.knob or 'them'} to {fewer}."
            )
        elif throttled is not None and throttled >= _THROTTLED_OFTEN:
            message = f"Its threads want more than its limit of {cpus_text(member.limit)}.{seen}"
            fix = "Raise or remove the CPU limit, or run fewer threads."
        else:
            continue
        hardly = throttled is not None and throttled < _THROTTLED_HARDLY
        origin = _limit_origin(subject, member)
        severity: Severity = "info" if hardly else "warning"
        yield Violation("threads-above-limit", severity, origin, member.name, message, fix)


def _limit_origin(subject: Subject, member: AuditedContainer) -> Origin:
    if CPU not in member.container.limits and subject.workload.ecs is not None:
        return subject.workload.ecs.cpu.origin
    return member.container.origin_of("limits", CPU)


def threads_not_tied(subject: Subject) -> Iterator[Violation]:
    # A Fargate task has a machine of about its own size.
    for member in () if subject.on_fargate else subject.running:
        ceiling = member.ceiling
        if ceiling.sizing == "host" and member.limit is not None and ceiling.knob is not None:
            yield Violation(
                "threads-not-tied",
                "info" if ceiling.runtime in _MOSTLY_HARMLESS else "warning",
                _limit_origin(subject, member),
                member.name,
                f"Its threads ignore the limit of {cpus_text(member.limit)}: {ceiling.evidence}.",
                _how_to_set_threads(subject, member, ceiling.knob, math.ceil(member.limit)),
            )


def _how_to_set_threads(subject: Subject, member: AuditedContainer, knob: str, threads: int) -> str:
    if knob == "worker_processes":
        if subject.workload.ecs is None:
            return f"Set {NGINX_AUTOTUNE}=1, or 'worker_processes {threads};' in nginx.conf."
        return f"Set 'worker_processes {threads};' in nginx.conf."
    if not (knob.isupper() or knob.startswith("-")):
        return f"Set '{knob} {threads}' in its configuration."
    if subject.workload.platform != "kubernetes" or CPU not in member.container.limits:
        return f"Set {knob}={threads}."
    name = knob if knob.isupper() else "CPU_LIMIT"
    variable = f"{{name: {name}, valueFrom: {{resourceFieldRef: {{resource: limits.cpu}}}}}}"
    return f"Add to env: {variable}" + ("." if knob.isupper() else f", and pass {knob}=$({name}).")


def heap_above_limit(subject: Subject) -> Iterator[Violation]:
    for member in subject.members:
        config_maps = subject.index.cluster.config_maps
        container = member.container.with_config_maps(subject.workload.namespace, config_maps)
        limit = container.limits.get(MEMORY) or subject.spec.pod_limits.get(MEMORY)
        if limit and (heap := memory_settings(container).heap_under(limit)) >= limit:
            fitting_mib = int(limit * _HEAP_SHARE_OF_LIMIT / MIB)
            needed = math.ceil(heap / _HEAP_SHARE_OF_LIMIT / MIB) * MIB
            yield Violation(
                "heap-above-limit",
                "warning",
                container.origin_of("limits", MEMORY),
                container.name,
                f"Its heap may grow to {format_amount(MEMORY, heap)} under a memory limit of "
                f"{format_amount(MEMORY, limit)}, so it is killed before the heap is full.",
                f"Lower the heap to about {fitting_mib} MiB, "
                f"or raise the limit to {format_amount(MEMORY, needed)}.",
            )
