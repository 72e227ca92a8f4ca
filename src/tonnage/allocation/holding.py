"""What a pod holds: for each of its containers, the larger of request and usage."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tonnage.allocation.rule import GPU_AXIS, MEASURED
from tonnage.engine.histograms import GROWTH
from tonnage.engine.kernel import Floats, Longs
from tonnage.model.gpus import annotated_gpus, cards_of
from tonnage.model.pod import Pod, PodSpec
from tonnage.model.resources import CPU, MEMORY
from tonnage.usage.matching import Matching
from tonnage.usage.summary import UsageSummary


class PodKinds:
    """Pods, sorted into those of one workload that ask for the same."""

    def __init__(self) -> None:
        self.examples: list[Pod] = []
        self.of_pod: Longs = np.zeros(0, np.int64)
        self._numbers: dict[object, int] = {}

    def extend(self, pods: Sequence[Pod]) -> None:
        kinds = []
        for pod in pods:
            key = pod.workload, id(pod.spec), annotated_gpus(pod)
            kinds.append(self._numbers.setdefault(key, len(self._numbers)))
            if kinds[-1] == len(self.examples):
                self.examples.append(pod)
        self.of_pod = np.append(self.of_pod, np.array(kinds, np.int64))

    def requests(self, device_bytes: Callable[[Pod], float]) -> Floats:
        """[resource, kind]. `device_bytes` is the memory of the GPUs that a pod has a part of."""
        requests = np.zeros((GPU_AXIS + 1, len(self.examples)))
        for kind, pod in enumerate(self.examples):
            asked, part = pod.spec.requests(), annotated_gpus(pod)
            gpus = part.held(device_bytes(pod)) if part.gpus else cards_of(asked, None)
            requests[:, kind] = *(asked.get(name, 0) for name in MEASURED), gpus
        return requests


def reserved(spec: PodSpec, resource: str, mean_usage: Mapping[str, float]) -> dict[str, float]:
    """By running container, what it can use before the pod holds more than it requests.

    A request of the whole pod is shared out by `mean_usage`.
    """
    own = {c.name: float(c.requests.get(resource, 0)) for c in spec.containers if c.role != "init"}
    whole = spec.requests().get(resource, 0) - spec.overhead.get(resource, 0)
    used = sum(mean_usage.get(name, 0) for name in own)
    if whole <= sum(own.values()) or not used:
        return own
    return {name: whole * mean_usage.get(name, 0) / used for name in own}


class MeanUsage:
    """Usage above requests as a mean over time, from the histograms of a history's last days."""

    def __init__(self, summary: UsageSummary, matching: Matching, days: int) -> None:
        self._series, self._days = matching.series, (np.arange(summary.days) < days).astype(float)
        self._day_count = days
        self._histograms = {CPU: (summary.cpu, 1000), MEMORY: (summary.memory, 1)}
        self._known: dict[tuple[object, ...], tuple[Floats, Floats]] = {}

    def above_request(self, pod: Pod, resource: str, scale: float = 1) -> float:
        """`scale` multiplies the usage."""
        samples = {
            each.name: self._distribution(series, resource, scale)
            for each in pod.spec.containers
            if (series := self._series.get((pod.workload, each.name)))
        }
        means = {name: float(values @ shares) for name, (values, shares) in samples.items()}
        return sum(
            float(np.maximum(samples[name][0] - room, 0) @ samples[name][1])
            for name, room in reserved(pod.spec, resource, means).items()
            if name in samples
        )

    def _distribution(
        self, series: Sequence[int], resource: str, scale: float
    ) -> tuple[Floats, Floats]:
        """The amounts that were used, and the share of the time of each."""
        histograms, unit = self._histograms[resource]
        if (key := (resource, *series)) not in self._known:
            weights = histograms.weights(series, self._days)
            buckets = weights.nonzero()[0]
            values = histograms.edges[buckets] / GROWTH**0.5
            # The highest is known exactly, and the last bucket has no upper edge.
            values[-1:] = histograms.peak[series, : self._day_count].max()
            self._known[key] = values * unit, weights[buckets] / weights.sum()
        values, shares = self._known[key]
        return values * scale, shares
