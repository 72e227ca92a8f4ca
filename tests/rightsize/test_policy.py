"""Exclusions, floors and ceilings, from annotations and from tonnage.toml."""

import pytest

import tonnage
from tests.support.builders import write_list
from tests.support.sizing import web
from tests.support.usage import MIB, series, write_usage
from tonnage.errors import InputError

ADVISED, LEFT = (0.2, 460, 4096), (None, None, None)


def figures(advice):
    memory = advice.memory_request_bytes, advice.memory_limit_bytes
    return advice.cpu_request_cores, *(each and each / MIB for each in memory)


def limited(**metadata):
    made = web(limits={"memory": "4Gi"})
    return made | {"metadata": made["metadata"] | metadata}


@pytest.fixture
def config(tmp_path):
    def write(*tables):
        path = tmp_path / "tonnage.toml"
        path.write_text("version = 1\n" + "".join(f"[[sizing]]\n{each}\n" for each in tables))
        return path

    return write


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ({"skip": "true"}, LEFT),
        ({"skip": "memory"}, (0.2, None, None)),
        ({"skip.other": "true"}, ADVISED),
        ({"skip": "true", "skip.main": "false"}, ADVISED),
        ({"min-cpu": "250m", "min-memory": "1Gi"}, (0.25, 1024, 4096)),
        ({"max-cpu": "150m", "max-memory": "256Mi"}, (0.15, 256, 4096)),
        ({"min-memory": "512m"}, LEFT),
        ({"min-cpu": "2", "max-cpu": "1"}, LEFT),
        ({"skip": "please"}, LEFT),
    ],
)
def test_annotations_exclude_and_bound(one, annotations, expected):
    stated = {f"tonnage/{key}": value for key, value in annotations.items()}
    assert figures(one([limited(annotations=stated)], series())) == expected


def test_a_namespaces_annotation_holds_unless_the_workload_has_its_own(one):
    metadata = {"name": "default", "annotations": {"tonnage/skip": "true"}}
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
    assert figures(one([limited(), namespace], series())) == LEFT
    own = limited(annotations={"tonnage/skip": "false"})
    assert figures(one([own, namespace], series())) == ADVISED


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        ('namespace = "def*"', LEFT),
        ('labels = { app = "web" }', LEFT),
        ('workload = "default/Deployment/web"', LEFT),
        ('labels = { app = "web", team = "*" }', ADVISED),
    ],
)
def test_the_config_excludes_by_namespace_label_or_workload(result, config, scope, expected):
    answer = result([limited()], series(), config=config(f"{scope}\nskip = true"))
    assert figures(answer.recommendations[0]) == expected
    assert any("matches no container" in each.reason for each in answer.skipped) == (
        expected != LEFT
    )


def test_a_policy_of_equal_limits_is_sized_for_a_low_risk(one, config):
    advice = one([limited()], series(), config=config('memory_limit = "equal"'))
    assert advice.memory_request_bytes == advice.memory_limit_bytes
    assert advice.memory_kill_risk == pytest.approx(0.02, abs=0.001)


def test_a_ceiling_sets_no_limit_that_would_kill(one, config):
    advice = one(
        [limited()], series(), config=config('memory_limit = "equal"\nmax_memory = "256Mi"')
    )
    assert figures(advice) == (0.2, 460, 460)


def test_the_config_reaches_a_tables_own_workloads(tmp_path, config):
    options = {"usage": write_usage(tmp_path, series(days=2)), "config": config("min_cpu = 1")}
    for answer in (tonnage.recommend(**options), tonnage.plan(**options, nodes="cpu=4,memory=8Gi")):
        assert answer.recommendations[0].cpu_request_cores == 1


@pytest.mark.parametrize(
    "metadata",
    [{"namespace": "kube-system"}, {"labels": {"kubernetes.azure.com/managedby": "aks"}}],
)
def test_managed_add_ons_are_left_alone_unless_included(one, config, metadata):
    assert figures(one([limited(**metadata)], series())) == LEFT
    assert figures(one([limited(**metadata)], series(), config=config("skip = false"))) == ADVISED


@pytest.mark.parametrize(
    ("table", "cause"),
    [('min_memory = "512m"', "min_memory: give an amount"), ('namespace = "a"', "needs 'skip'")],
)
def test_a_bad_statement_is_an_error_with_its_line(one, config, table, cause):
    with pytest.raises(InputError, match=rf"tonnage.toml:[23].*{cause}"):
        one([limited()], series(days=1), config=config(table))


def test_the_audit_names_an_annotation_that_is_not_understood(tmp_path):
    inputs = write_list(tmp_path, limited(annotations={"tonnage/min-cpu": "lots"}))
    assert [each.rule for each in tonnage.audit(inputs).findings] == ["invalid-annotation"]
