import numpy as np
import pytest

import tonnage
from tonnage.packing import gpu_lp


def bounds(nodes, generate):
    return tonnage.pack(nodes=nodes, generate=generate, policy="first-fit").bounds


def test_shares_are_packed_gpu_by_gpu():
    found = bounds("count=5,gpu=2", "count=30,gpu=0.6")
    assert found.allocated_ceiling == pytest.approx(0.6)
    assert found.no_rejection_load == pytest.approx(0.6)
    assert (found.placed_ceiling, found.nodes_needed) == (10, 15)


def test_shares_that_complete_each_other_are_paired():
    found = bounds("count=5,gpu=2", ["count=20,gpu=0.6", "count=20,gpu=0.4"])
    assert (found.no_rejection_load, found.nodes_needed) == (pytest.approx(1), 10)


def test_cpu_and_models_limit_the_ceiling():
    assert bounds("count=2,gpu=8,cpu=16", "count=30,gpu=1,cpu=4").allocated_ceiling == 0.5
    nodes = ["gpu=2,model=A", "gpu=6,model=B"]
    assert bounds(nodes, "count=30,gpu=1,model=A").allocated_ceiling == 0.25


@pytest.mark.parametrize(("pairs", "types"), [(200, 48), (40, 2), (2, 1)])
def test_merging_sizes_and_nodes_only_loosens_the_bounds(monkeypatch, pairs, types):
    random = np.random.default_rng(0)
    nodes = [f"gpu={g},cpu={random.integers(8, 60)}" for g in random.choice([2, 4, 8], 8)]
    pods = ["count=60,gpu=0.3/0.6/0.8/1/2,cpu=1..20", "count=20,cpu=2..9"]
    exact = bounds(nodes, pods)
    monkeypatch.setattr(gpu_lp, "_MAX_PAIRS", pairs)
    monkeypatch.setattr(gpu_lp, "_MAX_TYPES", types)
    merged = bounds(nodes, pods)
    assert merged.allocated_ceiling >= exact.allocated_ceiling - 1e-6
    assert merged.no_rejection_load >= exact.no_rejection_load - 1e-6
    assert merged.placed_ceiling >= exact.placed_ceiling
    assert merged.nodes_needed <= exact.nodes_needed


@pytest.mark.parametrize(
    ("nodes", "pods", "idle"),
    [
        (["gpu=2"], "count=3,gpu=0.75", {"fragments": 0.5}),
        (["count=2,gpu=3"], "count=3,gpu=2", {"fragments": 2}),
        (["gpu=4,cpu=2"], "count=3,gpu=0.75,cpu=1", {"fragments": 0.5, "no_cpu": 2}),
        (["gpu=4,memory=1Gi"], "count=3,gpu=1,memory=1Gi", {"no_memory": 3}),
        (["gpu=4,pods=1"], "count=3,gpu=1", {"other_resource": 3}),
        (["gpu=1,model=A", "gpu=4,model=B"], "count=3,gpu=1,model=A", {"wrong_model": 4}),
        (["gpu=4,cpu=4"], ["count=99,gpu=0.75,cpu=1", "count=1,gpu=0.01,cpu=4"], {"fragments": 1}),
        (["gpu=4"], "count=3,gpu=1", {"not_needed": 1}),
    ],
)
def test_idle_gpus_are_put_down_to_their_cause(nodes, pods, idle):
    causes = vars(tonnage.pack(nodes=nodes, generate=pods).runs[0].idle_gpus)
    assert {cause: gpus for cause, gpus in causes.items() if gpus} == idle
