"""Checks the address and the credentials, without ever repeating a secret."""

import base64
import os
import re
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import httpx

from tonnage.errors import InputError
from tonnage.sources.documents.decoding import decode_text
from tonnage.sources.files import PathLike, unreadable
from tonnage.sources.kubernetes.live import LiveCluster, require_client
from tonnage.sources.prometheus.settings import PASSWORD_VARIABLE, TOKEN_VARIABLE, Prometheus
from tonnage.sources.prometheus.sigv4 import SigV4, region_of

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[ -~\t]*")
_SHORTEST_SECRET = 4


class Access(NamedTuple):
    """The checked URL, headers and certificates for a server."""

    url: httpx.URL
    headers: dict[str, str]
    trust: ssl.SSLContext
    #: What to strike from any text that comes back, longest first.
    secrets: list[str]
    signer: httpx.Auth | None = None
    transport: httpx.BaseTransport | None = None
    #: What to do about a 401 or a 403.
    if_denied: str = "check the token, the password or the headers"

    def scrubbed(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "(hidden)")
        return text

    def __repr__(self) -> str:
        return "Access()"


def access_of(settings: Prometheus) -> Access:
    if settings.cluster is not None and "://" not in settings.url:
        return _through_api_server(settings, settings.cluster)
    url = _url(settings)
    user = settings.user or url.username
    credentials = _count_credentials(settings, user)
    if credentials > 1:
        cause = "give only one of a token, a user, an Authorization header and an AWS region"
        raise InputError(cause, settings.name)
    if (settings.password or settings.password_file) and not user:
        raise InputError("a password needs a user; add --prometheus-user", settings.name)
    password = _secret(settings.password or url.password, settings.password_file, PASSWORD_VARIABLE)
    region = settings.aws_region if credentials else region_of(url.host)
    headers = dict(settings.headers)
    if user:
        pair = base64.b64encode(f"{user}:{password}".encode(errors="surrogateescape"))
        headers["Authorization"] = f"Basic {pair.decode()}"
    elif not (region or _has_own_authorization(settings)) and (
        token := _secret(settings.token, settings.token_file, TOKEN_VARIABLE)
    ):
        headers["Authorization"] = f"Bearer {token.strip().removeprefix('Bearer ')}"
    access = _access(settings, url, headers, password)
    if not region:
        return access
    if_denied = "allow aps:QueryMetrics and aps:GetLabels in the IAM policy, and check the region"
    return access._replace(signer=SigV4(region, settings.name), if_denied=if_denied)


def _through_api_server(settings: Prometheus, cluster: LiveCluster) -> Access:
    require_client()
    from tonnage.sources.prometheus.service_proxy import ServiceProxy
    from tonnage.sources.prometheus.services import service_address

    given = settings.password or settings.password_file or settings.ca_file
    if given or _count_credentials(settings, settings.user):
        cause = "the API server passes on no credentials; give a URL for a server that needs them"
        raise InputError(cause, settings.name)
    service = service_address(settings.url, cluster)
    proxy = ServiceProxy(cluster, service)
    if_denied = (
        f"you need `get` on services/proxy in {service.namespace} "
        "(see docs/tasks/live-cluster.md), and the server must ask for no credentials of its own"
    )
    access = _access(settings, proxy.url, settings.headers)
    return access._replace(transport=proxy, if_denied=if_denied)


def _has_own_authorization(settings: Prometheus) -> bool:
    return any(name.lower() == "authorization" for name in settings.headers)


def _count_credentials(settings: Prometheus, user: str | None) -> int:
    token = settings.token or settings.token_file
    return sum(map(bool, (user, token, _has_own_authorization(settings), settings.aws_region)))


def _access(
    settings: Prometheus, url: httpx.URL, given: Mapping[str, str], password: str = ""
) -> Access:
    headers = {name: value.strip() for name, value in given.items()}
    for name, value in headers.items():
        if not (_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)):
            raise InputError("a header or the token is not one line of ASCII", settings.name)
    words = [value.rpartition(" ")[2] for value in headers.values()]
    secrets = {password, *words, *url.params.values()}
    hidden = sorted((s for s in secrets if len(s) >= _SHORTEST_SECRET), key=len, reverse=True)
    return Access(url.copy_with(userinfo=b""), headers, _trust(settings.ca_file), hidden)


def _url(settings: Prometheus) -> httpx.URL:
    try:
        url = httpx.URL(settings.url)
    except (httpx.InvalidURL, UnicodeError):
        url = httpx.URL()
    # An @ further on means that a password held a / or a #, and its start was taken for the host.
    stray_at = "@" in url.path + url.fragment or b"@" in url.query
    if url.scheme not in ("http", "https") or not url.host or stray_at or (url.port or 0) > 65535:
        cause = "not a URL; write it as http://prometheus:9090, or add --live if it names a Service"
        raise InputError(cause, settings.name)
    return url


def _secret(given: str | None, file: PathLike | None, variable: str) -> str:
    if given or file is None:
        return given or os.environ.get(variable, "")
    try:
        secret = decode_text(Path(file).read_bytes(), str(file)).text.rstrip("\r\n")
    except OSError as error:
        raise unreadable(str(file), error) from error
    if not secret:
        raise InputError("the file is empty", str(file))
    return secret


def _trust(ca_file: PathLike | None) -> ssl.SSLContext:
    if ca_file is None:
        return httpx.create_ssl_context()
    try:
        return ssl.create_default_context(cafile=ca_file)
    except ssl.SSLError as error:
        raise InputError("holds no certificate in PEM form", str(ca_file)) from error
    except OSError as error:
        raise unreadable(str(ca_file), error) from error
