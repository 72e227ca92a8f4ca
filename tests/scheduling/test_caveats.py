import tonnage
from tests.support.builders import node, pod, workload, write_list


def test_an_inline_disk_and_an_ephemeral_volume_of_no_known_class_are_named(tmp_path):
    inline = pod("inline", volumes=[{"name": "data", "gcePersistentDisk": {"pdName": "data"}}])
    scratch = pod("scratch", volumes=[{"name": "data", "ephemeral": {"volumeClaimTemplate": {}}}])

    result = tonnage.place(write_list(tmp_path, node("a"), inline, scratch))

    assert [each.pods for each in result.unmodelled] == [["default/inline"], ["default/scratch"]]


def test_a_node_name_in_a_template_holds_every_replica(tmp_path):
    path = write_list(tmp_path, node("a"), node("b"), workload("web", 5, nodeName="b"))

    assert [each.node for each in tonnage.place(path).placements] == ["b"] * 4 + [None]
