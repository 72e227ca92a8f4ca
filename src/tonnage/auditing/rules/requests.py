"""Rules about sizes that are legal but absent, too small, or surely not what was meant."""

import math
import re
from collections.abc import Iterator

from tonnage.auditing.subject import Subject, Violation
from tonnage.model.container import Container
from tonnage.model.quantity import format_amount, parse_amount
from tonnage.model.resources import CPU, EPHEMERAL_STORAGE, GIB, MEMORY, MIB, is_gpu
from tonnage.model.wording import counted

_NUMBER_AND_UNIT = re.compile(r"\+?([0-9.]*)([a-zA-Z]*)")
#: No container starts in less.
_LEAST_BYTES = 4 * MIB
_MOST_MEMORY_BYTES = 64 * 1024 * GIB
_MOST_CORES = 2000
_MOST_GPUS = 1024
#: From here a bare number is taken for millicores, unless there is memory to match.
_MANY_CORES = 100
_LEAST_BYTES_PER_CORE = 256 * MIB


def missing_requests(subject: Subject) -> Iterator[Violation]:
    for member in subject.running:
        container = member.container
        stated = {*container.requests, *subject.spec.pod_requests}
        missing = [resource for resource in (CPU, MEMORY) if resource not in stated]
        # Without an image this is a patch, or an operator fills the container in.
        if missing and container.image:
            first_evicted = ", and it is among the first to be evicted" if MEMORY in missing else ""
            yield Violation(
                "missing-requests",
                "warning",
                container.origin_of("requests", missing[0]),
                container.name,
                f"Has no {' or '.join(missing)} request, so the scheduler holds none for it"
                f"{first_evicted}.",
                "Set resources.requests; 'tonnage recommend' gives figures from usage.",
            )


def oom_killed(subject: Subject) -> Iterator[Violation]:
    for member in subject.members:
        container, limit = member.container, member.container.limits.get(MEMORY)
        # A pod that ran under a lower limit says nothing of the present one.
        pods = sum(
            each.name == member.name and each.limits.get(MEMORY, math.inf) >= (limit or math.inf)
            for pod in subject.workload.pods
            if member.name in pod.oom_killed
            for each in pod.spec.containers
        )
        if kills := subject.evidence.oom_kills.get((subject.workload.key, member.name)):
            seen = f"Its usage records {counted(kills, 'OOM kill')}"
        elif pods:
            seen = f"Its last run ended in an OOM kill in {counted(pods, 'pod')}"
        else:
            continue
        size = f"its memory limit is {format_amount(MEMORY, limit)}" if limit else "it has no limit"
        yield Violation(
            "oom-killed",
            "warning",
            container.origin_of("limits" if limit else "requests", MEMORY),
            container.name,
            f"{seen}; {size}.",
            "Raise its memory, or look for a leak; 'tonnage recommend' gives a figure.",
        )


def suspicious_units(subject: Subject) -> Iterator[Violation]:
    owners = [(each.name, each.written, each) for each in subject.spec.containers]
    for name, written, container in [*owners, (None, subject.spec.written, None)]:
        memory_bytes = container.requests.get(MEMORY) if container else None
        for block, quantities in (("requests", written.requests), ("limits", written.limits)):
            for resource, quantity in quantities.items():
                if (suspicion := _suspicion(resource, str(quantity).strip(), memory_bytes)) is None:
                    continue
                origin = subject.spec.origin.at("resources", block, resource)
                yield Violation(
                    "suspicious-unit",
                    "warning",
                    container.origin_of(block, resource) if container else origin,
                    name,
                    f"{block}.{resource}: {quantity} means {suspicion[0]}.",
                    suspicion[1],
                )


def is_implausible_cpu(container: Container) -> bool:
    return _too_many_cores(container.requests.get(CPU, 0) / 1000, container.requests.get(MEMORY))


def _too_many_cores(cores: float, memory_bytes: int | None) -> bool:
    if cores < _MANY_CORES:
        return False
    if memory_bytes is None:
        return cores % 50 == 0 or cores > _MOST_CORES
    return cores > _MOST_CORES or memory_bytes < cores * _LEAST_BYTES_PER_CORE


def _suspicion(resource: str, text: str, memory_bytes: int | None) -> tuple[str, str] | None:
    """What the quantity means, and what was probably meant."""
    amount = parse_amount(resource, text)
    parts = _NUMBER_AND_UNIT.fullmatch(text)
    number, unit = parts.groups() if parts else (text, "")
    if not number:
        return "zero", f"Put a number before {unit}."
    if resource == CPU:
        if _too_many_cores(amount / 1000, memory_bytes):
            return f"{amount / 1000:,.0f} CPUs", f"Did you mean {number}m?"
        if unit == "m" and number.startswith(("0.", ".")) and amount:
            return "under a thousandth of a CPU", f"Did you mean {number}?"
    elif resource in (MEMORY, EPHEMERAL_STORAGE) and 0 < amount < _LEAST_BYTES:
        size = f"{number} thousandths of a byte" if unit == "m" else f"{amount:,} bytes"
        meant = "Gi" if unit in ("M", "Mi") or (amount <= 16 and not unit) else "Mi"
        return size, f"Did you mean {number}{meant}?"
    elif resource == MEMORY and amount > _MOST_MEMORY_BYTES:
        return f"{amount / 1024 / GIB:,.0f} TiB", "Write it in Mi or Gi."
    elif is_gpu(resource) and amount > _MOST_GPUS:
        return f"{amount:,} devices", "GPUs are counted: write a plain number, such as 1."
    return None
