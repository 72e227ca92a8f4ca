"""A real Prometheus, read through a real API server's proxy.

Endpoints may not be on loopback, so the API server is given a tunnel to its cluster's network, as
managed clusters have. The tunnel leads every address to the Prometheus on 127.0.0.1.
"""

import contextlib
import json
import re
import select
import socket
import socketserver
import tempfile
import threading
from pathlib import Path

import pytest
import yaml

from tests.sources.prometheus.planted import UNTIL
from tests.support.control_plane import control_plane
from tests.support.kube_api import HOST
from tests.support.scenarios.parts import manifest
from tests.support.usage_rows import rows_of
from tonnage import InputError, LiveCluster, Prometheus
from tonnage.api.usage import open_usage
from tonnage.model.cluster import Cluster

MANUAL = Path(__file__).parents[3] / "docs" / "tasks" / "live-cluster.md"
ROLES = [yaml.safe_load(text) for text in re.findall(r"(?s)```yaml\n(.*?)```", MANUAL.read_text())]
RBAC = "rbac.authorization.k8s.io"
#: Reserved for documentation, and never dialled.
POD_IP = "192.0.2.1"
SERVICES = {
    "prometheus-k8s": (9090, 9090),
    "prometheus-server": (80, 9090),
    "vmselect-main": (8481, 8481),
    "prometheus-operator": (443, 10250),
    "prometheus-node-exporter": (9100, 9100),
    "prometheus-agent": (9090, 9090),
}


@contextlib.contextmanager
def tunnel(port):
    """Yields the API server's flag."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            while self.rfile.readline().strip():
                pass
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            with socket.create_connection((HOST, port)) as server, contextlib.suppress(OSError):
                other = {server: self.request, self.request: server}
                while data := (ready := select.select(other, [], [])[0][0]).recv(2**16):
                    other[ready].sendall(data)

    with (
        tempfile.TemporaryDirectory() as folder,
        socketserver.ThreadingUnixStreamServer(f"{folder}/socket", Handler) as listener,
    ):
        way = {
            "proxyProtocol": "HTTPConnect",
            "transport": {"uds": {"udsName": f"{folder}/socket"}},
        }
        config = {
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": way}],
        }
        Path(folder, "egress.json").write_text(json.dumps(config))
        threading.Thread(target=listener.serve_forever, args=[0.01]).start()
        try:
            yield f"--egress-selector-config-file={folder}/egress.json"
        finally:
            listener.shutdown()


def add_services(api):
    pod = manifest("v1", "Pod", "prometheus-0", "monitoring")
    api.create(pod | {"spec": {"containers": [{"name": "prometheus", "image": "prometheus"}]}})
    status = {"status": {"podIP": POD_IP, "podIPs": [{"ip": POD_IP}]}}
    api.call("PATCH", "/api/v1/namespaces/monitoring/pods/prometheus-0/status", status)
    for name, (port, target) in SERVICES.items():
        spec = {"ports": [{"name": "web", "port": port, "targetPort": target}]}
        api.create(manifest("v1", "Service", name, "monitoring") | {"spec": spec})
    to_pod = {"kind": "Pod", "namespace": "monitoring", "name": "prometheus-0"}
    subset = {
        "addresses": [{"ip": POD_IP, "targetRef": to_pod}],
        "ports": [{"name": "web", "port": 9090}],
    }
    api.create(manifest("v1", "Endpoints", "prometheus-k8s", "monitoring") | {"subsets": [subset]})


@pytest.fixture(scope="module")
def plane(url):
    with tunnel(int(url.rpartition(":")[2])) as flag, control_plane(flag, rbac=True) as plane:
        for name in ("monitoring", "shop"):
            plane.api.create(manifest("v1", "Namespace", name, ""))
        add_services(plane.api)
        yield plane


@pytest.fixture(scope="module")
def kubeconfig(plane):
    """Of an account with the manual's roles."""
    plane.api.create(manifest("v1", "ServiceAccount", "reader", "default"))
    for role in ROLES:
        plane.api.create(role)
        name, namespace = role["metadata"]["name"], role["metadata"].get("namespace", "")
        binding = manifest(f"{RBAC}/v1", f"{role['kind']}Binding", name, namespace)
        binding["roleRef"] = {"apiGroup": RBAC, "kind": role["kind"], "name": name}
        binding["subjects"] = [{"kind": "ServiceAccount", "name": "reader", "namespace": "default"}]
        plane.api.create(binding)
    proxy = {"verb": "get", "resource": "services", "subresource": "proxy"}
    proxy |= {"namespace": "monitoring", "name": "prometheus-k8s:9090"}
    review = {"spec": {"user": "system:serviceaccount:default:reader", "resourceAttributes": proxy}}
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    plane.wait("the binding", lambda: plane.api.call("POST", path, review)["status"]["allowed"])
    path = "/api/v1/namespaces/default/serviceaccounts/reader/token"
    token = plane.api.call("POST", path, {"spec": {}})["status"]["token"]
    return plane.write_kubeconfig(plane.directory / "reader", {"token": token})


def rows(address, **settings):
    return rows_of(open_usage(Prometheus(address, until=UNTIL, **settings), Cluster(), 2))


def test_the_servers_are_named_and_the_chosen_one_is_read(cli, plane, kubeconfig):
    outcome = cli("recommend", "--kubeconfig", kubeconfig)
    assert outcome.status == 2
    choices = re.findall(r"--prometheus (\S+)", outcome.err)
    assert choices == [
        "monitoring/prometheus-k8s:9090",
        "monitoring/prometheus-server:80",
        "monitoring/vmselect-main:8481/select/0/prometheus",
    ]
    containers = [{"name": "app", "image": "app"}]
    plane.api.create(manifest("v1", "Pod", "train", "shop") | {"spec": {"containers": containers}})
    live = ["--kubeconfig", kubeconfig, "--namespace", "shop"]
    server = ["--prometheus", choices[0], "--until", UNTIL, "--history", "2d"]
    [advice] = cli("recommend", *live, *server, "-o", "json").json()["recommendations"]
    assert advice["workload"] == "shop/Pod/train"
    assert "12 samples" in advice["reason"]
    assert choices[0] in cli("plan", *live, "--nodes", "cpu=8,memory=16Gi").err


def test_the_proxy_gives_what_the_url_gives(url, kubeconfig):
    live = LiveCluster(kubeconfig=kubeconfig)
    assert rows("monitoring/prometheus-k8s", cluster=live).equals(rows(url, cluster=live))


@pytest.mark.parametrize(
    ("address", "settings", "message"),
    [
        ("monitoring/prometheus-server", {}, "`get` on services/proxy in monitoring"),
        ("monitoring/prom", {}, "no such Service; the cluster has monitoring/prometheus-k8s:9090"),
        ("monitoring/prometheus-k8s:9090/graph", {}, "comes before /api/v1"),
        ("monitoring/prometheus-k8s:9090/../../secrets", {}, "not a URL or a Service"),
        ("monitoring/prometheus-k8s", {"token": "hunter2"}, "passes on no credentials"),
        ("monitoring/prometheus-k8s", {"cluster": None}, "add --live"),
    ],
)
def test_mistakes_are_explained(kubeconfig, address, settings, message):
    with pytest.raises(InputError, match=message):
        rows(address, **{"cluster": LiveCluster(kubeconfig=kubeconfig)} | settings)


def test_a_service_that_is_missing_is_named(plane):
    with pytest.raises(InputError, match='"prom" not found'):
        rows("monitoring/prom:9090", cluster=LiveCluster(kubeconfig=plane.kubeconfig))
