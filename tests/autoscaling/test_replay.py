"""Whole replays of small clusters, whose outcome can be worked out on paper."""

import json
from datetime import UTC, datetime

import numpy as np
import pytest

import tonnage
from tests.support import autoscaler_recordings as recordings
from tests.support.autoscaled import (
    CAPACITY,
    GROUP,
    HOST,
    POOL,
    START,
    TYPE,
    TYPES,
    ZONE,
    apart,
    budget,
    hpa,
    item,
    node,
    node_pool,
    one_of,
    read_pools,
    replayed,
    running,
    selecting,
    series,
    started,
    status,
    workload,
    write_inputs,
    write_usage,
)
from tests.support.prometheus import Metrics, prometheus
from tests.support.shared import shared
from tonnage.autoscaling.karpenter import Karpenter
from tonnage.engine.topology import counts_by_domain
from tonnage.scheduling.node_claims import ClaimSolver
from tonnage.scheduling.snapshot import ClusterSnapshot

#: A default node holds one of these, at 77% of its CPU.
WEB = workload("web", cpu="3")


@pytest.mark.parametrize("name", ["karpenter/three-zones", "cluster-autoscaler/one-group"])
def test_a_day_costs_what_it_did_under_the_real_autoscaler(tmp_path, name):
    recording = shared(name)
    cost = recordings.replayed_day_cost(recording, tmp_path)
    real = recordings.real_day_costs(recording)
    assert abs(recordings.distance(cost, real)) <= recordings.TOLERANCE


def test_nodes_follow_the_replicas_and_the_totals_add_up(tmp_path, cli):
    cluster, catalog = write_inputs(tmp_path, [node_pool(), WEB])
    usage = write_usage(tmp_path, {"web": [1, 4, 2, 0]})
    result = cli("replay", cluster, "--usage", usage, "--catalog", catalog, "-o", "json").json()
    assert [step["nodes"] for step in result["timeline"]] == [1, 4, 2, 0]
    assert result["timeline"][1]["timestamp"] == "2025-03-03T00:05:00Z"
    assert result["node_hours"] == pytest.approx(7 / 12, abs=1e-4)
    assert result["total_cost"] == pytest.approx(7 / 12 * 0.5, abs=1e-4)
    assert [each["about"] for each in result["doubts"]] == ["a short history"]


def test_the_hour_of_the_dump_does_not_matter(tmp_path):
    costs = []
    for names in ("a", "abcdef"):
        items = [*map(node, names), *running("web", *names, cpu="3")]
        result = replayed(tmp_path, items, {"web": [1, 1, 6, 6, 1]})
        costs.append(series(result, "nodes"))
        assert "kubectl get nodepools" in result.doubts[0].reason
    assert costs == [[1, 1, 6, 6, 1]] * 2


@pytest.mark.parametrize(
    ("disruption", "nodes"),
    [
        ({"consolidationPolicy": "WhenEmpty", "consolidateAfter": "10m"}, [2, 2, 2, 1, 1]),
        ({"consolidateAfter": "Never"}, [2] * 5),
        ({"budgets": [{"nodes": "0", "schedule": "@daily", "duration": "20m"}]}, [2, 2, 2, 2, 1]),
        ({"budgets": [{"nodes": "0", "reasons": ["Drifted"]}]}, [2, 1, 1, 1, 1]),
    ],
)
def test_when_an_empty_node_goes(tmp_path, disruption, nodes):
    result = replayed(tmp_path, [node_pool(disruption=disruption), WEB], {"web": [2, 1, 1, 1, 1]})
    assert series(result, "nodes") == nodes


@pytest.mark.parametrize(
    ("pool", "annotations", "more", "costs"),
    [
        ({}, {}, [], [0.5, 0.25, 0.25]),
        ({"consolidationPolicy": "WhenEmpty"}, {}, [], [0.5] * 3),
        ({}, {"karpenter.sh/do-not-disrupt": "true"}, [], [0.5] * 3),
        ({}, {"karpenter.sh/do-not-disrupt": "10m"}, [], [0.5, 0.5, 0.25]),
        ({}, {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}, [], [0.5, 0.25, 0.25]),
        ({}, {}, [budget("web", minAvailable=1)], [0.5] * 3),
    ],
)
def test_what_keeps_a_node_from_being_replaced(tmp_path, pool, annotations, more, costs):
    items = [node_pool(disruption=pool), workload("web", cpu="1", annotations=annotations), *more]
    assert series(replayed(tmp_path, items, {"web": [3, 1, 1]}), "hourly_cost") == costs


def test_an_old_node_expires(tmp_path):
    result = replayed(tmp_path, [node_pool(expire_after="10m"), WEB], {"web": [1] * 5})
    assert series(result, "evictions") == [0, 0, 1, 0, 1]


@pytest.mark.parametrize("unsatisfiable", ["DoNotSchedule", "ScheduleAnyway"])
@pytest.mark.parametrize(("key", "nodes"), [(ZONE, 2), (HOST, 4)])
def test_karpenter_launches_for_a_spread_hard_or_soft(tmp_path, unsatisfiable, key, nodes):
    spread = {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": unsatisfiable}
    web = workload("web", topologySpreadConstraints=[spread | {"labelSelector": selecting("web")}])
    pool = node_pool("default", one_of(ZONE, "a", "b"), disruption={"consolidateAfter": "Never"})
    assert series(replayed(tmp_path, [pool, web], {"web": [4]}), "nodes") == [nodes]


def test_min_values_keeps_a_claim_from_outgrowing_the_small_type(tmp_path):
    pool = node_pool("default", one_of(TYPE, *TYPES, minValues=2))
    result = replayed(tmp_path, [pool, workload("web", cpu="1")], {"web": [3]})
    assert (series(result, "nodes"), series(result, "hourly_cost")) == ([3], [0.75])


def test_a_pod_gets_the_type_and_label_that_it_selects(tmp_path):
    web = workload("web", nodeSelector={TYPE: "default", "team": "b"})
    result = replayed(tmp_path, [node_pool("default", one_of("team", "a", "b")), web], {"web": [1]})
    assert (series(result, "hourly_cost"), series(result, "pending")) == ([0.5], [0])


@pytest.mark.parametrize(("spot", "cost", "estimated"), [(0.1, 0.1, 0), ("", 0.5, 1)])
def test_spot_has_its_own_price_or_is_an_estimate(tmp_path, cli, spot, cost, estimated):
    items = [node("n", labels={POOL: "default", CAPACITY: "spot"}), *running("web", "n")]
    types = {"default": (*TYPES["default"][:-1], spot)}
    result = replayed(tmp_path, items, {"web": [1]}, types)
    assert (result.hourly_cost, result.estimated_share) == (cost, estimated)
    files = [tmp_path / name for name in ("cluster.json", "usage.csv", "catalog.csv")]
    table = cli("replay", files[0], "--usage", files[1], "--catalog", files[2]).out
    assert ("An estimated" in table) == bool(estimated)


def test_fixed_nodes_stay_and_are_used_first(tmp_path):
    items = [node_pool(), node("fixed", labels={GROUP: "system"}), WEB]
    result = replayed(tmp_path, items, {"web": [0, 1, 2, 0]})
    assert series(result, "nodes") == [1, 1, 2, 1]
    assert {each.autoscaler: each.max_nodes for each in result.pools} == {
        "fixed": 1,
        "karpenter": 1,
    }


def test_a_cron_job_holds_room_only_while_it_runs(tmp_path):
    items = [node_pool(), WEB, workload("report", kind="CronJob", cpu="3")]
    result = replayed(tmp_path, items, {"web": [1] * 6, "report": [None, 1, None, 2, 2, None]})
    assert series(result, "nodes") == [1, 2, 1, 3, 3, 1]


def test_a_replica_set_first_deletes_the_pods_that_share_a_node(tmp_path):
    items = [node_pool(disruption={"consolidationPolicy": "WhenEmpty"}), node("a"), node("b")]
    items += running("web", "a", "b", "b", "b")
    assert series(replayed(tmp_path, items, {"web": [4, 2, 1]}), "nodes") == [2, 2, 1]


def test_a_stateful_set_first_deletes_its_highest_ordinals(tmp_path):
    items = [node_pool(disruption={"consolidationPolicy": "WhenEmpty"}), node("a"), node("b")]
    items += running("web", "b", "b", "b", "a", kind="StatefulSet")
    assert series(replayed(tmp_path, items, {"web": [4, 3]}), "nodes") == [2, 1]


def group(*more, most=9):
    return [node("n", labels={GROUP: "main"}), status(main=(1, most)), *more]


def test_cluster_autoscaler_waits_ten_minutes_and_keeps_its_minimum(tmp_path):
    result = replayed(tmp_path, group(WEB), {"web": [1, 3, 0, 0, 0, 0]})
    assert series(result, "nodes") == [1, 3, 3, 3, 1, 1]


def test_a_groups_maximum_leaves_pods_pending(tmp_path):
    result = replayed(tmp_path, group(WEB, most=2), {"web": [1, 3]})
    assert series(result, "pending") == [0, 1]
    assert [(each.kind, each.name, each.limit) for each in result.limits] == [
        ("group-maximum", "main", "maxSize 2")
    ]
    assert "Insufficient cpu" in result.pending_workloads[0].reason


@pytest.mark.parametrize(
    ("pod", "flags", "nodes"),
    [
        ({}, [], 1),
        ({}, ["--scale-down-utilization-threshold=0.2"], 2),
        ({}, ["--scale-down-unneeded-time", "9h"], 2),
        ({"volumes": [{"name": "cache", "emptyDir": {}}]}, [], 2),
        (
            {"volumes": [{"name": "x", "emptyDir": {}}]},
            ["--skip-nodes-with-local-storage=false"],
            1,
        ),
        ({"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}}, [], 2),
        ({"annotations": {"karpenter.sh/do-not-disrupt": "true"}}, [], 1),
    ],
)
def test_what_keeps_cluster_autoscaler_from_draining(tmp_path, pod, flags, nodes):
    itself = workload("autoscaler", 0)
    itself["spec"]["template"]["spec"]["containers"][0] |= {
        "image": "example.com/autoscaling/cluster-autoscaler:v1.34.0",
        "args": flags,
    }
    items = group(node("m", labels={GROUP: "main"}), itself, *running("web", *"nm", cpu="1", **pod))
    assert series(replayed(tmp_path, items, {"web": [2]}), "nodes") == [nodes]


def test_an_expendable_pod_adds_no_node_and_gives_way(tmp_path):
    items = group(WEB, workload("filler", cpu="3", priority=-100))
    result = replayed(tmp_path, items, {"web": [0, 1], "filler": [2, 2]})
    assert (series(result, "nodes"), series(result, "pending")) == ([1, 1], [1, 2])


def test_groups_without_their_status_are_inferred_and_say_what_settles_it(tmp_path):
    result = replayed(tmp_path, [node("n", labels={GROUP: "main"}), WEB], {"web": [3]})
    assert series(result, "nodes") == [3]
    assert "configmap cluster-autoscaler-status" in result.doubts[0].reason


QUOTA = item("v1", "ResourceQuota", "team", spec={"hard": {"requests.cpu": "15"}})


@pytest.mark.parametrize(
    ("items", "pods", "nodes", "limit"),
    [
        ([node_pool(), hpa("web", 1, 20)], 6, 6, None),
        ([node_pool(), hpa("web", 1, 5)], 5, 5, "max-replicas"),
        ([node_pool(), hpa("web", 1, 20), QUOTA], 5, 5, "quota"),
        ([node_pool(limits={"cpu": 20}), hpa("web", 1, 20)], 6, 5, "pool-limit"),
    ],
)
def test_twice_the_load_and_the_first_limit(tmp_path, items, pods, nodes, limit):
    result = replayed(tmp_path, [WEB, *items], {"web": [2, 3]}, cores=1.5, load=2)
    assert (series(result, "pods"), series(result, "nodes")) == ([4, pods], [4, nodes])
    assert result.baseline_hourly_cost == 1.25
    hits = [(each.kind, each.timestamp) for each in result.limits]
    assert hits == ([(limit, "2025-03-03T00:05:00Z")] if limit else [])


def test_an_external_metric_keeps_its_recorded_counts(tmp_path):
    keda = hpa("web", 1, 100, metrics=[{"type": "External"}])
    result = replayed(tmp_path, [node_pool(), WEB, keda], {"web": [2, 2]}, load=2)
    assert series(result, "pods") == [2, 2]
    assert [each.about for each in result.doubts] == ["replica counts", "a short history"]


def test_a_daemon_sets_history_is_the_real_node_count(tmp_path, cli, open_page):
    agent = workload("agent", kind="DaemonSet", tolerations=[{"operator": "Exists"}])
    result = replayed(tmp_path, [node_pool(), WEB, agent], {"web": [1, 3], "agent": [2, 3]})
    assert series(result, "recorded_nodes") == [2, 3]
    assert (result.recorded.error, result.recorded.mean_absolute_error_nodes) == (-0.2, 0.5)
    files = [tmp_path / name for name in ("cluster.json", "usage.csv", "catalog.csv", "page.html")]
    outcome = cli(
        "replay", files[0], "--usage", files[1], "--catalog", files[2], "--html", files[3]
    )
    assert "the real cluster had 2.5 (-20.0%)" in " ".join(outcome.out.split())
    assert "Nodes" in open_page(files[3]).inner_text("body")


def test_a_node_pool_that_no_type_satisfies_is_named(tmp_path):
    with pytest.raises(tonnage.InputError, match=r"cluster.json:\d+.*NodePool gpu.*p5.48xlarge"):
        replayed(tmp_path, [node_pool("gpu", one_of(TYPE, "p5.48xlarge")), WEB], {"web": [1]})


def test_a_history_without_replica_counts_is_named(tmp_path, cli):
    cluster, catalog = write_inputs(tmp_path, [node_pool(), WEB])
    (usage := tmp_path / "means.csv").write_text("timestamp,workload,cpu_cores\n1740960000,web,1\n")
    outcome = cli("replay", cluster, "--usage", usage, "--catalog", catalog)
    assert outcome.status == 2
    assert "means.csv: this history has no replica counts" in " ".join(outcome.err.split())


def test_a_snapshot_keeps_the_autoscalers_settings_and_no_other_config_map(tmp_path, cli):
    secret = item("v1", "ConfigMap", "settings", data={"status": "hunter2"})
    slow = hpa("web", 1, 20, behavior={"scaleUp": {"selectPolicy": "Disabled"}})
    items = group(WEB, slow, secret, node_pool(limits={"cpu": 4}), most=2)
    direct = replayed(tmp_path, items, {"web": [2, 5]}, cores=1.5, load=2)
    cli("snapshot", tmp_path / "cluster.json", "--to", saved := tmp_path / "saved.json")
    files = {"usage": tmp_path / "usage.csv", "catalog": tmp_path / "catalog.csv"}
    assert tonnage.replay(saved, **files, load=2).timeline == direct.timeline
    assert (series(direct, "nodes"), series(direct, "pending")) == ([3, 3], [1, 1])
    assert "hunter2" not in saved.read_text()


def test_a_snapshot_keeps_the_autoscalers_own_flags_and_no_secret(tmp_path, cli):
    def controller(image, **settings):
        spec = {"template": {"spec": {"containers": [{"name": "c", "image": image, **settings}]}}}
        return item("apps/v1", "Deployment", image.partition(":")[0], spec=spec)

    gates = {"FEATURE_GATES": "SpotToSpotConsolidation=true", "TOKEN": "hunter2"}
    flags = ["./ca", "--expander", "priority", "--key=hunter2", "--scale-down-enabled=false"]
    items = [
        controller("karpenter:1", env=[{"name": k, "value": v} for k, v in gates.items()]),
        controller("cluster-autoscaler:1", command=flags),
    ]
    cli("snapshot", write_inputs(tmp_path, items)[0], "--to", saved := tmp_path / "saved.json")

    _, pools = read_pools(tmp_path, json.loads(saved.read_text())["items"])

    options = pools.cluster_autoscaler
    assert (options.expanders, options.scales_down) == (("priority",), False)
    assert pools.karpenter.spot_to_spot
    assert "hunter2" not in saved.read_text()


def test_prometheus_gives_the_replica_counts_and_the_real_nodes(tmp_path):
    metrics, hour = Metrics(), range(START + 7, START + 3600, 60)
    for number, times in enumerate([hour, hour, hour[30:]]):
        labels = {
            "namespace": "default",
            "pod": f"web-7d9c5b8f4d-x2kq{number + 4}",
            "container": "main",
        }
        metrics.add("container_cpu_usage_seconds_total", labels, times, lambda t: t / 5)
        metrics.add("container_memory_working_set_bytes", labels, times, 2**26)
        for job in "ab":
            metrics.add("kube_node_info", {"node": f"n{number}", "job": job}, times, 1)
    metrics.add("kube_node_info", {"node": "fargate-ip-1"}, hour, 1)
    metrics.backfill(tmp_path)
    cluster, catalog = write_inputs(tmp_path, [node_pool(), workload("web", cpu="3")])

    with prometheus(tmp_path) as url:
        server = tonnage.Prometheus(url, until=datetime.fromtimestamp(START + 3600, UTC))
        result = tonnage.replay(cluster, usage=server, catalog=catalog, history="1h")

    assert series(result, "pods") == series(result, "recorded_nodes") == [2] * 6 + [3] * 6
    assert (result.recorded.source, result.recorded.error) == ("kube_node_info", 0)


@pytest.mark.parametrize("owner", [POOL, GROUP])
def test_shares_of_gpus_get_the_nodes_that_they_need(tmp_path, owner):
    # Three shares of 60% add up to less than two GPUs, and still take three.
    gpus = node("n", labels={owner: "default"})
    gpus["status"]["allocatable"]["nvidia.com/gpu"] = 2
    items = [gpus, workload("web", annotations={"gpu-fraction": "0.6"})]
    result = replayed(tmp_path, items, {"web": [3, 5, 5]})
    assert (series(result, "nodes"), series(result, "pending")) == ([2, 3, 3], [0, 0, 0])


def test_nodes_that_help_no_pod_are_not_launched_again(tmp_path, monkeypatch):
    monkeypatch.setattr(ClaimSolver, "first_fit", lambda _, pods, nodes: np.full(len(pods), -1))
    monkeypatch.setattr(ClusterSnapshot, "schedule", lambda *_: 0)
    monkeypatch.setattr(ClusterSnapshot, "explain", lambda *_: "refused")
    result = replayed(tmp_path, group(WEB, most=99), {"web": [1] * 3})
    assert (series(result, "nodes"), series(result, "pending")) == ([2, 2, 1], [1] * 3)


@pytest.mark.parametrize("seed", range(3))
def test_the_scheduler_accepts_each_claim_and_a_trial_changes_nothing(tmp_path, seed):
    random, items = np.random.default_rng(seed), [node_pool("default", one_of(ZONE, *"abc"))]
    spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    for name in map("w{}".format, range(9)):
        rules = [
            {"affinity": apart(name)},
            {"topologySpreadConstraints": [spread | {"labelSelector": selecting(name)}]},
            {"nodeSelector": {ZONE: "b"}, "ports": [{"containerPort": 1, "hostPort": 80}]},
        ][random.integers(3)]
        cpu = f"{random.integers(100, 2500)}m"
        items.append(workload(name, int(random.integers(1, 7)), cpu=cpu, **rules))
    items.append(workload("agent", kind="DaemonSet", cpu="300m"))
    state, karpenter = started(Karpenter, *read_pools(tmp_path, items))
    snapshot = state.snapshot

    def counts():
        topology = snapshot.state.arrays[3].topology
        return [(n, *counts_by_domain(topology, c)) for c, n in enumerate(topology.total)]

    before = counts()
    launches = karpenter.next_launches()
    assert counts() == before
    offerings = [state.fleet.offerings.index(karpenter.offering(n)) for n, _ in launches]
    nodes = state.fleet.reserve(offerings, 0)
    snapshot.restore_nodes(nodes)
    for new, (_, pods) in zip(nodes, launches, strict=True):
        snapshot.move(pods, new)
    assert len(state.pending()) == 0
    for pod in np.flatnonzero(state.exists).tolist():
        with snapshot.fork():
            home = state.node_of[pod]
            snapshot.move([pod], -1)
            assert snapshot.filter_reasons(pod)[home] == 0


@pytest.mark.parametrize(
    ("capacity", "cheap", "idle_nodes", "doubts"),
    [
        (["on-demand"], 0.6, 0, []),
        (["on-demand"], 0.6, 3, ["a partial dump", "the node count"]),
        (["on-demand", "spot"], 0.6, 0, ["spot capacity"]),
        (["on-demand"], 0.2, 0, ["the node types"]),
    ],
)
def test_a_replay_that_is_unlike_its_dump_says_so(tmp_path, capacity, cheap, idle_nodes, doubts):
    size = TYPES["default"][:5]
    types = {"default": (*size, 0.5, 0.1), "other": (*size, cheap, 0.1)}
    nodes = [node(f"n{number}") for number in range(1 + idle_nodes)]
    items = [node_pool(capacity=capacity), *nodes, *running("web", "n0", cpu="3")]

    result = replayed(tmp_path, items, {"web": [1] * 288}, types)

    assert [each.about for each in result.doubts] == doubts


def test_a_manifest_beside_a_dump_adds_no_pods(tmp_path):
    items = [node_pool(), node("n0"), *running("web", "n0", cpu="3")]
    cluster, catalog = write_inputs(tmp_path, items)
    manifest = tmp_path / "staging.json"
    manifest.write_text(json.dumps(workload("staging", 5, cpu="3")))
    usage = write_usage(tmp_path, {"web": [1, 1]})

    result = tonnage.replay([cluster, manifest], usage=usage, catalog=catalog)

    assert series(result, "nodes") == [1, 1]
    assert "default/Deployment/staging" in result.skipped[0].reason
