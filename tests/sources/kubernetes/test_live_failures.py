"""What a real API server will not do on demand, from a stand-in on loopback."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.builders import pod, write_list
from tonnage import InputError, LiveCluster
from tonnage.api.inputs import open_cluster
from tonnage.sources.kubernetes import api_client

DROPPED = 0
PODS = "/api/v1/pods"
METRICS = "/apis/metrics.k8s.io/v1beta1/pods"
POD_METRICS = {
    "kind": "PodMetricsList",
    "items": [
        {
            "metadata": {"name": "web", "namespace": "shop"},
            "window": "15s",
            "containers": [{"name": "main", "usage": {"cpu": "249000001n", "memory": "2048Ki"}}],
        }
    ],
}
USAGE = {("shop/web", "main"): {"cpu": 250, "memory": 2 * 2**20}}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.requests.append(path)
        replies = self.server.replies.get(path, [(200, {"kind": "List", "items": []})])
        status, body = replies.pop(0) if len(replies) > 1 else replies[0]
        if status == DROPPED:
            return
        self.send_response(status)
        if status == 429 and "wait" in body:
            self.send_header("Retry-After", body["wait"])
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *_):
        pass


def write_kubeconfig(path, port):
    kubeconfig = {
        "current-context": "mock",
        "clusters": [{"name": "mock", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
        "contexts": [{"name": "mock", "context": {"cluster": "mock"}}],
    }
    path.write_text(json.dumps(kubeconfig))
    return path


@pytest.fixture
def server(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.replies, server.requests = {}, []
        kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", server.server_port)
        monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
        monkeypatch.setattr(api_client, "_BACKOFF_SECONDS", 0)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_current_usage_comes_from_metrics_server(server):
    server.replies[METRICS] = [(200, POD_METRICS)]
    assert open_cluster(LiveCluster()).current_usage == USAGE


def test_current_usage_comes_from_a_file(tmp_path):
    (tmp_path / "metrics.json").write_text(json.dumps(POD_METRICS))
    assert open_cluster(tmp_path / "metrics.json").current_usage == USAGE


def test_a_metrics_server_that_is_down_is_named_and_the_rest_is_read(server):
    server.replies[METRICS] = [(503, b"service unavailable")]
    [skipped] = open_cluster(LiveCluster()).skipped
    assert skipped.reason.startswith("metrics-server is not answering")


@pytest.mark.parametrize(
    ("fault", "waits"),
    [
        ((429, {}), []),
        ((429, {"wait": "7"}), [7]),
        ((429, {"wait": "9000"}), [60]),
        ((DROPPED, {}), []),
    ],
)
def test_a_busy_server_or_a_dropped_connection_is_tried_again(server, monkeypatch, fault, waits):
    slept = []
    monkeypatch.setattr("time.sleep", slept.append)
    server.replies[PODS] = [fault, (200, {"kind": "PodList", "items": [pod("web")]})]
    assert [each.name for each in open_cluster(LiveCluster()).pods] == ["web"]
    assert slept == waits


@pytest.mark.parametrize(
    ("path", "reply", "expected"),
    [
        (PODS, (200, b"<html>Sign in</html>"), "not a Kubernetes list"),
        (PODS, (200, b'{"kind": "PodList", "items": [{"met'), "not a Kubernetes list"),
        (PODS, (200, {"kind": "PodList", "metadata": {"continue": "a"}}), "same page again"),
        (PODS, (302, b""), "status 302"),
        (PODS, (404, b""), "status 404"),
        (PODS, (410, {"message": "too old"}), "expired before its last page"),
        (PODS, (429, {"message": "slow down"}), r"status 429 \(slow down\)"),
        ("/api/v1/services", (500, {"message": "etcd timed out"}), "etcd timed out"),
    ],
)
def test_a_bad_reply_is_an_error_that_names_the_url(server, path, reply, expected):
    server.replies[path] = [reply]
    with pytest.raises(InputError, match=f"{path}: .*{expected}"):
        open_cluster(LiveCluster())
    assert "/elsewhere" not in server.requests


def test_a_server_that_has_gone_is_an_error(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(InputError, match="cannot be reached"):
        open_cluster(LiveCluster())


def test_no_cluster_is_contacted_unless_asked(server, cli, tmp_path):
    saved = tmp_path / "out.json"
    assert "pass --live" in cli("snapshot", "--to", saved).err
    assert "add --live" in cli("snapshot", "--namespace", "shop", "--to", saved).err
    assert cli("snapshot", write_list(tmp_path, pod("web")), "--to", saved).status == 0
    assert server.requests == []
    cli("snapshot", "--live", "--to", saved)
    assert PODS in server.requests


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "no kubeconfig found"),
        ("- a\n", "not a kubeconfig"),
        ("users:\n- user: {token: hunter2]\n", "kubeconfig:2: not valid YAML"),
        ("kind: Config\n", "no current context; it has none"),
        ("current-context: a\ncontexts: [{name: a, token: hunter2}]\n", "cannot be used"),
        ("current-context: a\ncontexts: [{name: a, context: {cluster: b}}]\n", "cannot be used"),
    ],
)
def test_a_broken_kubeconfig_is_an_error_that_quotes_no_token(tmp_path, content, expected):
    (tmp_path / "kubeconfig").write_text(content)
    with pytest.raises(InputError, match=expected) as raised:
        open_cluster(LiveCluster(kubeconfig=tmp_path / "kubeconfig"))
    assert "hunter2" not in str(raised.value)


def test_a_cluster_with_no_address_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(api_client.ApiClient, "_get", lambda *_: pytest.fail("a request was made"))
    kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", 0)
    kubeconfig.write_text(kubeconfig.read_text().replace('"server"', '"sever"'))
    with pytest.raises(InputError, match="names no server"):
        open_cluster(LiveCluster(kubeconfig=kubeconfig))


def test_a_namespace_cannot_change_the_path():
    with pytest.raises(InputError, match="not the name of a namespace"):
        LiveCluster(namespace="a/secrets?")


def test_a_missing_extra_says_how_to_install_it(cli, monkeypatch):
    monkeypatch.delitem(sys.modules, api_client.__name__)
    monkeypatch.setitem(sys.modules, "kubernetes.client.rest", None)
    assert "pip install '.[k8s]'" in cli("snapshot", "--live").err
