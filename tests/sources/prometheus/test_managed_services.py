"""The real server, behind stand-ins that refuse what managed services are documented to refuse."""

import hashlib
import hmac
import json
import re
from urllib.parse import parse_qsl, quote, urlsplit

import pytest

from tests.sources.prometheus.planted import UNTIL
from tests.sources.prometheus.proxy import proxy
from tests.support.usage_rows import rows_of
from tonnage import InputError, Prometheus
from tonnage.api.usage import open_usage
from tonnage.model.cluster import Cluster
from tonnage.sources.prometheus.access import access_of

KEY, SECRET, SESSION = "testing", "not-a-real-secret", "not-a-real-session"


def rows(url, **settings):
    return rows_of(open_usage(Prometheus(url, until=UNTIL, **settings), Cluster(), 1))


@pytest.fixture(scope="module")
def expected(url):
    return rows(url)


def parameters(request):
    return parse_qsl(urlsplit(request.path).query)


def test_google_is_asked_again_without_the_parameters_that_it_does_not_know(url, expected):
    def google(request):
        known = {"query", "time", "start", "end", "step", "match[]"}
        for name in sorted(dict(parameters(request)).keys() - known):
            message = f'Unknown name "{name}": Cannot bind query parameter.'
            return 400, json.dumps({"error": {"code": 400, "message": message}}), {}
        return None

    with proxy(url, google) as (address, seen):
        assert rows(address).equals(expected)
    assert [request.status for request in seen].count(400) == 1


@pytest.mark.parametrize("status", [400, 404])
def test_azure_is_read_without_label_values(url, expected, status):
    def azure(request):
        return (status, "not supported", {}) if "/label/" in request.path else None

    with proxy(url, azure) as (address, _):
        assert rows(address).equals(expected)


def test_a_look_up_or_query_that_meets_a_limit_is_halved(url, expected):
    refused, messages = (
        set(),
        [
            "cannot process more than 30000000 samples per series",
            "not enough memory for processing 1000 data points",
            "the response contains more than -search.maxResponseSeries=1 time series",
            "the number of matching timeseries exceeds 1000000",
        ],
    )

    def once_each(request):
        kind = urlsplit(request.path).path
        if kind in refused:
            return None
        refused.add(kind)
        message = messages[len(refused) % len(messages)]
        return 422, json.dumps({"status": "error", "error": message}), {}

    with proxy(url, once_each) as (address, _):
        assert rows(address).equals(expected)
    assert len(refused) >= len(messages)


@pytest.fixture
def aws(monkeypatch, tmp_path):
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    for name, value in {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_SESSION_TOKEN": SESSION,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(tmp_path / "none"),
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "none"),
        "TONNAGE_PROMETHEUS_TOKEN": "meant-for-another-server",
    }.items():
        monkeypatch.setenv(name, value)


def amazon(request):
    """Checks Signature Version 4 by its specification, from the decoded parameters."""
    names = re.search(r"SignedHeaders=([^,]+)", request.headers["Authorization"])[1]
    time = request.headers["X-Amz-Date"]
    scope = f"{time[:8]}/eu-west-1/aps/aws4_request"
    pairs = sorted((quote(k, safe=""), quote(v, safe="")) for k, v in parameters(request))
    canonical = [
        "GET",
        urlsplit(request.path).path,
        "&".join(map("=".join, pairs)),
        "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";")),
        names,
        hashlib.sha256().hexdigest(),
    ]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    key = f"AWS4{SECRET}".encode()
    for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{time}\n{scope}\n{digest}"]:
        key = hmac.digest(key, part.encode(), "sha256")
    wanted = f"Credential={KEY}/{scope}, SignedHeaders={names}, Signature={key.hex()}"
    if request.headers["Authorization"] != f"AWS4-HMAC-SHA256 {wanted}":
        return 403, "{}", {}
    assert request.headers["X-Amz-Security-Token"] == SESSION
    request.path = request.path.removeprefix("/workspaces/ws-1")
    return None


@pytest.mark.usefixtures("aws")
def test_requests_to_amazon_are_signed(url, expected, monkeypatch):
    with proxy(url, amazon) as (address, _):
        workspace = f"{address}/workspaces/ws-1"
        assert rows(workspace, aws_region="eu-west-1").equals(expected)
        with pytest.raises(InputError, match="aps:QueryMetrics"):
            rows(workspace, aws_region="us-east-1")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.delenv(name)
        with pytest.raises(InputError, match="no AWS credentials"):
            rows(workspace, aws_region="eu-west-1")


@pytest.mark.usefixtures("aws")
@pytest.mark.parametrize(
    ("host", "is_signed"),
    [
        ("aps-workspaces.eu-west-1.amazonaws.com", True),
        ("vpce-0a1-x.aps-workspaces.eu-west-1.vpce.amazonaws.com", True),
        ("aps-workspaces.eu-west-1.api.aws", True),
        ("aps-workspaces.eu-west-1.amazonaws.com.example", False),
    ],
)
def test_only_amazons_hosts_are_signed_for_unasked(host, is_signed):
    access = access_of(Prometheus(f"https://{host}/workspaces/ws-1"))
    assert (access.signer is not None) == is_signed
    assert ("Authorization" in access.headers) != is_signed
