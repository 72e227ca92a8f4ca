"""Prometheus's HTTP API. An answer is whole, or it is an error."""

import re
import threading
from collections.abc import Mapping
from http import HTTPStatus
from typing import Generic, TypeVar
from urllib.parse import quote, urlencode

import httpx
import msgspec
import tenacity

from tonnage.errors import InputError
from tonnage.model.units import STEP_SECONDS
from tonnage.sources.prometheus.access import access_of
from tonnage.sources.prometheus.settings import Prometheus
from tonnage.sources.usage.history import Period

T = TypeVar("T")

TRIES = 5
FIRST_WAIT_SECONDS = 0.25
MAX_WAIT_SECONDS = 60
MAX_RESPONSE_BYTES = 2**27

_MAX_REDIRECTS = 3
_TRANSIENT = (429, 500, 502, 503)
_LONG_QUOTE = re.compile(r'(?<=[ =])"(?:[^"\\]|\\.){60,}"')
#: The limits of Prometheus, Thanos and Mimir, and then those of VictoriaMetrics.
_TOO_LARGE = re.compile(
    r"too many (samples|series|chunks|points)|exceed|timed out|too large"
    r"|cannot (select|process) more than|not enough memory|response contains more than",
    re.IGNORECASE,
)
_TOO_MANY_SERIES = re.compile(
    r"too many series|(maximum number of|matching( unique)?) (time ?)?series|contains more than",
    re.IGNORECASE,
)
#: Thanos and VictoriaMetrics otherwise answer with what they have when a store is down.
_WHOLE_ANSWERS = {"partial_response": "false", "deny_partial_response": "1"}


class TooLargeError(InputError):
    """The query met one of the server's limits, and a smaller one may not."""


class TooManySeriesError(TooLargeError):
    """The limit was on series, of which a shorter time has nearly as many."""


class RefusedError(InputError):
    """The server does not take this request, though it may take others."""


class _UnknownParameterError(RefusedError):
    pass


class _TransientError(InputError):
    wait_seconds = 0.0


class Series(msgspec.Struct):
    """One series of an answer."""

    metric: dict[str, str]
    #: A range query's `[[time, "value"], ...]`, left as bytes for NumPy.
    values: msgspec.Raw = msgspec.Raw(b"[]")
    value: tuple[float, str] = (0, "NaN")


class _Result(msgspec.Struct):
    result: list[Series] | None


class _Answer(msgspec.Struct, Generic[T], rename={"is_partial": "isPartial"}):
    status: str
    data: T | None = None
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = False


class _Failure(msgspec.Struct):
    """An error from Prometheus or Kubernetes, or from Google or Azure, which nest theirs."""

    error: "str | _Failure" = ""
    message: str = ""

    def __str__(self) -> str:
        return str(self.error) or self.message


class PrometheusClient:
    """A connection to one server, which retries passing faults. Threads may share it."""

    def __init__(self, settings: Prometheus) -> None:
        self.name = settings.name
        self._access = access_of(settings)
        self._http = httpx.Client(
            headers=self._access.headers,
            verify=self._access.trust,
            auth=self._access.signer,
            transport=self._access.transport,
            timeout=httpx.Timeout(settings.timeout_seconds, connect=10),
        )
        self._stopped = threading.Event()
        self._whole_answers = _WHOLE_ANSWERS

    def close(self) -> None:
        """Threads that are between requests give up."""
        self._stopped.set()
        self._http.close()

    def instant(self, query: str, time: int) -> list[Series]:
        found = self._get("query", {"query": query, "time": time}, _Answer[_Result])
        return (found and found.result) or []

    def range(self, query: str, period: Period) -> list[Series]:
        steps = {"start": period.start + STEP_SECONDS, "end": period.end, "step": STEP_SECONDS}
        found = self._get("query_range", {"query": query, **steps}, _Answer[_Result])
        return (found and found.result) or []

    def label_values(self, label: str, selector: str, period: Period) -> list[str]:
        parameters = {"match[]": selector, "start": period.start, "end": period.end}
        return self._get(f"label/{label}/values", parameters, _Answer[list[str]]) or []

    def _get(
        self, path: str, parameters: Mapping[str, object], shape: type[_Answer[T]]
    ) -> T | None:
        try:
            return self._retried(self._url(path, {**self._whole_answers, **parameters}), shape)
        except _UnknownParameterError:
            # Google refuses what it does not know. An answer marked as partial is still caught.
            self._whole_answers = {}
            return self._retried(self._url(path, parameters), shape)

    def _url(self, path: str, parameters: Mapping[str, object]) -> httpx.URL:
        base = self._access.url
        # AWS signs a space as %20, where httpx would write a plus.
        query = urlencode([*base.params.multi_items(), *parameters.items()], quote_via=quote)
        return base.copy_with(path=f"{base.path.rstrip('/')}/api/v1/{path}", query=query.encode())

    def _retried(self, url: httpx.URL, shape: type[_Answer[T]]) -> T | None:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_TransientError),
            stop=tenacity.stop_after_attempt(TRIES),
            wait=_wait_seconds,
            sleep=tenacity.sleep_using_event(self._stopped),
            reraise=True,
        )
        try:
            return retrying(lambda: self._decoded(self._body(url), shape))
        except _TransientError as error:
            raise InputError(f"{error.cause} (tried {TRIES} times)", self.name) from None

    def _body(self, url: httpx.URL) -> bytearray:
        for _ in range(_MAX_REDIRECTS + 1):
            response, body = self._exchange(url)
            if response.next_request is None:
                if response.status_code != HTTPStatus.OK:
                    raise self._refusal(response, body)
                return body
            target = response.next_request.url
            if (target.scheme, target.netloc) != (url.scheme, url.netloc):
                elsewhere = f"{target.scheme}://{target.netloc.decode()}"
                raise self._error(f"it redirects to {elsewhere}; pass that URL if you trust it")
            url = target
        raise self._error("it redirects in a loop")

    def _exchange(self, url: httpx.URL) -> tuple[httpx.Response, bytearray]:
        if self._stopped.is_set():
            raise InputError("stopped", self.name)
        body = bytearray()
        try:
            with self._http.stream("GET", url) as response:
                for chunk in response.iter_bytes():
                    body += chunk
                    if len(body) > MAX_RESPONSE_BYTES:
                        raise self._error("the answer is too large", TooLargeError)
        except httpx.ReadTimeout:
            raise self._error(
                "no answer in time; see --prometheus-timeout", TooLargeError
            ) from None
        except httpx.HTTPError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise self._error(f"{error}; pass its authority with --prometheus-ca") from None
            raise self._error(f"the connection failed: {error}", _TransientError) from None
        return response, body

    def _refusal(self, response: httpx.Response, body: bytearray) -> InputError:
        status = response.status_code
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return self._error(f"HTTP {status}; {self._access.if_denied}")
        try:
            said = str(msgspec.json.decode(body, type=_Failure))
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            said = "" if status == HTTPStatus.NOT_FOUND else body.decode(errors="replace")
        if status == HTTPStatus.NOT_FOUND and not said:
            said = "give the URL that comes before /api/v1"
        cause = f"HTTP {status}: {said.strip() or response.reason_phrase}"
        if status in (413, 504) or (status != 429 and _TOO_LARGE.search(said)):
            is_of_series = _TOO_MANY_SERIES.search(said)
            return self._error(cause, TooManySeriesError if is_of_series else TooLargeError)
        if status == HTTPStatus.BAD_REQUEST and any(name in said for name in _WHOLE_ANSWERS):
            return self._error(cause, _UnknownParameterError)
        error = self._error(cause, _TransientError if status in _TRANSIENT else RefusedError)
        wait = response.headers.get("Retry-After", "")
        if isinstance(error, _TransientError) and wait.isdecimal():
            error.wait_seconds = float(wait)
        return error

    def _decoded(self, body: bytearray, shape: type[_Answer[T]]) -> T | None:
        try:
            answer = msgspec.json.decode(body, type=shape)
        except (msgspec.DecodeError, UnicodeError) as error:
            if body.startswith(b"{") and "truncated" in str(error):
                raise self._error("the answer was cut off", _TransientError) from None
            raise self._error("the answer is not from a Prometheus API; check the URL") from None
        # "PromQL warning" and "PromQL info" are remarks on the query. The rest mean lost data.
        warnings = [each for each in answer.warnings or () if not each.startswith("PromQL ")]
        if answer.status != "success" or answer.is_partial or warnings:
            said = "; ".join([answer.error, *warnings]).strip("; ") or "a store did not answer"
            raise self._error(f"the answer is incomplete: {said}", _TransientError)
        return answer.data

    def _error(self, cause: str, kind: type[InputError] = InputError) -> InputError:
        # VictoriaMetrics quotes the query several times before it gives its reason.
        text = _LONG_QUOTE.sub('"..."', " ".join(self._access.scrubbed(cause).split())[:10_000])
        return kind(text[:300], self.name)


def _wait_seconds(state: tenacity.RetryCallState) -> float:
    """Exponential backoff with jitter, or the server's `Retry-After` if that is longer."""
    jitter = tenacity.wait_random(0, FIRST_WAIT_SECONDS)
    backoff = tenacity.wait_exponential(FIRST_WAIT_SECONDS) + jitter
    error = state.outcome.exception() if state.outcome else None
    asked = error.wait_seconds if isinstance(error, _TransientError) else 0
    return min(max(backoff(state), asked), MAX_WAIT_SECONDS)
