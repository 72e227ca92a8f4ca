"""Edits to charts' values and overlays, judged by what the real helm and kustomize then print."""

import copy
import re
from pathlib import Path

import pytest
import yaml

import tonnage
from tests.support.patching import advice, assert_diff_applies, write_usage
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
    really_rendered,
    write,
)
from tonnage.api.patches import make_patches, refusals, write_patches
from tonnage.sources.manifests import read_cluster

SHOP = "shop/Deployment/web"
ADVISED = {"requests": {"cpu": "250m", "memory": "300Mi"}, "limits": {"memory": "400Mi"}}
PLAIN = "{requests: {cpu: 500m, memory: 1Gi}}"
HPA = """\
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  maxReplicas: 5
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: %s}}
"""
PRESET = """\
{{- if .Values.resources }}
resources: {{- toYaml .Values.resources | nindent 12 }}
{{- else if eq .Values.resourcesPreset "small" }}
resources:
  requests: {cpu: 500m, memory: 512Mi, ephemeral-storage: 50Mi}
  limits: {cpu: 750m, memory: 768Mi}
{{- end }}"""
PASSWORD = """\
apiVersion: v1
kind: Secret
metadata: {name: web}
stringData: {password: {{ randAlphaNum 16 }} }
"""
#: For each style, the chart and the production values.
STYLES = {
    "at the top": (
        WEB_CHART,
        "# Sized in May.\nresources:\n  requests:\n    cpu: 2  # for the sale\n",
    ),
    "for each component": (
        chart(
            "web",
            f"front: {{resources: {PLAIN}}}\nworker: {{resources: {PLAIN}}}\n",
            deployment("web", block(".Values.front.resources")),
            deployment("worker", block(".Values.worker.resources")),
        ),
        "worker:\n    queue: mail  # only that\n",
    ),
    "in a subchart": (
        chart("web", "", metadata="dependencies: [{name: app, version: 1.0.0, alias: front}]")
        | chart(
            "app",
            f"resources: {PLAIN}",
            deployment("web", block(".Values.resources")),
            folder="charts/web/charts/app",
        ),
        "{}  # nothing yet\n",
    ),
    "in a chart beside it": (
        chart(
            "web",
            "",
            metadata="dependencies: [{name: app, version: 1.0.0, repository: file://../app}]",
        )
        | chart("app", f"resources: {PLAIN}", deployment("web", block(".Values.resources"))),
        "",
    ),
    "behind a preset": (
        chart("web", "resourcesPreset: none\nresources: {}\n", deployment("web", PRESET)),
        "resourcesPreset: small  # enough\n",
    ),
    "absent by default": (
        chart(
            "web",
            "# sizing: {}\nserver: {port: 80}\n",
            deployment("web", "{{- with .Values.server.sizing }}\n" + block(".") + "\n{{- end }}"),
        ),
        "# Nothing differs yet.",
    ),
    "under a range, over a shared default": (
        chart(
            "web",
            f"resources: {PLAIN}\napps: {{web: {{}}, worker: {{}}}}\n",
            "{{- range $name, $app := .Values.apps }}\n---\n"
            + deployment("{{ $name }}", block("($app.resources | default $.Values.resources)"))
            + "{{- end }}",
        ),
        "apps:\r\n  web: {port: 80}  # from Windows\r\n",
    ),
    "by other names and units": (
        chart(
            "web",
            "size: {cores: 0.5, megabytes: 512}\n",
            deployment(
                "web",
                """
                resources:
                  requests: {cpu: {{ .Values.size.cores }}, memory: {{ .Values.size.megabytes }}Mi}
                  limits: {memory: {{ .Values.ceiling | default "2Gi" }}}
                """,
            ),
            PASSWORD,
        ),
        "size: {megabytes: 1024}  # doubled\n",
    ),
}


@pytest.fixture(autouse=True)
def programs(monkeypatch):
    put_programs_on_path(monkeypatch)


def files():
    return {str(each): each.read_bytes() for each in Path().rglob("*") if each.is_file()}


def patched(*paths, wanted=None):
    """Writes the advice, and returns the patches with the names of the files that changed."""
    before = files()
    patches = make_patches(read_cluster(paths), wanted or [advice(0.25, (300, 400), workload=SHOP)])
    assert_diff_applies(patches)
    write_patches(patches, edit=True)
    after = files()
    for name, content in before.items():
        assert re.findall(rb"#[^\r\n]*", content) == re.findall(rb"#[^\r\n]*", after[name])
    return patches, {name for name in after if after[name] != before.get(name)}


def container(objects, name="web"):
    return objects["Deployment", name]["spec"]["template"]["spec"]["containers"][0]


def as_advised(objects, name="web"):
    expected = copy.deepcopy(objects)
    resources = container(expected, name).get("resources") or {}
    container(expected, name)["resources"] = {
        part: resources.get(part, {}) | ADVISED[part] for part in ADVISED
    }
    return expected


def helm(*values_files):
    arguments = [f"--values={each}" for each in values_files]
    objects = really_rendered(
        "helm", "template", "web", "charts/web", "--dependency-update", *arguments
    )
    return {key: each for key, each in objects.items() if key[0] != "Secret"}


def kustomize(folder):
    return really_rendered("kustomize", "build", folder)


@pytest.mark.parametrize("style", STYLES)
def test_a_chart_of_any_style_renders_the_advice_and_nothing_else(style):
    own, values = STYLES[style]
    source = "path: charts/web\nhelm: {valueFiles: [/%s.yaml]}"
    write(
        own
        | {"prod.yaml": values, "staging.yaml": "", "apps/prod.yaml": application(source % "prod")}
        | {"apps/staging.yaml": application(source % "staging", namespace="staging")}
    )
    Path("prod.yaml").write_bytes(values.encode())
    Path("before.yaml").write_bytes(values.encode())
    patches, changed = patched("apps/prod.yaml")
    assert (patches.left_alone, changed) == ([], {"prod.yaml"})
    assert helm("prod.yaml") == as_advised(helm("before.yaml"))


def test_a_value_is_changed_where_it_stands():
    write(WEB_CHART | {"prod.yaml": STYLES["at the top"][1]})
    patched(tonnage.Repository("charts/web", "shop/web"), "prod.yaml")
    assert Path("prod.yaml").read_text() == (
        "# Sized in May.\nresources:\n  requests:\n    cpu: 250m  # for the sale\n"
        "    memory: 300Mi\n  limits:\n    memory: 400Mi\n"
    )


@pytest.mark.parametrize(
    ("deployer", "values_of"),
    [
        (helm_release(), lambda spec: spec["values"]),
        (helm_release("values:\n  replicas: 2  # two\n"), lambda spec: spec["values"]),
        (
            application("path: charts/web\nhelm:\n  values: |\n    # Inline.\n    replicas: 2"),
            lambda spec: yaml.safe_load(spec["source"]["helm"]["values"]),
        ),
        (application("path: charts/web"), lambda spec: spec["source"]["helm"]["valuesObject"]),
    ],
    ids=range(4),
)
def test_inline_values_are_edited_and_a_shared_chart_is_not(deployer, values_of):
    write(WEB_CHART | {"prod/web.yaml": deployer, "staging/web.yaml": deployer})
    assert patched("prod")[1] == {"prod/web.yaml"}
    values = values_of(yaml.safe_load(Path("prod/web.yaml").read_text())["spec"])
    Path("values.yaml").write_text(yaml.dump(values))
    assert helm("values.yaml") == as_advised(helm())


def test_a_parameter_is_edited_since_it_wins_over_the_values():
    parameter = "{name: resources.requests.cpu, value: 900m}"
    write(
        WEB_CHART
        | {"a.yaml": application(f"path: charts/web\nhelm: {{parameters: [{parameter}]}}")}
    )
    patched("a.yaml", wanted=[advice(2, workload=SHOP)])
    assert "value: 2000m}" in Path("a.yaml").read_text()


def test_a_chart_that_only_one_release_uses_has_its_own_values_edited():
    write(WEB_CHART | {"app.yaml": application("path: charts/web")})
    expected = as_advised(helm())
    assert patched("app.yaml")[1] == {"charts/web/values.yaml"}
    assert helm() == expected


PATCH = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  template:
    spec:
      containers:
        - name: app
          resources:
            requests: {cpu: 2}  # for the sale
"""
OPERATIONS = """
    namespace: shop
    resources: [../base]
    patches:
    - target: {kind: Deployment}
      patch: |-
        # Twice the base's.
        - op: replace
          path: /spec/template/spec/containers/0/resources/requests/cpu
          value: "2"
    """
#: For each layout: its files, the environment, the workload's name, and the file to be edited.
LAYOUTS = {
    "no patch yet": ({}, "prod", "web", "prod/kustomization.yaml"),
    "a patch file": (
        {
            "prod/kustomization.yaml": "{namespace: shop, resources: [../base], "
            "patches: [{path: sizes.yaml}]}",
            "prod/sizes.yaml": PATCH,
        },
        *("prod", "web", "prod/sizes.yaml"),
    ),
    "a JSON patch": (
        {"prod/kustomization.yaml": OPERATIONS},
        "prod",
        "web",
        "prod/kustomization.yaml",
    ),
    "a shared component and a prefix": (
        {
            "large/kustomization.yaml": "{apiVersion: kustomize.config.k8s.io/v1alpha1, "
            "kind: Component, patches: [{path: sizes.yaml}]}",
            "large/sizes.yaml": PATCH,
            "staging/kustomization.yaml": "{resources: [../base], components: [../large]}",
            "prod/kustomization.yaml": "{namespace: shop, namePrefix: eu-, resources: [../base], "
            "components: [../large]}",
        },
        *("prod", "eu-web", "prod/kustomization.yaml"),
    ),
    "a cluster of overlays with one base": (
        {
            "cluster/kustomization.yaml": "resources: [../prod, ../canary]",
            "canary/kustomization.yaml": "{namespace: shop, nameSuffix: -c, resources: [../base]}",
        },
        *("cluster", "web", "prod/kustomization.yaml"),
    ),
    "a resource of its own": (
        {
            "prod/kustomization.yaml": "{namespace: shop, resources: [../base, db.yaml]}",
            "prod/db.yaml": deployment("db"),
        },
        *("prod", "db", "prod/db.yaml"),
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_overlay_builds_the_advice_and_the_others_build_as_before(layout):
    own, environment, name, edited = LAYOUTS[layout]
    write(OVERLAYS | own)
    expected, staging = as_advised(kustomize(environment), name), kustomize("staging")
    wanted = [advice(0.25, (300, 400), workload=f"shop/Deployment/{name}")]
    patches, changed = patched(environment, wanted=wanted)
    assert (patches.left_alone, changed) == ([], {edited})
    assert (kustomize(environment), kustomize("staging")) == (expected, staging)


def test_next_week_edits_the_patch_that_this_week_added():
    write(OVERLAYS | {"base/kustomization.yaml": "resources: [web.yaml, hpa.yaml]"})
    write({"base/hpa.yaml": HPA % 50})
    patched("prod", wanted=[advice(0.25, workload=SHOP, cpu_target_utilisation=0.8)])
    first = Path("prod/kustomization.yaml").read_text()
    patched("prod", wanted=[advice(0.3, workload=SHOP, cpu_target_utilisation=0.7)])
    assert Path("prod/kustomization.yaml").read_text() == first.replace("250m", "300m").replace(
        "80", "70"
    )
    metric = kustomize("prod")["HorizontalPodAutoscaler", "web"]["spec"]["metrics"][0]
    assert metric["resource"]["target"]["averageUtilization"] == 70


def test_a_release_in_a_base_gets_its_values_from_a_patch_or_a_generated_config_map():
    generated = """
        namespace: shop
        resources: [../base]
        configMapGenerator: [{name: sizes, files: [values.yaml]}]
        generatorOptions: {disableNameSuffixHash: true}
        """
    release = helm_release("valuesFrom: [{kind: ConfigMap, name: sizes, optional: true}]")
    write(WEB_CHART | OVERLAYS | {"base/web.yaml": release})
    write({"eu/kustomization.yaml": generated, "eu/values.yaml": "replicas: 3\n"})
    assert patched("prod")[1] == {"prod/kustomization.yaml"}
    assert kustomize("prod")["HelmRelease", "web"]["spec"]["values"] == {"resources": ADVISED}
    assert patched("eu")[1] == {"eu/values.yaml"}
    assert helm("eu/values.yaml") == as_advised(helm())


@pytest.mark.parametrize(
    ("deployer", "added"),
    [
        (flux_kustomization("./prod"), lambda spec: spec),
        (application("path: prod"), lambda spec: spec["source"]["kustomize"]),
    ],
    ids=["flux", "argo"],
)
def test_a_folder_that_two_clusters_deploy_is_patched_by_the_one_that_is_named(deployer, added):
    write(OVERLAYS | {"eu/apps.yaml": deployer, "us/apps.yaml": deployer})
    patches, changed = patched("prod")
    assert not changed
    assert "eu/apps.yaml, us/apps.yaml would change" in patches.left_alone[0].reason
    assert patched("eu")[1] == {"eu/apps.yaml"}
    entries = added(yaml.safe_load(Path("eu/apps.yaml").read_text())["spec"])["patches"]
    write({"check/kustomization.yaml": yaml.dump({"resources": ["../prod"], "patches": entries})})
    assert kustomize("check") == as_advised(kustomize("prod"))


def test_a_variable_of_flux_is_edited_where_it_is_defined():
    base = deployment("web", "resources: {requests: {cpu: '${CPU}'}}")
    cluster = flux_kustomization("./prod", "postBuild: {substitute: {CPU: 500m}}")
    write(OVERLAYS | {"base/web.yaml": base, "cluster.yaml": cluster})
    patched("cluster.yaml", wanted=[advice(0.25, workload=SHOP)])
    assert Path("cluster.yaml").read_text() == cluster.replace("500m", "250m")


TWINS = deployment("web", block(".Values.resources")), deployment("db", block(".Values.resources"))
DERIVED = "env: [{name: THREADS, value: n{{ .Values.resources.requests.cpu }}}]\n"


@pytest.mark.parametrize(
    ("templates", "more", "reason"),
    [
        ([deployment("web", SIZES)], {}, "no value of the chart sets it"),
        (TWINS, {}, "also sets app.resources.requests.cpu of Deployment db"),
        (
            [deployment("web", DERIVED + block(".Values.resources"))],
            {},
            "would also change app.env.THREADS.value of Deployment web",
        ),
        (
            TWINS[:1],
            {
                "charts/web/values.schema.json": '{"properties": {"resources": {"const": '
                '{"requests": {"cpu": "500m", "memory": "1Gi"}}}}}'
            },
            "with the edit, .*schema",
        ),
        (TWINS[:1], {"prod.yaml": "a: &a {requests: {cpu: 2}}\nresources: *a"}, "YAML anchor &a"),
    ],
    ids=range(5),
)
def test_what_no_edit_gives_exactly_is_reported_and_kept_from_a_plan(templates, more, reason):
    write(chart("web", f"resources: {PLAIN}", *templates) | {"prod.yaml": ""} | more)
    paths, wanted = ["charts/web", "prod.yaml"], [advice(0.25)]
    patches, changed = patched(*paths, wanted=wanted)
    [left] = patches.left_alone
    assert not changed
    assert re.search(reason, left.reason)
    assert left.changes == "app cpu request to 250m"
    assert re.search("cpu|resources", Path(left.file).read_text().split("\n")[left.line - 1])
    assert [each.reason for each in refusals(read_cluster(paths), wanted)] == [left.reason]


def test_one_change_that_fails_does_not_hold_back_the_others():
    fixed = deployment(
        "db", DERIVED.replace("Values.", "Values.db.") + block(".Values.db.resources")
    )
    write(chart("web", f"resources: {PLAIN}\ndb: {{resources: {PLAIN}}}", TWINS[0], fixed))
    wanted = [advice(0.25, (300, 400), workload=f"default/Deployment/{n}") for n in ("web", "db")]
    patches, _ = patched("charts/web", wanted=wanted)
    assert [each.changes for each in patches.left_alone] == ["app cpu request to 250m"]
    assert container(helm())["resources"] == ADVISED
    assert container(helm(), "db")["resources"]["requests"] == {"cpu": "500m", "memory": "300Mi"}


def test_a_base_or_a_chart_with_environments_is_not_edited_even_if_it_is_named():
    write(OVERLAYS | WEB_CHART | {"charts/web/values-prod.yaml": ""})
    for name, other in (("base", "prod/kustomization.yaml"), ("charts/web", "values-prod.yaml")):
        patches, changed = patched(name, wanted=[advice(0.25)])
        assert not changed
        assert other in patches.left_alone[0].reason


def test_namesakes_in_two_environments_are_not_edited_by_chance():
    twins = [application("path: prod", name) for name in ("eu", "us")]
    twins[1] = twins[1].replace("path: prod", "path: staging")
    write(OVERLAYS | {"staging/kustomization.yaml": "namespace: shop\nresources: [../base]\n"})
    usage = write_usage(SHOP)
    both = tonnage.recommend(["prod", "staging"], usage=usage, patches=True).patches
    write({"apps.yaml": "---\n".join(twins)})
    one_file = tonnage.recommend("apps.yaml", usage=usage, patches=True).patches
    assert both.changes == one_file.changes == []
    assert "also defined in prod/kustomization.yaml" in both.left_alone[0].reason
    assert "deployed more than once" in one_file.left_alone[0].reason


def test_what_an_application_set_shares_stays_as_it_is():
    generated = application("path: '{{ .path }}'").replace("Application", "ApplicationSet")
    generated += "  generators: [{git: {directories: [{path: 'envs/*'}]}}]\n"
    write(
        {
            "set.yaml": generated,
            "envs/eu/web.yaml": deployment("web", SIZES),
            "envs/eu/kustomization.yaml": "resources: [web.yaml]\n",
            "prod/kustomization.yaml": "namespace: shop\nresources: [../envs/eu]\n",
        }
    )
    assert patched("prod")[1] == {"prod/kustomization.yaml"}


def test_findings_cite_the_line_that_sets_the_value():
    tiny = "resources:\n  requests:\n    memory: 512m\n"
    inline = "".join(f"    {line}\n" for line in PATCH.replace("cpu: 2", "memory: 5m").split("\n"))
    write(
        chart("web", f"# Defaults.\n{tiny}", TWINS[0])
        | chart("fixed", "", deployment("fixed", tiny))
        | OVERLAYS
        | {"prod/kustomization.yaml": f"resources: [../base]\npatches:\n- patch: |\n{inline}"}
        | {"app.yaml": helm_release("values:\n  resources: {requests: {memory: 7m}}")}
    )
    cited = {
        name: {(f.file, f.line) for f in tonnage.audit(name).findings if "memory" in f.message}
        for name in ("charts/web", "charts/fixed", "prod", "app.yaml")
    }
    assert cited == {
        "charts/web": {("charts/web/values.yaml", 4)},
        "charts/fixed": {("charts/fixed/templates/0.yaml", 19)},
        "prod": {("prod/kustomization.yaml", 13)},
        "app.yaml": {("app.yaml", 12)},
    }


def test_the_command_writes_what_it_recommends(cli):
    write(OVERLAYS)
    result = cli("recommend", "prod", "--usage", write_usage(SHOP), "--write", "-o", "json").json()
    [row] = result["recommendations"]
    requests = container(kustomize("prod"))["resources"]["requests"]
    assert requests == {
        "cpu": f"{row['cpu_request_cores'] * 1000:.0f}m",
        "memory": f"{row['memory_request_bytes'] >> 20}Mi",
    }


def test_a_component_fits_an_overlay_that_renames_and_is_not_read_back_as_definitions():
    base = OVERLAYS["base/web.yaml"].replace("  name: web\n", "  name: web\n  namespace: old\n", 1)
    overlay = "namespace: shop\nnamePrefix: eu-\nresources: [../base]\n"
    write(OVERLAYS | {"base/web.yaml": base, "prod/kustomization.yaml": overlay})
    built = kustomize("prod")
    running = copy.deepcopy(built["Deployment", "eu-web"])
    running["metadata"]["uid"] = "1"
    write({"dumps/now.yaml": yaml.dump(running)})
    wanted = [advice(0.25, (300, 400), workload="shop/Deployment/eu-web")]
    for folder in ("prod/resize", "prod/resize", "dumps"):
        write_patches(make_patches(read_cluster(["dumps"]), wanted), folder=folder)
    write({"prod/kustomization.yaml": f"{overlay}components: [resize]\n"})
    assert kustomize("prod") == as_advised(built, "eu-web")
    later = read_cluster(["dumps"])
    assert (len(later.workloads), later.superseded) == (1, [])
    assert ["--patch-dir" in each.reason for each in later.skipped] == [True]
