"""Whether kube-state-metrics would have shown a container's OOM kills.

A kill shows as a restart with its reason, or as the reason for which a container ended for good.
Allow-lists drop one series or another, and a missing reason looks like no kill.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tonnage.model.pod import Owner
from tonnage.model.units import STEP_SECONDS
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.kube_state_metrics import SeenPod
from tonnage.sources.prometheus.readings import last_values
from tonnage.sources.prometheus.scopes import QueryScope, any_case

_ALWAYS_RESTARTED = (
    *("DaemonSet", "Deployment", "DeploymentConfig", "ReplicaSet", "ReplicationController"),
    *("Rollout", "StatefulSet", "StaticPod"),
)
_RESTARTS, _LAST_REASON, _END_REASON = (
    "restarts_total",
    "last_terminated_reason",
    "terminated_reason",
)
_CONTAINER_KINDS = ("container", "init_container")


def _metric(container_kind: str, name: str) -> str:
    return f"kube_pod_{container_kind}_status_{name}"


@dataclass
class Terminations:
    """What the server has on how one namespace's containers stopped."""

    end_seconds: int
    #: The status metrics that have a series in the namespace.
    metrics: set[str] = field(default_factory=set)
    #: By pod and container.
    restarts: dict[tuple[str, str], float] = field(default_factory=dict)
    #: Pods that succeeded, or whose containers are restarted: no kill can have ended them.
    not_ended_by_a_kill: set[str] = field(default_factory=set)

    def missing_metric(
        self, owner: Owner, pods: Sequence[SeenPod], container: str, *, is_init: bool
    ) -> str | None:
        """A metric without which a kill of this container would go unseen, if there is one."""
        kind = _CONTAINER_KINDS[is_init]
        pods = [pod for pod in pods if container in pod.containers]
        restarts = [self.restarts.get((pod.name, container)) for pod in pods]
        if all(count is None for count in restarts):
            return _metric(kind, _RESTARTS)
        if any(restarts) and _metric(kind, _LAST_REASON) not in self.metrics:
            return _metric(kind, _LAST_REASON)
        if owner.kind in _ALWAYS_RESTARTED or _metric(kind, _END_REASON) in self.metrics:
            return None
        ended = {pod.name for pod in pods if pod.last_seconds < self.end_seconds - STEP_SECONDS}
        return _metric(kind, _END_REASON) if ended - self.not_ended_by_a_kill else None


def read_terminations(client: PrometheusClient, scope: QueryScope) -> Terminations:
    found = Terminations(scope.period.end)
    for week in scope.weeks():
        for kind in _CONTAINER_KINDS:
            restarts = last_values(client, week, _metric(kind, _RESTARTS), "pod", "container")
            for (pod, container), count in restarts:
                found.restarts[pod, container] = max(count, found.restarts.get((pod, container), 0))
            for metric in (_metric(kind, _LAST_REASON), _metric(kind, _END_REASON)):
                if metric not in found.metrics and any(last_values(client, week, metric, "pod")):
                    found.metrics.add(metric)
    if all(_metric(kind, _END_REASON) in found.metrics for kind in _CONTAINER_KINDS):
        return found
    for week in scope.weeks():
        for metric, where in (
            ("kube_pod_status_phase", any_case("phase", "Succeeded")),
            ("kube_pod_restart_policy", any_case("type", "Always")),
        ):
            readings = last_values(client, week, metric, "pod", where=where)
            found.not_ended_by_a_kill |= {pod for (pod,), value in readings if value}
    return found
