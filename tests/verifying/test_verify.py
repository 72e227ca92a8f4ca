import gzip
import json

import pytest
import yaml

import tonnage
from tests.support import autoscaled as auto
from tests.support import planned_shop as shop
from tests.support.planned_shop import CONTROLLERS, HOMES, MIB, RELEASED, USED, with_advice
from tests.support.shop import deployment, manifests, usage
from tonnage.model.quantity import parse_amount

OOM_KILLED = {"name": "main", "lastState": {"terminated": {"reason": "OOMKilled"}}}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plan")
    made = tonnage.plan(shop.cluster(folder), usage=usage(folder, USED, days=9))
    (folder / "plan.json").write_text(made.to_json())
    return folder / "plan.json"


def document(path):
    content = path.read_bytes()
    return json.loads(gzip.decompress(content) if path.suffix == ".gz" else content)


def applied(path, *names):
    advice = document(path)["recommendations"]
    return {
        name: with_advice(each, advice) if name in (names or CONTROLLERS) else each
        for name, each in CONTROLLERS.items()
    }


def target(path):
    [web] = [each for each in document(path)["recommendations"] if each["workload"].endswith("web")]
    return round(100 * (web["cpu_target_utilisation"] or 0.5))


def week(folder, **changed):
    used = {name: each | changed.get(name, {}) for name, each in USED.items()}
    return usage(folder, used, first_day=9)


def states(result):
    return {each.workload.split("/")[-1]: each.state for each in result.changes}


def regressions(result):
    return [(each.workload.split("/")[-1], each.kind) for each in result.regressions]


@pytest.mark.parametrize("name", [None, "plan", "recommend", "recommend-table"])
def test_each_state_from_the_json_of_any_release(saved, tmp_path, name):
    path = RELEASED / f"{name}.json.gz" if name else saved
    controllers = applied(path, "api") | {"cache": deployment("cache", cpu="700m")}
    result = tonnage.verify(path, shop.cluster(tmp_path, controllers), usage=week(tmp_path))
    # A table without requests leaves it unknown what they were.
    other = "not-applied" if name == "recommend-table" else "changed-since"
    assert states(result) == {"api": "applied", "cache": other, "web": "not-applied"}
    assert result.regressions == []


@pytest.mark.parametrize("is_released", [False, True])
def test_the_saving_is_that_of_the_nodes_that_went(saved, tmp_path, is_released):
    path = RELEASED / "plan.json.gz" if is_released else saved
    first, *rest = [each["node"] for each in document(path)["removals"]]
    homes = {name: [first, first] for name in HOMES}
    cluster = shop.cluster(tmp_path, applied(path), homes, target(path), gone=rest)
    # Other rates would misstate it, so the plan's own prices count.
    result = tonnage.verify(path, cluster, usage=week(tmp_path), rates="cpu=1")
    assert result.saving.promised_hourly == pytest.approx(0.192 * (len(rest) + 1))
    assert result.saving.got_hourly == pytest.approx(0.192 * len(rest))
    assert (result.saving.nodes_left, result.doubts) == ([first], [])
    assert result.freed.cpu_cores == result.freed.promised_cpu_cores > 8


def test_what_suffered_is_reverted_and_nothing_else(cli, saved, tmp_path):
    controllers = applied(saved)
    cluster = shop.cluster(tmp_path, controllers, percent=target(saved))
    files = manifests(tmp_path, "repo", *controllers.values(), shop.autoscaler(target(saved)))
    used = week(tmp_path, api={"oom_kills": lambda hour: int(hour == 240)}, web={"replicas": 9})
    outcome = cli("verify", saved, cluster, files, "--usage", used, "--write", "-o", "json")
    assert outcome.status == 1
    found = [(e["workload"], e["container"], e["kind"]) for e in outcome.json()["regressions"]]
    assert found == [
        ("shop/Deployment/api", "main", "oom"),
        ("shop/Deployment/web", "main", "replicas"),
    ]
    api, cache, web, scaler = yaml.safe_load_all((files / "apps.yaml").read_text())

    def resources(controller):
        blocks = controller["spec"]["template"]["spec"]["containers"][0]["resources"]
        return {b: {k: parse_amount(k, v) for k, v in each.items()} for b, each in blocks.items()}

    def with_old(name, resource):
        old = resources(CONTROLLERS[name])
        return {
            block: amounts | {k: v for k, v in old[block].items() if k == resource}
            for block, amounts in resources(controllers[name]).items()
        }

    assert (resources(api), resources(web)) == (with_old("api", "memory"), with_old("web", "cpu"))
    assert (cache, scaler) == (controllers["cache"], shop.autoscaler(50))
    # The files now have the old values, but the cluster decides the state.
    assert set(states(tonnage.verify(saved, [cluster, files])).values()) == {"applied"}


def test_a_request_is_not_reverted_without_its_old_target(tmp_path):
    path = RELEASED / "plan.json.gz"
    cluster = shop.cluster(tmp_path, applied(path), percent=target(path))
    result = tonnage.verify(path, cluster, usage=week(tmp_path, web={"replicas": 9}))
    assert (regressions(result), result.reverts) == ([("web", "replicas")], [])
    assert "Its cpu request was 2" in result.notes[0]


def test_throttling_and_a_kill_that_only_the_cluster_shows(saved, tmp_path):
    status = {"containerStatuses": [OOM_KILLED]}
    cluster = shop.cluster(tmp_path, applied(saved, "api", "web"), web=status, cache=status)
    throttled = {"cpu_throttled_share": 0.3}
    used = week(tmp_path, api=throttled, cache=throttled)
    result = tonnage.verify(saved, cluster, usage=used, patches=True)
    assert regressions(result) == [("api", "throttling"), ("web", "oom")]
    assert {each.workload.split("/")[-1] for each in result.patches.commands} == {"api", "web"}
    assert "cpu target 50%, not" in result.changes[-1].detail


def test_what_happened_before_the_change_is_no_regression(saved, tmp_path):
    cluster = shop.cluster(tmp_path, applied(saved, "api"))
    new = document(saved)["recommendations"][0]["memory_request_bytes"]

    def found(hour_of_kill, columns=None, **options):
        api = USED["api"] | {"oom_kills": lambda hour: int(hour == hour_of_kill), **(columns or {})}
        used = usage(tmp_path, {"api": api}, first_day=8, days=4)
        return regressions(tonnage.verify(saved, cluster, usage=used, **options))

    assert (found(200), found(230)) == ([], [("api", "oom")])
    assert found(230, since="2025-03-13") == []
    sizes = {"memory_request": lambda hour: new if hour >= 240 else 4096 * MIB}
    assert (found(230, sizes), found(250, sizes)) == ([], [("api", "oom")])


def test_a_rollouts_extra_pods_are_not_more_replicas(saved, tmp_path):
    cluster = shop.cluster(tmp_path, applied(saved), percent=target(saved))
    used = week(tmp_path, web={"replicas": lambda hour: 8 if hour == 230 else 3})
    assert tonnage.verify(saved, cluster, usage=used).regressions == []


def test_pending_pods(saved, tmp_path):
    homes = HOMES | {"cache": ["n2", None], "web": ["n4", None]}
    result = tonnage.verify(saved, shop.cluster(tmp_path, applied(saved), homes, target(saved)))
    found = [(e.workload.split("/")[-1], e.kind, e.reverted) for e in result.regressions]
    # Only cache asks for more than it did. Larger pods would not help web.
    assert found == [("cache", "pending", True), ("web", "pending", False)]
    assert [each.memory_request_bytes for each in result.reverts] == [256 * MIB]
    assert tonnage.verify(saved, shop.cluster(tmp_path, homes=homes)).regressions == []


def test_an_autoscaled_cluster_is_replayed_at_the_plans_prices(tmp_path):
    def inputs(cpu):
        return auto.write_inputs(tmp_path, [auto.node_pool(), auto.workload("app", cpu=cpu)])

    cluster, catalog = inputs("3")
    before = usage(tmp_path, {"app": USED["web"]}, days=3)
    plan = tonnage.plan(cluster, usage=before, catalog=catalog)
    (path := tmp_path / "plan.json").write_text(plan.to_json())
    cluster, _ = inputs(str(plan.recommendations[0].cpu_request_cores))
    after = usage(tmp_path, {"app": USED["web"]}, first_day=3, days=1)
    saving = tonnage.verify(path, cluster, usage=after, catalog=catalog).saving
    assert saving.promised_hourly == saving.got_hourly == pytest.approx(2 * 0.5 - 0.25)
    assert tonnage.verify(path, cluster, catalog=catalog).saving.got_hourly is None


@pytest.mark.parametrize("name", ["plan-ecs", "recommend-ecs"])
def test_ecs(cli, tmp_path, name):
    path, cluster = RELEASED / f"{name}.json.gz", shop.ecs_cluster(tmp_path)
    assert set(states(tonnage.verify(path, cluster.write())).values()) == {"not-applied"}
    web, api = cluster.definitions
    web["containerDefinitions"][0] |= {"cpu": 102, "memory": 229}
    api |= {"cpu": "256", "memory": "512"}
    cluster.instances.pop()
    killed = [{"name": "app", "reason": "OutOfMemoryError: Container killed due to memory usage"}]
    cluster.tasks.append(cluster.tasks[-1] | {"lastStatus": "STOPPED", "containers": killed})
    result = tonnage.verify(path, cluster.write(), patches=True)
    assert set(states(result).values()) == {"applied"}
    assert regressions(result) == [("api", "oom")]
    if name == "plan-ecs":
        assert result.saving.got_hourly == pytest.approx(result.saving.promised_hourly, abs=1e-5)
        assert {(e.setting, e.new) for e in result.patches.changes} == {
            ("cpu request", "2"),
            ("memory request", "4Gi"),
        }
    text = cli("verify", path, cluster.write()).out
    assert ("1 task" in text, "pod" in text.lower(), "node" in text.lower()) == (True, False, False)


def test_a_service_that_lacks_tasks_after_its_instances_went(tmp_path):
    cluster = shop.ecs_cluster(tmp_path)
    cluster.instances, cluster.tasks = cluster.instances[:1], cluster.tasks[:1]
    result = tonnage.verify(RELEASED / "plan-ecs.json.gz", cluster.write())
    assert regressions(result) == [("web", "pending")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"schema": 1, "findings": []}', "not the JSON of a plan or recommend"),
        ("Plan: save $100", "not the JSON of a plan or recommend"),
        ("", "not the JSON of a plan or recommend"),
        ('{"schema": 2, "recommendations": 1}', "upgrade tonnage"),
        (gzip.decompress((RELEASED / "plan-ecs.json.gz").read_bytes()).decode(), "has none of"),
    ],
    ids=range(5),
)
def test_what_is_no_plan_of_this_cluster(tmp_path, text, cause):
    (path := tmp_path / "plan.json").write_text(text)
    with pytest.raises(tonnage.InputError, match=cause):
        tonnage.verify(path, shop.cluster(tmp_path))


def test_manifests_alone_do_not_show_that_a_change_runs(saved, tmp_path):
    files = manifests(tmp_path, "repo", *applied(saved).values())
    assert tonnage.verify(saved, files).doubts[0].about == "the cluster"
    running = tonnage.verify(saved, [shop.cluster(tmp_path, applied(saved)), files])
    assert "the cluster" not in [each.about for each in running.doubts]
