"""Charts, kustomizations, Flux and Argo CD objects as inputs, with the real programs."""

import functools
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import tonnage
from tests.support.programs import program
from tests.support.repositories import (
    OVERLAYS,
    SIZES,
    WEB_CHART,
    application,
    block,
    chart,
    deployment,
    flux_kustomization,
    helm_release,
    put_programs_on_path,
    write,
)
from tonnage.sources.manifests import read_cluster

CPU_2 = "resources: {requests: {cpu: 2}}"


@pytest.fixture(autouse=True)
def in_repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put_programs_on_path(monkeypatch)


@pytest.fixture
def server(tmp_path):
    """Serves the folder `served`, and lists what was asked for."""

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    asked = []
    handler = functools.partial(Handler, directory=tmp_path / "served")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{running.server_port}", asked
        running.shutdown()


def cpus(*paths):
    cluster = read_cluster(paths)
    assert not cluster.superseded
    return {each.key: each.template.containers[0].requests.get("cpu") for each in cluster.workloads}


def reasons(*paths):
    return "\n".join(each.reason for each in read_cluster(paths).skipped)


def test_a_kustomization_is_audited_as_it_is_built():
    patch = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {template: %s}}"
    write(
        {
            "app/web.yaml": deployment("web"),
            "app/volume.yaml": patch % "{spec: {volumes: [{name: scratch, emptyDir: {}}]}}",
            "app/unlisted.yaml": deployment("old"),
            "app/kustomization.yaml": f"""
                resources: [web.yaml]
                patches:
                - path: volume.yaml
                - patch: |-
                    apiVersion: apps/v1
                    kind: Deployment
                    metadata: {{name: web}}
                    spec: {{template: {{spec: {{containers: [{{name: app, {SIZES}}}]}}}}}}
                """,
        }
    )
    for named in ("app", "app/kustomization.yaml", "."):
        result = tonnage.audit(named)
        assert [each for each in result.findings if each.severity != "info"] == []
        assert [each.cpu_request_cores for each in result.containers] == [1]
    assert "does not include: app/unlisted.yaml" in reasons("app")


def test_a_folder_gives_each_overlay_and_not_their_base():
    write(OVERLAYS)
    assert cpus(".") == {"shop/Deployment/web": 1000, "staging/Deployment/web": 1000}


def test_a_chart_takes_the_values_files_that_follow_it(cli):
    write(WEB_CHART | {"a.yaml": CPU_2, "b.yaml": "resources: {requests: {cpu: 3}}"})
    assert cpus("charts") == {"default/Deployment/web": 500}
    assert cpus("charts/web", "a.yaml", "b.yaml") == {"default/Deployment/web": 3000}
    audit = cli("audit", "charts/web", "a.yaml", "--release", "shop/cart", "-o", "json").json()
    assert [each["workload"] for each in audit["containers"]] == ["shop/Deployment/cart"]


@pytest.mark.parametrize(
    "deployer",
    [
        helm_release(f"values: {{{CPU_2}}}"),
        helm_release("valuesFrom: [{kind: ConfigMap, name: sizes}]"),
        helm_release(
            "valuesFrom: [{kind: ConfigMap, name: sizes, valuesKey: cpu, "
            "targetPath: resources.requests.cpu}]"
        ),
        helm_release("    valuesFiles: [charts/web/values.yaml, prod.yaml]").replace(
            "\n  valuesF", "\n      valuesF"
        ),
        application("path: charts/web\nhelm: {valueFiles: [../../prod.yaml]}"),
        application(f"path: charts/web\nhelm: {{valuesObject: {{{CPU_2}}}}}"),
        application(f"path: charts/web\nhelm:\n  values: |\n    {CPU_2}"),
        application(
            "path: charts/web\nhelm: {parameters: [{name: resources.requests.cpu, value: '2'}]}"
        ),
        application(
            "- {chart: web, repoURL: charts.example.com, targetRevision: 1.0.0,"
            " helm: {valueFiles: [$git/prod.yaml]}}\n- {ref: git}",
            key="sources",
        ),
    ],
    ids=range(9),
)
def test_a_release_is_rendered_with_its_values(deployer):
    sizes = f"""
        apiVersion: v1
        kind: ConfigMap
        metadata: {{name: sizes, namespace: shop}}
        data: {{values.yaml: "{CPU_2}", cpu: "2"}}
        """
    write(WEB_CHART | {"apps/web.yaml": deployer, "apps/sizes.yaml": sizes, "prod.yaml": CPU_2})
    assert cpus("apps/web.yaml") == cpus(".") == {"shop/Deployment/web": 2000}


def test_flux_is_followed_from_a_cluster_that_deploys_itself():
    write(
        WEB_CHART
        | {
            "clusters/prod/flux-system/kustomization.yaml": "resources: [sync.yaml]",
            "clusters/prod/flux-system/sync.yaml": flux_kustomization("./clusters/prod", name="f"),
            "clusters/prod/apps.yaml": flux_kustomization(
                "./apps", "targetNamespace: shop\npostBuild: {substitute: {CPU: '3'}}"
            ),
            "apps/web.yaml": helm_release("values: {resources: {requests: {cpu: '${CPU}'}}}"),
            "apps/more/db.yaml": deployment("db", "resources: {requests: {cpu: '${DB:=250m}'}}"),
        }
    )
    expected = {"shop/Deployment/web": 3000, "shop/Deployment/db": 250}
    assert cpus("clusters/prod") == cpus(".") == expected


def test_an_application_of_applications_is_followed():
    write(
        OVERLAYS
        | {
            "root.yaml": application("path: apps", name="root"),
            "apps/a.yaml": application("path: base\nkustomize: {namePrefix: a-}", "a"),
            "apps/b.yaml": application("path: plain\ndirectory: {exclude: old.yaml}", "b", "pay"),
            "plain/db.yaml": deployment("db", CPU_2),
            "plain/old.yaml": deployment("old"),
        }
    )
    assert cpus("root.yaml") == {"shop/Deployment/a-web": 1000, "pay/Deployment/db": 2000}


def test_a_kustomization_may_inflate_a_chart():
    inflating = f"""
        namespace: shop
        helmGlobals: {{chartHome: ../charts}}
        helmCharts: [{{name: web, releaseName: cart, valuesInline: {{{CPU_2}}}}}]
        """
    write(WEB_CHART | {"prod/kustomization.yaml": inflating})
    assert cpus("prod") == {"shop/Deployment/cart": 2000}


def test_nothing_is_fetched_unless_asked_for(server):
    url, asked = server
    source = "{apiVersion: source.toolkit.fluxcd.io/v1, kind: HelmRepository, %s}"
    write(
        chart("cart", CPU_2, deployment("cart", block(".Values.resources")), folder="source")
        | WEB_CHART
        | {
            "charts/web/values.schema.json": f'{{"$ref": "{url}/schema.json"}}',
            "served/web.yaml": deployment("web", SIZES),
            "remote/kustomization.yaml": f"resources: ['{url}/web.yaml']",
            "patched/kustomization.yaml": "transformers: [patch.yaml]",
            "patched/patch.yaml": "{apiVersion: builtin, kind: PatchTransformer, "
            f"metadata: {{name: p}}, path: '{url}/web.yaml'}}",
            "cart.yaml": helm_release(chart="cart", source="HelmRepository"),
            "source.yaml": source % f"metadata: {{name: source}}, spec: {{url: '{url}'}}",
        }
    )
    for command in (["package", "source", "-d", "served"], ["repo", "index", "served"]):
        subprocess.run([program("helm"), *command], check=True, capture_output=True)
    assert cpus("charts/web") == {"default/Deployment/web": 500}
    for name in ("remote", "patched", "cart.yaml"):
        with pytest.raises(tonnage.InputError, match="not in the repository; add --fetch"):
            read_cluster([name])
    assert f"helm pull --repo={url} cart --destination=charts" in reasons(".")
    assert asked == []
    assert cpus(tonnage.Repository("remote", fetch=True)) == {"default/Deployment/web": 1000}
    assert cpus(tonnage.Repository("cart.yaml", fetch=True)) == {"shop/Deployment/cart": 2000}


def test_a_plugin_is_not_run():
    write(
        {
            "app/kustomization.yaml": "generators: [plugin.yaml]",
            "app/plugin.yaml": """
                apiVersion: example.com/v1
                kind: Marker
                metadata:
                  name: marker
                  annotations: {config.kubernetes.io/function: "exec: {path: ./mark.sh}"}
                """,
            "app/mark.sh": f"#!/bin/sh\ntouch {Path.cwd()}/ran\n",
        }
    )
    Path("app/mark.sh").chmod(0o755)
    with pytest.raises(tonnage.InputError, match="Marker is a plugin"):
        read_cluster(["app"])
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"x.yaml": helm_release("releaseName: --help")}, "'--help' is not the name of a release"),
        ({"x.yaml": helm_release(chart="../elsewhere")}, "outside the repository"),
        ({"x.yaml": helm_release().replace("HelmR", "Helmr")}, "write HelmRelease"),
        ({"x.yaml": helm_release(chart="./gone")}, "./gone is not in this repository"),
        ({"x.yaml": helm_release("values: [1]")}, r"x.yaml:11: .* must be a mapping"),
        ({"x.yaml": helm_release("valuesFrom: [{kind: ConfigMap, name: c}]")}, "the ConfigMap c"),
        ({"x/kustomization.yaml": "\nresources:\n- gone.yaml"}, r"yaml:2: gone.yaml: no such"),
        ({"x/kustomization.yaml": "resources: [.]"}, "includes this kustomization"),
        ({"x/kustomization.yaml": "resourcse: []"}, 'kustomize fails: .*"resourcse"'),
        (chart("x", "", '{{ required "set a" .Values.a }}', folder="x"), "helm fails: .*set a"),
        (
            chart("x", "", folder="x", metadata="dependencies: [{name: db, version: 1.0.0}]"),
            "lacks db; add --fetch, or run: helm dependency build x",
        ),
    ],
    ids=range(11),
)
def test_what_cannot_be_rendered_is_explained(files, message):
    write(WEB_CHART | files)
    with pytest.raises(tonnage.InputError, match=message):
        read_cluster([next(iter(files)).split("/")[0]])


def test_an_error_quotes_no_secret():
    secret = "{apiVersion: v1, kind: Secret, stringData: {password: hunter2}}"
    for kustomization in ("resources: [secret.yaml]", f"patches: [{{patch: '{secret}'}}]"):
        write({"app/kustomization.yaml": kustomization, "app/secret.yaml": secret})
        with pytest.raises(tonnage.InputError, match="kustomize fails") as raised:
            read_cluster(["app"])
        assert "hunter2" not in str(raised.value)


def test_kubectl_stands_in_for_kustomize_and_a_missing_program_is_named(tmp_path, monkeypatch):
    write(OVERLAYS | WEB_CHART)
    Path("bin").mkdir()
    Path("bin/kubectl").symlink_to(program("kubectl"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert cpus("prod") == {"shop/Deployment/web": 1000}
    with pytest.raises(tonnage.TonnageError, match="takes helm, which is not on PATH; install"):
        tonnage.audit("charts/web")
