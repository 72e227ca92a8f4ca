"""A folder of manifests also holds files that are meant for other programs."""

import pytest

from tonnage.errors import InputError
from tonnage.sources.manifests import read_cluster

NODE = b"apiVersion: v1\nkind: Node\nmetadata: {name: a}\n"
OTHERS = {
    "tsconfig.json": b'{\n  // a comment\n  "compilerOptions": {},\n}',
    "tasks.json": b'{"group": {"kind": "build"},}',
    "package.json": b'{"name": "a", "name": "b"}',
    "._node.yaml": b"\0\5\x16\7\0\2\0\0Mac OS X        \0\2\0\0\0\t\0\0\x002\0\0\0\xb0",
    "zeros.yaml": b"\0" * 101,
    "playbook.yml": b"- hosts: {{ hosts }}\n",
    "nginx.conf.template": b"server {\n\tlisten: a: b;\n}\n",
    "settings.json": b'{"Resources": {"logo": {"Type": ["png"]}}}',
    "cut.json": b'{"a": [1,',
}
BROKEN = {
    "a manifest": NODE + b"\tspec: {}\n",
    "only a kind": b"kind: Deployment\nspec: [\n",
    "a later document": b"a: [\n---\n" + NODE,
    "a dump": b'{"apiVersion": "v1", "items": [',
    "UTF-16": NODE.decode().encode("utf-16")[:-1],
    "a chart's template": b"{{- if .Values.on }}\n" + NODE,
    "Compose": b"services:\n  web: [\n",
    "a task definition": b'{"containerDefinitions": [],}',
    "Terraform's containers": b'[{"name": "a", "image": "b",}]',
    "CloudFormation": b"Resources:\n  A: {Type: AWS::ECS::Service\n",
}


@pytest.mark.parametrize("name", OTHERS)
def test_another_program_s_file_is_left_out_unless_it_is_named(tmp_path, name):
    (tmp_path / "node.yaml").write_bytes(NODE)
    (tmp_path / name).write_bytes(OTHERS[name])
    cluster = read_cluster([tmp_path])
    assert [node.name for node in cluster.nodes] == ["a"]
    assert [each.file for each in cluster.skipped] == [str(tmp_path / name)]
    with pytest.raises(InputError):
        read_cluster([tmp_path, tmp_path / name])


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_manifest_is_an_error(tmp_path, case):
    (tmp_path / "file.yaml").write_bytes(BROKEN[case])
    with pytest.raises(InputError, match=r"file\.yaml"):
        read_cluster([tmp_path])
    assert len(read_cluster([tmp_path], tolerant=True).errors) == 1
