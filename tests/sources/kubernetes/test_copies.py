"""A large dump is scanned for copies of pods. That must give what parsing every pod gives."""

import copy
import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import pytest

from tests.support.recorded_progress import Task, recorded_progress
from tonnage.errors import InputError
from tonnage.sources.documents import json_list, splitting
from tonnage.sources.kubernetes import reader
from tonnage.sources.kubernetes.copies import replica_likeness
from tonnage.sources.manifests import read_cluster

Json = dict[str, Any]


def replica(number: int, owner: str = "ReplicaSet", pinned: bool = False) -> Json:
    token, node = f"kube-api-access-{number}x", f"node-{number * 7}"
    time = f"2025-03-01T08:00:{number % 60:02}Z"
    container = {
        "name": "main",
        "image": "shop:1",
        "args": ["--greeting", 'say "hi"\\', "é"],
        "env": [{"name": "GOMAXPROCS", "value": "2"}],
        "resources": {"requests": {"cpu": "1"}},
        "volumeMounts": [{"name": token, "mountPath": "/etc/nginx"}],
    }
    spec = {
        "containers": [container],
        "nodeName": node,
        "nodeSelector": {"disk": "ssd"},
        "tolerations": [{"key": "batch", "operator": "Equal", "value": "yes"}],
        "volumes": [
            {"name": "cache", "emptyDir": {}},
            {"name": "data", "persistentVolumeClaim": {"claimName": "data"}},
            {"name": token, "projected": {"sources": []}},
        ],
    }
    if pinned:
        terms = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        spec["affinity"] = {"nodeAffinity": required}
    metadata = {
        "name": f"shop-{number}",
        "namespace": "team",
        "uid": f"u{number}",
        "creationTimestamp": time,
        "labels": {"app": "shop"},
        "annotations": {"cni.example/address": f"10.0.0.{number}", "tonnage/note": "1"},
        "ownerReferences": [{"kind": owner, "name": "shop", "controller": True}],
    }
    state = {
        "name": "main",
        "containerID": f"containerd://{number**5}",
        "lastState": {"terminated": {"reason": "OOMKilled"}},
        "resources": {"requests": {"cpu": "1"}},
    }
    status = {"phase": "Running", "startTime": time, "containerStatuses": [state]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status}


def dump(items: list[Json], indent: int | None = None) -> bytes:
    document = {"apiVersion": "v1", "items": items, "kind": "List"}
    return json.dumps(document, indent=indent, ensure_ascii=False).encode()


def outcome(path: Path) -> object:
    try:
        cluster = read_cluster([path], tolerant=True)
    except InputError as error:
        return str(error)
    lines = [(pod.origin.line, pod.origin.at("spec", "nodeName").line) for pod in cluster.pods[-2:]]
    pods = msgspec.to_builtins(cluster.pods, enc_hook=lambda value: type(value).__name__[-5:])
    return pods, lines, cluster.skipped, list(map(str, cluster.errors))


def check_both_ways(content: bytes, folder: Path) -> None:
    path = folder / "dump.json"
    path.write_bytes(content)
    parsed = outcome(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(splitting, "MIN_SCANNED_BYTES", 0)
        assert outcome(path) == parsed, content


def string_places(value: Any) -> Iterator[tuple[Any, Any]]:
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(child, str):
            yield value, key
        elif isinstance(child, dict | list):
            yield from string_places(child)


@pytest.mark.parametrize("indent", [None, 4])
def test_replicas_of_running_pods_are_found_as_copies(indent: int | None) -> None:
    content = dump([replica(number) for number in range(12)], indent)
    scanned = json_list.scanned_list(content, "dump.json", 1, replica_likeness())
    assert scanned is not None
    [(_, copies)] = scanned.items_with_copies()
    assert copies is not None
    assert copies.columns[0] == [f"shop-{number}" for number in range(1, 12)]


@pytest.mark.parametrize(
    ("owner", "pinned"),
    [("ReplicaSet", False), ("ReplicaSet", True), ("DaemonSet", True), ("DaemonSet", False)],
)
def test_a_change_to_any_string_of_a_replica(owner: str, pinned: bool, tmp_path: Path) -> None:
    items = []
    for place in range(len(list(string_places(replica(0, owner, pinned))))):
        for text in ("2", ""):
            for changed in (0, 1):
                pair = [replica(len(items) + each, owner, pinned) for each in range(2)]
                holder, key = list(string_places(pair[changed]))[place]
                holder[key] = text
                items += [*pair, {"kind": "Separator"}]
    check_both_ways(dump(items), tmp_path)


def test_replicas_that_differ_in_one_string_alone(tmp_path: Path) -> None:
    for owner in ("Job", "DaemonSet", "Node"):
        first, items = replica(1, owner, pinned=True), []
        for place in range(len(list(string_places(first)))):
            pair = copy.deepcopy(first), copy.deepcopy(first)
            holder, key = list(string_places(pair[1]))[place]
            holder[key] = "2"
            for number, each in enumerate(pair):
                each["metadata"]["name"] = f"shop-{place}-{number}"
            items += pair
        check_both_ways(dump(items), tmp_path)


def test_a_local_volume_that_is_named_like_a_token(tmp_path: Path) -> None:
    items = [replica(number) for number in range(3)]
    for each in items:
        each["spec"]["volumes"][2]["emptyDir"] = {}
    check_both_ways(dump(items), tmp_path)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"uid"', b'"name": "shop-0", "uid"'),
        (b'"uid"', b'"n\\u0061me": "shop-0", "uid"'),
        (b'"shop-1"', b'"sh\\u006fp-1"'),
        (b'"shop-1"', b'"shop-0"'),
        (b'"shop-1"', b'"' + b"x" * 300 + b'"'),
        (b'"u1"', b'"\xff"'),
        (b'"u1"', b'"\n"'),
        (b'"u1"', b"[" * 200 + b"]" * 200),
        (b'"kind": "List"', b'"kind": "List", "items": []'),
        (b'"kind": "List"}', b'"kind": "List"} {"kind": "List", "items": []}'),
        (b'"items": [', b'"metadata": {"items": [{}]}, "items": ['),
        (b'"items": [', b'"items": [1, '),
        (b'], "kind": "List"', b', ], "kind": "List"'),
    ],
)
def test_odd_text(old: bytes, new: bytes, tmp_path: Path) -> None:
    content = dump([replica(number) for number in range(3)])
    assert old in content
    check_both_ways(content.replace(old, new), tmp_path)


def test_damaged_text(tmp_path: Path) -> None:
    content, rng = dump([replica(number) for number in range(3)], indent=0), random.Random(1)
    for _ in range(60):
        at = rng.randrange(len(content))
        damage = rng.choice([b"", b"x", b'"', b"\\", b"{", b"}", b"[", b"]", b",", b":"])
        rest = content[at + rng.randrange(2) :] if rng.random() < 0.8 else b""
        check_both_ways(content[:at] + damage + rest, tmp_path)


def test_copies_across_batches(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(json_list, "_BATCH_ITEMS", 4)
    for count in (8, 9):
        check_both_ways(dump([replica(number) for number in range(count)], indent=2), tmp_path)


@pytest.mark.parametrize("least_scanned_bytes", [0, 2**30])
def test_a_long_list_shows_progress(
    least_scanned_bytes: int, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(splitting, "MIN_SCANNED_BYTES", least_scanned_bytes)
    monkeypatch.setattr(reader, "MIN_ITEMS_WITH_PROGRESS", 5)
    path = tmp_path / "dump.json"
    path.write_bytes(dump([replica(number) for number in range(7)]))
    with recorded_progress() as tasks:
        read_cluster([path])
    assert tasks == [Task(f"Reading {path}", total=7, done=7)]
