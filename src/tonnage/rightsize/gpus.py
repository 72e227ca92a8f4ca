"""GPUs that are idle, and those whose work would fit a MIG slice or a share of one."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from tonnage.model.cluster import Cluster
from tonnage.model.container import Container
from tonnage.model.resources import GIB, gpu_count
from tonnage.model.selectors import GPU_MODEL
from tonnage.model.workload import Workload, containers_of
from tonnage.rightsize.doubts import MIN_SAMPLES
from tonnage.usage.matching import Matching
from tonnage.usage.samples import GPU_MEMORY_BYTES, GPU_UTIL_PERCENT
from tonnage.usage.summary import UsageSummary

_IDLE_PEAK = 0.05
_MEMORY_MARGIN = 1.15
#: Work is bursty, so it is given this many times its busiest day's mean.
_COMPUTE_MARGIN = 2
_LARGEST_SHARE = 0.5


class MigFamily(NamedTuple):
    """The MIG profiles that a model of GPU can be split into."""

    compute_slices: int
    #: (compute slices, memory in GB), as in the profile's name.
    profiles: tuple[tuple[int, int], ...]


_OF_80_GB = MigFamily(7, ((1, 10), (1, 20), (2, 20), (3, 40)))
#: By the words in the node's GPU label, the most specific first.
_MIG_FAMILIES = {
    ("A100", "80GB"): _OF_80_GB,
    ("A100",): MigFamily(7, ((1, 5), (1, 10), (2, 10), (3, 20))),
    ("H100", "NVL"): MigFamily(7, ((1, 12), (1, 24), (2, 24), (3, 47))),
    ("H100",): _OF_80_GB,
    ("H200",): MigFamily(7, ((1, 18), (1, 35), (2, 35), (3, 71))),
    ("A30",): MigFamily(4, ((1, 6), (2, 12))),
}


@dataclass(frozen=True)
class GpuAdvice:
    """Whether a container's GPU should be released, sliced, shared or kept, and why."""

    workload: str
    container: str
    gpus: int | None
    verdict: Literal["idle", "mig", "share", "keep"]
    #: The busiest pod's mean on its busiest day, and the highest sample.
    busiest_day_utilisation: float
    peak_utilisation: float
    peak_memory_bytes: int | None
    mig_profile: str | None
    #: The part of one GPU's time that it needs.
    share: float | None
    reason: str


class _Use(NamedTuple):
    busiest_day: float
    peak: float
    peak_bytes: int | None


def gpu_advice(
    summary: UsageSummary, matching: Matching, cluster: Cluster, days: slice
) -> Iterator[GpuAdvice]:
    if GPU_UTIL_PERCENT not in summary.extras:
        return
    models = {node.name: node.labels.get(GPU_MODEL, "") for node in cluster.nodes}
    for workload in matching.workloads:
        for container in containers_of(workload):
            if use := _use(summary, matching.series_of(workload, container), days):
                yield _advice(workload, container, use, _model(workload, models))


def _use(summary: UsageSummary, series: list[int], days: slice) -> _Use | None:
    percent, memory = summary.extras[GPU_UTIL_PERCENT], summary.extras.get(GPU_MEMORY_BYTES)
    samples = percent.samples[series, days]
    if samples.sum() < MIN_SAMPLES:
        return None
    busiest_day = (percent.total[series, days] / np.maximum(samples, 1)).max()
    peak_bytes = None
    if memory is not None and memory.samples[series, days].any():
        peak_bytes = int(memory.peak[series, days].max())
    return _Use(float(busiest_day / 100), float(percent.peak[series, days].max() / 100), peak_bytes)


def _model(workload: Workload, models: Mapping[str, str]) -> str:
    on_nodes = {models[pod.node] for pod in workload.live_pods if pod.node and pod.node in models}
    found = on_nodes or set(models.values()) - {""}
    return workload.template.node_selector.get(GPU_MODEL) or (min(found) if len(found) == 1 else "")


def _advice(workload: Workload, container: Container, use: _Use, model: str) -> GpuAdvice:
    gpus = gpu_count({**container.limits, **container.requests}) or None
    about = workload.key, container.name, gpus
    compute = min(use.peak, use.busiest_day * _COMPUTE_MARGIN)
    if use.peak < _IDLE_PEAK:
        return GpuAdvice(
            *about, "idle", *use, None, None, f"never {_IDLE_PEAK:.0%} busy: release it"
        )
    if compute > _LARGEST_SHARE or (gpus or 1) > 1:
        return GpuAdvice(*about, "keep", *use, None, None, "too busy or too many to share")
    if use.peak_bytes is None:
        return GpuAdvice(
            *about, "keep", *use, None, None, "lightly used, but its memory is unknown"
        )
    memory_bytes = use.peak_bytes * _MEMORY_MARGIN
    if family := _mig_family(model):
        if profile := _smallest_profile(family, compute, memory_bytes):
            reason = f"fits a {profile} slice of {model}; bursts will run slower"
            return GpuAdvice(*about, "mig", *use, profile, None, reason)
        return GpuAdvice(*about, "keep", *use, None, None, f"fits no MIG slice of {model}")
    share = math.ceil(compute * 20) / 20
    reason = (
        f"needs {share:.0%} of a GPU's time: share it if {memory_bytes / GIB:.1f}Gi leaves room"
    )
    return GpuAdvice(*about, "share", *use, None, share, reason)


def _mig_family(model: str) -> MigFamily | None:
    words = set(model.upper().replace(" ", "-").split("-"))
    return next((family for key, family in _MIG_FAMILIES.items() if words >= set(key)), None)


def _smallest_profile(family: MigFamily, compute: float, memory_bytes: float) -> str | None:
    for slices, gigabytes in family.profiles:
        if compute <= slices / family.compute_slices and memory_bytes <= gigabytes * 1e9:
            return f"{slices}g.{gigabytes}gb"
    return None
