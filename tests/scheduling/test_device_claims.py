"""Dynamic resource allocation in each command. test_recordings.py has the real scheduler's word."""

import pytest

import tonnage
from tests.support.builders import cluster_of, node, pod, workload, write_list
from tests.support.devices import (
    ATTRIBUTES,
    CLASSES,
    DRIVER,
    claim,
    claim_template,
    device_slice,
    from_template,
    gpu,
    named,
    wanted,
)
from tonnage.errors import InputError
from tonnage.model.gpus import gpu_request, physical_gpus

IS_H100 = f'{ATTRIBUTES}.productName == "H100"'
MEMORY = f'device.capacity["{DRIVER}"].memory'
VERSION = f"{ATTRIBUTES}.cudaComputeCapability"


def machine(name, *models):
    return [node(name, "32"), device_slice(name, [gpu(n, each) for n, each in enumerate(models)])]


def claimant(name, template="t", **fields):
    return pod(name, owner="ReplicaSet/app", resourceClaims=[from_template(template)], **fields)


def holding(name, on, *devices, template="t", request=None):
    """A running pod, with the claim that was made for it."""
    status = {"resourceClaimStatuses": [{"name": template, "resourceClaimName": name}]}
    made = claim(name, request or wanted(len(devices)), on=on, holding=devices)
    return [claimant(name, template, on=on) | {"status": status}, made]


def nodes_of(tmp_path, *items):
    result = tonnage.place(write_list(tmp_path, *CLASSES, *items), order="input")
    return [each.node for each in result.placements], result


@pytest.mark.parametrize(
    ("expression", "fits"),
    [
        (f'{MEMORY} == quantity("40960Mi")', True),
        (f'{MEMORY}.sub(quantity("1Gi")).isGreaterThan(quantity("39Gi"))', False),
        (f"{MEMORY}.asInteger() == 40 * 1024 * 1024 * 1024", True),
        (f'{VERSION}.isLessThan(semver("10.0.0"))', True),
        (f'{VERSION}.compareTo(semver("8.0.0+build")) == 0', True),
        ('semver("1.0.0-2").isLessThan(semver("1.0.0-10"))', True),
        ('semver("1.0.0-a").isLessThan(semver("1.0.0-a.1"))', True),
        (f'{ATTRIBUTES}.?absent.orValue("x") == "x"', True),
        ('"index" in device.attributes["other.example.com"]', False),
        (f"{ATTRIBUTES}.absent == 1", False),
    ],
)
def test_selectors_follow_kubernetes(tmp_path, expression, fits):
    items = *machine("a", "A100"), claim_template("t", wanted(1, expression)), claimant("p")
    nodes, result = nodes_of(tmp_path, *items)
    assert (nodes, result.unmodelled) == (["a" if fits else None], [])


def test_a_running_pod_holds_the_devices_that_its_claim_names(tmp_path):
    items = [*machine("a", "A100", "H100"), claim_template("t", wanted(1, IS_H100)), claimant("p")]
    assert nodes_of(tmp_path, *items, *holding("r", "a", "gpu-0"))[0] == ["a"]
    assert nodes_of(tmp_path, *items, *holding("r", "a", "gpu-1"))[0] == [None]


def test_an_allocated_claim_keeps_its_devices_for_its_own_pods(tmp_path):
    kept = claim("kept", wanted(1), on="a", holding=["gpu-0"])
    items = [*machine("a", "A100"), node("b", "64"), kept, claim_template("t", wanted(1))]
    pods = [claimant("other"), *(pod(name, resourceClaims=[named("kept")]) for name in "xy")]
    assert nodes_of(tmp_path, *items, *pods)[0] == [None, "a", "a"]


@pytest.mark.parametrize(
    ("items", "words"),
    [
        ([claim_template("t", wanted(1, "device.unheardOf()"))], "cannot evaluate"),
        ([], "ResourceClaimTemplate that is not in the input"),
        ([claim_template("t", wanted(1)), claimant("r", "absent", on="a")], "running pods hold"),
    ],
)
def test_what_cannot_be_judged_is_named(tmp_path, items, words):
    _, result = nodes_of(tmp_path, *machine("a", "A100"), *items, claimant("p"))
    assert any(words in each.what and "default/p" in each.pods for each in result.unmodelled)


def test_claimed_gpus_count_as_any_others(tmp_path):
    app = workload("app", 3, resourceClaims=[from_template("t")])
    items = *machine("a", *["H100"] * 4), claim_template("t", wanted(2)), app
    cluster = cluster_of(tmp_path, *items, claimant("p"))
    assert (physical_gpus(cluster.nodes[0]), gpu_request(cluster.pods[0]).gpus) == (4, 2)
    run = tonnage.pack(write_list(tmp_path, *items)).runs[0]
    assert (run.placed, run.unplaced, run.allocated.gpu) == (2, 1, 1)


def test_cards_that_a_device_plugin_offers_too_count_once(tmp_path):
    both = node("a", extra={"nvidia.com/gpu": "1"}), device_slice("a", [gpu(0)])
    assert physical_gpus(cluster_of(tmp_path, *both).nodes[0]) == 1


def test_a_plan_moves_a_claim_only_to_devices_that_match(tmp_path):
    machines = [*machine("a", "H100", "H100"), *machine("b", "H100", "H100"), *machine("c", "T4")]
    request = wanted(1, IS_H100)
    pods = [each for on in "ab" for each in holding(f"on-{on}", on, "gpu-0", request=request)]
    path = write_list(tmp_path, *CLASSES, *machines, claim_template("t", request), *pods)
    result = tonnage.plan(path, survive="none")
    assert {each.node for each in result.assignments} in ({"a"}, {"b"})
    assert (result.after.nodes, result.unmodelled) == (1, [])


def test_a_plan_leaves_a_shared_claim_where_it_is(tmp_path):
    items = [*CLASSES]
    for on in "ab":
        items += [*machine(on, "H100", "H100"), claim(on, wanted(1), on=on, holding=["gpu-0"])]
        items.append(pod(on, on=on, owner=f"ReplicaSet/{on}", resourceClaims=[named(on)]))
    result = tonnage.plan(write_list(tmp_path, *items), survive="none")
    assert ["a claim that is shared" in each.reason for each in result.kept] == [True, True]


def test_headroom_counts_devices_one_by_one(tmp_path):
    app = workload("app", 0, resourceClaims=[from_template("t")])
    pairs = claim_template("t", wanted(2), match=f"{DRIVER}/productName")
    path = write_list(tmp_path, *machine("a", "T4", "T4", "T4", "H100"), pairs, app)
    assert [each.replicas for each in tonnage.place(path, headroom=True).headroom] == [1]


def test_the_first_version_of_the_api_is_read(tmp_path):
    made, published = machine("a", "H100")
    [device] = published["spec"]["devices"]
    published["spec"]["devices"] = [{"name": device.pop("name"), "basic": device}]
    template = claim_template("t")
    template["spec"]["spec"]["devices"]["requests"] = [{"name": "r", **wanted(1, IS_H100)}]
    assert nodes_of(tmp_path, made, published, template, claimant("p"), claimant("q"))[0] == [
        "a",
        None,
    ]


def test_a_snapshot_keeps_what_decides_and_no_configuration(tmp_path):
    template = claim_template("t", wanted(1, IS_H100))
    template["spec"]["spec"]["devices"]["config"] = [{"opaque": {"parameters": {"key": "hunter2"}}}]
    machines = *machine("a", "A100", "H100"), *machine("b", "A100", "H100")
    items = *CLASSES, *machines, template, *holding("r", "a", "gpu-1"), claimant("p"), claimant("q")
    tonnage.snapshot(write_list(tmp_path, *items), to=(saved := tmp_path / "saved.json"))
    assert [each.node for each in tonnage.place(saved).placements] == ["b", None]
    assert "hunter2" not in saved.read_text()


def test_a_bad_attribute_is_refused_with_its_line(tmp_path):
    device = {"name": "gpu-0", "attributes": {"driverVersion": {"version": "latest"}}}
    with pytest.raises(InputError, match="gpu-0: 'latest' is not a version") as refusal:
        cluster_of(tmp_path, device_slice("a", [device]))
    assert refusal.value.line > 1
