"""What kube-state-metrics shows of one namespace's autoscalers, and whom it may leave out.

Common allow-lists keep an HPA's least and most replicas, and drop what it scales and its targets.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from tonnage.model.origin import Origin
from tonnage.model.pod import Owner
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.workload import MAX_REPLICAS, Autoscaler, ScalingTarget, Workload
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.readings import kind_of, last_values
from tonnage.sources.prometheus.scopes import QueryScope

_HPA = "horizontalpodautoscaler"
_NEVER_SCALED = ("CronJob", "DaemonSet", "Job", "Pod", "StaticPod")
_REPLICA_METRICS = {
    "Deployment": "kube_deployment_spec_replicas",
    "StatefulSet": "kube_statefulset_replicas",
}
#: People seldom change a replica count this often in a week.
_AUTOSCALED_CHANGES = 4


class SeenAutoscaler(NamedTuple):
    """An HPA, as far as the server has it."""

    autoscaler: Autoscaler
    #: None where the server does not say.
    scaled: Owner | None
    has_targets: bool

    @property
    def name(self) -> str:
        return self.autoscaler.name

    def scales(self, workload: Workload) -> bool:
        if self.scaled is not None:
            kind, name = self.scaled
            return (kind.lower(), name) == (workload.kind.lower(), workload.name)
        # `kubectl autoscale` and KEDA name it after the workload.
        is_namesake = self.name.removeprefix("keda-hpa-") == workload.name
        return is_namesake and workload.kind not in _NEVER_SCALED

    def may_scale(self, workload: Workload) -> bool:
        """A manifest's replicas are not the cluster's, and so rule nothing out."""
        bounds = range(self.autoscaler.min_replicas, self.autoscaler.max_replicas + 1)
        fits = workload.declared or not workload.replicas or workload.replicas in bounds
        return fits and workload.kind not in _NEVER_SCALED

    def of(self, workload: Workload) -> Autoscaler:
        """A scrape job puts the exporter's own container on a target that names none."""
        names = {container.name for container in workload.template.containers}
        targets = [
            target if target.container in names else replace(target, container=None)
            for target in self.autoscaler.targets
        ]
        return replace(self.autoscaler, targets=tuple(targets))


def read_autoscalers(client: PrometheusClient, scope: QueryScope) -> list[SeenAutoscaler]:
    """Those that exist at the end of the scope."""
    now, origin = scope.at_the_end(), Origin(client.name)

    def by_name(metric: str) -> dict[str, int]:
        found = last_values(client, now, f"kube_{_HPA}_spec_{metric}", _HPA)
        return {name: min(int(count), MAX_REPLICAS) for (name,), count in found}

    most = by_name("max_replicas")
    if not most:
        return []
    fewest = by_name("min_replicas")
    labels = _HPA, "scaletargetref_kind", "scaletargetref_name"
    info = last_values(client, now, f"kube_{_HPA}_info", *labels)
    scaled = {name: Owner(kind_of(kind), target) for (name, kind, target), _ in info if target}
    targets, with_others = _targets(client, now, origin)
    return [
        SeenAutoscaler(
            Autoscaler(
                name,
                fewest.get(name, 1),
                most[name],
                tuple(targets[name]),
                name in with_others,
                origin,
            ),
            scaled.get(name),
            bool(targets[name]) or name in with_others,
        )
        for name in most
    ]


def _targets(
    client: PrometheusClient, now: QueryScope, origin: Origin
) -> tuple[dict[str, list[ScalingTarget]], set[str]]:
    """Each autoscaler's CPU and memory targets, and the autoscalers that also have others."""
    targets: dict[str, list[ScalingTarget]] = defaultdict(list)
    with_others = set()
    labels = _HPA, "metric_name", "metric_target_type", "container"
    for reading in last_values(client, now, f"kube_{_HPA}_spec_target_metric", *labels):
        name, resource, kind, container = reading.labels
        if resource not in (CPU, MEMORY) or not reading.value:
            with_others.add(name)
        elif kind.lower() == "utilization":
            targets[name].append(
                ScalingTarget(resource, reading.value / 100, None, container, origin)
            )
        else:
            amount = round(reading.value * 1000 if resource == CPU else reading.value)
            targets[name].append(ScalingTarget(resource, None, amount, container, origin))
    return targets, with_others


def often_rescaled(client: PrometheusClient, scope: QueryScope) -> set[Owner]:
    """The workloads whose replicas change as an autoscaler's would, in the scope's last week."""
    return {
        Owner(kind, name)
        for kind, metric in _REPLICA_METRICS.items()
        for (name,), changes in last_values(
            client, scope.weeks()[-1], metric, kind.lower(), function="changes"
        )
        if changes >= _AUTOSCALED_CHANGES
    }


def with_autoscaler(workload: Workload, seen: Sequence[SeenAutoscaler]) -> Workload:
    own = next((each for each in seen if each.scales(workload)), None)
    return workload if own is None else replace(workload, autoscaler=own.of(workload))


def unseen_autoscalers(
    workloads: Sequence[Workload], seen: Sequence[SeenAutoscaler], rescaled: set[Owner]
) -> dict[str, str]:
    """Why each of one namespace's workloads may scale on a target that is not known, by key."""
    # An autoscaler from the server is named there too, but what it scales may be a guess.
    known = {each.autoscaler.name for each in workloads if each.autoscaler and each.declared}
    strays = [
        each
        for each in seen
        if each.scaled is None
        and each.name not in known
        and not any(each.scales(w) and each.may_scale(w) for w in workloads)
    ]
    reasons = {}
    for workload in workloads:
        own = next((each for each in seen if each.scales(workload)), None)
        if workload.autoscaler is not None:
            is_from_server = own and own.autoscaler.origin == workload.autoscaler.origin
            if own and is_from_server and not own.has_targets:
                reasons[workload.key] = f"the server has no targets for its HPA {own.name}"
        elif own:
            reasons[workload.key] = f"its HPA {own.name} is not in the input"
        elif stray := next((each for each in strays if each.may_scale(workload)), None):
            reasons[workload.key] = f"the server does not say what the HPA {stray.name} scales"
        elif Owner(workload.kind, workload.name) in rescaled:
            reasons[workload.key] = "its replicas keep changing, and the server shows no autoscaler"
    return reasons
