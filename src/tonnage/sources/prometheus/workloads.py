"""One namespace's workloads as kube-state-metrics has them, for use without cluster access."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from tonnage.model.admission import as_daemon
from tonnage.model.container import Container
from tonnage.model.origin import Origin
from tonnage.model.pod import Owner, PodSpec
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.runtimes.commands import HIDDEN
from tonnage.model.units import STEP_SECONDS
from tonnage.model.workload import MAX_REPLICAS, Autoscaler, ScalingTarget, Workload
from tonnage.sources.prometheus.client import Client
from tonnage.sources.prometheus.inventory import Inventory, at_the_end, facts
from tonnage.sources.prometheus.scopes import Scope

_REPLICA_METRICS = {
    "Deployment": "kube_deployment_spec_replicas",
    "StatefulSet": "kube_statefulset_replicas",
    "DaemonSet": "kube_daemonset_status_desired_number_scheduled",
    # Its value is 1, as is the number of pods that a CronJob usually runs.
    "CronJob": "kube_cronjob_info",
}
_HPA = "horizontalpodautoscaler"


class SeenPod(NamedTuple):
    name: str
    containers: Sequence[str]
    first_seconds: float
    last_seconds: float


def read_workloads(
    client: Client, scope: Scope, inventory: Inventory, pods: Mapping[Owner, Sequence[SeenPod]]
) -> Iterator[Workload]:
    """Those that still exist at the end of the scope."""
    now, origin = at_the_end(scope), Origin(client.name)
    wanted = {
        Owner(kind, name): min(int(count), MAX_REPLICAS)
        for kind, metric in _REPLICA_METRICS.items()
        for (name,), count in facts(client, now, metric, kind.lower())
    }
    listed_kinds = {owner.kind for owner in wanted}
    autoscalers = _autoscalers(client, now, origin)
    for owner, members in sorted(pods.items()):
        running = sum(pod.last_seconds >= now.period.end - STEP_SECONDS for pod in members)
        between_runs = owner.kind == "CronJob" and "CronJob" not in listed_kinds
        if owner not in wanted and not running and not between_runs:
            continue
        spec = _pod_spec(_newest(members, inventory, now.period.end), inventory, origin)
        yield Workload(
            owner.kind,
            owner.name,
            scope.namespace,
            as_daemon(spec) if owner.kind == "DaemonSet" else spec,
            replicas=wanted.get(owner, max(running, 1)),
            pod_owner=owner,
            autoscaler=_scaling(spec, autoscalers.get(owner)),
            declared=False,
            origin=origin,
        )


def _newest(pods: Sequence[SeenPod], inventory: Inventory, end: int) -> SeenPod:
    """A pod that still runs comes first, since a newer one may have been rolled back."""

    def age(pod: SeenPod) -> tuple[bool, bool, float]:
        running = pod.last_seconds >= end - STEP_SECONDS
        created = inventory.created.get(pod.name, pod.first_seconds)
        return running, pod.name in inventory.requests, created

    return max(pods, key=age)


def _pod_spec(pod: SeenPod, inventory: Inventory, origin: Origin) -> PodSpec:
    requests, limits = inventory.requests.get(pod.name, {}), inventory.limits.get(pod.name, {})
    roles = inventory.roles.get(pod.name, {})
    names = sorted({*pod.containers, *requests, *limits, *roles})
    containers = [
        Container(
            name,
            requests.get(name, {}),
            limits.get(name, {}),
            roles.get(name, "main"),
            image=inventory.images.get((pod.name, name), ""),
            command=(HIDDEN,),
            has_hidden_env=True,
            origin=origin,
        )
        for name in names
    ]
    containers.sort(key=lambda container: container.role == "main")
    return PodSpec(tuple(containers), priority=0, origin=origin)


def _scaling(spec: PodSpec, autoscaler: Autoscaler | None) -> Autoscaler | None:
    """A scrape job puts the exporter's own container on a target that names none."""
    if autoscaler is None:
        return None
    names = {container.name for container in spec.containers}
    targets = [
        target if target.container in names else replace(target, container=None)
        for target in autoscaler.targets
    ]
    return replace(autoscaler, targets=tuple(targets))


def _autoscalers(client: Client, now: Scope, origin: Origin) -> dict[Owner, Autoscaler]:
    def by_name(metric: str) -> dict[str, int]:
        found = facts(client, now, f"kube_{_HPA}_spec_{metric}", _HPA)
        return {name: min(int(count), MAX_REPLICAS) for (name,), count in found}

    most = by_name("max_replicas")
    if not most:
        return {}
    fewest = by_name("min_replicas")
    labels = _HPA, "scaletargetref_kind", "scaletargetref_name"
    info = facts(client, now, f"kube_{_HPA}_info", *labels)
    scaled = {name: Owner(kind, target) for (name, kind, target), _ in info}
    targets, with_others = _targets(client, now, origin)
    # Old versions do not say what is scaled, and `kubectl autoscale` gives it the same name.
    return {
        scaled.get(name, Owner("Deployment", name)): Autoscaler(
            name,
            fewest.get(name, 1),
            most[name],
            tuple(targets[name]),
            name in with_others or not targets[name],
            origin,
        )
        for name in most
    }


def _targets(
    client: Client, now: Scope, origin: Origin
) -> tuple[dict[str, list[ScalingTarget]], set[str]]:
    """Each autoscaler's CPU and memory targets, and the autoscalers that also have others."""
    targets: dict[str, list[ScalingTarget]] = defaultdict(list)
    with_others = set()
    labels = _HPA, "metric_name", "metric_target_type", "container"
    for fact in facts(client, now, f"kube_{_HPA}_spec_target_metric", *labels):
        name, resource, kind, container = fact.labels
        if resource not in (CPU, MEMORY) or not fact.value:
            with_others.add(name)
        elif kind == "utilization":
            targets[name].append(ScalingTarget(resource, fact.value / 100, None, container, origin))
        else:
            amount = round(fact.value * 1000 if resource == CPU else fact.value)
            targets[name].append(ScalingTarget(resource, None, amount, container, origin))
    return targets, with_others
