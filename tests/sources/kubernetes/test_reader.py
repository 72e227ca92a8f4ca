import gzip

import pytest

from tests.support.builders import cluster_of, container, node, pod, write_list
from tests.support.shared import shared
from tonnage.errors import InputError
from tonnage.model.resources import gpu_count
from tonnage.sources import files
from tonnage.sources.manifests import read_cluster

SIDECAR, SETUP = container("proxy", "500m", restartPolicy="Always"), container("setup", "2")


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        ({"initContainers": [SIDECAR]}, 1500),
        ({"initContainers": [SETUP, SIDECAR]}, 2000),
        ({"initContainers": [SIDECAR, SETUP]}, 2500),
        ({"overhead": {"cpu": "250m"}}, 1250),
        ({"resources": {"requests": {"cpu": "3"}}, "overhead": {"cpu": "250m"}}, 3250),
        ({"resources": {"limits": {"cpu": "3"}}}, 1000),
        ({"cpu": None, "limits": {"cpu": "4"}}, 4000),
    ],
)
def test_the_effective_request(tmp_path, spec, millicores):
    assert cluster_of(tmp_path, pod("p", **spec)).pods[0].spec.requests()["cpu"] == millicores


@pytest.mark.parametrize("resource", ["nvidia.com/gpu", "amd.com/gpu", "gpu.intel.com/i915"])
def test_gpus_of_any_vendor_count(tmp_path, resource):
    assert (
        gpu_count(cluster_of(tmp_path, pod("p", limits={resource: 2})).pods[0].spec.requests()) == 2
    )


def test_replicas_share_only_what_is_equal(tmp_path):
    family = {"owner": "ReplicaSet/web-1a", "labels": {"pod-template-hash": "1a"}}
    pods = [pod("p", on="a", **family), pod("q", **family), pod("r", "2", on="b", **family)]
    cluster = cluster_of(tmp_path, *pods)
    read = [(each.name, each.node, each.spec.requests()["cpu"]) for each in cluster.pods]
    assert read == [("p", "a", 1000), ("q", None, 1000), ("r", "b", 2000)]
    assert [(w.key, w.replicas) for w in cluster.workloads] == [("default/Deployment/web", 3)]


@pytest.mark.parametrize("mapped", [False, True])
def test_a_bad_value_deep_in_a_list_is_cited_by_line(tmp_path, monkeypatch, mapped):
    if mapped:
        monkeypatch.setattr(files, "MIN_MAPPED_BYTES", 1)
        monkeypatch.setattr(files, "_CHUNK_BYTES", 64)
    good = [pod(f"p{n}", owner="Job/j") for n in range(200)]
    path = write_list(tmp_path, *good, pod("bad", memory="1GB", owner="Job/j"))
    text = path.read_text()
    line = text[: text.index("1GB")].count("\n") + 1
    with pytest.raises(InputError, match=f"cluster.json:{line}: memory"):
        read_cluster([path])
    path.write_text(text[:-50])
    with pytest.raises(InputError, match="cut off"):
        read_cluster([path])


def test_a_folder_of_gzip_and_yaml_is_read(tmp_path):
    plain = write_list(tmp_path, node("a"))
    (tmp_path / "nodes.json.gz").write_bytes(gzip.compress(plain.read_bytes()))
    plain.unlink()
    (tmp_path / "more.yaml").write_text("kind: Node\nmetadata: {name: b}\n")
    assert sorted(each.name for each in read_cluster([tmp_path]).nodes) == ["a", "b"]


def test_real_dumps_load():
    cluster = read_cluster([shared("manifests/dumps")])
    assert cluster.nodes
    assert cluster.pods
    assert {"Deployment", "StatefulSet"} <= {each.kind for each in cluster.workloads}
