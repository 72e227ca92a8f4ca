"""The cost by owner, against figures on paper and a slow reference."""

import csv
import io
from collections import defaultdict

import numpy as np
import pytest

import tonnage
from tests.support import autoscaled, builders
from tests.support.autoscaled import GROUP, START, hpa, node_pool, running, workload
from tests.support.ecs_cluster import EcsDump
from tests.support.planning import write_usage
from tonnage.autoscaling.cost_meter import CostMeter
from tonnage.autoscaling.history import read_replica_history
from tonnage.autoscaling.replay import replay_cluster
from tonnage.cli.app import run
from tonnage.errors import InputError
from tonnage.model.resources import GIB, MIB
from tonnage.sources.usage.table import UsageTable

#: At the default rates, two thirds of each price are for CPU: $0.10 a core and $0.0125 a GiB.
TYPES = {"four": (4, 16384, 4000, 16384, 30, 0.6, 0.3), "two": (2, 8192, 2000, 8192, 30, 0.3, "")}
CORE, GIB_HOUR = 0.1, 0.0125


def machine(name, pool="main", **labels):
    return autoscaled.node(name, "four", {GROUP: pool, **labels}, TYPES)


def app(name, namespace, *nodes, team=None, kind="StatefulSet", **size):
    items = [workload(name, len(nodes), kind, **size), *running(name, *nodes, kind=kind, **size)]
    for each in items:
        each["metadata"]["namespace"] = namespace
    items[0]["metadata"]["labels"] = {"team": team} if team else {}
    return items


def shop():
    return [
        machine("a"),
        machine("b", "cheap", **{"eks.amazonaws.com/capacityType": "SPOT"}),
        *app("web", "shop", "a", "b", team="red", cpu="1", memory="2Gi"),
        *app("db", "data", "a", team="blue", cpu="500m", memory="8Gi"),
        *app("cron", "data", "b", cpu="1"),
        *app("agent", "shop", "a", "b", team="red", kind="DaemonSet", cpu="100m"),
        *app("dns", "kube-system", "a", team="blue", cpu="200m"),
    ]


def costs(result, field="hourly_cost"):
    return {each.group: getattr(each, field) for each in result.groups}


def profiled(folder, items, by="namespace", **options):
    cluster, catalog = autoscaled.write_inputs(folder, items, TYPES)
    return tonnage.profile(cluster, catalog=catalog, by=by, **options)


def assert_adds_up(plan):
    for side in ("before", "after"):
        groups = costs(plan, f"{side}_hourly_cost")
        assert sum(groups.values()) == pytest.approx(getattr(plan, side).hourly_cost, abs=2e-6)
        own = sum(getattr(each, f"{side}_hourly_cost") for each in plan.workload_costs)
        assert own == pytest.approx(sum(groups.values()) - groups["(idle)"])


# web costs 0.125 on a and half of that on b, db 0.15, cron 0.05, agent 0.015 and dns 0.02.
ON_PAPER = {
    "namespace": {"shop": 0.1875, "data": 0.2},
    "label:team": {"red": 0.1875, "blue": 0.15, "(none)": 0.05},
    "pool": {"main": 0.275, "cheap": 0.1125},
}


@pytest.mark.parametrize("by", ON_PAPER)
def test_every_command_charges_requests_at_the_price_of_their_node(tmp_path, by):
    expected = pytest.approx(ON_PAPER[by] | {"(shared)": 0.035, "(idle)": 0.9 - 0.4225})
    cluster, catalog = autoscaled.write_inputs(tmp_path, shop(), TYPES)
    usage = autoscaled.write_usage(tmp_path, {"web": [2, 2, 2]})

    plan = tonnage.plan(cluster, catalog=catalog, by=by)

    assert costs(plan, "before_hourly_cost") == expected
    assert_adds_up(plan)
    assert costs(tonnage.replay(cluster, usage=usage, catalog=catalog, by=by)) == expected
    assert costs(tonnage.profile(cluster, catalog=catalog, by=by)) == expected


def test_the_example_of_the_specification(tmp_path):
    """$35 for a GPU, a CPU and a GiB at rates of 30, 30 and 10 is $15, $15 and $5."""
    node = builders.node("a", "1", "1Gi", {autoscaled.TYPE: "g"}, {"nvidia.com/gpu": "1"})
    gpu = builders.pod("gpu", None, None, "a", limits={"nvidia.com/gpu": "1"})
    items = [node, gpu, builders.pod("half", "500m", None, "a")]
    cluster, catalog = autoscaled.write_inputs(
        tmp_path, items, {"g": (1, 1024, 1000, 1024, 9, 35, "")}
    )

    result = tonnage.profile(cluster, catalog=catalog, by="pool", rates="cpu=30,memory=10,gpu=30")

    by_pod = {each.workload: each.hourly_cost for each in result.workload_costs}
    assert by_pod == pytest.approx({"default/Pod/gpu": 15, "default/Pod/half": 7.5})
    assert costs(result)["(idle)"] == pytest.approx(7.5 + 5)


def test_a_time_slice_pays_for_its_part_of_the_card(tmp_path):
    node = builders.node(
        "a", "4", "16Gi", {"nvidia.com/gpu.replicas": "4"}, {"nvidia.com/gpu": "4"}
    )
    pod = builders.pod("slice", None, None, "a", limits={"nvidia.com/gpu": "1"})

    result = tonnage.profile(builders.write_list(tmp_path, node, pod), by="namespace")

    assert costs(result) == pytest.approx({"default": 0.25, "(shared)": 0, "(idle)": 0.942})


def test_usage_counts_only_while_it_is_above_the_request(tmp_path):
    items = [machine("a"), *app("web", "shop", "a", cpu="1", memory="2Gi")]
    usage = write_usage(tmp_path, 1, web=(np.tile([0.2, 0.2, 0.2, 3], 72), 4))

    result = profiled(tmp_path, items, usage=usage)

    # The mean usage, 0.9 cores, is below the request.
    assert costs(result)["shop"] == pytest.approx((0.75 * 1 + 0.25 * 3) * CORE + 4 * GIB_HOUR)


def test_the_mean_from_histograms_is_within_half_a_percent(tmp_path):
    cores = np.random.default_rng(0).lognormal(-0.5, 0.5, 288)
    items = [machine("a"), *app("web", "shop", "a", cpu="500m")]

    result = profiled(tmp_path, items, usage=write_usage(tmp_path, 1, web=(cores, 0)))

    assert costs(result)["shop"] == pytest.approx(np.maximum(cores, 0.5).mean() * CORE, rel=0.005)


def test_pods_that_use_more_than_their_node_has_share_its_price(tmp_path):
    items = [machine("a"), *app("web", "shop", "a", cpu="1"), *app("db", "data", "a", cpu="1")]

    result = profiled(tmp_path, items, usage=write_usage(tmp_path, 1, web=(6, 0), db=(2, 0)))

    assert costs(result) == pytest.approx({"shop": 0.3, "data": 0.1, "(shared)": 0, "(idle)": 0.2})


def test_a_namespace_lends_its_label_to_workloads_without_one(tmp_path):
    data = autoscaled.item("v1", "Namespace", "data", "", metadata={"labels": {"team": "green"}})

    result = profiled(tmp_path, [*shop(), data], "label:team")

    assert (costs(result)["blue"], costs(result)["green"]) == pytest.approx((0.15, 0.05))


def test_pods_without_nodes_share_the_stated_ones_or_pay_the_rates(tmp_path):
    path = builders.write_list(tmp_path, workload("web", 3, cpu="1", memory="2Gi"))
    nodes = "count=2,cpu=4,memory=16Gi,price=0.6"

    stated = tonnage.profile(path, nodes=nodes, by="namespace")

    assert costs(stated) == pytest.approx({"default": 0.375, "(shared)": 0, "(idle)": 0.825})
    assert tonnage.profile(path, by="namespace").hourly_cost == pytest.approx(3 * 0.04)


def test_a_plan_charges_room_for_usage_once_and_room_for_a_peak_to_no_one(tmp_path):
    kept = workload("kept", 1, annotations={"tonnage/skip": "true"}, cpu="100m", memory="1Gi")
    path = builders.write_list(tmp_path, kept, workload("web", 2, cpu="1"), hpa("web", 2, 10))
    usage = write_usage(tmp_path, 9, kept=(2, 4))

    plan = tonnage.plan(
        path, usage=usage, nodes="cpu=4,memory=16Gi,price=0.6", replicas="max", by="label:app"
    )

    after = costs(plan, "after_hourly_cost")
    assert plan.method == "node-mix"
    assert (after["kept"], after["web"]) == pytest.approx((2 * CORE + 4 * GIB_HOUR, 2 * CORE))
    assert_adds_up(plan)


def test_new_nodes_count_in_the_pool_that_they_join(tmp_path):
    items = [machine("a"), *app("web", "shop", "a", cpu="1")]
    cluster, catalog = autoscaled.write_inputs(tmp_path, items, TYPES)

    plan = tonnage.plan(cluster, catalog=catalog, survive="none", allow="partial-dump", by="pool")

    assert [each.node_type for each in plan.nodes] == ["two"]
    assert costs(plan, "after_hourly_cost") == pytest.approx(
        {"main": 0.1, "(shared)": 0, "(idle)": 0.2}
    )


def test_a_plan_of_a_table_without_requests_has_no_cost_before(tmp_path):
    usage = write_usage(tmp_path, 9, web=(1, 2))

    plan = tonnage.plan(usage=usage, nodes="cpu=4,memory=16Gi,price=0.6", by="namespace")

    assert set(costs(plan, "before_hourly_cost").values()) == {None}
    assert sum(costs(plan, "after_hourly_cost").values()) == pytest.approx(0.6)


def test_a_pod_on_a_virtual_node_pays_all_of_its_bill(tmp_path):
    virtual = builders.node("v", "2", "4Gi", {"eks.amazonaws.com/compute-type": "fargate"})
    items = [*shop(), virtual, *app("job", "batch", "v", cpu="300m")]
    cluster, catalog = autoscaled.write_inputs(tmp_path, items, TYPES)

    plan = tonnage.plan(cluster, catalog=catalog, by="namespace")

    bill = pytest.approx(0.5 * 0.04048 + 1 * 0.004445)
    assert costs(plan, "before_hourly_cost")["batch"] == bill
    assert costs(profiled(tmp_path, items))["batch"] == bill
    assert_adds_up(plan)


def test_ecs_instances_and_fargate_add_up(tmp_path):
    dump = EcsDump(tmp_path)
    dump.instance("i-1", vcpus=4, mib=16384)
    dump.service("web", cpu=1024, mib=2048, on=["i-1"], tags=[{"key": "team", "value": "red"}])
    dump.service("logs", cpu=512, mib=1024, on=["i-1"], schedulingStrategy="DAEMON")
    dump.fargate("api", 2, 512, 1024, launchType="FARGATE", tags=[{"key": "team", "value": "blue"}])

    plan = dump.plan(by="label:team")

    assert costs(plan, "before_hourly_cost") == pytest.approx(
        {"red": 0.04, "blue": 0.04048 + 2 * 0.004445, "(shared)": 0.02, "(idle)": 0.132}
    )
    assert_adds_up(plan)


def moving_cluster(folder):
    """Its pods come and go on nodes of three prices, and often use more than they request."""
    rng = np.random.default_rng(1)
    items = [
        node_pool("spot", capacity=["spot"], limits={"cpu": 8}, weight=2),
        node_pool("rest"),
        workload("web", 2, cpu="500m", memory="1Gi"),
        hpa("web", 1, 40, percent=120),
        workload("db", 2, cpu="1", memory="3Gi"),
        workload("agent", kind="DaemonSet", cpu="100m", memory="128Mi"),
    ]
    wave = 4 + 3 * np.sin(np.arange(60) / 6)
    counts = {"web": np.ceil(wave * 2), "db": np.where(wave > 5, 3, 2), "agent": np.ones(60)}
    cores = {"web": wave * 1.2 / counts["web"], "db": rng.uniform(0, 3, 60), "agent": wave / 30}
    memory = {name: rng.integers(64, 4096, 60) * MIB for name in counts}
    rows = [
        f"{START + 300 * n},{name},{cores[name][n]},{memory[name][n]},{counts[name][n]}"
        for name in counts
        for n in range(60)
    ]
    usage = folder / "usage.csv"
    usage.write_text("\n".join(["timestamp,workload,cpu_cores,memory_bytes,replicas", *rows]))
    return items, usage, (counts, cores, memory)


@pytest.mark.parametrize("load", [1, 2])
def test_a_replay_agrees_with_a_slow_reference(tmp_path, load):
    items, usage, (counts, cores, memory) = moving_cluster(tmp_path)
    cluster, pools = autoscaled.read_pools(tmp_path, items, TYPES)
    history = read_replica_history(UsageTable(usage), cluster.workloads, pod_usage=True)
    expected, overfull = defaultdict(float), set()

    def reference(step, state):
        snapshot = state.snapshot
        pods = [(snapshot.pods[p], n) for p, n in enumerate(snapshot.node_of) if n >= 0]
        webs = sum(pod.labels["app"] == "web" for pod, _ in pods)
        scale = {"web": load * counts["web"][step] / webs, "db": load, "agent": 1}
        for index in snapshot.up_nodes():
            node, own = snapshot.nodes[index], [pod for pod, n in pods if n == index]
            worth = {"cpu": 0.032 / 1000, "memory": 0.004 / GIB}
            worth = {name: rate * node.allocatable[name] for name, rate in worth.items()}
            for resource in worth:
                held = []
                for pod in own:
                    name = pod.labels["app"]
                    used = {
                        "cpu": cores[name][step] * 1000 * scale[name],
                        "memory": memory[name][step],
                    }
                    held.append(max(pod.spec.requests()[resource], used[resource]))
                whole = max(node.allocatable[resource], sum(held))
                overfull.add(whole > node.allocatable[resource])
                price = node.hourly_price * worth[resource] / sum(worth.values())
                for pod, amount in zip(own, held, strict=True):
                    expected[pod.workload, node.labels[autoscaled.POOL]] += (
                        price * amount / whole / 60
                    )

    meter = CostMeter(history, pools, load, "pool")
    result = replay_cluster(cluster, None, history, pools, load, 0, [meter, reference])

    assert len(expected) == 6
    assert overfull == {True, False}
    assert meter.charges().workloads == pytest.approx(expected, rel=1e-5)
    assert meter.charges().idle == pytest.approx(result.hourly_cost - sum(expected.values()), 1e-4)


def test_an_autoscaled_plan_starts_from_the_groups_of_its_replay(tmp_path):
    items, _, _ = moving_cluster(tmp_path)
    cluster, catalog = autoscaled.write_inputs(tmp_path, items, TYPES)
    usage = autoscaled.write_usage(tmp_path, {"db": [2] * 900}, cores=0.2)
    inputs = {"usage": usage, "catalog": catalog, "by": "label:app"}

    plan = tonnage.plan(cluster, **inputs)

    assert plan.method == "autoscaler-replay"
    assert costs(plan, "before_hourly_cost") == costs(tonnage.replay(cluster, **inputs))
    assert costs(plan, "after_hourly_cost")["db"] < costs(plan, "before_hourly_cost")["db"] / 2
    assert_adds_up(plan)


def test_the_finance_sheet_has_the_groups_and_keeps_names_as_text(tmp_path, capsys):
    items = [machine("a"), *app("web", "shop", "a", team="=1+1", cpu="1")]
    cluster, catalog = autoscaled.write_inputs(
        tmp_path, [*items, *app("x", "kube-system", "a")], TYPES
    )

    run(["plan", str(cluster), "--catalog", str(catalog), "--by", "label:team", "-o", "csv"])

    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert [(row["group"], float(row["before_monthly_cost"])) for row in rows] == [
        ("'=1+1", 73),
        ("(shared)", 0),
        ("(idle)", 365),
    ]


def test_groups_are_worked_out_only_when_asked_for(tmp_path):
    cluster, _ = autoscaled.write_inputs(tmp_path, shop(), TYPES)

    for_a_page = tonnage.plan(cluster, groups=True)

    assert tonnage.plan(cluster).groups == []
    assert (for_a_page.by, for_a_page.groups[0].group) == (None, "data")


@pytest.mark.parametrize("by", ["team", "label:", ""])
def test_an_unknown_grouping_is_refused(tmp_path, by):
    with pytest.raises(InputError, match="use namespace, pool or label:KEY"):
        profiled(tmp_path, shop(), by)


def test_a_job_log_has_no_nodes_to_split(tmp_path):
    (tmp_path / "jobs.csv").write_text("job,submit,duration,gpus\na,0,60,1\n")

    with pytest.raises(InputError, match="not of jobs"):
        tonnage.profile(tmp_path / "jobs.csv", by="namespace")
