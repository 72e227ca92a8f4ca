"""Reaches a Service through the API server's proxy, with the kubeconfig's TLS and credentials."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import httpx
import urllib3
from kubernetes.client.rest import RESTClientObject

from tonnage.sources.kubernetes.kubeconfig import Credentials
from tonnage.sources.kubernetes.live import SERVICES, LiveCluster
from tonnage.sources.prometheus.services import ServiceAddress

_CHUNK_BYTES = 2**16


class ServiceProxy(httpx.BaseTransport):
    """A transport that sends httpx's requests over the Kubernetes client's connections."""

    def __init__(self, cluster: LiveCluster, service: ServiceAddress) -> None:
        self._credentials = Credentials(cluster.context, cluster.kubeconfig)
        configuration = self._credentials.configuration
        self._pool = RESTClientObject(configuration).pool_manager
        self._lock = threading.Lock()
        path = f"{SERVICES.path(service.namespace)}/{service.proxy_name}/proxy{service.path}"
        self.url = httpx.URL(configuration.host + path)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        # One thread at a time may run the credential plugin.
        with self._lock:
            credentials = self._credentials.headers()
        seconds = request.extensions["timeout"]
        with _as_httpx_errors():
            response = self._pool.request(
                request.method,
                str(request.url),
                headers=dict(request.headers) | credentials,
                timeout=urllib3.Timeout(connect=seconds["connect"], read=seconds["read"]),
                retries=False,
                redirect=False,
                preload_content=False,
            )
        return httpx.Response(
            response.status, headers=list(response.headers.items()), stream=_Body(response)
        )

    def close(self) -> None:
        self._pool.clear()


class _Body(httpx.SyncByteStream):
    def __init__(self, response: urllib3.BaseHTTPResponse) -> None:
        self._response = response

    def __iter__(self) -> Iterator[bytes]:
        with _as_httpx_errors():
            yield from self._response.stream(_CHUNK_BYTES, decode_content=False)

    def close(self) -> None:
        self._response.close()


@contextmanager
def _as_httpx_errors() -> Iterator[None]:
    try:
        yield
    except urllib3.exceptions.ReadTimeoutError as error:
        raise httpx.ReadTimeout(str(error)) from error
    except (urllib3.exceptions.HTTPError, OSError) as error:
        raise httpx.NetworkError(str(error)) from error
