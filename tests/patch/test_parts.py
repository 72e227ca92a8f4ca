"""A change that is split by team, or limited to its most valuable workloads."""

import json
from pathlib import Path

import pytest

from tests.support.builders import container, workload
from tests.support.patching import write_usage

#: Each workload's team, replicas and CPUs. All use half a CPU.
WORKLOADS = {
    "a": ("red", 1, "4"),
    "b": ("blue", 10, "2"),
    "c": ("red", 1, "1"),
    "d": ("red", 99, "9"),
}


@pytest.fixture
def patches(cli):
    for name, (team, replicas, cpu) in WORKLOADS.items():
        each = workload(name, replicas=replicas, containers=[container("app", cpu, "345Mi")])
        each["metadata"]["labels"] = {"team": team}
        if name == "d":
            each["kind"], each["apiVersion"], each["metadata"]["uid"] = "Job", "batch/v1", "d"
            each["spec"]["parallelism"] = replicas
        Path(f"{name}.json").write_text(json.dumps(each, indent=1))
    arguments = ["recommend", ".", "--usage", write_usage(*WORKLOADS), "-o", "json"]
    return lambda *flags: cli(*arguments, *flags)


def files(patches):
    return sorted({each["file"] for each in patches["changes"]})


def test_the_top_are_the_largest_changes_that_can_be_made(patches):
    assert files(patches("--top", 1).json()["patches"]) == ["b.json"]
    assert files(patches("--top", 2).json()["patches"]) == ["a.json", "b.json"]
    assert "less than 1" in patches("--top", 0).err


def test_the_parts_add_up_and_one_can_be_written_alone(patches):
    whole = patches("--by", "label:team", "--diff").json()["patches"]
    parts = {each["team"]: each for each in whole["parts"]}
    assert {team: files(each) for team, each in parts.items()} == {
        "blue": ["b.json"],
        "red": ["a.json", "c.json"],
    }
    assert sum(len(each["diff"]) for each in parts.values()) == len(whole["diff"])
    patches("--by", "label:team", "--team", "red", "--top", 1, "--write")
    assert files(patches("--diff").json()["patches"]) == ["b.json", "c.json"]
    assert "has no workload" in patches("--by", "label:team", "--team", "green").err
