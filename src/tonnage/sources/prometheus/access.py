"""Checks the address and the credentials, without ever repeating a secret."""

import base64
import os
import re
import ssl
from pathlib import Path
from typing import NamedTuple

import httpx

from tonnage.errors import InputError
from tonnage.sources.documents.decoding import decode_text
from tonnage.sources.files import PathLike, unreadable
from tonnage.sources.prometheus.settings import PASSWORD_VARIABLE, TOKEN_VARIABLE, Prometheus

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

    def scrubbed(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "(hidden)")
        return text

    def __repr__(self) -> str:
        return "Access()"


def access_of(settings: Prometheus) -> Access:
    url = _url(settings)
    headers = {name: value.strip() for name, value in settings.headers.items()}
    user = settings.user or url.username
    password = _secret(settings.password or url.password, settings.password_file, PASSWORD_VARIABLE)
    has_own = any(name.lower() == "authorization" for name in headers)
    if sum([bool(user), bool(settings.token or settings.token_file), has_own]) > 1:
        cause = "give only one of a token, a user and an Authorization header"
        raise InputError(cause, settings.name)
    if (settings.password or settings.password_file) and not user:
        raise InputError("a password needs a user; add --prometheus-user", settings.name)
    if user:
        pair = base64.b64encode(f"{user}:{password}".encode(errors="surrogateescape"))
        headers["Authorization"] = f"Basic {pair.decode()}"
    elif not has_own and (token := _secret(settings.token, settings.token_file, TOKEN_VARIABLE)):
        headers["Authorization"] = f"Bearer {token.strip().removeprefix('Bearer ')}"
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
        raise InputError("not a URL; write it as http://prometheus:9090", settings.name)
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
