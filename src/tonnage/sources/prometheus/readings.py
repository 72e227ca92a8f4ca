"""The last values of kube-state-metrics' series."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from tonnage.model.resources import UNLIMITED
from tonnage.model.units import STEP_SECONDS
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.scopes import QueryScope, in_pieces

_KINDS = {
    kind.lower(): kind
    for kind in (
        *("CronJob", "DaemonSet", "Deployment", "Job", "Node", "Pod", "ReplicaSet"),
        *("ReplicationController", "StatefulSet", "DeploymentConfig", "Rollout", "Workflow"),
    )
}


class Reading(NamedTuple):
    """One series' value, with the values of the labels that were asked for."""

    labels: tuple[str, ...]
    value: float


def last_values(
    client: PrometheusClient,
    scope: QueryScope,
    metric: str,
    *labels: str,
    where: str = "",
    function: str = "last_over_time",
) -> Iterator[Reading]:
    """The last value of each series in the scope. An empty period asks for the value at its end.

    The first label names the object. `where` is one more matcher.
    """

    def ask(part: QueryScope) -> list[Reading]:
        series = part.select(metric, *filter(None, [where]), name=labels[0])
        if part.period.seconds:
            series = f"{function}({series}[{part.period.seconds + STEP_SECONDS}s])"
        found = client.instant(f"max by ({', '.join(labels)}) ({series})", part.period.end)
        return [
            Reading(tuple(each.metric.get(label, "") for label in labels), _number(each.value[1]))
            for each in found
        ]

    for piece in in_pieces(ask, scope):
        yield from sorted(reading for reading in piece if 0 <= reading.value <= UNLIMITED)


def kind_of(label_value: str) -> str:
    """The kind as Kubernetes spells it. Azure may return any case."""
    return _KINDS.get(label_value.lower(), label_value)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
