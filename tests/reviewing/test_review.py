import json

import pytest

import tonnage
from tests.support import autoscaled as auto
from tests.support.builders import container
from tests.support.ecs_cluster import EcsDump
from tests.support.repositories import put_programs_on_path
from tests.support.shop import deployment, dump, manifests, nodes, pods_of, running, usage
from tonnage.reviewing.bill import NodeBill, resolved

WEB = deployment("web")
CPU_HOUR, GIB_HOUR = 0.032, 0.004


@pytest.fixture
def review(tmp_path):
    def run(cluster, head, base=None, **options):
        if base is not None:
            options["base"] = manifests(tmp_path, "base", *base)
        head = manifests(tmp_path, "head", *head)
        return tonnage.review(dump(tmp_path, *cluster), head=head, **options)

    return run


def shop(*more):
    return [*nodes(2), *running(WEB, "n0", "n1"), *more]


def unplaced(result):
    return [(each.workload.split("/")[-1], each.pods, each.when) for each in result.unplaced_pods]


def quota(**hard):
    metadata = {"name": "team", "namespace": "shop"}
    spec = {"hard": {f"requests.{name}": amount for name, amount in hard.items()}}
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": spec}


def hpa(*bounds, **options):
    made = auto.hpa("web", *bounds, **options)
    made["metadata"]["namespace"] = "shop"
    return made


@pytest.mark.parametrize("labels", [{}, {auto.POOL: "default"}], ids=["fixed", "karpenter"])
def test_requests_that_no_node_holds_fail_the_gate(cli, tmp_path, labels):
    cluster = dump(tmp_path, *nodes(2, **labels), *running(WEB, "n0", "n1"))
    head = manifests(tmp_path, "head", deployment("web", cpu="64", memory="400Gi"))
    outcome = cli("review", cluster, "--head", head, "-o", "json")
    assert (outcome.status, outcome.json()["unplaced"]) == (1, 2)
    assert outcome.json()["hourly_cost_change"] == 0
    assert "Insufficient cpu" in outcome.json()["unplaced_pods"][0]["reason"]
    comment = cli("review", cluster, "--head", head, "-o", "markdown").out
    assert "Fails: 2 pods would find no room" in comment
    assert len(comment.splitlines()) < 35
    assert "64 CPU, 400Gi memory" in tonnage.plan([cluster, head]).doubts[0].reason


def test_on_fixed_nodes_the_bill_stays_and_the_room_has_a_worth(review):
    result = review(shop(), [deployment("web", 3, cpu="1500m")], max_increase=0)
    assert (result.method, result.hourly_cost_change, result.failures) == ("fixed-nodes", 0, [])
    assert result.hourly_cost == pytest.approx(2 * 0.192)
    assert result.reserved_hourly_change == pytest.approx(2.5 * CPU_HOUR + GIB_HOUR)


@pytest.mark.parametrize("declared", [True, False], ids=["controllers", "pods-only"])
def test_a_manifest_that_matches_the_cluster_changes_nothing(review, declared):
    pods = pods_of(WEB, "n0", "n1", injected=[container("proxy", "100m", "64Mi")])
    result = review([*nodes(2), *([WEB] * declared), *pods], [WEB])
    assert (result.changes, result.findings, result.failures) == ([], [], [])


def test_an_injected_sidecar_comes_with_the_new_pods(review):
    cluster = [*nodes(3), *running(WEB, "n0", "n1", injected=[container("proxy", "1")])]
    assert review(cluster, [deployment("web", cpu="3")]).unplaced == 0
    assert review(cluster, [deployment("web", cpu="3100m")]).unplaced == 2


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        (None, [("web", 1, "during")]),
        ({"rollingUpdate": {"maxUnavailable": 1}}, []),
        ({"type": "Recreate"}, []),
    ],
)
def test_a_rollout_that_has_no_room_for_its_extra_pod(review, strategy, expected):
    head = deployment("web", cpu="3500m", strategy=strategy)
    assert unplaced(review(shop(), [head])) == expected


def test_one_rollout_makes_room_for_another(review):
    db = deployment("db", cpu="2", kind="StatefulSet")
    head = [deployment("web", cpu="2"), deployment("db", cpu="500m", kind="StatefulSet")]
    assert unplaced(review(shop(*running(db, "n0", "n1")), head[:1])) == [("web", 1, "during")]
    assert unplaced(review(shop(*running(db, "n0", "n1")), head)) == []


def test_added_pods_a_new_workload_and_a_daemon(review):
    assert unplaced(review(shop(), [deployment("web", 9)])) == [("web", 1, "after")]
    assert unplaced(review(shop(), [deployment("new", 3, cpu="3")])) == [("new", 1, "after")]
    agent = deployment("agent", cpu="3100m", kind="DaemonSet")
    result = review(shop(), [agent])
    assert (unplaced(result), result.changes[0].new_pods) == ([("agent", 2, "after")], 2)


def test_pods_that_a_change_preempts_count(review):
    urgent = deployment("urgent", cpu="4", priorityClassName="system-cluster-critical")
    assert unplaced(review(shop(), [urgent])) == [("web", 2, "after")]


def test_pods_that_wait_today_are_not_the_changes_doing(review):
    stuck = running(deployment("stuck", 1, cpu="9"), None)
    assert review(shop(*stuck), [deployment("web", cpu="500m")]).failures == []


def test_only_what_differs_from_the_base_is_reviewed(review):
    drifted, old = deployment("web", 50, cpu="64"), deployment("old", 1, cpu="3")
    head = [drifted, deployment("new", 2, cpu="3")]
    result = review(shop(*running(old, "n0")), head, base=[drifted, old])
    assert {each.workload: each.change for each in result.changes} == {
        "shop/Deployment/old": "removed",
        "shop/Deployment/new": "added",
    }
    assert result.failures == []


def test_with_only_nodes_the_base_is_what_runs(review):
    other = deployment("other", cpu="3")
    result = review(nodes(2), [other, deployment("web", 3)], base=[other, WEB])
    assert unplaced(result) == [("web", 1, "after")]


def test_a_broken_head_is_an_error_and_removes_nothing(review):
    result = review(shop(), [deployment("web", cpu="lots")], base=[WEB])
    assert (result.failures, result.changes) == (["finding"], [])


def test_a_manifest_without_a_namespace_is_the_one_that_runs(review):
    head = deployment("web", cpu="500m")
    del head["metadata"]["namespace"]
    result = review(shop(), [head])
    assert [(e.workload, e.change) for e in result.changes] == [("shop/Deployment/web", "resized")]
    assert [each.about for each in result.doubts] == ["names"]


@pytest.mark.parametrize(
    ("api", "kind", "count", "runs_as", "container_name"),
    [
        ("postgresql.cnpg.io/v1", "Cluster", "instances", "Cluster/db", "postgres"),
        (
            "monitoring.coreos.com/v1",
            "Prometheus",
            "replicas",
            "StatefulSet/prometheus-db",
            "prometheus",
        ),
    ],
)
def test_an_operators_resource(review, api, kind, count, runs_as, container_name):
    def resource(cpu):
        spec = {count: 2, "resources": {"requests": {"cpu": cpu, "memory": "1Gi"}}}
        metadata = {"name": "db", "namespace": "shop"}
        return {"apiVersion": api, "kind": kind, "metadata": metadata, "spec": spec}

    made_kind, name = runs_as.split("/")
    made = deployment(name, kind=made_kind, nodeSelector={"kubernetes.io/os": "linux"})
    made["spec"]["template"]["spec"]["containers"][0]["name"] = container_name
    cluster = [*nodes(2, **{"kubernetes.io/os": "linux"}), *pods_of(made, "n0", "n1")]
    assert review(cluster, [resource("1")]).changes == []
    result = review(cluster, [resource("5")], base=[resource("1")])
    assert (unplaced(result), result.doubts) == ([(name, 2, "after")], [])


def test_an_autoscaler_keeps_its_count_within_its_new_bounds(review):
    cluster, head = shop(hpa(2, 10)), deployment("web")
    del head["spec"]["replicas"]
    assert review(cluster, [head]).changes == []
    assert unplaced(review(cluster, [hpa(9, 10)])) == [("web", 1, "after")]


def test_a_job_needs_room_for_one_run(review):
    job = auto.workload("nightly", kind="CronJob", cpu="5")
    result = review(shop(), [job])
    assert unplaced(result) == [("nightly", 1, "after")]
    assert [each.about for each in result.doubts] == ["the length of jobs"]


def test_a_dump_of_one_namespace_is_in_doubt(review):
    result = review([*nodes(9), *running(WEB, "n0", "n1")], [deployment("web", 3)])
    assert [each.about for each in result.doubts] == ["a partial dump"]


def test_only_new_findings_count(review):
    unsized = deployment("web", cpu=None)
    cluster = [*nodes(2), *running(unsized, "n0", "n1")]
    assert review(cluster, [deployment("web", cpu=None, memory="2Gi")]).findings == []
    result = review(cluster, [deployment("web", cpu=None, limits={"memory": "512Mi"})])
    assert [(e.rule, e.severity) for e in result.findings] == [("invalid-resources", "error")]
    assert result.findings[0].file.endswith("head/apps.yaml")
    assert result.failures == ["finding"]


def test_quotas(review):
    def rules(hard, head):
        result = review(shop(quota(cpu=hard)), head)
        return [each.rule for each in result.findings], unplaced(result)

    assert rules("4", [deployment("web", 5)]) == (["quota-exceeded"], [])
    assert rules("4", [deployment("web", 5), quota(cpu="6")]) == ([], [])
    # A namespace that is over its quota may shrink, but not grow.
    assert rules("500m", [deployment("web", 1)]) == ([], [])
    assert rules("500m", [deployment("web", 3)]) == (["quota-exceeded"], [])
    # Two old pods and one new one pass it, though the end state is far below.
    assert rules("2", [deployment("web", cpu="100m")]) == ([], [("web", 1, "during")])


def test_a_size_below_the_usage(review, tmp_path):
    used = usage(tmp_path, {"web": {"cpu_cores": 0.6, "memory_bytes": 800 * 2**20}})
    head = deployment("web", cpu="700m", memory="512Mi", limits={"memory": "512Mi"})
    [finding] = review(shop(), [head], usage=used).findings
    assert (finding.rule, finding.container) == ("below-usage", "main")
    assert "limit of 512Mi is below its peak of 800Mi" in finding.message
    assert review(shop(), [deployment("web", cpu="700m")], usage=used).findings == []


def test_without_nodes_the_cost_is_an_estimate_and_the_fit_a_doubt(review):
    result = review([WEB], [deployment("web", 3)], max_increase=20)
    assert result.hourly_cost_change == pytest.approx(CPU_HOUR + GIB_HOUR)
    assert (result.failures, [each.about for each in result.doubts]) == (["cost"], ["the nodes"])


def karpenter(tmp_path, *more, **pool):
    """Two nodes of $0.50, each full with one pod."""
    app = auto.workload("app", 2, cpu="3")
    items = [auto.node_pool(**pool), auto.node("a"), auto.node("b"), app, *more]
    for each in auto.running("app", "a", "b", cpu="3"):
        each["metadata"]["ownerReferences"][0]["name"] = "app-abc"
        each["metadata"]["labels"] = {"app": "app", "pod-template-hash": "abc"}
        items.append(each)
    return auto.write_inputs(tmp_path, items)


@pytest.mark.parametrize(
    ("replicas", "cpu", "change"), [(2, "3", 0), (2, "3500m", 0), (5, "3", 1.5), (2, "900m", -0.75)]
)
def test_the_bill_goes_through_karpenter(tmp_path, replicas, cpu, change):
    cluster, catalog = karpenter(tmp_path)
    head = manifests(tmp_path, "head", auto.workload("app", replicas, cpu=cpu))
    result = tonnage.review(cluster, head=head, catalog=catalog, max_increase=1000)
    assert (result.method, result.hourly_cost) == ("autoscaler-replay", 1)
    assert result.hourly_cost_change == pytest.approx(change)
    assert result.failures == (["cost"] if change > 0 else [])


def test_a_change_within_a_replays_noise_is_priced_at_the_mean():
    def change(replayed, worth):
        bill = NodeBill("autoscaler-replay", 300, replayed, False)
        return resolved(bill, worth, total_worth=200).hourly_change

    assert change(-0.5, 0.1) == pytest.approx(0.15)
    assert (change(0, 0.1), change(4, 0.1), change(0.5, 3)) == (0, 4, 0.5)


def test_a_pools_limit_leaves_pods_without_a_node(tmp_path):
    cluster, catalog = karpenter(tmp_path, limits={"cpu": "12"})
    head = manifests(tmp_path, "head", auto.workload("app", 5, cpu="3"))
    result = tonnage.review(cluster, head=head, catalog=catalog)
    assert (result.unplaced, result.hourly_cost_change) == (2, 0.5)


@pytest.mark.parametrize(("others", "left"), [([], 2), (["other"], 0)])
def test_a_removed_node_pool_takes_its_nodes_with_it(tmp_path, others, left):
    pools, app = [auto.node_pool(name) for name in others], auto.workload("app", 2, cpu="3")
    cluster, catalog = karpenter(tmp_path, *pools)
    base = manifests(tmp_path, "base", app, auto.node_pool(), *pools)
    head = manifests(tmp_path, "head", app, *pools)
    result = tonnage.review(cluster, base=base, head=head, catalog=catalog)
    assert (result.unplaced, result.failures) == (left, ["unplaced"] * bool(left))
    assert result.hourly_cost_change == -0.5 * left
    assert "removes the NodePool default" in result.doubts[0].reason


def test_with_usage_a_lower_target_costs_the_pods_that_it_adds(tmp_path):
    cluster, catalog = karpenter(tmp_path, auto.hpa("app", 1, 10, 50))
    used = auto.write_usage(tmp_path, {"app": [2] * 12}, cores=1.5)
    head = manifests(tmp_path, "head", auto.hpa("app", 1, 10, 25))
    result = tonnage.review(cluster, head=head, catalog=catalog, usage=used)
    assert (result.changes[0].new_pods, result.hourly_cost_change) == (4, 1)


def test_an_overlay_is_rendered_on_both_sides(tmp_path, monkeypatch):
    put_programs_on_path(monkeypatch)
    for side, replicas in (("base", 2), ("head", 9)):
        folder = manifests(tmp_path, side, WEB)
        overlay = {"resources": ["apps.yaml"], "replicas": [{"name": "web", "count": replicas}]}
        (folder / "kustomization.yaml").write_text(json.dumps(overlay))
    result = tonnage.review(dump(tmp_path, *shop()), base=tmp_path / "base", head=tmp_path / "head")
    assert unplaced(result) == [("web", 1, "after")]


def test_a_chart_is_rendered_as_the_release_that_is_named(cli, tmp_path, monkeypatch):
    put_programs_on_path(monkeypatch)
    chart = tmp_path / "chart"
    (chart / "templates").mkdir(parents=True)
    (chart / "Chart.yaml").write_text("apiVersion: v2\nname: app\nversion: 1.0.0\n")
    (chart / "values.yaml").write_text("cpu: 64\n")
    template = json.dumps(deployment("{{ .Release.Name }}", cpu="{{ .Values.cpu }}"))
    (chart / "templates" / "app.yaml").write_text(template)
    flags = "--head", chart, "--release", "shop/web", "-o", "json"
    result = cli("review", dump(tmp_path, *shop()), *flags).json()
    assert (result["unplaced"], result["changes"][0]["change"]) == (2, "resized")


def test_several_environments_and_an_empty_head_are_refused(tmp_path):
    cluster, head = dump(tmp_path, *shop()), tmp_path / "envs"
    head.mkdir()
    (head / "notes.yaml").write_text("a: 1")
    with pytest.raises(tonnage.InputError, match="holds no manifest"):
        tonnage.review(cluster, head=head)
    manifests(head, "prod", deployment("web", cpu="64"))
    manifests(head, "staging", WEB)
    with pytest.raises(tonnage.InputError, match="only this cluster's environment"):
        tonnage.review(cluster, head=head)


@pytest.fixture
def ecs(tmp_path):
    cluster = EcsDump(tmp_path)
    for name in "ab":
        cluster.instance(name)
    cluster.service("web", on="ab", cpu=512)
    cluster.fargate("api", 3, 512, 1024)
    return cluster


@pytest.mark.parametrize("revision", [{}, {"revision": 2}])
@pytest.mark.parametrize(
    ("units", "expected"),
    [(1024, []), (1800, [("web", 1, "during")]), (4096, [("web", 2, "after")])],
)
def test_a_task_definition_on_instances(cli, ecs, tmp_path, units, expected, revision):
    head = ecs.definitions[0] | revision
    head["containerDefinitions"] = [head["containerDefinitions"][0] | {"cpu": units}]
    folder = manifests(tmp_path, "head", head)
    result = tonnage.review(ecs.write(), head=folder)
    assert (unplaced(result), result.hourly_cost_change) == (expected, 0)
    text = cli("review", ecs.write(), "--head", folder).out
    assert "instances are fixed" in " ".join(text.split())
    assert "pod" not in text.lower()


def test_fargate_is_billed_by_the_task(ecs, tmp_path):
    larger = ecs.definitions[1] | {"cpu": "1024", "memory": "2048"}
    more = {"services": [ecs.services[1] | {"desiredCount": 4}]}
    result = tonnage.review(ecs.write(), head=manifests(tmp_path, "head", larger, more))
    task = 0.04048 + 2 * 0.004445
    assert result.hourly_cost_change == pytest.approx(4 * task - 3 * task / 2, abs=1e-6)


def annotated(name="web", **annotations):
    made = deployment(name)
    made["spec"]["template"]["metadata"]["annotations"] = annotations
    return made


@pytest.mark.parametrize(
    ("name", "key", "memory"),
    [
        ("istio-proxy", "sidecar.istio.io/proxyCPU", 2**30),
        ("linkerd-proxy", "config.linkerd.io/proxy-cpu-request", 2**31),
    ],
)
def test_a_sidecar_is_sized_by_its_annotations(review, name, key, memory):
    injected = [container(name, "100m", "1Gi")]
    cluster = [*nodes(3), *running(WEB, "n0", "n1", injected=injected)]
    result = review(cluster, [annotated(**{key: "3100m"})], [WEB])
    [change] = result.changes
    assert (result.unplaced, change.new_cpu_cores, change.new_memory_bytes) == (2, 4.1, memory)
    assert review(cluster, [annotated("new", **{key: "3100m"})]).unplaced == 2
    misplaced = deployment("web")
    misplaced["metadata"]["annotations"] = {key: "3100m"}
    assert review(cluster, [misplaced]).changes == []
    sized = annotated(**{key: "100m"})
    cluster = [*nodes(3), *running(sized, "n0", "n1", injected=injected)]
    assert review(cluster, [sized]).changes == []
    assert [each.about for each in review(cluster, [WEB]).doubts] == ["sidecars"]
    with pytest.raises(tonnage.InputError, match=key):
        review(cluster, [annotated(**{key: "lots"})])


def test_an_application_set_is_named_and_alone_does_not_pass(review):
    spec = {"generators": [{"git": {"directories": [{"path": "apps/*"}]}}]}
    spec["template"] = {"spec": {"source": {"path": "{{path}}"}}}
    apps = {"apiVersion": "argoproj.io/v1alpha1", "kind": "ApplicationSet", "spec": spec}
    apps["metadata"] = {"name": "all"}
    with pytest.raises(tonnage.InputError, match=r"all is not expanded; .* \(apps/\*\)"):
        review(shop(), [apps])
    result = review(shop(), [apps, WEB])
    assert [each.about for each in result.doubts] == ["what is not rendered"]
    assert ["is not expanded" in each.reason for each in result.skipped] == [True]


def test_a_base_that_cannot_be_read_is_a_doubt(review):
    result = review(shop(), [WEB], [deployment("web", cpu="lots")])
    assert [each.about for each in result.doubts] == ["the base"]


def test_a_head_whose_workloads_are_all_in_unread_files_does_not_pass(tmp_path):
    head = tmp_path / "head"
    head.mkdir()
    (head / "settings.yaml").write_text("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}")
    (head / "web.yaml.j2").write_text("replicas: {{ count }}")
    with pytest.raises(tonnage.InputError, match=r"no workload; .*web.yaml.j2"):
        tonnage.review(dump(tmp_path, *shop()), head=head)
