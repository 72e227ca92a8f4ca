from pathlib import Path

import pytest

from tests.support.auditing import written
from tests.support.compose_stacks import Stack
from tests.support.patching import advice, write_usage
from tonnage import InputError, audit
from tonnage.api.patches import make_patches, write_patches
from tonnage.model.container import Unresolved
from tonnage.model.resources import GIB, MIB
from tonnage.sources.manifests import read_cluster

PROJECT = """
name: shop
x-sized: &sized
  image: shop/app:${TAG}
  mem_limit: 512m
  environment: ["WEB_CONCURRENCY=${WORKERS:-${CPUS:-3}}", TOKEN]
services:
  web:
    <<: *sized
    command: sh -c "gunicorn --workers $$WEB_CONCURRENCY app"
    labels: {tonnage/runtime: gunicorn}
    deploy:
      replicas: 3
      resources:
        limits: {cpus: "${WEB_CPUS:-1.5}"}
        reservations: {cpus: "${RESERVED}", memory: 0.25G}
  worker:
    extends: web
    mem_limit: 1g
    gpus: [{count: 2}]
"""


def test_anchors_defaults_and_extends(tmp_path):
    cluster = read_cluster([written(tmp_path, PROJECT)])
    web, worker = cluster.workloads
    (container,) = web.template.containers
    assert (web.key, web.replicas, web.platform) == ("shop/Service/web", 3, "compose")
    assert web.annotations == {"tonnage/runtime": "gunicorn"}
    assert container.limits == {"cpu": 1500, "memory": 512 * MIB}
    assert container.env == {"WEB_CONCURRENCY": "3", "TOKEN": Unresolved()}
    assert container.args == ("sh", "-c", "gunicorn --workers $WEB_CONCURRENCY app")
    assert container.origin_of("limits", "memory").line == 5
    assert worker.template.containers[0].limits == {"cpu": 1500, "memory": GIB, "nvidia.com/gpu": 2}


def test_an_older_key_of_zero_does_not_lift_the_limit_under_deploy(tmp_path):
    deploy = {"resources": {"limits": {"cpus": 2, "memory": "1g"}}}
    service = {"image": "a", "cpus": 0, "mem_limit": 0, "deploy": deploy}
    [workload] = read_cluster([written(tmp_path, {"services": {"a": service}})]).workloads
    assert workload.template.containers[0].limits == {"cpu": 2000, "memory": GIB}


def test_a_variable_with_no_default_is_unknown_and_not_zero(tmp_path):
    cluster = read_cluster([written(tmp_path, PROJECT)])
    (container,) = cluster.workloads[0].template.containers
    assert (container.requests, container.unknown) == ({"memory": 256 * MIB}, ("cpu",))
    assert "the cpu of web" in cluster.skipped[0].reason


def test_an_override_file_is_merged_into_its_service(tmp_path):
    written(tmp_path, {"services": {"a": {"image": "a", "cpus": 2}}}, name="compose.yaml")
    written(tmp_path, {"services": {"a": {"mem_limit": "1g"}}}, name="compose.override.yaml")
    (workload,) = read_cluster([tmp_path]).workloads
    assert workload.template.containers[0].limits == {"cpu": 2000, "memory": GIB}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"cpus": "500m"}, "must be a number"),
        ({"cpus": -1}, "not negative"),
        ({"mem_limit": "lots"}, "not a size"),
        ({"cpus": 1, "deploy": {"resources": {"limits": {"cpus": 2}}}}, "must agree"),
        ({"gpus": [{"count": 1, "device_ids": ["0"]}]}, "device_ids"),
        ({"extends": "a"}, "extend one another"),
    ],
)
def test_what_compose_refuses(tmp_path, settings, cause):
    with pytest.raises(InputError, match=cause):
        read_cluster([written(tmp_path, {"services": {"a": {"image": "a", **settings}}})])


def test_a_charts_values_are_not_a_compose_file(tmp_path):
    values = {"services": {"api": {"image": {"repository": "api"}}}}
    cluster = read_cluster([written(tmp_path, values).parent], tolerant=True)
    assert (cluster.workloads, cluster.errors, len(cluster.skipped)) == ([], [], 1)


def valid_stack(folder, seed):
    """Compose refuses about one stack in twenty."""
    stacks = (Stack(folder / str(each), each) for each in range(seed, 500, 100))
    return next((each, found) for each in stacks if (found := each.by_compose()) is not None)


@pytest.mark.parametrize("seed", range(15))
def test_a_stack_is_read_as_the_real_compose_merges_it(tmp_path, seed):
    stack, expected = valid_stack(tmp_path, seed)
    assert stack.by_tonnage() == expected


@pytest.mark.parametrize("seed", range(30, 38))
def test_the_real_compose_reads_back_each_edit_and_nothing_else(tmp_path, seed):
    stack, expected = valid_stack(tmp_path, seed)
    wanted = [advice(None, (100, 777), None, key, key.rpartition("/")[2]) for key in expected]
    patches = make_patches(stack.cluster(), wanted)
    write_patches(patches, edit=True)
    edited = {each.workload for each in patches.changes}
    assert edited | {each.workload for each in patches.left_alone} == expected.keys()
    for key in edited:
        expected[key]["requests"]["memory"], expected[key]["limits"]["memory"] = (
            100 * MIB,
            777 * MIB,
        )
    assert stack.by_compose() == expected


BASE = "name: shop\nservices:\n  app: {image: app, mem_limit: 2g}\n"


def limits(*paths):
    return {w.key: w.template.containers[0].limits for w in read_cluster(paths).workloads}


def test_a_glob_s_order_still_lets_the_override_win(tmp_path):
    base = written(tmp_path, BASE, name="compose.yaml")
    override = written(tmp_path, "services: {app: {mem_limit: 8g}}", name="compose.override.yaml")
    assert limits(override, base) == {"shop/Service/app": {"memory": 8 * GIB}}
    [note] = read_cluster([base]).skipped
    assert (note.file, "merges it by default" in note.reason) == (str(override), True)


def test_projects_in_two_folders_stay_apart(tmp_path):
    files = [written(tmp_path / n, BASE.replace("shop", n), name="compose.yaml") for n in "ab"]
    assert list(limits(*files)) == list(limits(tmp_path)) == ["a/Service/app", "b/Service/app"]


def test_a_folder_s_other_environment_is_audited_but_not_applied(tmp_path):
    written(tmp_path, BASE, name="compose.yaml")
    written(tmp_path, "services: {app: {mem_limit: 1m}}", name="compose.prod.yaml")
    assert limits(tmp_path) == {"shop/Service/app": {"memory": 2 * GIB}}
    assert [Path(each.file).name for each in audit(tmp_path).findings] == ["compose.prod.yaml"]
    (tmp_path / ".env").write_text("COMPOSE_FILE=compose.yaml:compose.prod.yaml")
    assert limits(tmp_path) == {"shop/Service/app": {"memory": MIB}}


def test_what_cannot_be_included_or_extended_is_listed_and_not_shrunk(tmp_path):
    text = "include: [oci://x]\nservices: {a: {extends: {file: gone.yaml, service: b}, cpus: 1}}"
    cluster = read_cluster([written(tmp_path, text)])
    assert len(cluster.skipped) == 2
    assert cluster.workloads[0].blind_spots.keys() == {"cpu", "memory"}


def test_files_that_include_each_other_are_an_error(tmp_path):
    written(tmp_path, "include: [compose.yaml]\n" + BASE, name="other.yaml")
    written(tmp_path, "include: [other.yaml]", name="compose.yaml")
    with pytest.raises(InputError, match="include one another"):
        read_cluster([tmp_path])


def test_a_broken_line_of_env_is_named_and_not_quoted(tmp_path):
    (tmp_path / ".env").write_text("A=1\n\nPASSWORD='hunter2\n")
    with pytest.raises(InputError, match=r"\.env:3: expected NAME=value$"):
        read_cluster([written(tmp_path, BASE)])


def test_review_does_not_call_a_changed_project_unchanged(cli, tmp_path):
    base, head = (written(tmp_path / n, BASE.replace("2g", n), name="c.yaml") for n in ("2g", "4g"))
    out = " ".join(cli("review", base, "--head", head).out.split())
    assert ("no workload changes" in out, "only audited" in out) == (False, True)


def test_verify_does_not_miss_a_cpu_reservation_that_cannot_be_written(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = written(tmp_path, BASE)
    advised = cli("recommend", file, "--usage", write_usage("app"), "--write", "-o", "json")
    Path("advice.json").write_text(advised.out)
    [change] = cli("verify", "advice.json", file, "-o", "json").json()["changes"]
    assert change["state"] == "applied"
