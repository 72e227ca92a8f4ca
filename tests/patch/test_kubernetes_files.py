import gzip
import json
import shutil
from pathlib import Path
from textwrap import dedent, indent

import pytest
import yaml

from tests.support.builders import container, workload
from tests.support.patching import MIB, advice, assert_diff_applies, patch_text
from tests.support.shared import shared
from tonnage.api.patches import make_patches, write_patches
from tonnage.errors import InputError
from tonnage.patch.text import splices
from tonnage.sources.manifests import read_cluster

HEAD = """\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web  # café 🚢
spec:
  template:
    spec:
      containers:
"""
ADVICE = advice(cpu=0.25, memory=512)
BLOCK = """\
  resources:
    requests:
      cpu: 250m
      memory: 512Mi
    limits:
      memory: 512Mi
"""
FLOW = "{requests: {cpu: 250m, memory: 512Mi}, limits: {memory: 512Mi}}"


def manifest(containers):
    return HEAD + indent(dedent(containers), " " * 6)


def autoscaler(spec, version="v2"):
    return (
        f"---\napiVersion: autoscaling/{version}\nkind: HorizontalPodAutoscaler\n"
        "metadata: {name: web}\nspec:\n  scaleTargetRef: {kind: Deployment, name: web}\n"
        f"  maxReplicas: 9\n{spec}"
    )


CASES = {
    "quotes, comments and order stay": (
        """\
        - name: app
          resources:
            limits: {memory: '1Gi'}   # why
            requests:
              memory: "1Gi"
              cpu:    2  # measured
        """,
        """\
        - name: app
          resources:
            limits: {memory: '512Mi'}   # why
            requests:
              memory: "512Mi"
              cpu:    250m  # measured
        """,
    ),
    "an equal amount keeps its spelling": (
        "- {name: app, resources: {requests: {cpu: .25, memory: .5Gi}, limits: {memory: 1G}}}\n",
        "- {name: app, resources: {requests: {cpu: .25, memory: .5Gi}, limits: {memory: 512Mi}}}\n",
    ),
    "a missing block is added": (
        "- name: app\n  image: a # pinned\n\n# next\n- name: other\n",
        f"- name: app\n  image: a # pinned\n{BLOCK}\n# next\n- name: other\n",
    ),
    "empty braces become a block": ("- name: app\n  resources: {}\n", f"- name: app\n{BLOCK}"),
    "so does an empty value": ("- name: app\n  resources:\n", f"- name: app\n{BLOCK}"),
    "so does null, and its comment stays": (
        "- name: app\n  resources: null # later\n",
        "- name: app\n" + BLOCK.replace("resources:", "resources: # later"),
    ),
    "keys are added at two depths on one line": (
        "- name: app\n  resources:\n    requests:\n      cpu: 1\n",
        f"- name: app\n{BLOCK}",
    ),
    "an empty scalar is filled": (
        "- name: app\n  resources:\n    requests:\n      cpu:\n",
        f"- name: app\n{BLOCK}",
    ),
    "a block scalar is not disturbed": (
        "- name: app\n  args:\n  - |+\n    run\n\n",
        f"- name: app\n{BLOCK}  args:\n  - |+\n    run\n\n",
    ),
    "flow style gets flow style": ("- {name: app}\n", f"- {{name: app, resources: {FLOW}}}\n"),
    "a trailing comma stays last": ("- {name: app, }\n", f"- {{name: app, resources: {FLOW}, }}\n"),
    "an anchor that nothing uses is no obstacle": (
        "- name: app\n" + BLOCK.replace("250m", "&cpu 2"),
        "- name: app\n" + BLOCK.replace("250m", "&cpu 250m"),
    ),
    "a merge that does not hold the value is no obstacle": (
        "- &base {name: other}\n- <<: *base\n  name: app\n",
        f"- &base {{name: other}}\n- <<: *base\n  name: app\n{BLOCK}",
    ),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_only_the_values_change(case, line_end):
    before, after = (manifest(text).replace("\n", line_end) for text in CASES[case])
    assert patch_text(before, ADVICE)[1] == after


@pytest.mark.parametrize("name", ["a b.yaml", 'q"uo\\te.yaml', "größe.yaml"])
def test_a_file_with_a_mark_an_odd_name_and_no_last_newline(name):
    before, after = "\ufeff" + manifest("- name: app"), "\ufeff" + manifest(f"- name: app\n{BLOCK}")
    assert patch_text(before, ADVICE, name=name)[1] == after.rstrip()


def test_the_file_sets_the_indentation():
    text = yaml.dump(workload("web", containers=[{"name": "app"}]), indent=4)
    assert "\n" + " " * 24 + "cpu: 250m" in patch_text(text, ADVICE)[1]


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-16-be", "utf-16-le", "utf-32-be", "utf-32-le"])
def test_wide_text_is_edited_and_said_to_be_missing_from_the_diff(encoding, mark):
    before, after = (
        (mark + manifest(f"- name: app\n{tail}")).encode(encoding) for tail in ("", BLOCK)
    )
    patches, edited = patch_text(before, ADVICE)
    assert (edited, patches.diff) == (after, "")
    assert encoding[:6].upper() in patches.notes[0]


def test_windows_1252_is_edited_and_its_diff_applies():
    before, after = (
        manifest(f"- name: app  # café\n{tail}").encode("cp1252", "ignore") for tail in ("", BLOCK)
    )
    patches, edited = patch_text(before, ADVICE)
    assert edited == after
    assert "caf" in patches.diff


def test_the_changed_lines_show_values_and_their_keys_only():
    flow = "- {name: app, resources: {requests: {cpu: 9}}, image: secret}\n"
    block = "- name: app\n  resources:\n    requests:\n      cpu: 9\n"
    shown = [patch_text(manifest(each), advice(2))[0].changed_lines for each in (flow, block)]
    assert shown[0].splitlines()[3:] == ["- ... cpu: 9 ...", "+ ... cpu: 2 ..."]
    assert [line.split() for line in shown[1].splitlines()[3:]] == [
        ["-", "cpu:", "9"],
        ["+", "cpu:", "2"],
    ]


@pytest.mark.parametrize("step", [None, 2, 4, "\t"])
@pytest.mark.parametrize("stated", [{}, {"resources": {}}, {"resources": {"requests": {"cpu": 1}}}])
def test_json_stays_as_its_formatter_would_write_it(step, stated):
    def dumped(fields):
        item = workload("web", containers=[{"name": "app", "image": "\x7f🚢", **fields}])
        return json.dumps({"kind": "List", "items": [workload("x"), item]}, indent=step)

    expected = dumped({"resources": yaml.safe_load(FLOW)})
    assert patch_text(dumped(stated), ADVICE, name="app.json")[1] == expected


@pytest.mark.parametrize(
    ("containers", "reason"),
    [
        ("- {name: app, resources: &r {}}\n- {name: b, resources: *r}\n", "anchor &r"),
        ("- {name: b, resources: &r {}}\n- {name: app, resources: *r}\n", "anchor &r"),
        ("- &b {name: b, resources: {}}\n- {<<: *b, name: app}\n", "merge key"),
        ("- {name: app, resources: {limits: {cpu: 100m}}}\n", "more than its cpu limit"),
    ],
)
def test_what_cannot_be_edited_is_reported(containers, reason):
    patches, edited = patch_text(manifest(containers), advice(cpu=0.25))
    assert edited == manifest(containers)
    [left] = patches.left_alone
    assert reason in left.reason
    assert (left.changes, left.file) == ("app cpu request to 250m", "app.yaml")
    assert not patches.changes


def test_a_request_is_not_changed_without_its_shared_limit():
    text = manifest(
        "- {name: app, resources: {requests: {cpu: 1, memory: 1Gi}, limits: &l {memory: 1Gi}}}\n"
        "- {name: b, resources: {limits: *l}}\n"
    )
    patches, edited = patch_text(text, ADVICE)
    assert edited == text.replace("cpu: 1", "cpu: 250m")
    assert patches.left_alone[0].line == 9


def test_a_request_that_defaulted_to_the_limit_is_written_when_they_part():
    text = manifest("- {name: app, resources: {limits: {memory: 1Gi}}}\n")
    edited = patch_text(text, advice(memory=(1024, 2048)))[1]
    assert "{limits: {memory: 2Gi}, requests: {memory: 1Gi}}" in edited


def test_pod_level_resources_move_with_the_containers():
    text = manifest("- {name: app}\nresources: {requests: {cpu: 1}, limits: {cpu: 1}}\n")
    edited = patch_text(text, advice(cpu=2, pod_cpu_cores=2.5))[1]
    assert "resources: {requests: {cpu: 2500m}, limits: {cpu: 2500m}}" in edited
    assert "than the pod does" in patch_text(text, advice(cpu=2))[0].left_alone[0].reason


ONE_CORE = manifest("- {name: app, resources: {requests: {cpu: 1}}}\n")
RETARGET = advice(cpu=0.5, cpu_target_utilisation=0.9)


@pytest.mark.parametrize(
    ("spec", "version"),
    [
        ("  targetCPUUtilizationPercentage: 45\n", "v1"),
        ("  metrics: [{resource: {name: cpu, targetAverageUtilization: 45}}]\n", "v2beta1"),
        (
            "  metrics: [{pods: {}}, {resource: {name: cpu, target: {averageUtilization: 45}}}]\n",
            "v2",
        ),
    ],
)
def test_the_autoscaler_target_changes_with_the_request(spec, version):
    text = ONE_CORE + autoscaler(spec, version)
    assert patch_text(text, RETARGET)[1] == text.replace("cpu: 1", "cpu: 500m").replace("45", "90")


def test_a_request_stays_when_its_target_cannot_change():
    patches, _ = patch_text(ONE_CORE + autoscaler(""), RETARGET)
    assert not patches.files
    assert "states no metric" in patches.left_alone[0].reason


def test_changes_come_in_a_safe_order():
    containers = [container(name, "1", "1Gi", {"memory": "1Gi"}) for name in "ab"]
    patches, _ = patch_text(
        json.dumps(workload("web", containers=containers)),
        advice(cpu=0.5, memory=512, container="a"),
        advice(cpu=2, memory=(2048, None), container="b"),
    )
    assert [(each.stage, each.container, each.setting) for each in patches.changes] == [
        ("increases", "b", "cpu request"),
        ("cpu-decreases", "a", "cpu request"),
        ("memory-decreases", "a", "memory request"),
        ("memory-decreases", "a", "memory limit"),
    ]
    assert "files" not in patches.to_dict()


def test_an_edit_that_does_not_read_back_is_withheld(monkeypatch):
    monkeypatch.setattr(splices.Splicer, "_scalar", lambda *_: "250m, extra: 1")
    patches, edited = patch_text(ONE_CORE, advice(cpu=0.25))
    assert edited == ONE_CORE
    assert "did not read back" in patches.left_alone[0].reason


def test_a_file_that_changes_meanwhile_is_not_edited():
    Path("a.yaml").write_text(ONE_CORE)
    Path("b.yaml").write_text(ONE_CORE.replace("web", "api"))
    cluster = read_cluster(["."])
    both = [ADVICE, advice(cpu=2, workload="default/Deployment/api")]
    patches = make_patches(cluster, both)
    Path("b.yaml").write_text(ONE_CORE.replace("web", "api").replace("1}", "3}"))
    with pytest.raises(InputError, match=r"b\.yaml: has changed"):
        write_patches(patches, edit=True)
    assert Path("a.yaml").read_text() == ONE_CORE
    assert sorted(path.name for path in Path().iterdir()) == ["a.yaml", "b.yaml"]
    assert "has changed" in make_patches(cluster, both).left_alone[0].reason


def test_writing_keeps_links_and_permissions():
    Path("real.yaml").write_text(ONE_CORE)
    Path("real.yaml").chmod(0o640)
    Path("link.yaml").symlink_to("real.yaml")
    write_patches(make_patches(read_cluster(["link.yaml"]), [ADVICE]), edit=True)
    assert Path("link.yaml").is_symlink()
    assert "250m" in Path("real.yaml").read_text()
    assert Path("real.yaml").stat().st_mode & 0o777 == 0o640


def test_a_compressed_file_gets_a_command():
    patches, _ = patch_text(gzip.compress(ONE_CORE.encode()), advice(cpu=2), name="a.yaml.gz")
    assert (len(patches.files), len(patches.commands)) == (0, 1)


def test_every_real_manifest_reads_back_with_the_advice():
    edited = 0
    for source in sorted(shared("manifests/k8s").rglob("*.y*ml")):
        shutil.copy(source, "real.yaml")
        cluster = read_cluster(["real.yaml"], tolerant=True)
        wanted = [
            advice(0.123, (321, 654), 1.5, each.key, member.name)
            for each in cluster.workloads
            for member in each.template.containers
        ]
        patches = make_patches(cluster, wanted)
        assert all("anchor" in left.reason for left in patches.left_alone), source
        if patches.left_alone or not patches.files:
            continue
        assert_diff_applies(patches)
        write_patches(patches, edit=True)
        for each in read_cluster(["real.yaml"], tolerant=True).workloads:
            for member in each.template.containers:
                assert (member.requests["cpu"], member.limits["memory"]) == (123, 654 * MIB)
                edited += 1
    assert edited > 50


@pytest.mark.parametrize("joint", ["\ufeff---\n", "---\n\ufeff", "---\n\ufeff---\n", "\ufeff"])
def test_files_that_were_joined_with_their_byte_order_marks_are_edited(joint):
    web = manifest("- name: app\n  resources: {requests: {cpu: 2}}\n")
    if "---" not in joint:
        web = json.dumps(yaml.safe_load(web)) + "\n"
    text = f"\ufeff{web}{joint}{web.replace('web', 'api')}"
    both = advice(cpu=0.25), advice(cpu=0.25, workload="default/Deployment/api")
    _, edited = patch_text(text, *both)
    assert edited == text.replace("cpu: 2", "cpu: 250m").replace('"cpu": 2', '"cpu": "250m"')
