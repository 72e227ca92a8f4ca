"""Lists a resource page by page. It sends nothing but GET, and follows no redirect."""

import itertools
from collections.abc import Iterator
from http import HTTPStatus
from typing import Self
from urllib.parse import urlencode

import msgspec
import urllib3
from kubernetes.client.rest import RESTClientObject

from tonnage.errors import InputError
from tonnage.sources.documents.json_document import JsonDocument, json_document
from tonnage.sources.files import PathLike
from tonnage.sources.kubernetes.kubeconfig import Credentials

PAGE_SIZE = 500

# The API server itself gives up on a list after a minute.
_TIMEOUT = urllib3.Timeout(connect=10, read=75)
_BACKOFF_SECONDS = 1.0
_MAX_WAIT_SECONDS = 60
_HEADERS = {"Accept": "application/json", "Accept-Encoding": "gzip", "User-Agent": "tonnage"}


class _Retry(urllib3.Retry):
    def parse_retry_after(self, retry_after: str) -> float:
        return min(super().parse_retry_after(retry_after), _MAX_WAIT_SECONDS)


class _ListMetadata(msgspec.Struct):
    token: str = msgspec.field(default="", name="continue")


class _Reply(msgspec.Struct):
    """What a page and an error have in common."""

    kind: str = ""
    message: str = ""
    metadata: _ListMetadata = msgspec.field(default_factory=_ListMetadata)


class ApiRefusal(InputError):
    """The server answered, but not with the list."""

    status: int
    message: str


class ApiClient:
    """A connection to one cluster's API server."""

    def __init__(self, context: str | None, kubeconfig: PathLike | None) -> None:
        self._credentials = Credentials(context, kubeconfig)
        self._pool = RESTClientObject(self._credentials.configuration).pool_manager
        self._retry = _Retry(
            total=4,
            connect=1,
            read=2,
            # A TLS failure will not mend itself.
            other=0,
            redirect=False,
            status_forcelist=[HTTPStatus.TOO_MANY_REQUESTS],
            raise_on_status=False,
            backoff_factor=_BACKOFF_SECONDS,
        )
        self._page_numbers = itertools.count()
        self.source = self._credentials.source

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.clear()

    def pages(self, path: str, name: str = "") -> Iterator[JsonDocument]:
        """Each page stays as bytes: the library's own models take fifty times as long.

        With a `name` it lists only that object, which a role can allow by `resourceNames`.
        """
        url = self._credentials.configuration.host + path
        token = ""
        while True:
            status, body = self._get(url, token, name)
            reply = _decoded(body)
            # A token expires after five minutes. The server then offers one that goes on from
            # the same place in its present state.
            resumable = status == HTTPStatus.GONE and token and reply.metadata.token
            if status == HTTPStatus.OK and reply.kind.endswith("List"):
                yield json_document(body, self.source, next(self._page_numbers))
            elif not resumable:
                raise _error(status, reply, url)
            if not reply.metadata.token:
                return
            if reply.metadata.token == token:
                raise InputError("the server sends the same page again and again", url)
            token = reply.metadata.token

    def _get(self, url: str, token: str, name: str) -> tuple[int, bytes]:
        wanted = {"fieldSelector": f"metadata.name={name}"} if name else {}
        query = urlencode({"limit": PAGE_SIZE} | wanted | ({"continue": token} if token else {}))
        try:
            response = self._pool.request(
                "GET",
                f"{url}?{query}",
                headers=_HEADERS | self._credentials.headers(),
                timeout=_TIMEOUT,
                retries=self._retry,
                redirect=False,
            )
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise InputError(_connection_failure(error), url) from error
        return response.status, response.data


def _decoded(body: bytes) -> _Reply:
    try:
        return msgspec.json.decode(body, type=_Reply)
    except (msgspec.DecodeError, UnicodeError):
        return _Reply()


def _error(status: int, reply: _Reply, url: str) -> InputError:
    if status == HTTPStatus.OK:
        return InputError("the reply is not a Kubernetes list; check the kubeconfig's server", url)
    if status == HTTPStatus.UNAUTHORIZED:
        return InputError("the credentials have expired or are not valid; log in again", url)
    if status == HTTPStatus.GONE:
        return InputError("the list expired before its last page was read; try again", url)
    message = reply.message[:500] or "no reason given"
    refusal = ApiRefusal(f"the server answered with status {status} ({message})", url)
    refusal.status, refusal.message = status, message
    return refusal


def _connection_failure(error: Exception) -> str:
    if isinstance(error, urllib3.exceptions.MaxRetryError) and error.reason:
        error = error.reason
    if isinstance(error, urllib3.exceptions.SSLError):
        return f"TLS failed ({error}); check the kubeconfig's certificates and their dates"
    if isinstance(error, urllib3.exceptions.ReadTimeoutError):
        return "the server took too long to answer; try again"
    cause = error.__cause__ or error
    return f"the cluster cannot be reached ({cause}); check the network, and the context"
