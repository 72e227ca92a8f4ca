"""A slip of typing or pasting gives a message that names it, and never another result."""

import pytest

from tonnage.errors import InputError
from tonnage.sources.config import read_config
from tonnage.sources.manifests import read_cluster

SHOP = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 3
  template: {spec: {containers: [{name: app, image: app}]}}
---
kind: PodDisruptionBudget
metadata: {name: web, namespace: "shop"}
"""
SLIPS = {
    "kind in lower case": (SHOP.replace("Deployment", "deployment"), 2, "write Deployment"),
    "kind with letters swapped": (SHOP.replace("Deployment", "Deploymnet"), 2, "write Deployment"),
    "kind short of a letter": (SHOP.replace("Deployment", "Deploment"), 2, "write Deployment"),
    "kind with a full stop": (SHOP.replace("Budget", "Budget."), 8, "write PodDisruptionBudget"),
    "namespace in capitals": (SHOP.replace(": shop", ": Shop"), 3, "'Shop' differs from 'shop'"),
    "namespace with a space": (SHOP.replace('"shop"', '"shop "'), 9, "'shop ' differs from 'shop'"),
    "no-break space after a key": (SHOP.replace("replicas: ", "replicas:\xa0"), 5, "no-break"),
    "no-break space in a key": (SHOP.replace("replicas:", "replicas\xa0:"), 5, "no-break"),
    "no-break space in braces": (SHOP.replace("image: ", "image:\xa0"), 6, "no-break"),
    "code fence": (f"```yaml\n{SHOP}```\n", 1, "Markdown code fence"),
    "comment in JSON": ('{"kind": "Pod",\n// why\n"spec": {}}', 2, "no comments"),
    "last comma in JSON": ('{"kind": "Pod",}', 1, "comma"),
}


def cluster_of(tmp_path, text):
    (tmp_path / "file").write_text(text)
    return read_cluster([tmp_path / "file"])


@pytest.mark.parametrize("slip", SLIPS)
def test_a_slip_is_named_with_its_line(tmp_path, slip):
    text, line, cause = SLIPS[slip]
    with pytest.raises(InputError, match=f"file:{line}: .*{cause}"):
        cluster_of(tmp_path, text)


@pytest.mark.parametrize(
    ("api_version", "kind"),
    [
        ("v1", "ServiceAccount"),
        ("v1", "DeploymentConfig"),
        ("apps/v1", "ControllerRevision"),
        ("policy/v1beta1", "PodSecurityPolicy"),
        ("example.com/v1", "Deployments"),
    ],
)
def test_a_kind_that_is_not_read_is_no_slip(tmp_path, api_version, kind):
    [note] = cluster_of(tmp_path, f"apiVersion: {api_version}\nkind: {kind}\n").skipped
    assert "kinds that tonnage does not read" in note.reason


@pytest.mark.parametrize(("name", "advises"), [("README.md", True), ("shop.yaml", False)])
def test_prose_is_not_only_called_broken_yaml(tmp_path, name, advises):
    (tmp_path / name).write_text("# Shop\n\nTo run it,\ntype: make\n")
    with pytest.raises(InputError, match=":4: not valid YAML") as raised:
        read_cluster([tmp_path / name])
    assert ("pass manifests" in str(raised.value)) == advises


def test_a_placeholder_for_a_namespace_and_an_operator_s_kind_are_no_slips(tmp_path):
    text = SHOP.replace("shop", "NAMESPACE").replace("apps/v1", "example.com/v1")
    [workload] = cluster_of(tmp_path, text.replace("Deployment", "DeployMent")).workloads
    assert workload.key == "NAMESPACE/DeployMent/web"


@pytest.mark.parametrize("written", ["", "Type: aws::ecs::taskdefinition, "])
def test_a_cloudformation_resource_with_no_valid_type_is_listed(tmp_path, written):
    cluster = cluster_of(tmp_path, f"Resources:\n  Task: {{{written}Properties: {{}}}}\n")
    assert cluster.skipped[0].reason == "line 2: Task has no valid Type"


def test_toml_may_have_any_line_ends(tmp_path):
    (tmp_path / "file").write_bytes(b"version = 1\r[[ceiling]]\rusable_cpus = 2\r")
    assert read_config(tmp_path / "file").ceilings[0].usable_cpus == 2
