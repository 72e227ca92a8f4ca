"""`--team`: whatever is the other team's has `zebra` in its name, and no output may."""

import dataclasses
import json

import pytest

import tonnage
from tests.support import autoscaled
from tests.support.autoscaled import GROUP, POOL, START, hpa, item, node_pool, running, workload
from tonnage.api.inputs import open_cluster
from tonnage.cli.app import run
from tonnage.cli.output import show
from tonnage.errors import InputError
from tonnage.planning.owners import for_team
from tonnage.report.views import plan, profile, replay

TYPES = {"big": (8, 32768, 8000, 32768, 30, 1.2, "")}
TAINT = {"key": "team", "value": "zebra", "effect": "NoSchedule"}
VIEWS = {"plan": plan.view, "replay": replay.view, "profile": profile.view}


def owned(team, namespace, *items):
    for each in items:
        each["metadata"] |= {"namespace": namespace, "labels": {"team": team}}
    return list(items)


def app(name, *nodes, **spec):
    pods = running(name, *nodes, kind="StatefulSet", **spec)
    return [workload(name, len(nodes) or 1, "StatefulSet", **spec), *pods]


def write_inputs(folder, karpenter):
    label = POOL if karpenter else GROUP
    pools = {"a": "main", "b": "main", "c": "zebra"}
    nodes = [autoscaled.node(name, "big", {label: pools[name]}, TYPES) for name in pools]
    nodes[2]["spec"] = {"taints": [TAINT]}
    big = {"cpu": "2", "memory": "4Gi"}
    ours = [
        *owned("lion", "shop", *app("web", "a", "b", **big), *app("huge", cpu="64")),
        *owned("lion", "common", *app("cart", "a", **big)),
    ]
    theirs = [
        *owned("zebra", "common", *app("zebra-api", "a", **big), *app("zebrabare", "b")),
        *owned("zebra", "common", *app("zebra-odd", "b", schedulerName="zebra-scheduler")),
        *owned("zebra", "zebrans", *app("zebra-big", cpu="99"), workload("zebra-hpa", cpu="1")),
        *owned("zebra", "zebrans", hpa("zebra-hpa", 1, 2)),
        *owned("zebra", "kube-system", *app("zebra-dns", "a", cpu="100m")),
    ]
    if karpenter:
        nodes += [node_pool("main"), node_pool("zebra", taints=[TAINT], limits={"cpu": 8})]
    cluster, catalog = autoscaled.write_inputs(folder, [*nodes, *ours, *theirs], TYPES)
    manifests = folder / "zebra files"
    manifests.mkdir()
    (manifests / "notes.yaml").write_text("zebra: 1\n")
    others = [item("v1", "Secret", "zebra-key"), workload("zebra-new", cpu="1")]
    (manifests / "new.json").write_text(json.dumps({"kind": "List", "items": others}))
    counts = {"web": 2, "cart": 1, "zebra-api": 1, "zebra-gone": 1, "zebra-hpa": 2}
    rows = [
        f"{START + 3600 * hour},{name},0.2,{2**30},{count}"
        for name, count in counts.items()
        for hour in range(101)
    ]
    usage = folder / "usage.csv"
    usage.write_text("\n".join(["timestamp,workload,cpu_cores,memory_bytes,replicas", *rows]))
    return [cluster, manifests], {"usage": usage, "catalog": catalog, "by": "label:team"}


def every_output(result, view, page, capsys):
    for output in ("table", "json", "csv", "markdown"):
        show(result, view, output, page)
    return capsys.readouterr().out + page.read_text() + repr(view(result))


@pytest.mark.parametrize(
    ("command", "karpenter"),
    [("plan", False), ("plan", True), ("replay", True), ("profile", False)],
)
def test_no_output_names_another_team(tmp_path, capsys, command, karpenter):
    paths, options = write_inputs(tmp_path, karpenter)
    options |= {"patches": True} if command == "plan" else {}
    whole = getattr(tonnage, command)(paths, **options)

    own = getattr(tonnage, command)(paths, team="lion", **options)

    text = every_output(own, VIEWS[command], tmp_path / "page.html", capsys)
    assert "zebra-gone" in whole.to_json()
    assert [text[max(text.find("zebra") - 200, 0) :][:300]] * ("zebra" in text) == []
    assert own.groups == [each for each in whole.groups if each.group == "lion"]
    assert {each.workload.split("/")[2] for each in own.workload_costs} == {"web", "huge", "cart"}
    if command != "profile":
        assert {each.about for each in own.doubts} >= {each.about for each in whole.doubts}
        assert "without a node" in VIEWS[command](own).headline
    if command == "plan":
        mine = [each for each in whole.recommendations if "zebra" not in each.workload]
        assert own.recommendations == mine
        assert own.patches.commands == [
            e for e in whole.patches.commands if "zebra" not in e.workload
        ]
        assert own.patches.commands


def test_a_team_gets_patches_of_its_own_workloads_only(tmp_path, capsys):
    paths, options = write_inputs(tmp_path, karpenter=False)
    flags = [f"--{name}={value}" for name, value in options.items()]

    run(["plan", *map(str, paths), *flags, "--team=lion", f"--patch-dir={tmp_path / 'out'}"])

    written = "".join(f"{each.name}{each.read_text()}" for each in (tmp_path / "out").iterdir())
    printed = "".join(capsys.readouterr())
    assert "cart" in written
    assert "zebra" not in written + printed
    assert "lion" in printed.split("\n\n")[0] + printed.split("\n\n")[1]


def test_a_team_is_told_when_its_steps_come_after_those_of_others(tmp_path):
    paths, options = write_inputs(tmp_path, karpenter=False)
    whole, workloads = tonnage.plan(paths, **options), open_cluster(paths).workloads
    steps = [each for each in whole.steps if each.workload]

    def doubts(ours_first):
        order = sorted(steps, key=lambda each: ("zebra" in each.workload) == ours_first)
        _, own = for_team(dataclasses.replace(whole, steps=order, doubts=[]), "lion", workloads)
        return [each.about for each in own.doubts]

    assert (doubts(ours_first=True), doubts(ours_first=False)) == ([], ["the order of steps"])


def test_a_teams_profile_has_its_own_shares_of_the_cluster(tmp_path):
    paths, options = write_inputs(tmp_path, karpenter=False)

    result = tonnage.profile(paths, usage=options["usage"], team="shop")

    assert sum(each.cpu_allocated for each in result.tiers) == pytest.approx(2 * 2 / 24)
    assert sum(each.cpu_used for each in result.tiers) == pytest.approx(2 * 0.2 / 24)


@pytest.mark.parametrize("team", ["tiger", "(idle)"])
def test_an_unknown_team_is_refused_without_naming_the_others(tmp_path, team):
    paths, options = write_inputs(tmp_path, karpenter=False)

    with pytest.raises(InputError, match="--team") as raised:
        tonnage.profile(paths, team=team, **options)

    assert "zebra" not in str(raised.value)
