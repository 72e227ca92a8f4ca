"""The release that a cluster's nodes state. The recordings cover 1.31 to 1.34."""

import pytest

import tonnage
from tests.support.builders import container, node, pod, workload, write_list


def on_release(version, name, *size):
    made = node(name, *size)
    made["status"]["nodeInfo"] = {"kubeletVersion": version}
    return made


def test_the_newest_kubelet_stands_for_the_control_plane(tmp_path):
    nodes = on_release("v1.9.0", "a"), on_release("v1.33.4-eks-99d6cc0", "b"), on_release("", "c")

    assert tonnage.place(write_list(tmp_path, *nodes, pod("p"))).scheduler_version == "1.33.4"


@pytest.mark.parametrize("resources", [[], [{"name": "cpu"}, {"name": "memory"}, {"name": "a/b"}]])
@pytest.mark.parametrize(("version", "balance"), [("v1.35.0", 87), ("v1.36.0", 50 + 62 // 2)])
def test_balance_is_scored_by_its_change_from_1_36(tmp_path, resources, version, balance):
    """Shares of 3/4 and 1/4 score 75. With the pod they are 3/4 and 1/2, which score 87."""
    only = {"disabled": [{"name": "*"}], "enabled": [{"name": "NodeResourcesBalancedAllocation"}]}
    arguments = {"name": "NodeResourcesBalancedAllocation", "args": {"resources": resources}}
    profile = {"plugins": {"score": only}, "pluginConfig": [arguments]}
    config = {"kind": "KubeSchedulerConfiguration", "profiles": [profile]}
    pods = pod("old", "3", "4Gi", on="a"), pod("new", None, "4Gi")
    path = write_list(tmp_path, config, on_release(version, "a"), *pods)

    assert tonnage.place(path, explain=True).placements[0].scores == {"a": balance}


@pytest.mark.parametrize(("version", "placed"), [("v1.33.4", 2), ("v1.34.0", 1)])
def test_pod_level_requests_of_a_template_count_from_1_34(tmp_path, version, placed):
    web = workload("web", 2, resources={"requests": {"cpu": "3"}})

    result = tonnage.place(write_list(tmp_path, on_release(version, "a"), web))

    assert result.outcome.placed == placed


@pytest.mark.parametrize(("version", "placed", "named"), [("v1.33.4", 2, 1), ("v1.34.0", 1, 0)])
def test_the_host_port_of_a_sidecar_counts_from_1_34(tmp_path, version, placed, named):
    proxy = container("proxy", restartPolicy="Always", ports=[{"hostPort": 80}])
    web = workload("web", 2, initContainers=[proxy])

    result = tonnage.place(write_list(tmp_path, on_release(version, "a"), web))

    assert (result.outcome.placed, len(result.unmodelled)) == (placed, named)
