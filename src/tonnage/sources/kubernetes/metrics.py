"""What metrics-server says that each container uses now."""

from tonnage.model.quantity import Written
from tonnage.model.resources import Amounts
from tonnage.model.selectors import ApiStruct
from tonnage.sources.documents.document import Document
from tonnage.sources.kubernetes import wire
from tonnage.sources.kubernetes.fields import amounts, name_of, namespace_of


class ContainerMetrics(ApiStruct, frozen=True):
    name: str
    usage: dict[str, Written] = {}


class PodMetrics(wire.Object, frozen=True):
    containers: tuple[ContainerMetrics, ...] = ()


def read_pod_metrics(document: Document) -> dict[tuple[str, str], Amounts]:
    """Usage by pod key and container name."""
    metrics, origin = document.decode(PodMetrics), document.origin
    pod = f"{namespace_of(metrics.metadata)}/{name_of(metrics.metadata, origin)}"
    return {
        (pod, container.name): amounts(container.usage, origin.at("containers", index), "usage")
        for index, container in enumerate(metrics.containers)
    }
