"""What the Kubernetes API server, and Docker, refuse in requests and limits."""

import difflib
import functools
import re
from collections import Counter
from collections.abc import Iterator

from tonnage.auditing.subject import Subject, Violation
from tonnage.model.container import Container
from tonnage.model.origin import Origin
from tonnage.model.pod import PodSpec
from tonnage.model.quantity import QuantityError, format_amount, parse_amount, parse_quantity
from tonnage.model.resources import CPU, EPHEMERAL_STORAGE, MEMORY, MIB, NVIDIA_GPU, is_extended

DOCKER_LEAST_MEMORY_BYTES = 6 * MIB

_HUGE_PAGES = "hugepages-"
_STANDARD = (CPU, MEMORY, EPHEMERAL_STORAGE)
_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_QUALIFIED_NAME = re.compile(
    rf"{_LABEL}(\.{_LABEL})*/[A-Za-z0-9]([-\w.]{{0,61}}[A-Za-z0-9])?", re.A
)
_MAX_NAME_LENGTH = 253 + 1 + 63

#: Where, what is wrong, and the fix.
Refusal = tuple[Origin, str, str]


def kubernetes_refusals(subject: Subject) -> Iterator[Violation]:
    for container in subject.spec.containers:
        for origin, message, fix in _container_refusals(container):
            yield Violation("invalid-resources", "error", origin, container.name, message, fix)
    for origin, message, fix in [*_pod_refusals(subject.spec), *repeated_names(subject.spec)]:
        yield Violation("invalid-resources", "error", origin, None, message, fix)


def docker_refusals(subject: Subject) -> Iterator[Violation]:
    container = subject.spec.containers[0]
    for origin, message, fix in memory_refusals(container):
        yield Violation("invalid-resources", "error", origin, container.name, message, fix)


def memory_refusals(container: Container) -> Iterator[Refusal]:
    """Docker's own checks, which hold on ECS too."""
    limit, reservation = container.limits.get(MEMORY), container.requests.get(MEMORY, 0)
    if limit is not None and limit < DOCKER_LEAST_MEMORY_BYTES:
        message = f"The memory limit is {limit:,} bytes, and Docker needs at least 6 MiB."
        yield container.origin_of("limits", MEMORY), message, "Raise it, or check its unit."
    elif limit is not None and reservation > limit:
        shown = format_amount(MEMORY, reservation), format_amount(MEMORY, limit)
        message = "The memory reservation, {}, is above the limit, {}.".format(*shown)
        fix = "Lower the reservation or raise the limit."
        yield container.origin_of("requests", MEMORY), message, fix


def repeated_names(spec: PodSpec) -> Iterator[Refusal]:
    for name, count in Counter(container.name for container in spec.containers).items():
        if count > 1:
            yield spec.origin, f"{count} containers are named {name!r}.", "Rename all but one."


def _container_refusals(container: Container) -> Iterator[Refusal]:
    for resource in container.requests:
        block = "requests" if resource in container.written.requests else "limits"
        if refusal := _name_refusal(resource) or _amount_refusal(container, resource):
            yield container.origin_of(block, resource), *refusal
    has_huge_pages = any(resource.startswith(_HUGE_PAGES) for resource in container.requests)
    if has_huge_pages and not container.requests.keys() & {CPU, MEMORY}:
        message = "Huge pages need a cpu or memory request beside them."
        yield container.origin.at("resources"), message, "Add a memory request."


@functools.lru_cache(maxsize=1024)
def _name_refusal(resource: str) -> tuple[str, str] | None:
    if resource in _STANDARD or resource.startswith(_HUGE_PAGES):
        return None
    qualified = len(resource) <= _MAX_NAME_LENGTH and _QUALIFIED_NAME.fullmatch(resource)
    if qualified and not resource.startswith("requests."):
        return None
    usual = {name: name for name in (*_STANDARD, NVIDIA_GPU, "amd.com/gpu")}
    usual |= {"gpu": NVIDIA_GPU, "storage": EPHEMERAL_STORAGE}
    close = difflib.get_close_matches(resource.lower()[:100], usual, n=1, cutoff=0.65)
    fix = "Use cpu, memory, ephemeral-storage, hugepages-SIZE, or a name that a node offers."
    message = f"{resource!r} is not a valid resource name."
    return message, f"Did you mean {usual[close[0]]}?" if close else fix


def _amount_refusal(container: Container, resource: str) -> tuple[str, str] | None:
    request, limit = container.requests[resource], container.limits.get(resource)
    if not (is_extended(resource) or resource.startswith(_HUGE_PAGES)):
        if limit is None or request <= limit:
            return None
        source = "" if resource in container.written.limits else " that a LimitRange gives it"
        return (
            f"The {resource} request, {format_amount(resource, request)}, is above the limit"
            f"{source}, {format_amount(resource, limit)}.",
            "Lower the request or raise the limit.",
        )
    for written in (container.written.requests, container.written.limits):
        if is_extended(resource) and parse_quantity(written.get(resource, 0)).denominator != 1:
            fix = "Ask for whole devices. To share a GPU, use MIG or time-slicing."
            return f"{resource} must be a whole number, not {written[resource]}.", fix
    if limit != request:
        shown = "no limit" if limit is None else f"a limit of {format_amount(resource, limit)}"
        return (
            f"{resource} has a request of {format_amount(resource, request)} and {shown}, "
            "but the two must be equal.",
            f"Write only limits: {{{resource}: {format_amount(resource, limit or request)}}}.",
        )
    return _page_refusal(resource, request) if resource.startswith(_HUGE_PAGES) else None


def _page_refusal(resource: str, amount: int) -> tuple[str, str] | None:
    try:
        page_bytes = parse_amount(MEMORY, resource.removeprefix(_HUGE_PAGES))
    except QuantityError:
        page_bytes = 0
    if not page_bytes:
        return f"{resource!r} names no page size.", "Use hugepages-2Mi or hugepages-1Gi."
    if amount % page_bytes == 0:
        return None
    whole_pages = format_amount(resource, amount + -amount % page_bytes)
    return f"{resource} must be a whole number of pages.", f"Ask for {whole_pages}."


def _pod_refusals(spec: PodSpec) -> Iterator[Refusal]:
    """Pod-level `resources`."""
    if not spec.containers:
        yield spec.origin.at("containers"), "The pod has no container.", "Add one."
    summed = spec.container_requests() if spec.pod_requests else {}
    for resource, request in spec.pod_requests.items():
        block = "requests" if resource in spec.written.requests else "limits"
        origin, limit = spec.origin.at("resources", block, resource), spec.pod_limits.get(resource)
        shown = format_amount(resource, request)
        largest_limit = max((each.limits.get(resource, 0) for each in spec.containers), default=0)
        if resource not in (CPU, MEMORY) and not resource.startswith(_HUGE_PAGES):
            message = f"A pod's own resources can be cpu, memory and huge pages, not {resource}."
            yield origin, message, "Move it to a container."
        elif request < summed.get(resource, 0):
            needed = format_amount(resource, summed[resource])
            message = f"The pod's {resource} request, {shown}, is below its containers', {needed}."
            yield origin, message, f"Raise it to {needed}."
        elif limit is not None and (most := max(request, largest_limit)) > limit:
            needed = format_amount(resource, most)
            message = f"The pod's {resource} limit is below a request or limit in it of {needed}."
            yield origin, message, f"Raise the pod's limit to {needed}."
