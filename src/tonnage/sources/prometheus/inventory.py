"""What kube-state-metrics knows of one namespace's pods, those that are gone included.

Joins are made here and not in PromQL, where two replicas of kube-state-metrics break them.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tonnage.model.container import Role
from tonnage.model.pod import Owner
from tonnage.model.resources import CPU, MEMORY, NVIDIA_GPU, UNLIMITED
from tonnage.model.units import DAY_SECONDS, STEP_SECONDS
from tonnage.sources.prometheus.client import Client
from tonnage.sources.prometheus.scopes import Scope, in_pieces

_SLICE_SECONDS = 7 * DAY_SECONDS
_OWNED_KINDS = ("Pod", "ReplicaSet", "Job", "ReplicationController")
#: kube-state-metrics turns the punctuation of a resource's name into underscores.
_RESOURCES = {CPU: CPU, MEMORY: MEMORY, "nvidia_com_gpu": NVIDIA_GPU, "amd_com_gpu": "amd.com/gpu"}

#: Amounts by container and resource.
PodAmounts = dict[str, dict[str, int]]


class Fact(NamedTuple):
    #: The values of the labels that were asked for.
    labels: tuple[str, ...]
    value: float


@dataclass
class Inventory:
    #: The controller of each object, or None if it has none.
    owners: dict[Owner, Owner | None] = field(default_factory=dict)
    created: dict[str, float] = field(default_factory=dict)
    #: By pod.
    requests: dict[str, PodAmounts] = field(default_factory=dict)
    limits: dict[str, PodAmounts] = field(default_factory=dict)
    roles: dict[str, dict[str, Role]] = field(default_factory=lambda: defaultdict(dict))
    #: By pod and container.
    images: dict[tuple[str, str], str] = field(default_factory=dict)


def facts(client: Client, scope: Scope, metric: str, *labels: str) -> Iterator[Fact]:
    """The last value of each series in the scope. An empty period asks for the value at its end."""

    def ask(part: Scope) -> list[Fact]:
        series = part.select(metric)
        if part.period.seconds:
            series = f"last_over_time({series}[{part.period.seconds + STEP_SECONDS}s])"
        found = client.instant(f"max by ({', '.join(labels)}) ({series})", part.period.end)
        return [
            Fact(tuple(each.metric.get(label, "") for label in labels), _number(each.value[1]))
            for each in found
        ]

    for piece in in_pieces(ask, scope):
        yield from sorted(fact for fact in piece if 0 <= fact.value <= UNLIMITED)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def at_the_end(scope: Scope) -> Scope:
    return scope._replace(period=scope.period._replace(start=scope.period.end))


def read_inventory(client: Client, scope: Scope) -> Inventory:
    inventory = Inventory()
    for period in scope.period.slices(_SLICE_SECONDS):
        _read_owners(client, scope._replace(period=period), inventory)
        _read_pods(client, scope._replace(period=period), inventory)
    # A StatefulSet's new pod has the name of the old one, and only the new one is here at the end.
    _read_pods(client, at_the_end(scope), inventory)
    return inventory


def _read_owners(client: Client, scope: Scope, inventory: Inventory) -> None:
    for kind in _OWNED_KINDS:
        label = "job_name" if kind == "Job" else kind.lower()
        labels = label, "owner_kind", "owner_name", "owner_is_controller"
        for fact in facts(client, scope, f"kube_{kind.lower()}_owner", *labels):
            name, owner_kind, owner_name, controls = fact.labels
            if owner_kind in ("", "<none>") or controls == "false":
                inventory.owners.setdefault(Owner(kind, name), None)
            else:
                inventory.owners[Owner(kind, name)] = Owner(owner_kind, owner_name)


def _read_pods(client: Client, scope: Scope, inventory: Inventory) -> None:
    created = {pod: time for (pod,), time in facts(client, scope, "kube_pod_created", "pod")}
    inventory.created |= created
    requests, limits = (_amounts(client, scope, part) for part in ("requests", "limits"))
    for pod in created.keys() | requests.keys() | limits.keys():
        inventory.requests[pod], inventory.limits[pod] = requests[pod], limits[pod]
    labels = "pod", "container", "restart_policy"
    for (pod, name, policy), _ in facts(client, scope, "kube_pod_init_container_info", *labels):
        inventory.roles[pod][name] = "sidecar" if policy == "Always" else "init"
    labels = "pod", "container", "image"
    for (pod, name, image), _ in facts(client, scope, "kube_pod_container_info", *labels):
        inventory.images[pod, name] = image


def _amounts(client: Client, scope: Scope, part: str) -> dict[str, PodAmounts]:
    pods: dict[str, PodAmounts] = defaultdict(dict)
    for kind in ("init_container", "container"):
        metric = f"kube_pod_{kind}_resource_{part}"
        for (pod, name, resource), value in facts(
            client, scope, metric, "pod", "container", "resource"
        ):
            if resource in _RESOURCES:
                amount = round(value * 1000 if resource == CPU else value)
                pods[pod].setdefault(name, {})[_RESOURCES[resource]] = amount
    return pods
