"""Rules about GPU requests that the API server accepts, but that cannot work as meant."""

import difflib
import functools
import re
from collections.abc import Iterator

from tonnage.auditing.subject import Subject, Violation
from tonnage.model.container import Container
from tonnage.model.origin import Origin
from tonnage.model.resources import NVIDIA_GPU, is_extended

_MIG_PREFIX = "nvidia.com/mig-"
_MIG = re.compile(r"nvidia\.com/mig-([0-9]c\.)?[0-9]g\.[0-9]+gb([.-][a-z]+)*")
_TIME_SLICED = ".shared"
_WHOLE_GPUS = (NVIDIA_GPU, "amd.com/gpu", "gpu.intel.com/i915", "gpu.intel.com/xe")
_USUAL_NAMES = (*_WHOLE_GPUS, NVIDIA_GPU + _TIME_SLICED)
#: HAMi's shares of one device, which its own scheduler counts and no node lists.
_DEVICE_SHARES = re.compile(r".*/(gpu|dcu|mlu)(mem|cores)(-percentage)?|nvidia\.com/priority")
_OTHER_NAMES = (
    "nvidia.com/vgpu",
    "nvidia.com/pgpu",
    "amd.com/xgpu",
    "amd.com/npu",
    "intel.com/gpu",
)


def gpu_requests(subject: Subject) -> Iterator[Violation]:
    offered = subject.index.largest_node.get(subject.workload.platform)
    for container in subject.spec.containers:
        for resource, count in container.requests.items():
            if not (count and is_extended(resource)) or _DEVICE_SHARES.fullmatch(resource):
                continue
            origin = _origin(container, resource)
            most = None if offered is None else offered.get(resource, 0)
            if not most and (fix := _respelling(resource)) is not None:
                message = f"No usual device plugin offers {resource}, so the pod stays pending."
                yield Violation("gpu-name", "warning", origin, container.name, message, fix)
            elif most is not None and (needed := subject.spec.requests()[resource]) > most:
                yield _unavailable(container, resource, needed, most)
            elif count > 1 and (sharing := _sharing(container, resource, count)) is not None:
                yield sharing


def _origin(container: Container, resource: str) -> Origin:
    return container.origin_of("limits" if resource in container.limits else "requests", resource)


@functools.lru_cache(maxsize=1024)
def _respelling(resource: str) -> str | None:
    if resource in _USUAL_NAMES + _OTHER_NAMES or _MIG.fullmatch(resource):
        return None
    if resource.lower().startswith(_MIG_PREFIX.removesuffix("-")):
        return "A MIG profile is written as nvidia.com/mig-1g.10gb."
    domain, _, name = resource.lower()[:100].partition("/")
    written = f"{domain}/{name}" if "." in domain else f"{domain}.com/{name}"
    close = difflib.get_close_matches(written, _USUAL_NAMES, n=1, cutoff=0.85)
    return f"Did you mean {close[0]}?" if close else None


def _unavailable(container: Container, resource: str, needed: int, most: int) -> Violation:
    message = f"No node in the input offers {resource}."
    fix = "Check the name and the device plugin, unless such nodes are added on demand."
    if most:
        message = f"One replica needs {needed} of {resource}, and the largest node has {most}."
        fix = f"Ask for at most {most} in each replica, or add larger nodes."
    origin = _origin(container, resource)
    return Violation("gpu-unavailable", "warning", origin, container.name, message, fix)


def _sharing(container: Container, resource: str, count: int) -> Violation | None:
    origin = _origin(container, resource)
    if resource.endswith(_TIME_SLICED):
        message = f"{count} time-sliced shares can be of one GPU, and give no more compute than 1."
        fix = f"Ask for 1, or for whole devices as {resource.removesuffix(_TIME_SLICED)}."
        return Violation("gpu-sharing", "warning", origin, container.name, message, fix)
    if resource.startswith(_MIG_PREFIX):
        message = f"{count} MIG slices are separate devices, which do not add up to a larger one."
        fix = "Ask for one larger profile, unless the container runs a process for each slice."
        return Violation("gpu-sharing", "info", origin, container.name, message, fix)
    return None
