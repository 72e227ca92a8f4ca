"""Thread ceilings that a mounted file or a shell script settles."""

import pytest

import tonnage
from tests.support.auditing import (
    audited,
    deployment,
    ecs_container,
    rules,
    task_definition,
    written,
)


@pytest.mark.parametrize(
    ("script", "cpus"),
    [
        ("while true; do :; done", 1),
        ("i=0; while [ $i -lt 9 ]; do i=$((i+1)); echo $i > /dev/null; done", 1),
        ("while :; do :; done & while :; do :; done", None),
        ("while true; do sleep 60; done", None),
        ("while true; do make -j8; done", None),
        ("while true; do echo $(make -j8); done", None),
    ],
)
def test_only_a_loop_of_the_shell_s_own_commands_is_one_thread(tmp_path, script, cpus):
    result = audited(tmp_path, deployment("sh -c", cpu="2", args=[script]))
    assert result.containers[0].usable_cpus == cpus
    assert ("cpu-above-ceiling" in rules(result)) == bool(cpus)


@pytest.mark.parametrize(
    ("image", "volume", "text", "cpus", "is_untied"),
    [
        ("nginx", "./nginx.conf:/etc/nginx/nginx.conf:ro", "# worker_processes 8;", 1, False),
        ("nginx", "./:/etc/nginx", "worker_processes 3;", 3, False),
        ("nginx", "./nginx.conf:/etc/nginx/nginx.conf", "worker_processes auto;", None, True),
        ("nginx", "./absent:/etc/nginx/nginx.conf", "", None, False),
        ("nginx", "./nginx.conf:/etc/nginx/conf.d/default.conf", "server {}", None, True),
        ("haproxy", "./nginx.conf:/usr/local/etc/haproxy/haproxy.cfg", " nbthread 2", 2, False),
        ("php:fpm", "./nginx.conf:/usr/local/etc/php-fpm.d/z.conf", "pm.max_children=9", 9, False),
    ],
)
def test_a_mounted_file_replaces_the_image_s(tmp_path, image, volume, text, cpus, is_untied):
    (tmp_path / "nginx.conf").write_text(text)
    result = audited(
        tmp_path, {"services": {"a": {"image": image, "volumes": [volume], "cpus": 1}}}
    )
    assert result.containers[0].usable_cpus == cpus
    assert ("threads-not-tied" in rules(result)) == is_untied


@pytest.mark.parametrize(("path", "is_untied"), [("/etc/nginx", False), ("/data", True)])
def test_a_pod_s_mount_does_too_also_in_a_snapshot(tmp_path, path, is_untied):
    mounts = [{"name": "conf", "mountPath": path}]
    file = written(tmp_path, deployment(limits={"cpu": "1"}, image="nginx", volumeMounts=mounts))
    tonnage.snapshot(file, to=tmp_path / "saved.json")
    for source in (file, tmp_path / "saved.json"):
        assert ("threads-not-tied" in rules(tonnage.audit(source))) == is_untied


def test_a_load_under_a_millicore_has_its_reading(tmp_path):
    task = task_definition(ecs_container(cpu=2))
    [figures] = audited(tmp_path, task, host_cpus=1, load_cores=0.000857).containers
    assert figures.cloudwatch.utilisation == pytest.approx(0.439, abs=0.0005)
