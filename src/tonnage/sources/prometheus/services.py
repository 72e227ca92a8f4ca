"""The Services of a live cluster that answer Prometheus's API."""

import re
from http import HTTPStatus
from typing import NamedTuple

import msgspec

from tonnage.errors import InputError
from tonnage.model.wording import some
from tonnage.sources.kubernetes.api_client import ApiClient, ApiRefusal
from tonnage.sources.kubernetes.live import SERVICES, LiveCluster

_ADDRESS = re.compile(
    r"([a-z0-9-]+)/(https:)?([a-z0-9-]+)(?::([a-z0-9-]+))?((?:/\w[\w.:~-]*)*)/?", re.ASCII
)


class ServiceAddress(NamedTuple):
    """A port of a Service, and the path that comes before `/api/v1` there."""

    namespace: str
    name: str
    port: str
    path: str = ""
    #: `https:`, or empty for plain HTTP.
    scheme: str = ""

    @property
    def proxy_name(self) -> str:
        """What the API server, and a role's `resourceNames`, call it."""
        return f"{self.scheme}{self.name}:{self.port}"

    def __str__(self) -> str:
        return f"{self.namespace}/{self.proxy_name}{self.path}"


class _Server(NamedTuple):
    #: Searched for in a Service's name and in the names that its labels give.
    name: str
    ports: tuple[int, ...]
    path: str = ""


#: The usual ports tell a server from the exporters and operators that share its chart's name.
_SERVERS = [
    _Server("thanos.*quer", (9090, 10902)),
    _Server("mimir.*(query-frontend|gateway|nginx)", (80, 8080), "/prometheus"),
    _Server("vmselect", (8481,), "/select/0/prometheus"),
    _Server("vmsingle|victoria-?metrics", (8428, 8429)),
    _Server("prometheus", (9090,)),
]
#: These have the name and the port of a server, and answer no queries.
_COLLECTORS = re.compile(r"agent|exporter")
_NAME_LABELS = ("app", "app.kubernetes.io/name", "app.kubernetes.io/component")


class _Port(msgspec.Struct, rename="camel"):
    port: int
    target_port: int | str = 0


class _Spec(msgspec.Struct):
    ports: list[_Port] = []


class _Metadata(msgspec.Struct):
    name: str
    namespace: str
    labels: dict[str, str] = {}


class _Service(msgspec.Struct):
    metadata: _Metadata
    spec: _Spec


class _ServiceList(msgspec.Struct):
    items: list[_Service] | None = None


def find_servers(cluster: LiveCluster) -> list[ServiceAddress]:
    """In all namespaces, or else in the one that the user may read."""
    try:
        services = _services(cluster, None)
    except ApiRefusal as refusal:
        if refusal.status != HTTPStatus.FORBIDDEN or cluster.namespace is None:
            raise
        services = _services(cluster, cluster.namespace)
    return sorted(filter(None, map(_as_server, services)))


def service_address(text: str, cluster: LiveCluster) -> ServiceAddress:
    """Read `NAMESPACE/SERVICE[:PORT][/PATH]`. The cluster is asked for a port that is left out."""
    if not (match := _ADDRESS.fullmatch(text)):
        cause = "not a URL or a Service; write http://prometheus:9090 or NAMESPACE/SERVICE:PORT"
        raise InputError(cause, "--prometheus")
    namespace, scheme, name, port, path = match.groups("")
    if port:
        return ServiceAddress(namespace, name, port, path, scheme)
    named = [each for each in _services(cluster, namespace) if each.metadata.name == name]
    if not named:
        known = some([str(each) for each in find_servers(cluster)]) or "no metrics server"
        raise InputError(f"there is no such Service; the cluster has {known}", text)
    if server := _as_server(named[0]):
        return server._replace(path=path or server.path, scheme=scheme)
    ports = [str(each.port) for each in named[0].spec.ports]
    if len(ports) != 1:
        raise InputError(f"add one of its ports ({', '.join(ports)}), as in {name}:PORT", text)
    return ServiceAddress(namespace, name, ports[0], path, scheme)


def _services(cluster: LiveCluster, namespace: str | None) -> list[_Service]:
    with ApiClient(cluster.context, cluster.kubeconfig) as client:
        pages = [page.decode(_ServiceList) for page in client.pages(SERVICES.path(namespace))]
    return [service for page in pages for service in page.items or ()]


def _as_server(service: _Service) -> ServiceAddress | None:
    about = service.metadata
    names = " ".join([about.name, *(about.labels.get(key, "") for key in _NAME_LABELS)])
    if _COLLECTORS.search(names):
        return None
    for server in (each for each in _SERVERS if re.search(each.name, names)):
        for port in service.spec.ports:
            if port.port in server.ports or port.target_port in server.ports:
                return ServiceAddress(about.namespace, about.name, str(port.port), server.path)
    return None
