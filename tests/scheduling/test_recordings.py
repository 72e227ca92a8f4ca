"""The engine against recordings of the real kube-scheduler, from 1.31 to 1.34."""

import gzip
import json
from pathlib import Path

import pytest

from tests.support.replay import disagreements
from tests.support.shared import shared

KEPT = sorted(Path(__file__).with_name("recordings").glob("*.json.gz"))


def load(path):
    return json.loads(gzip.decompress(path.read_bytes()))


@pytest.mark.parametrize("path", KEPT, ids=lambda path: path.name)
def test_every_kept_decision_agrees(path, tmp_path):
    assert disagreements(load(path), tmp_path) == []


def test_every_shared_decision_agrees(tmp_path):
    recordings = [load(path) for path in shared("scheduler").glob("*.json.gz")]
    assert sum(len(recording["steps"]) for recording in recordings) >= 1521
    assert [disagreements(recording, tmp_path) for recording in recordings] == [[]] * len(
        recordings
    )


def test_a_wrong_score_is_noticed(tmp_path):
    recording = load(KEPT[0])
    step = next(step for step in recording["steps"] if "totals" in step)
    step["totals"][0] += 1
    assert [each[:2] for each in disagreements(recording, tmp_path)] == [(step["pod"], "totals")]
