"""Pods that leave as well as arrive."""

import numpy as np
import pytest

from tonnage.engine.devices import CLOSED, WHOLE, release
from tonnage.engine.kernel import kernel
from tonnage.engine.select import pack_stream
from tonnage.packing.policies import POLICIES
from tonnage.scheduling.demands import Demands
from tonnage.scheduling.state import ClusterState
from tonnage.sources.node_spec import make_nodes, parse_node_types


@kernel
def leave(ledger, sizes, devices, size, node, held):
    release(ledger, sizes, devices, size, node, held)


def place(site, state, size):
    node, held = np.zeros(1, np.int32), np.zeros(1, np.int64)
    shapes, stream = np.zeros(12, np.int32), np.array([size], np.int32)
    pack_stream(site, state.arrays[3], shapes, stream, node, held)
    return int(node[0]), int(held[0])


@pytest.mark.parametrize("policy", sorted(set(POLICIES) - {"random"}))
def test_cached_scores_follow_departures_and_everything_is_given_back(policy):
    random = np.random.default_rng(0)
    gpus, share = np.array([(0, 0), (1, 0), (2, 0), (1, 0.3), (1, 0.6), (2, 0.4)] * 2).T
    demands = Demands(cpu=np.arange(12) * 500, memory=np.zeros(12), gpus=gpus, gpu_share=share)
    state = ClusterState(make_nodes(parse_node_types("count=20,cpu=16,gpu=4")), demands)
    site, running, refused = state.site(policy, state.size_of), [], 0
    for _ in range(300):
        if running and random.random() < 0.25:
            leave(*state.arrays[:3], *running.pop(random.integers(len(running))))
        size, fresh = int(random.integers(12)), state.copy()
        node, held = place(site, state, size)
        assert (node, held) == place(fresh.site(policy, state.size_of), fresh, size)
        running += [(size, node, held)] * (node >= 0)
        refused += node < 0
    assert refused
    assert (state.gpus.free < WHOLE).all()
    for pod in running:
        leave(*state.arrays[:3], *pod)
    assert (state.gpus.free == CLOSED).all()
    assert (state.gpus.untouched == 4).all()
    assert not state.requested.any()
    assert not site.devices.kinds.any()
