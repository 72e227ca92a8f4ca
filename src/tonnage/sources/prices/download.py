"""Fetches one price list, from the one host that its address names."""

from tonnage import progress
from tonnage.errors import InputError

MAX_BYTES = 2**30

_FIX = "name a copy with --catalog-url, or pass a saved catalogue"


def download(address: str, source: str) -> bytes:
    """Errors name only the host, since the rest of an address may hold a token."""
    # Imported here, since every plan loads this module and few fetch anything.
    import httpx

    try:
        url = httpx.URL(address)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise InputError("write an address that starts with https:// or http://", "--catalog-url")
    host, body = url.netloc.decode(), bytearray()
    try:
        with (
            progress.task(f"Reading prices from {host}"),
            httpx.stream("GET", url, timeout=httpx.Timeout(120, connect=10)) as response,
        ):
            if response.next_request is not None:
                elsewhere = response.next_request.url.netloc.decode()
                cause = f"{host} redirects to {elsewhere}; if you trust it, pass that address"
                raise InputError(f"{cause} with --catalog-url", source)
            if not response.is_success:
                raise InputError(f"{host} answers HTTP {response.status_code}; {_FIX}", source)
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > MAX_BYTES:
                    raise InputError(f"{host} sends more than any price list holds", source)
    except httpx.HTTPError as error:
        raise InputError(f"{host} cannot be read: {error}; {_FIX}", source) from None
    return bytes(body)
