"""The live reader against a real API server with RBAC on."""

import base64
import gzip
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import yaml

from tests.support import autoscaled, kueue
from tests.support.control_plane import control_plane
from tests.support.devices import CLASSES, claim_template, device_slice, gpu, wanted
from tests.support.gangs import QUEUED, job_set
from tests.support.kube_api import HOST, KINDS
from tests.support.mixed_cluster import SECRET, mixed_cluster, plain
from tests.support.programs import program
from tests.support.scenarios.parts import manifest
from tonnage import InputError, LiveCluster
from tonnage.api.inputs import open_cluster
from tonnage.sources.kubernetes import api_client
from tonnage.sources.kubernetes.live import (
    AUTOSCALER_SETTINGS,
    DEVICE_OBJECTS,
    GANG_OBJECTS,
    KUEUE_OBJECTS,
    OWNER_OBJECTS,
    POD_METRICS,
    RESOURCES,
)

MANUAL = Path(__file__).parents[3] / "docs" / "tasks" / "live-cluster.md"
ROLE = yaml.safe_load(re.search(r"```yaml\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1])
RBAC = "rbac.authorization.k8s.io"
ITEMS = [item for item in mixed_cluster() if item["kind"] in KINDS]
POD_COUNT = sum(item["kind"] == "Pod" for item in ITEMS)
NO_METRICS = "metrics-server is not installed, so current usage is not known"


@pytest.fixture(scope="module")
def plane():
    # Without its cache the server pages from etcd, where a test can make a token expire.
    with control_plane("--watch-cache=false", rbac=True) as plane:
        for item in sorted(ITEMS, key=lambda item: list(KINDS).index(item["kind"])):
            plane.api.create(item)
        for item in (*CLASSES, device_slice("a", [gpu(0)]), claim_template("t", wanted()), ROLE):
            plane.api.create(item)
        create_job_set(plane)
        yield plane


def create_job_set(plane):
    group, version = "jobset.x-k8s.io", "v1alpha2"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"plural": "jobsets", "kind": "JobSet"},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    api = "apiextensions.k8s.io/v1"
    definition = manifest(api, "CustomResourceDefinition", f"jobsets.{group}", spec=spec)
    path = f"/apis/{api}/customresourcedefinitions"
    plane.api.call("POST", path, definition)
    plane.wait("the kind", lambda: "InitialNamesAccepted" in str(plane.api.call("GET", path)))
    queued = job_set(2, suspend=True, labels=QUEUED)
    plane.api.call("POST", f"/apis/{group}/{version}/namespaces/default/jobsets", queued)


def token_of(plane, account, role=None, namespace=""):
    plane.api.create(manifest("v1", "ServiceAccount", account, "default"))
    if role:
        kind = "RoleBinding" if namespace else "ClusterRoleBinding"
        binding = manifest(f"{RBAC}/v1", kind, account, namespace)
        binding["roleRef"] = {"apiGroup": RBAC, "kind": "ClusterRole", "name": role}
        binding["subjects"] = [{"kind": "ServiceAccount", "name": account, "namespace": "default"}]
        plane.api.create(binding)
        user = f"system:serviceaccount:default:{account}"
        pods = {"verb": "list", "resource": "pods", "namespace": namespace}
        review = {"spec": {"user": user, "resourceAttributes": pods}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        plane.wait("the binding", lambda: plane.api.call("POST", path, review)["status"]["allowed"])
    path = f"/api/v1/namespaces/default/serviceaccounts/{account}/token"
    return plane.api.call("POST", path, {"spec": {}})["status"]["token"]


@pytest.fixture
def as_user(plane, tmp_path):
    def live(user, namespace=None):
        kubeconfig = plane.write_kubeconfig(tmp_path / "kubeconfig", user)
        return LiveCluster(kubeconfig=kubeconfig, namespace=namespace)

    return live


def reasons(cluster):
    return [each.reason for each in cluster.skipped]


def plugin(script):
    version = "client.authentication.k8s.io/v1"
    return {"exec": {"apiVersion": version, "command": sys.executable, "args": ["-c", script]}}


def test_the_documented_role_reads_what_kubectl_dumps(plane, as_user, tmp_path, monkeypatch):
    monkeypatch.setattr(api_client, "PAGE_SIZE", 7)
    live = open_cluster(as_user({"token": token_of(plane, "reader", "tonnage")}))
    manual = MANUAL.read_text()
    kinds = ",".join(re.findall(r"^(?:kinds|storage)=(.*)", manual, re.MULTILINE))
    assert kinds.count(",") + 1 == len(
        set(RESOURCES)
        - {POD_METRICS, *AUTOSCALER_SETTINGS, *KUEUE_OBJECTS, *DEVICE_OBJECTS, *GANG_OBJECTS}
        - set(OWNER_OBJECTS)
    )
    [script] = re.findall(r"^kinds=.*?> cluster.json$", manual, re.MULTILINE | re.DOTALL)
    path = os.pathsep.join([str(Path(program("kubectl")).parent), os.defpath])
    env = {"HOME": str(tmp_path), "KUBECONFIG": str(plane.kubeconfig), "PATH": path}
    subprocess.check_call(["sh", "-c", script], cwd=tmp_path, env=env)
    assert (len(live.devices.devices), len(live.devices.templates), len(live.gangs)) == (1, 1, 1)
    assert len(live.pods) == POD_COUNT > 7
    assert reasons(live) == [NO_METRICS]
    live.skipped.clear()
    assert plain(live) == plain(open_cluster(tmp_path / "cluster.json"))


def test_the_documented_role_grants_nothing_more():
    granted = {
        (group, resource, verb)
        for rule in ROLE["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }
    assert granted == {(each.group, each.plural, "list") for each in RESOURCES}


def test_a_snapshot_of_a_live_cluster_has_its_pods_and_no_secret(plane, cli, tmp_path):
    saved = tmp_path / "cluster.json.gz"
    result = cli("snapshot", "--kubeconfig", plane.kubeconfig, "--to", saved, "-o", "json").json()
    assert {"kind": "Pod", "count": POD_COUNT} in result["objects"]
    assert SECRET.encode() not in gzip.decompress(saved.read_bytes())
    cluster = open_cluster(saved)
    assert (len(cluster.pods), reasons(cluster)) == (POD_COUNT, [NO_METRICS])


def test_no_permission_for_pods_is_an_error(plane, as_user):
    with pytest.raises(InputError, match=r"/api/v1/pods: no permission to list pods .*stranger"):
        open_cluster(as_user({"token": token_of(plane, "stranger")}))


def test_no_permission_for_a_lesser_kind_is_named(plane, as_user):
    rules = [rule for rule in ROLE["rules"] if rule["apiGroups"] != ["policy"]]
    plane.api.create({**ROLE, "metadata": {"name": "partial"}, "rules": rules})
    cluster = open_cluster(as_user({"token": token_of(plane, "partial", "partial")}))
    assert reasons(cluster) == [
        "no permission to list poddisruptionbudgets.policy, so disruption budgets are ignored",
        NO_METRICS,
    ]


def test_a_binding_in_one_namespace_reads_that_namespace_and_no_nodes(plane, as_user):
    user = {"token": token_of(plane, "tenant", "tonnage", namespace="shop")}
    cluster = open_cluster(as_user(user, namespace="shop"))
    assert ({pod.namespace for pod in cluster.pods}, cluster.nodes) == ({"shop"}, [])
    assert reasons(cluster)[0].startswith("nodes, and all namespaces but shop")


def test_expired_credentials_say_to_log_in_again(plane, as_user):
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import padding

    header, payload, _ = token_of(plane, "late", "tonnage").split(".")
    claims = json.loads(base64.urlsafe_b64decode(payload + "=="))
    pem = plane.certificate.with_suffix(".key").read_bytes()
    key = serialization.load_pem_private_key(pem, None)

    def issued(hours_ago):
        """The same token, as the test's server would have signed it earlier."""
        times = {name: claims[name] - 3600 * hours_ago for name in ("iat", "nbf", "exp")}
        body = base64.urlsafe_b64encode(json.dumps(claims | times).encode()).rstrip(b"=")
        signed = header.encode() + b"." + body
        signature = key.sign(signed, padding.PKCS1v15(), hashes.SHA256())
        return {"token": (signed + b"." + base64.urlsafe_b64encode(signature)).decode().rstrip("=")}

    assert open_cluster(as_user(issued(hours_ago=0))).pods
    with pytest.raises(InputError, match="credentials have expired or are not valid; log in again"):
        open_cluster(as_user(issued(hours_ago=2)))


def test_a_credential_plugin_supplies_the_token(plane, as_user):
    version = "client.authentication.k8s.io/v1"
    reply = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": plane.token}}
    assert len(open_cluster(as_user(plugin(f"print({json.dumps(reply)!r})"))).pods) == POD_COUNT


def test_a_failing_credential_plugin_is_an_error_with_its_own_words(as_user):
    with pytest.raises(InputError, match=r"credential plugin failed .*SSO session has ended"):
        open_cluster(as_user(plugin("exit('SSO session has ended')")))


def test_a_list_goes_on_when_its_continue_token_expires(plane, monkeypatch):
    monkeypatch.setattr(api_client, "PAGE_SIZE", 10)
    statuses, get = [], api_client.ApiClient._get

    def get_then_compact(client, url, token, name):
        status, body = get(client, url, token, name)
        statuses.append(status)
        if len(statuses) == 1:
            written = plane.api.create(manifest("v1", "ServiceAccount", "newer", "default"))
            revision = {"revision": written["metadata"]["resourceVersion"], "physical": True}
            etcd = f"http://{HOST}:{plane.etcd_port}/v3/kv/compaction"
            httpx.post(etcd, json=revision, trust_env=False, timeout=60).raise_for_status()
        return status, body

    monkeypatch.setattr(api_client.ApiClient, "_get", get_then_compact)
    cluster = open_cluster(LiveCluster(kubeconfig=plane.kubeconfig))
    assert statuses[:3] == [200, 410, 200]
    assert (len(cluster.pods), reasons(cluster)) == (POD_COUNT, [NO_METRICS])


def test_the_first_kubeconfig_names_the_current_context(plane, tmp_path, monkeypatch):
    good = plane.write_kubeconfig(tmp_path / "good", {"token": plane.token}, "good")
    bad = plane.write_kubeconfig(tmp_path / "bad", {"token": "wrong"}, "bad")
    files = [tmp_path / "absent", os.devnull, good, bad]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))
    assert open_cluster(LiveCluster()).pods[0].origin.file == "(context good)"
    with pytest.raises(InputError, match="log in again"):
        open_cluster(LiveCluster("bad"))
    with pytest.raises(InputError, match=r"no context 'prod'; .*: bad, good"):
        open_cluster(LiveCluster("prod"))


def test_in_a_pod_the_service_account_is_used(plane, tmp_path, monkeypatch):
    from kubernetes.config import incluster_config

    (tmp_path / "token").write_text(token_of(plane, "pod", "tonnage"))
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(plane.certificate))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", HOST)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(plane.port))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG")
    assert len(open_cluster(LiveCluster()).pods) == POD_COUNT


def test_a_server_that_the_kubeconfig_does_not_vouch_for_is_refused(plane, tmp_path):
    kubeconfig = json.loads(plane.kubeconfig.read_text())
    del kubeconfig["clusters"][0]["cluster"]["certificate-authority"]
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
    with pytest.raises(InputError, match="TLS failed"):
        open_cluster(LiveCluster(kubeconfig=tmp_path / "kubeconfig"))


def define(plane, group, version, kind, scope="Cluster"):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", "")
    definition["metadata"] = {"name": (name := f"{kind.lower()}s.{group}")}
    definition["spec"] = {
        "group": group,
        "scope": scope,
        "names": {"plural": f"{kind.lower()}s", "kind": kind},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    plane.api.call("POST", path, definition)

    def established():
        found = plane.api.call("GET", f"{path}/{name}")["status"]["conditions"]
        return any((c["type"], c["status"]) == ("Established", "True") for c in found or ())

    plane.wait("the definition", established)


def test_the_documented_role_reads_the_node_autoscalers_settings(plane, as_user):
    define(plane, "karpenter.sh", "v1", "NodePool")
    plane.api.call("POST", "/apis/karpenter.sh/v1/nodepools", autoscaled.node_pool(weight=7))
    status = autoscaled.status(main=(2, 9))
    plane.api.call("POST", "/api/v1/namespaces/kube-system/configmaps", status)
    cluster = open_cluster(as_user({"token": token_of(plane, "replayer", "tonnage")}))
    assert cluster.karpenter_pools["default"].weight == 7
    assert [(each.min_size, each.max_size) for each in cluster.node_groups] == [(2, 9)]
    assert reasons(cluster) == [NO_METRICS]


def test_the_documented_role_reads_kueue_in_either_version(plane, as_user):
    define(plane, "kueue.x-k8s.io", "v1beta1", "ClusterQueue")
    define(plane, "kueue.x-k8s.io", "v1beta2", "Workload", "Namespaced")
    older = kueue.cluster_queue("team", 8) | {"apiVersion": "kueue.x-k8s.io/v1beta1"}
    plane.api.call("POST", "/apis/kueue.x-k8s.io/v1beta1/clusterqueues", older)
    plane.api.call("POST", f"/apis/{kueue.API}/namespaces/default/workloads", kueue.workload("a"))
    plane.api.call("POST", "/api/v1/namespaces", {"metadata": {"name": "kueue-system"}})
    settings = {"controller_manager_config.yaml": json.dumps(kueue.configuration(fairSharing={}))}
    config_map = {"metadata": {"name": "kueue-manager-config"}, "data": settings}
    plane.api.call("POST", "/api/v1/namespaces/kueue-system/configmaps", config_map)
    cluster = open_cluster(as_user({"token": token_of(plane, "queuer", "tonnage")}))
    assert [*cluster.kueue.cluster_queues, *cluster.kueue.workloads] == ["team", "default/a"]
    assert cluster.kueue.configuration.fair_strategies
    assert reasons(cluster) == [NO_METRICS]
