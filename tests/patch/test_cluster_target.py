"""Commands run against a real API server, and Kustomize patches through the real Kustomize."""

import gzip
import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

import tonnage
from tests.support.builders import container, pod, workload, write_list
from tests.support.control_plane import control_plane
from tests.support.patching import MIB, advice
from tests.support.programs import program
from tonnage.api.patches import make_patches, write_patches
from tonnage.errors import InputError
from tonnage.sources.manifests import read_cluster

DUMP = "kubectl get deploy,cronjob,hpa -o json > dump.json"
RECREATE = "kubectl delete --ignore-not-found -f source.json; kubectl create -f source.json"
NIGHTLY = "default/CronJob/nightly"
ADVICE = [
    advice(cpu=0.5, memory=512, cpu_target_utilisation=0.9),
    advice(cpu=0.1, memory=256, container="proxy", cpu_target_utilisation=0.9),
    advice(cpu=2, workload=NIGHTLY),
]


def objects():
    app = container("app", "1", "1Gi", {"memory": "1Gi"})
    proxy = container("proxy", "200m", "64Mi", {"memory": "64Mi"}, restartPolicy="Always")
    job = {"spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [app]}}}}
    metrics = [
        {"type": "Resource", "resource": {"name": name, "target": target}}
        for name, target in [
            ("memory", {"type": "AverageValue", "averageValue": "1Gi"}),
            ("cpu", {"type": "Utilization", "averageUtilization": 45}),
        ]
    ]
    scaled = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    return [
        workload("web", containers=[app], initContainers=[proxy]),
        {
            "apiVersion": "batch/v1",
            "kind": "CronJob",
            "metadata": {"name": "nightly", "namespace": "default"},
            "spec": {"schedule": "0 0 * * *", "jobTemplate": job},
        },
        {
            "apiVersion": "autoscaling/v2",
            "kind": "HorizontalPodAutoscaler",
            "metadata": {"name": "web", "namespace": "default"},
            "spec": {"scaleTargetRef": scaled, "maxReplicas": 9, "metrics": metrics},
        },
    ]


def dumped(items):
    return [each | {"metadata": each["metadata"] | {"uid": "1"}} for each in items]


def assert_resized(path):
    found = {each.key: each for each in read_cluster([path]).workloads}
    web = found["default/Deployment/web"]
    assert [(each.name, each.requests, each.limits) for each in web.template.containers] == [
        ("proxy", {"cpu": 100, "memory": 256 * MIB}, {"memory": 256 * MIB}),
        ("app", {"cpu": 500, "memory": 512 * MIB}, {"memory": 512 * MIB}),
    ]
    assert [target.utilisation for target in web.autoscaler.targets] == [None, 0.9]
    assert found[NIGHTLY].template.containers[0].requests["cpu"] == 2000


@pytest.fixture(scope="module")
def plane():
    with control_plane() as running:
        yield running


@pytest.fixture
def shell(plane, tmp_path):
    """Runs a command against a cluster that holds `objects()`, as `dump.json` shows them."""
    path = f"{Path(program('kubectl')).parent}:{os.defpath}"
    env = {"KUBECONFIG": str(plane.kubeconfig), "HOME": str(plane.directory), "PATH": path}

    def run(command, check=True):
        done = subprocess.run(["sh", "-ec", command], env=env, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done

    write_list(tmp_path, *objects(), name="source.json")
    run(f"{RECREATE}; {DUMP}")
    return run


def write_folder(*inputs, wanted=ADVICE):
    patches = make_patches(read_cluster(inputs), wanted)
    assert not patches.files
    write_patches(patches, folder="out")
    return patches


def test_the_scripts_resize_a_real_cluster_in_any_order_and_again(shell):
    write_folder("dump.json", wanted=[*ADVICE[:2], advice(2, 256, workload=NIGHTLY)])
    status = """--subresource=status --type=merge -p '{"status":{"observedGeneration":1}}'"""
    shell(f"kubectl patch deploy/web {status}; kubectl scale deploy/web --replicas=5")
    shell(f"for stage in 3 1 2 1; do sh out/$stage-*.sh; done; {DUMP}")
    assert_resized("dump.json")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (RECREATE, "is not the object that tonnage read"),
        ("kubectl set resources deploy/web -c app --requests=memory=900Mi", "app memory request"),
        ("kubectl set image deploy/web app=app:2", "app image"),
        ("kubectl set env cronjob/nightly JAVA_OPTS=-Xmx8g", "generation"),
        ("kubectl get hpa/web -o json | sed 's/: 45,/: 50,/' | kubectl replace -f -", "cpu target"),
        ("kubectl delete cronjob/nightly", "cannot be read"),
    ],
)
def test_a_script_changes_nothing_once_an_object_has_changed(shell, change, cause):
    write_folder("dump.json", wanted=[*ADVICE[:2], advice(0.5, workload=NIGHTLY)])
    before = shell(f"{change}; {DUMP}; cat dump.json").stdout.partition("{")[2]
    done = shell("sh out/2-cpu-decreases.sh", check=False)
    assert done.returncode == 1
    assert cause in done.stderr
    assert shell(f"{DUMP}; cat dump.json").stdout.partition("{")[2] == before


def test_a_sidecars_annotations_and_a_scaled_object_are_set_on_a_real_cluster(shell):
    define(shell, "keda.sh v1alpha1 scaledobjects ScaledObject")
    trigger = {"type": "cpu", "metricType": "Utilization", "metadata": {"value": "45"}}
    scaled = {"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "metadata": {"name": "k"}}
    scaled["spec"] = {"scaleTargetRef": {"name": "web"}, "triggers": [trigger]}
    write_list(Path(), scaled, name="keda.json")
    injected = [container("app", "1"), container("istio-proxy", "100m", "128Mi", {"cpu": "2"})]
    write_list(Path(), pod("w", owner="Deployment/web", containers=injected), name="pods.json")
    dump = "kubectl get deploy,scaledobject -o json > dump.json"
    shell(f"kubectl create -f keda.json; {dump}")
    Path("kustomization.yaml").write_text("resources: [before.json]\ncomponents: [out]\n")
    Path("before.json").write_text(Path("dump.json").read_text())
    wanted = [advice(0.05, container="istio-proxy", cpu_target_utilisation=0.6)]
    for _ in range(2):
        write_folder("dump.json", "pods.json", wanted=wanted)
    shell(f"sh out/2-*.sh; sh out/2-*.sh; {dump}; kubectl kustomize . > built.yaml")
    for name in ("dump.json", "built.yaml"):
        [web] = read_cluster([name]).workloads
        assert web.autoscaler.targets[0].utilisation == 0.6
        assert web.annotations == {
            "sidecar.istio.io/proxyCPU": "50m",
            "sidecar.istio.io/proxyCPULimit": "2000m",
            "sidecar.istio.io/proxyMemory": "128Mi",
        }
    change = {
        "spec": {"template": {"metadata": {"annotations": dict.fromkeys(web.annotations, "1")}}}
    }
    shell(f"kubectl patch deploy/web -p '{json.dumps(change)}'")
    assert "proxyCPU" in shell("sh out/2-*.sh", check=False).stderr


def test_a_command_on_its_own_fits_no_other_object(shell):
    commands = write_folder("dump.json").commands
    shell(RECREATE)
    before = shell(f"{DUMP}; cat dump.json").stdout
    for step in (step for each in commands for step in each.command.split(" && ")):
        assert shell(step, check=False).returncode
    assert shell(f"{DUMP}; cat dump.json").stdout == before


def test_input_that_names_no_cluster_needs_the_context_named(shell):
    Path("source.json.gz").write_bytes(gzip.compress(Path("source.json").read_bytes()))
    patches = write_folder("source.json.gz")
    assert "Name its context" in shell("sh out/1-increases.sh", check=False).stderr
    assert "TONNAGE_CONTEXT" in shell(patches.commands[0].command, check=False).stderr
    shell(f'for script in out/*.sh; do sh "$script" test; done; {DUMP}')
    assert_resized("dump.json")


def test_a_snapshot_names_its_objects_too(shell):
    tonnage.snapshot("dump.json", to="snapshot.json")
    assert write_folder("snapshot.json").scripts == write_folder("dump.json").scripts


def build(*items, overlay=""):
    write_list(Path(), *items, name="base.json")
    Path("kustomization.yaml").write_text(f"resources: [base.json]\ncomponents: [out]\n{overlay}")
    subprocess.run([program("kubectl"), "kustomize", ".", "-o", "built.yaml"], check=True)
    return "built.yaml"


def built_objects():
    return list(yaml.safe_load_all(Path(build(*objects())).read_text()))


def app_requests(path):
    [web] = (each for each in read_cluster([path]).workloads if each.name == "web")
    return web.template.containers[-1].requests


def test_kustomize_applies_the_component(tmp_path):
    write_folder(write_list(tmp_path, *dumped(objects())))
    assert_resized(build(*objects()))
    assert app_requests(build(objects()[0]))["cpu"] == 500


def test_the_component_applies_before_the_overlay_sets_the_namespace(tmp_path):
    def in_namespace(namespace):
        web = objects()[0]
        return web | {"metadata": {"name": "web"} | ({"namespace": namespace} if namespace else {})}

    wanted = [advice(0.5, workload="shop/Deployment/web")]
    write_folder(write_list(tmp_path, *dumped([in_namespace("shop")])), wanted=wanted)
    assert app_requests(build(in_namespace(None), overlay="namespace: shop"))["cpu"] == 500
    assert app_requests(build(in_namespace("other")))["cpu"] == 1000
    both = dumped([in_namespace("shop"), in_namespace("default")])
    write_folder(write_list(tmp_path, *both), wanted=wanted)
    assert app_requests(build(in_namespace("default")))["cpu"] == 1000


def test_a_second_run_keeps_what_was_applied(tmp_path):
    write_folder(write_list(tmp_path, *dumped(objects())))
    applied = write_list(tmp_path, *dumped(built_objects()))
    write_folder(applied, wanted=[])
    assert_resized(build(*objects()))
    write_folder(write_list(tmp_path, *dumped([workload("other")]), name="part.json"), wanted=[])
    assert_resized(build(*objects()))
    write_folder(applied, wanted=[advice(memory=700)])
    assert app_requests(build(*objects())) == {"cpu": 500, "memory": 700 * MIB}
    # That was not applied, and is no longer recommended.
    write_folder(applied, wanted=[])
    assert_resized(build(*objects()))


def test_a_second_run_drops_a_container_that_is_gone(tmp_path):
    write_folder(write_list(tmp_path, *dumped(objects())))
    web = workload("web", containers=[container("app", "500m")])
    write_folder(write_list(tmp_path, *dumped([web])), wanted=[])
    assert "proxy" not in Path(build(web)).read_text()


def test_an_earlier_patch_does_not_override_an_edit_to_the_manifest(tmp_path):
    write_folder(write_list(tmp_path, *dumped(objects())))
    manifest = write_list(tmp_path, objects()[0], name="web.json")
    write_patches(make_patches(read_cluster([manifest]), [advice(3)]), edit=True, folder="out")
    assert app_requests(build(*objects())) == {"cpu": 3000, "memory": 512 * MIB}


def test_what_people_added_to_the_component_is_never_lost(tmp_path):
    dump = write_list(tmp_path, *dumped(objects()))
    write_folder(dump)
    with Path("out/kustomization.yaml").open("a") as top:
        top.write("- path: mine.yaml\nlabels: []\n")
    write_folder(dump)
    top = yaml.safe_load(Path("out/kustomization.yaml").read_text())
    assert (top["patches"][-1], top["labels"]) == ({"path": "mine.yaml"}, [])
    with Path("out/default_deployment_web.yaml").open("a") as patch:
        patch.write("  replicas: 7\n")
    with pytest.raises(InputError, match=r"out/default_deployment_web\.yaml: has been edited"):
        write_folder(dump)


@pytest.mark.parametrize(
    ("cores", "target", "order"),
    [(0.5, 0.9, ["deployment", "hpa"]), (2, 0.2, ["hpa", "deployment"])],
)
def test_the_autoscaler_never_scales_in_between_the_two_steps(tmp_path, cores, target, order):
    cluster = read_cluster([write_list(tmp_path, *dumped(objects()))])
    [command] = make_patches(cluster, [advice(cores, cpu_target_utilisation=target)]).commands
    steps = [shlex.split(step)[3] for step in command.command.split(" && ")]
    assert [step.split("/")[0].split(".")[0] for step in steps] == order


def test_a_manifest_is_not_edited_when_its_autoscaler_is_only_in_a_dump(tmp_path):
    web, _, autoscaler = objects()
    files = [write_list(tmp_path, web, name="a.json"), write_list(tmp_path, *dumped([autoscaler]))]
    patches = make_patches(read_cluster(files), [advice(0.5, cpu_target_utilisation=0.9)])
    assert not patches.changes
    assert "autoscaler must change too" in patches.left_alone[0].reason


def test_what_kubectl_cannot_change_is_reported(tmp_path):
    containers = [container("app"), container("vault-agent")]
    pods = [pod("a", owner="StatefulSet/db", containers=containers), pod("b", owner="Rollout/r")]
    wanted = [
        advice(2, workload="default/StatefulSet/db", container="vault-agent"),
        advice(2, workload="default/Rollout/r", container="main"),
    ]
    patches = make_patches(read_cluster([write_list(tmp_path, *pods)]), wanted)
    assert not patches.commands
    assert "injected" in patches.left_alone[0].reason
    assert "cannot resize a Rollout" in patches.left_alone[1].reason


def test_names_stay_text_in_commands_and_file_names(tmp_path):
    name = "../it's $(x)"
    cluster = read_cluster([write_list(tmp_path, *dumped([workload(name)]))])
    wanted = advice(2, workload=f"default/Deployment/{name}", container="main")
    patches = make_patches(cluster, [wanted])
    words = shlex.split(patches.commands[0].command)
    assert words[3] == f"deployment/{name}"
    assert json.loads(words[-1])["spec"]
    assert all("/" not in file for file in patches.kustomize)


def test_someone_elses_kustomization_is_not_overwritten(tmp_path):
    patches = make_patches(read_cluster([write_list(tmp_path, *dumped(objects()))]), ADVICE)
    write_patches(patches, folder="out")
    write_patches(patches, folder="out")
    Path("kustomization.yaml").write_text("resources: []\n")
    with pytest.raises(InputError, match="did not write this file"):
        write_patches(patches, folder=".")
    assert Path("kustomization.yaml").read_text() == "resources: []\n"


def define(shell, *kinds):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definitions = [
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{plural}.{group}"},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"plural": plural, "kind": kind},
                "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
            },
        }
        for group, version, plural, kind in map(str.split, kinds)
    ]
    write_list(Path(), *definitions, name="crd.json")
    shell("kubectl apply -f crd.json; kubectl wait --for=condition=Established -f crd.json")


def owners(cpu, percent):
    """Objects that make workloads or an HPA, each with a secret that a snapshot must not have."""

    def of(api_version, kind, name, **spec):
        return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}

    def node_set(name, cpu):
        own = container("elasticsearch", cpu, "1Gi", env=[{"name": "P", "value": "canary"}])
        return {"name": name, "count": 1, "podTemplate": {"spec": {"containers": [own]}}}

    app = container("app", cpu, "1Gi", env=[{"name": "P", "value": "canary"}])
    triggers = [{"type": "redis", "metadata": {"value": "canary"}}]
    triggers.append({"type": "cpu", "metricType": "Utilization", "metadata": {"value": percent}})
    scaled = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "name": "api"}
    template = {"spec": {"containers": [container("log", "0.10"), app]}}
    sizes = {"resources": {"requests": {"cpu": cpu, "memory": "1Gi"}}} if cpu != "1" else {}
    sets = [node_set("master", "1"), node_set("data", cpu)]
    return [
        of("argoproj.io/v1alpha1", "Rollout", "api", replicas=1, template=template),
        of("keda.sh/v1alpha1", "ScaledObject", "api", scaleTargetRef=scaled, triggers=triggers),
        of("postgresql.cnpg.io/v1", "Cluster", "db", instances=1, password="canary", **sizes),
        of("elasticsearch.k8s.elastic.co/v1", "Elasticsearch", "logs", nodeSets=sets),
    ]


def test_a_snapshot_of_a_live_cluster_resizes_rollouts_and_what_operators_own(shell, plane):
    define(
        shell,
        "argoproj.io v1alpha1 rollouts Rollout",
        "keda.sh v1alpha1 scaledobjects ScaledObject",
        "postgresql.cnpg.io v1 clusters Cluster",
        "elasticsearch.k8s.elastic.co v1 elasticsearches Elasticsearch",
    )
    write_list(Path(), *owners("1", "45"), name="owners.json")
    shell("kubectl create -f owners.json")
    made = {"Cluster/db": "postgres", "StatefulSet/logs-es-data": "elasticsearch"}
    pods = [
        pod(name, on="n", owner=key, containers=[container(name, "1", "1Gi")])
        | {"status": {"phase": "Running"}}
        for key, name in made.items()
    ]
    live = tonnage.LiveCluster(kubeconfig=plane.kubeconfig)
    tonnage.snapshot([live, write_list(Path(), *pods)], to="snapshot.json")
    assert "canary" not in Path("snapshot.json").read_text()
    kinds = {each.kind for each in read_cluster(["snapshot.json"]).workloads}
    assert "Elasticsearch" not in kinds
    wanted = [advice(0.25, workload=f"default/{key}", container=n) for key, n in made.items()]
    wanted.append(advice(0.25, workload="default/Rollout/api", cpu_target_utilisation=0.6))
    patches = write_folder("snapshot.json", wanted=wanted)
    assert (patches.left_alone, patches.kustomize) == ([], {})
    shell("sh out/2-*.sh; sh out/2-*.sh")
    found = json.loads(shell("kubectl get -f owners.json -o json").stdout)["items"]
    assert [each["spec"] for each in found] == [each["spec"] for each in owners("250m", "60")]
    change = """'{"spec":{"resources":{"limits":{"cpu":"3"}}}}'"""
    done = shell(f"kubectl patch cluster/db --type=merge -p {change}; sh out/2-*.sh", check=False)
    assert "has changed since tonnage read it (cpu limit)" in done.stderr
    shell("kubectl delete -f owners.json")
