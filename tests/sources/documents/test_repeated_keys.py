"""A repeated key would silently replace the first, and with it whole lists of workloads."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.builders import pod
from tonnage.errors import InputError
from tonnage.sources.config import read_config
from tonnage.sources.documents.splitting import parse_documents
from tonnage.sources.manifests import read_cluster

POD = """\
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  containers:
  - name: app
    resources: {requests: {cpu: 4}}
"""
DUMP = "apiVersion: v1\nitems:\n- {kind: Node, metadata: {name: NAME}}\nkind: List\n"
CONTAINER = '"name": "app", "image": "a", "cpu": 256,\n"cpu": 512'

#: The text, the repeated key, and its line.
REPEATS = {
    "appended dumps": (DUMP + DUMP.replace("NAME", "b"), "apiVersion", 5),
    "joined manifests": (POD + POD.replace("web", "db"), "apiVersion", 8),
    "joined at a byte-order mark": (POD + "\ufeff" + POD.replace("web", "db"), "apiVersion", 8),
    "second resources": (POD + "    resources: {}\n", "resources", 8),
    "quoted": (POD + "    'resources': {}\n", "resources", 8),
    "second merge": ("a: &a {x: 1}\nb: &b {x: 2}\nc:\n  <<: *a\n  <<: *b\n", "<<", 5),
    "Compose": ("services:\n  web: {image: a}\n  web: {image: b}\n", "web", 3),
    "CloudFormation": (
        "Resources:\n  Task: {Type: AWS::ECS::TaskDefinition}\n  Task: {Type: AWS::S3::Bucket}\n",
        "Task",
        3,
    ),
    "ECS": ('{"containerDefinitions": [{' + CONTAINER + "}]}", "cpu", 2),
    "Terraform": ("[{" + CONTAINER + "}]", "cpu", 2),
    "second items": ('{"kind": "List", "items": [{"kind": "A"}],\n"items": []}', "items", 2),
    "second kind": ('{"kind": "List", "items": [\n{"kind": "Secret",\n"kind": "Pod"}]}', "kind", 3),
    "escaped": ('{"kind": "Node", "metadata": {"name": "a", "n\\u0061me": "b"}}', "name", 1),
    "second object": ('{"kind": "A"}\n{"kind": "Node", "spec": {},\n"spec": {"a": 1}}', "spec", 3),
    "snapshot": ('{"kind":"TonnageSnapshot","format":2,\n"format":1,"items":[]}', "format", 2),
}


@pytest.mark.parametrize("case", REPEATS)
def test_a_repeated_key_is_named_with_its_line(tmp_path, case):
    text, key, line = REPEATS[case]
    (tmp_path / "file").write_text(text)
    with pytest.raises(InputError, match=f"file:{line}: the key '{key}' is repeated"):
        read_cluster([tmp_path / "file"])


def test_the_error_says_where_the_key_first_stood():
    [error] = parse_documents(REPEATS["appended dumps"][0].encode(), "f")
    assert "put a line of '---' between them" in error.cause
    assert error.cause.endswith("the one on line 1")


def test_a_replica_that_reads_as_its_twin_is_still_checked(tmp_path):
    twins = [json.dumps(pod(name, owner="ReplicaSet/web")) for name in ("a", "bb", "c")]
    twins[2] = twins[2].replace('"resources":', '"resources": {},\n"resources":')
    (tmp_path / "file").write_text('{"kind": "List", "items": [\n' + ",\n".join(twins) + "]}")
    with pytest.raises(InputError, match="file:5: the key 'resources' is repeated"):
        read_cluster([tmp_path / "file"])


@pytest.mark.parametrize(
    "text",
    [
        "a: {x: 1, x: 1}",
        '{"a": {"x": 1, "x": 1}}',
        '{"a": {"x": 1}, "a": {"x": 1}}',
        "a: {<<: {x: 2}, x: 1}",
        "a: {x: 1, <<: {x: 2}}",
        "a: {<<: [{x: 1}, {x: 2}]}",
        "a: {<<: {x: 2}, <<: {x: 3}, x: 1}",
    ],
)
def test_a_key_with_one_meaning_is_read(text):
    [document] = parse_documents(text.encode(), "f")
    assert document.data == {"a": {"x": 1}}


@settings(max_examples=100)
@given(st.lists(st.tuples(st.text('a:"\\', max_size=2), st.text(':"', max_size=2)), min_size=1))
def test_json_is_refused_exactly_when_a_value_would_be_lost(pairs):
    inner = ", ".join(f"{json.dumps(key)} : {json.dumps(value)}" for key, value in pairs)
    [document] = parse_documents(f'{{"a": [{{{inner}}}]}}'.encode(), "f")
    if len(set(pairs)) == len(dict(pairs)):
        assert document.data == {"a": [dict(pairs)]}
    else:
        with pytest.raises(InputError, match="is repeated"):
            document.check_keys()


@pytest.mark.parametrize(
    ("text", "key", "line"),
    [
        ('version = 1\n[[waive]]\nrule = "a"\nrule = "b"\n', "rule", 4),
        ("version = 1\nwaive = []\nwaive = [\n]", "waive", 3),
    ],
)
def test_a_repeated_key_in_toml(tmp_path, text, key, line):
    (tmp_path / "file").write_text(text)
    with pytest.raises(InputError, match=f"file:{line}: the key '{key}' is repeated"):
        read_config(tmp_path / "file")


@pytest.mark.parametrize(
    "text",
    [
        "arrivals: {jobs: 10}\nclasses: []\nclasses: [{name: a}]\n",
        '{"arrivals": {"jobs": 10},\n"classes": [],\n"classes": [{"name": "a"}]}',
        "classes = []\n\nclasses = [1]\n[arrivals]\n",
    ],
)
def test_a_repeated_key_in_a_scenario(cli, tmp_path, text):
    (tmp_path / "file").write_text(text)
    assert "file:3: the key 'classes' is repeated" in cli("simulate", tmp_path / "file").err
