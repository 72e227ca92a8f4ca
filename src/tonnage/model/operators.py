"""Operators: which workload each makes of its custom resource, and where that has the sizes."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import msgspec

from tonnage.model.origin import Origin
from tonnage.model.selectors import Labels

ITEM = "{item}"
_KEY = r"[\w-]+(\[[^\[\]]+\])?"


class CustomResource(NamedTuple):
    """An object in a manifest, or one of a built-in operator's in a cluster."""

    #: With its group: `Cluster.postgresql.cnpg.io`.
    kind: str
    namespace: str
    name: str
    labels: Labels
    origin: Origin
    #: Set if it was read from a cluster. `outline` is then the object, cut down to its sizes.
    uid: str = ""
    outline: Any = None


class Operator(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One container that an operator runs for a custom resource."""

    kind: Annotated[str, msgspec.Meta(pattern=r"^\w+\.[\w.-]+$")]
    #: `Kind/name`. It may have the resource's `{name}`, one of its `{label:KEY}`s, and `{item}`.
    workload: Annotated[str, msgspec.Meta(pattern=r"^\w+/.+$")]
    container: str
    #: Keys joined by dots. `[NAME]` or `[{item}]` picks the item of a list by its name.
    resources: Annotated[str, msgspec.Meta(pattern=rf"^{_KEY}(\.{_KEY})*$")]
    #: Another such place, which wins where it is set.
    override: Annotated[str, msgspec.Meta(pattern=rf"^({_KEY}(\.{_KEY})*)?$")] = ""

    def workload_of(self, resource: CustomResource) -> str:
        """With `{item}` left in it."""
        named = self.workload.replace("{name}", resource.name)
        return re.sub(r"\{label:(.*?)\}", lambda match: resource.labels.get(match[1], ""), named)

    def steps(self, item: str = "", *, of_override: bool = False) -> Iterator[tuple[str, str]]:
        """Each key, with the name of the item to pick in it, if it is a list."""
        place = self.override if of_override else self.resources
        for key, name in re.findall(r"([\w-]+)(?:\[(.*?)\])?", place):
            yield key, name.replace(ITEM, item)


def _elastic(kind: str, workload: str, container: str, part: str = "") -> Operator:
    place = f"spec.{part}podTemplate.spec.containers[{container}].resources"
    return Operator(f"{kind}.k8s.elastic.co", workload, container, place)


def _plain(kind: str, workload: str, container: str, part: str = "") -> Operator:
    return Operator(kind, workload, container, f"spec.{part}resources")


def _merging(kind: str, workload: str, container: str, part: str = "") -> Operator:
    """The operator merges a list of containers over its own."""
    override = f"spec.{part}containers[{container}].resources"
    return Operator(kind, workload, container, "spec.resources", override)


_PROMETHEUS, _STRIMZI = "monitoring.coreos.com", "kafka.strimzi.io"
_VICTORIA = "operator.victoriametrics.com"

#: Where two fit a workload, the later one counts.
OPERATORS = (
    _plain("Cluster.postgresql.cnpg.io", "Cluster/{name}", "postgres"),
    _plain("postgresql.acid.zalan.do", "StatefulSet/{name}", "postgres"),
    _plain("MariaDB.k8s.mariadb.com", "StatefulSet/{name}", "mariadb"),
    _merging(
        "RabbitmqCluster.rabbitmq.com",
        "StatefulSet/{name}-server",
        "rabbitmq",
        "override.statefulSet.spec.template.spec.",
    ),
    _merging(f"Prometheus.{_PROMETHEUS}", "StatefulSet/prometheus-{name}", "prometheus"),
    *(
        _merging(f"PrometheusAgent.{_PROMETHEUS}", f"{kind}/prom-agent-{{name}}", "prometheus")
        for kind in ("StatefulSet", "DaemonSet")
    ),
    _merging(f"Alertmanager.{_PROMETHEUS}", "StatefulSet/alertmanager-{name}", "alertmanager"),
    _merging(f"ThanosRuler.{_PROMETHEUS}", "StatefulSet/thanos-ruler-{name}", "thanos-ruler"),
    *(
        _merging(f"VMAgent.{_VICTORIA}", f"{kind}/vmagent-{{name}}", "vmagent")
        for kind in ("Deployment", "StatefulSet", "DaemonSet")
    ),
    _merging(f"VMAlert.{_VICTORIA}", "Deployment/vmalert-{name}", "vmalert"),
    _merging(f"VMSingle.{_VICTORIA}", "Deployment/vmsingle-{name}", "vmsingle"),
    *(
        _plain(
            "OpenTelemetryCollector.opentelemetry.io", f"{kind}/{{name}}-collector", "otc-container"
        )
        for kind in ("Deployment", "StatefulSet", "DaemonSet")
    ),
    _plain(f"Kafka.{_STRIMZI}", "StrimziPodSet/{name}-kafka", "kafka", "kafka."),
    _plain(f"Kafka.{_STRIMZI}", "StrimziPodSet/{name}-zookeeper", "zookeeper", "zookeeper."),
    *(
        _plain(f"Kafka.{_STRIMZI}", "Deployment/{name}-entity-operator", f"{of}-operator", part)
        for of in ("topic", "user")
        for part in [f"entityOperator.{of}Operator."]
    ),
    _plain(f"KafkaNodePool.{_STRIMZI}", "StrimziPodSet/{label:strimzi.io/cluster}-{name}", "kafka"),
    _elastic(
        "Elasticsearch.elasticsearch",
        "StatefulSet/{name}-es-{item}",
        "elasticsearch",
        "nodeSets[{item}].",
    ),
    _elastic("Kibana.kibana", "Deployment/{name}-kb", "kibana"),
    _elastic("ApmServer.apm", "Deployment/{name}-apm-server", "apm-server"),
    _elastic("Logstash.logstash", "StatefulSet/{name}-ls", "logstash"),
)
OPERATED_KINDS = frozenset(each.kind for each in OPERATORS)
