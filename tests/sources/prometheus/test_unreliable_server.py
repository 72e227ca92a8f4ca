"""The real server, behind a proxy on 127.0.0.1 that can refuse, fail and redirect."""

import base64
import json
import ssl
import subprocess
import threading

import pytest

from tests.sources.prometheus.planted import UNTIL
from tests.sources.prometheus.proxy import proxy
from tests.support.programs import program
from tests.support.usage_rows import rows_of
from tonnage import InputError, Prometheus
from tonnage.api.usage import open_usage
from tonnage.model.cluster import Cluster
from tonnage.output_files.kinds import USAGE_TABLE
from tonnage.output_files.transaction import write_file
from tonnage.sources.prometheus import client

SECRET = "s3cr3t-value"


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(client, "FIRST_WAIT_SECONDS", 0.001)


def fetch(url, days=1, **settings):
    return open_usage(
        Prometheus(url, until=UNTIL, namespaces=["bare"], **settings), Cluster(), days
    )


def success(**fields):
    return 200, json.dumps({"status": "success", "data": {"result": []}, **fields}), {}


@pytest.mark.parametrize(
    "fault", [(503, "", {}), (429, "rate limit exceeded", {"Retry-After": "0"}), (200, '{"sta', {})]
)
def test_passing_faults_are_retried(url, fault):
    with proxy(url, lambda request: fault if request.number % 9 == 1 else None) as (flaky, _):
        assert rows_of(fetch(flaky)).equals(rows_of(fetch(url)))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ((500, "disk on fire", {}), r"HTTP 500: disk on fire \(tried 5 times\)"),
        ((200, '{"status":', {"Content-Length": "999"}), "connection failed"),
        (success(warnings=["store 2 is down"]), "incomplete: store 2 is down"),
        (success(isPartial=True), "incomplete"),
        ((422, '{"status":"error","error":"too many samples"}', {}), "even the smallest query"),
        ((200, "<html>Sign in</html>", {}), "not from a Prometheus API"),
        (success(data={"result": [{"metric": {"pod": "a"}, "values": [[1, "x"]]}]}), "not numbers"),
        (success(data={"result": [{"metric": {"pod": "a"}, "values": [[1, "1"]]}]}), "other times"),
    ],
)
def test_a_server_that_fails_midway_gives_no_usage_and_keeps_the_old_table(
    url, tmp_path, fault, message
):
    saved = tmp_path / "usage.parquet"
    write_file(saved, USAGE_TABLE, "old")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with (
        proxy(url, lambda request: fault if "deriv" in request.path else None) as (broken, _),
        pytest.raises(InputError, match=message),
    ):
        fetch(broken, save_to=saved)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_concurrency_is_bounded_and_the_usage_is_fetched_once(url):
    slots, pause = threading.Semaphore(2), threading.Event()

    def admit(_request):
        if not slots.acquire(blocking=False):
            return 400, "a third query at once", {}
        pause.wait(0.01)
        return slots.release()

    with proxy(url, admit) as (guarded, seen):
        source = fetch(guarded, days=8, concurrency=2)
        asked = len(seen)
        assert rows_of(source).equals(rows_of(source))
        assert len(seen) == asked


def test_credentials_are_sent_from_each_place_and_never_shown(url, tmp_path, monkeypatch):
    file = tmp_path / "secret"
    file.write_text(f"{SECRET}\n")
    basic = "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode()
    with proxy(url, lambda request: (400, str(request.headers), {})) as (echo, seen):

        def sent(address=echo, **settings):
            with pytest.raises(InputError, match="HTTP 400") as caught:
                fetch(address, **settings)
            shown = f"{caught.value} {Prometheus(address, **settings)!r}"
            assert SECRET not in shown
            assert basic not in shown
            return seen[-1].headers

        assert sent(token=SECRET)["Authorization"] == f"Bearer {SECRET}"
        assert sent(token_file=file)["Authorization"] == f"Bearer {SECRET}"
        assert sent(user="me", password_file=file)["Authorization"] == basic
        assert sent(echo.replace("//", f"//me:{SECRET}@"))["Authorization"] == basic
        assert sent(headers={"X-Scope-OrgID": SECRET})["X-Scope-OrgID"] == SECRET
        assert "Authorization" not in sent(f"{echo}/prefix/?key={SECRET}")
        assert seen[-1].path.startswith("/prefix/api/v1/")
        monkeypatch.setenv("TONNAGE_PROMETHEUS_TOKEN", SECRET)
        monkeypatch.setenv("TONNAGE_PROMETHEUS_PASSWORD", SECRET)
        assert sent()["Authorization"] == f"Bearer {SECRET}"
        assert sent(user="me")["Authorization"] == basic


@pytest.mark.parametrize(
    ("address", "settings", "message"),
    [
        (f"me:{SECRET}@{{host}}", {}, "not a URL"),
        (f"http://me:{SECRET}/x@{{host}}", {}, "not a URL"),
        ("http://{host}", {"token": f"{SECRET}\nmore"}, "one line of ASCII"),
        ("http://{host}", {"token": SECRET, "user": "me"}, "only one of"),
        ("http://{host}", {"token": SECRET, "aws_region": "eu-west-1"}, "only one of"),
        ("http://{host}", {"password": SECRET}, "needs a user"),
        ("http://{host}", {"ca_file": __file__}, "no certificate"),
    ],
)
def test_bad_settings_are_refused_before_any_request(url, address, settings, message):
    with proxy(url) as (own, seen), pytest.raises(InputError, match=message) as caught:
        fetch(address.format(host=own.removeprefix("http://")), **settings)
    assert SECRET not in str(caught.value)
    assert not seen


def test_a_redirect_is_followed_only_on_the_same_host(url):
    def moved(request):
        if request.path.startswith("/old"):
            return 307, "", {"Location": request.path.removeprefix("/old")}
        return None

    with proxy(url, moved) as (first, reached):
        assert len(rows_of(fetch(f"{first}/old"))) == 72
        reached.clear()
        with (
            proxy(url, lambda request: (302, "", {"Location": first + request.path})) as (
                second,
                _,
            ),
            pytest.raises(InputError, match=f"redirects to {first};"),
        ):
            fetch(second, token=SECRET)
    assert not reached


def test_a_private_authority_is_trusted_only_when_named(url, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "ca.pem"
    command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([program("openssl"), *command.split(), *files], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with proxy(url, tls=tls) as (secure, _):
        with pytest.raises(InputError, match="--prometheus-ca"):
            fetch(secure)
        assert len(rows_of(fetch(secure, ca_file=certificate))) == 72
