import gzip
import json
from pathlib import Path

import pytest

import tonnage
from tests.support.builders import pod, write_list
from tests.support.devices import CLASSES, claim, claim_template, device_slice, gpu, wanted
from tests.support.mixed_cluster import SECRET, mixed_cluster, plain
from tests.support.scenarios.parts import manifest
from tonnage.api.inputs import open_cluster
from tonnage.model.container import Container
from tonnage.model.runtimes.launch import without_secrets
from tonnage.sources.kubernetes.snapshot_writer import SHAPES

FORMAT_1 = Path(__file__).with_name("snapshot-format-1.json")


@pytest.fixture
def source(tmp_path):
    items = mixed_cluster()
    items[0]["extenders"] = [{"urlPrefix": SECRET, "tlsConfig": {"keyData": SECRET}}]
    items[0]["profiles"][0]["pluginConfig"] = [{"name": "Custom", "args": {"token": SECRET}}]
    usage = [{"name": "node", "usage": {"cpu": "900m"}}]
    metrics = manifest("metrics.k8s.io/v1beta1", "PodMetrics", "bare", containers=usage)
    scaling = {"scaleTargetRef": {"name": "deployment"}}
    scaling["triggers"] = [{"type": "redis", "metadata": {"address": SECRET}}]
    items.append(manifest("keda.sh/v1alpha1", "ScaledObject", "queue", "default", spec=scaling))
    items += [*CLASSES, device_slice("spare", [gpu(0)])]
    items += [claim_template("cards", wanted()), claim("card", wanted())]
    return write_list(tmp_path, *items, metrics)


@pytest.fixture
def saved(source, tmp_path):
    return Path(tonnage.snapshot(source, to=tmp_path / "snapshot.json").file)


def test_the_source_has_every_kind_that_a_snapshot_holds(saved):
    assert {item["kind"] for item in json.loads(saved.read_text())["items"]} == set(SHAPES)


def test_no_planted_secret_is_saved(source, saved):
    assert source.read_text().count(SECRET) > 100
    assert SECRET not in saved.read_text()
    assert "last-applied-configuration" not in saved.read_text()


def test_a_snapshot_reads_as_its_source_does_but_for_commands_and_environments(source, saved):
    def scrubbed(part):
        return without_secrets(part) if isinstance(part, Container) else part

    assert plain(open_cluster(saved)) == plain(open_cluster(source), scrubbed)


@pytest.mark.parametrize(("command", "table"), [("audit", "findings"), ("place", "placements")])
def test_results_from_a_snapshot_equal_those_from_its_source(source, saved, cli, command, table):
    def unplaced(part):
        is_row = isinstance(part, dict)
        return {key: part[key] for key in part.keys() - {"file", "line"}} if is_row else part

    results = [plain(cli(command, path, "-o", "json").json(), unplaced) for path in (source, saved)]
    assert len(results[0][table]) > 10
    assert results[0] == results[1]


def test_secrets_and_config_maps_are_named_as_left_out_in_every_later_result(tmp_path):
    secret = manifest("v1", "Secret", "db", stringData={"password": SECRET})
    settings = manifest("v1", "ConfigMap", "db", data={"url": SECRET})
    saved = tmp_path / "snapshot.json.gz"
    result = tonnage.snapshot(write_list(tmp_path, pod("web"), secret, settings), to=saved)
    assert SECRET.encode() not in gzip.decompress(saved.read_bytes())
    assert [each.reason for each in result.skipped] == [
        "kinds that a snapshot does not hold: 1 ConfigMap, 1 Secret"
    ]
    assert open_cluster(saved).skipped == result.skipped


def test_a_snapshot_of_a_snapshot_has_the_same_objects(saved, tmp_path):
    again = tmp_path / "again.json"
    tonnage.snapshot(saved, to=again)
    assert json.loads(again.read_text())["items"] == json.loads(saved.read_text())["items"]


def test_a_format_1_file_always_opens():
    """Never write this file again: it stands for those that users have kept."""
    cluster = open_cluster(FORMAT_1)
    bare = next(pod for pod in cluster.pods if pod.name == "bare")
    assert (bare.node, bare.spec.requests()["cpu"]) == ("spare", 13_000)
    assert cluster.current_usage == {("default/bare", "node"): {"cpu": 900}}
    workloads = {each.key: each for each in cluster.workloads}
    assert workloads["default/Deployment/deployment"].autoscaler.max_replicas == 5
    assert [each.reason for each in cluster.skipped] == [
        "kinds that a snapshot does not hold: 1 Secret"
    ]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"format": 2, "items": "anything"}, "has format 2, .* up to 1; upgrade tonnage"),
        ({"format": "one"}, "format: expected a whole number"),
        ({"items": None}, "no list of 'items'"),
    ],
)
def test_a_newer_or_damaged_file_is_refused(tmp_path, change, expected):
    path = tmp_path / "snapshot.json"
    path.write_text(json.dumps(json.loads(FORMAT_1.read_text()) | change))
    with pytest.raises(tonnage.InputError, match=f"snapshot.json:1: .*{expected}"):
        open_cluster(path)


def test_bad_input_is_blamed_on_its_own_file_and_the_old_snapshot_stays(saved, tmp_path, cli):
    before = saved.read_bytes()
    bad = write_list(tmp_path, pod("web", cpu="1000mi"), name="bad.json")
    outcome = cli("snapshot", bad, "--to", saved)
    assert (outcome.status, saved.read_bytes()) == (2, before)
    assert "bad.json:" in outcome.err


def test_an_input_is_never_overwritten(source, cli):
    before = source.read_bytes()
    assert "is also an input" in cli("snapshot", source, "--to", source).err
    assert "did not write this file" in cli("snapshot", source.parent, "--to", source).err
    assert source.read_bytes() == before


def test_the_command_says_what_it_saved(source, tmp_path, cli):
    outcome = cli("snapshot", source, "--to", tmp_path / "out.json.gz")
    assert f"Saved {len(json.loads(source.read_text())['items'])} objects" in outcome.out
