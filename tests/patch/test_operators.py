"""Sizes that are kept elsewhere: in an operator's resource, an annotation or another workload."""

import json
from pathlib import Path

import pytest
import yaml

import tonnage
from tests.support.builders import container, pod, workload, write_list
from tests.support.patching import advice, assert_diff_applies, write_usage
from tests.support.repositories import (
    OVERLAYS,
    put_programs_on_path,
    really_rendered,
    write,
)
from tonnage.api.patches import make_patches, refusals, write_patches
from tonnage.sources.config import read_config
from tonnage.sources.manifests import read_cluster

SIZES = {"requests": {"cpu": "1", "memory": "1Gi"}, "limits": {"memory": "1Gi"}}
RESIZED = {"requests": {"cpu": "250m", "memory": "1Gi"}, "limits": {"memory": "1Gi"}}


def resource(api_version, kind, spec, name="db", **metadata):
    metadata |= {"name": name, "namespace": "default"}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def save(name, *objects):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(yaml.dump_all(json.loads(json.dumps(objects))))
    return name


def sized(name):
    return container(name, "1", "1Gi", {"memory": "1Gi"})


def dump(key, containers, owner=None):
    """A running pod of the workload and, for a built-in kind, the object that `owner` controls."""
    kind, name = key.split("/")
    items = [pod(f"{name}-0", on="n", owner=key, containers=containers)]
    items[0]["status"] = {"phase": "Running"}
    if owner:
        items.append(workload(name, kind=kind, containers=containers))
        reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True}
        reference["name"] = owner["metadata"]["name"]
        items[1]["metadata"] |= {"uid": name, "ownerReferences": [reference]}
    return items


def written(paths, *wanted, config=None):
    patches = make_patches(read_cluster(paths), wanted, None, read_config(config))
    assert_diff_applies(patches)
    write_patches(patches, edit=True)
    return patches


def node_sets(sizes):
    template = lambda own: {"spec": {"containers": [{"name": "elasticsearch", "resources": own}]}}  # noqa: E731
    sets = {"master": SIZES, "data": sizes}
    return {"nodeSets": [{"name": k, "podTemplate": template(v)} for k, v in sets.items()]}


#: The resource's type and spec, the workload that is made of it, and its container.
OPERATED = [
    ("postgresql.cnpg.io/v1 Cluster", lambda r: {"resources": r}, "Cluster/db", "postgres"),
    (
        "monitoring.coreos.com/v1 Prometheus",
        lambda r: {"resources": r},
        *("StatefulSet/prometheus-db", "prometheus"),
    ),
    (
        "kafka.strimzi.io/v1beta2 Kafka",
        lambda r: {"kafka": {"resources": r}, "zookeeper": {"resources": SIZES}},
        *("StrimziPodSet/db-kafka", "kafka"),
    ),
    (
        "kafka.strimzi.io/v1beta2 KafkaNodePool",
        lambda r: {"resources": r},
        *("StrimziPodSet/events-db", "kafka"),
    ),
    (
        "elasticsearch.k8s.elastic.co/v1 Elasticsearch",
        node_sets,
        *("StatefulSet/db-es-data", "elasticsearch"),
    ),
]


@pytest.mark.parametrize(("of", "spec", "key", "name"), OPERATED, ids=range(len(OPERATED)))
def test_the_custom_resource_is_edited_and_never_what_it_owns(of, spec, key, name):
    labels = {"strimzi.io/cluster": "events"}
    before, after = (resource(*of.split(), spec(each), labels=labels) for each in (SIZES, RESIZED))
    running = write_list(Path(), *dump(key, [sized(name)], before if "Stateful" in key else None))
    wanted = advice(0.25, workload=f"default/{key}", container=name)
    alone = make_patches(read_cluster([running]), [wanted])
    assert (alone.commands, len(alone.left_alone)) == ([], 1)
    assert len(refusals(read_cluster([running]), [wanted])) == 1
    patches = written([running, save("db.yaml", before)], wanted)
    assert (patches.commands, patches.left_alone) == ([], [])
    assert yaml.safe_load(Path("db.yaml").read_text()) == after


def test_an_operators_defaults_are_written_out_and_shards_are_left_alone():
    empty = resource("monitoring.coreos.com/v1", "Prometheus", {"replicas": 1})
    items = dump("StatefulSet/prometheus-db", [sized("prometheus")], empty)
    wanted = advice(0.25, workload="default/StatefulSet/prometheus-db", container="prometheus")
    shard = dump("StatefulSet/prometheus-db-shard-1", [sized("prometheus")], empty)
    sharded = written([write_list(Path(), *items, *shard), save("db.yaml", empty)], wanted)
    assert "shared with default/StatefulSet/prometheus-db-shard-1" in sharded.left_alone[0].reason
    written([write_list(Path(), *items), "db.yaml"], wanted)
    assert yaml.safe_load(Path("db.yaml").read_text())["spec"]["resources"] == RESIZED


def test_sizes_that_an_override_hides_are_left_alone():
    spec = {"resources": SIZES, "containers": [{"name": "prometheus", "resources": SIZES}]}
    own = resource("monitoring.coreos.com/v1", "Prometheus", spec)
    running = write_list(Path(), *dump("StatefulSet/prometheus-db", [sized("prometheus")], own))
    wanted = advice(0.25, workload="default/StatefulSet/prometheus-db", container="prometheus")
    [left] = written([running, save("db.yaml", own)], wanted).left_alone
    assert "spec.containers[prometheus].resources wins" in left.reason


def test_what_an_operator_makes_without_naming_an_owner_is_not_patched_itself():
    spec = {"numberOfInstances": 3, "resources": SIZES}
    own = resource("acid.zalan.do/v1", "postgresql", spec, uid="p")
    assert [each.replicas for each in read_cluster([save("db.yaml", own)]).workloads] == [3]
    items = dump("StatefulSet/db", [sized("postgres"), sized("app")], own)
    del items[1]["metadata"]["ownerReferences"]
    key = "default/StatefulSet/db"
    wanted = [advice(0.25, workload=key, container=name) for name in ("postgres", "app")]
    patches = make_patches(read_cluster([write_list(Path(), *items, own)]), wanted)
    [command], [left] = patches.commands, patches.left_alone
    assert " postgresql.acid.zalan.do/db " in command.command
    assert left.reason.startswith("the postgresql db owns it")


def test_a_clusters_faulty_scaled_object_is_left_out():
    faulty = scaled_object("sixty")
    faulty["metadata"]["uid"] = "k"
    [left] = read_cluster([write_list(Path(), faulty, workload("web"))]).skipped
    assert left.reason.startswith("the ScaledObject busy: ")


def test_the_configuration_adds_an_operator():
    queue = resource("example.com/v1", "Queue", {"broker": {"size": SIZES}})
    paths = [write_list(Path(), *dump("StatefulSet/db-broker", [sized("app")], queue))]
    paths.append(save("db.yaml", queue))
    wanted = advice(0.25, workload="default/StatefulSet/db-broker")
    assert "[[operator]]" in written(paths, wanted).left_alone[0].reason
    Path("tonnage.toml").write_text(
        'version = 1\n[[operator]]\nkind = "Queue.example.com"\ncontainer = "app"\n'
        'workload = "StatefulSet/{name}-broker"\nresources = "spec.broker.size"\n'
    )
    written(paths, wanted, config="tonnage.toml")
    assert yaml.safe_load(Path("db.yaml").read_text())["spec"]["broker"]["size"] == RESIZED


def test_a_custom_resource_in_a_base_is_patched_in_the_overlay(monkeypatch):
    put_programs_on_path(monkeypatch)
    before = resource("elasticsearch.k8s.elastic.co/v1", "Elasticsearch", node_sets(SIZES))
    write(OVERLAYS | {"prod/kustomization.yaml": "resources: [../base]\n"})
    save("base/web.yaml", before)
    key = "StatefulSet/db-es-data"
    running = write_list(Path(), *dump(key, [sized("elasticsearch")], before))
    written([running, "prod"], advice(0.25, workload=f"default/{key}", container="elasticsearch"))
    for folder, sizes in (("prod", RESIZED), ("staging", SIZES)):
        built = really_rendered("kustomize", "build", folder)
        assert built["Elasticsearch", "db"]["spec"] == node_sets(sizes)


def test_a_databases_memory_does_not_go_below_its_buffers():
    buffers = {"postgresql": {"parameters": {"shared_buffers": "768MB"}}, "resources": SIZES}
    manifest = save("db.yaml", resource("postgresql.cnpg.io/v1", "Cluster", buffers))
    usage = Path(write_usage("default/Cluster/db"))
    usage.write_text(usage.read_text().replace(",app,", ",postgres,"))
    running = write_list(Path(), *dump("Cluster/db", [sized("postgres") | {"image": "own:1"}]))
    for paths in ([manifest], [running, manifest]):
        [row] = tonnage.recommend(paths, usage=usage).recommendations
        assert (row.container, row.cpu_request_cores < 1) == ("postgres", True)
        assert row.memory_request_bytes in (None, 2**30)


@pytest.mark.parametrize(
    ("name", "annotations"),
    [
        (
            "istio-proxy",
            {
                "sidecar.istio.io/proxyCPU": "2000m",
                "sidecar.istio.io/proxyMemory": "1Gi",
                "sidecar.istio.io/proxyMemoryLimit": "1Gi",
            },
        ),
        (
            "linkerd-proxy",
            {
                "config.linkerd.io/proxy-cpu-request": "2000m",
                "config.linkerd.io/proxy-memory-request": "1Gi",
                "config.linkerd.io/proxy-memory-limit": "1Gi",
            },
        ),
    ],
)
def test_a_sidecar_is_sized_by_annotations_that_keep_its_other_sizes(name, annotations):
    running = write_list(Path(), *dump("Deployment/web", [sized("app"), sized(name)]))
    web = workload("web", containers=[sized("app")])
    written([running, save("web.yaml", web)], advice(2, container=name))
    web["spec"]["template"]["metadata"]["annotations"] = annotations
    assert yaml.safe_load(Path("web.yaml").read_text()) == web


def scaled_object(percent):
    triggers = [{"type": "cron", "metadata": {}}]
    triggers.append({"type": "cpu", "metricType": "Utilization", "metadata": {"value": percent}})
    spec = {"scaleTargetRef": {"name": "web"}, "triggers": triggers}
    return resource("keda.sh/v1alpha1", "ScaledObject", spec, "busy")


def test_a_scaled_object_is_patched_and_not_the_hpa_that_it_owns():
    owner = {"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "name": "busy"}
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "maxReplicas": 9}
    spec["targetCPUUtilizationPercentage"] = 50
    hpa = resource("autoscaling/v1", "HorizontalPodAutoscaler", spec, "web", uid="h")
    hpa["metadata"]["ownerReferences"] = [owner]
    web = save("web.yaml", workload("web", containers=[sized("app")]))
    wanted = advice(0.25, cpu_target_utilisation=0.8)
    [left] = written([save("hpa.yaml", hpa), web], wanted).left_alone
    assert left.reason == "KEDA would undo the target; pass the ScaledObject busy"
    written([save("keda.yaml", scaled_object("50")), web, "hpa.yaml"], wanted)
    assert yaml.safe_load(Path("keda.yaml").read_text()) == scaled_object("80")


def rollout(**reference):
    reference |= {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    spec = {"replicas": 3, "workloadRef": reference}
    return resource("argoproj.io/v1alpha1", "Rollout", spec, "canary")


def test_a_rollout_is_counted_and_resized_through_the_deployment_that_it_refers_to():
    lender = workload("web", replicas=0, containers=[sized("app")])
    usage = write_usage("default/Rollout/canary")
    result = tonnage.recommend(save("a.yaml", rollout(), lender), usage=usage, patches=True)
    assert (result.totals.current_cpu_cores, len(result.recommendations)) == (3, 1)
    assert "-            cpu: '1'\n" in result.patches.diff
    lender["metadata"]["uid"] = "d"
    commands = tonnage.recommend(save("a.yaml", rollout(), lender), usage=usage, patches=True)
    assert all(" deployment/web " in each.command for each in commands.patches.commands)
    assert commands.patches.commands


def test_a_template_that_two_workloads_run_or_two_files_define_is_left_alone():
    wanted = advice(0.25, workload="default/Rollout/canary")
    lender = workload("web", replicas=2, containers=[sized("app")])
    [left] = written([save("a.yaml", rollout(), lender)], wanted).left_alone
    assert "run this one template" in left.reason
    paths = [save(f"{each}/a.yaml", rollout(scaleDown="onsuccess"), lender) for each in "ab"]
    result = tonnage.recommend(paths, usage=write_usage(wanted.workload), patches=True)
    assert "also defined in a/a.yaml" in result.patches.left_alone[0].reason
