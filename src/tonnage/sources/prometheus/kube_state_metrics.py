"""What kube-state-metrics knows of one namespace: its pods, their owners, and its workloads.

Pods that are gone are included. Joins are made here and not in PromQL, where two replicas of
kube-state-metrics break them.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tonnage.model.admission import as_daemon
from tonnage.model.container import Container, Role
from tonnage.model.origin import Origin
from tonnage.model.pod import RANDOM_CHARACTER, Owner, PodSpec
from tonnage.model.resources import CPU, MEMORY, NVIDIA_GPU
from tonnage.model.runtimes.commands import HIDDEN
from tonnage.model.units import STEP_SECONDS
from tonnage.model.workload import MAX_REPLICAS, Workload
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.readings import kind_of, last_values
from tonnage.sources.prometheus.scopes import QueryScope

_OWNED_KINDS = ("Pod", "ReplicaSet", "Job", "ReplicationController")
#: kube-state-metrics turns the punctuation of a resource's name into underscores.
_RESOURCES = {CPU: CPU, MEMORY: MEMORY, "nvidia_com_gpu": NVIDIA_GPU, "amd_com_gpu": "amd.com/gpu"}

#: Amounts by container and resource.
PodAmounts = dict[str, dict[str, int]]


#: How controllers name what they make. The last two are trusted only for a known workload.
_POD_NAMES = [
    ("Deployment", re.compile(rf"(.+)-{RANDOM_CHARACTER}{{6,10}}-{RANDOM_CHARACTER}{{5}}"), True),
    ("CronJob", re.compile(rf"(.+)-\d{{8}}-{RANDOM_CHARACTER}{{5}}"), True),
    ("StatefulSet", re.compile(r"(.+)-\d{1,4}"), True),
    ("DaemonSet", re.compile(rf"(.+)-{RANDOM_CHARACTER}{{5}}"), False),
    ("Job", re.compile(rf"(.+)-{RANDOM_CHARACTER}{{5}}"), False),
]
_MADE_BY = {
    "ReplicaSet": ("Deployment", re.compile(rf"(.+)-{RANDOM_CHARACTER}{{6,10}}")),
    "Job": ("CronJob", re.compile(r"(.+)-\d{8}")),
}


_REPLICA_METRICS = {
    "Deployment": "kube_deployment_spec_replicas",
    "StatefulSet": "kube_statefulset_replicas",
    "DaemonSet": "kube_daemonset_status_desired_number_scheduled",
    # Its value is 1, as is the number of pods that a CronJob usually runs.
    "CronJob": "kube_cronjob_info",
}


@dataclass
class Inventory:
    """The owners, sizes and images of one namespace's pods."""

    #: The controller of each object, or None if it has none.
    owners: dict[Owner, Owner | None] = field(default_factory=dict)
    created: dict[str, float] = field(default_factory=dict)
    #: By pod.
    requests: dict[str, PodAmounts] = field(default_factory=dict)
    limits: dict[str, PodAmounts] = field(default_factory=dict)
    roles: dict[str, dict[str, Role]] = field(default_factory=lambda: defaultdict(dict))
    #: By pod and container.
    images: dict[tuple[str, str], str] = field(default_factory=dict)


def read_inventory(client: PrometheusClient, scope: QueryScope) -> Inventory:
    inventory = Inventory()
    for week in scope.weeks():
        _read_owners(client, week, inventory)
        _read_pods(client, week, inventory)
    # A StatefulSet's new pod has the name of the old one, and only the new one is here at the end.
    _read_pods(client, scope.at_the_end(), inventory)
    return inventory


def _read_owners(client: PrometheusClient, scope: QueryScope, inventory: Inventory) -> None:
    for kind in _OWNED_KINDS:
        label = "job_name" if kind == "Job" else kind.lower()
        labels = label, "owner_kind", "owner_name", "owner_is_controller"
        for reading in last_values(client, scope, f"kube_{kind.lower()}_owner", *labels):
            name, owner_kind, owner_name, controls = reading.labels
            if owner_kind in ("", "<none>") or controls.lower() == "false":
                inventory.owners.setdefault(Owner(kind, name), None)
            else:
                inventory.owners[Owner(kind, name)] = Owner(kind_of(owner_kind), owner_name)


def _read_pods(client: PrometheusClient, scope: QueryScope, inventory: Inventory) -> None:
    created = {pod: time for (pod,), time in last_values(client, scope, "kube_pod_created", "pod")}
    inventory.created |= created
    requests, limits = (_amounts(client, scope, part) for part in ("requests", "limits"))
    for pod in created.keys() | requests.keys() | limits.keys():
        inventory.requests[pod], inventory.limits[pod] = requests[pod], limits[pod]
    labels = "pod", "container", "restart_policy"
    for (pod, name, policy), _ in last_values(
        client, scope, "kube_pod_init_container_info", *labels
    ):
        inventory.roles[pod][name] = "sidecar" if policy.lower() == "always" else "init"
    labels = "pod", "container", "image"
    for (pod, name, image), _ in last_values(client, scope, "kube_pod_container_info", *labels):
        inventory.images[pod, name] = image


def _amounts(client: PrometheusClient, scope: QueryScope, part: str) -> dict[str, PodAmounts]:
    pods: dict[str, PodAmounts] = defaultdict(dict)
    for kind in ("init_container", "container"):
        metric = f"kube_pod_{kind}_resource_{part}"
        for (pod, name, resource), value in last_values(
            client, scope, metric, "pod", "container", "resource"
        ):
            if resource in _RESOURCES:
                amount = round(value * 1000 if resource == CPU else value)
                pods[pod].setdefault(name, {})[_RESOURCES[resource]] = amount
    return pods


def recorded_workload(pod: str, owners: Mapping[Owner, Owner | None]) -> Owner | None:
    """None if kube-state-metrics never saw the pod."""
    if Owner("Pod", pod) not in owners:
        return None
    owner = owners[Owner("Pod", pod)]
    if owner is None:
        return Owner("Pod", pod)
    if owner.kind == "Node":
        return Owner("StaticPod", pod.removesuffix(f"-{owner.name}"))
    if owner in owners:
        return owners[owner] or owner
    if owner.kind in _MADE_BY and (match := _MADE_BY[owner.kind][1].fullmatch(owner.name)):
        return Owner(_MADE_BY[owner.kind][0], match[1])
    return owner


def guessed_workload(pod: str, known: Collection[Owner]) -> Owner:
    matches = [
        (Owner(kind, match[1]), is_telling)
        for kind, pattern, is_telling in _POD_NAMES
        if (match := pattern.fullmatch(pod))
    ]
    guesses = [owner for owner, _ in matches if owner in known]
    guesses += [owner for owner, is_telling in matches if is_telling]
    return guesses[0] if guesses else Owner("Pod", pod)


class SeenPod(NamedTuple):
    """A pod that has usage, with the times of its first and last samples."""

    name: str
    containers: Sequence[str]
    first_seconds: float
    last_seconds: float


def read_workloads(
    client: PrometheusClient,
    scope: QueryScope,
    inventory: Inventory,
    pods: Mapping[Owner, Sequence[SeenPod]],
) -> Iterator[Workload]:
    """Those that still exist at the end of the scope."""
    now, origin = scope.at_the_end(), Origin(client.name)
    wanted = {
        Owner(kind, name): min(int(count), MAX_REPLICAS)
        for kind, metric in _REPLICA_METRICS.items()
        for (name,), count in last_values(client, now, metric, kind.lower())
    }
    listed_kinds = {owner.kind for owner in wanted}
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
