import pytest

from tests.support.auditing import written
from tonnage import InputError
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
