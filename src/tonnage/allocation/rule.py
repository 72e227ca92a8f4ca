"""What each pod pays of its node's price, after the OpenCost specification.

Amounts are millicores, bytes and GPUs as their node advertises them, in that order.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonnage.engine.kernel import Floats
from tonnage.model.gpus import cards_of, physical_gpus, with_standard_gpus
from tonnage.model.node import Node
from tonnage.model.prices import UnitRates
from tonnage.model.resources import CPU, GIB, MEMORY, UNLIMITED

#: The resources whose usage is measured. GPUs come after them, and count as requested.
MEASURED = (CPU, MEMORY)
GPU_AXIS = len(MEASURED)


class NodeCosts(NamedTuple):
    """[resource, node]: what nodes offer, and the part of their price that is for it."""

    allocatable: Floats
    hourly_cost: Floats


def node_sizes(nodes: Sequence[Node]) -> tuple[Floats, Floats]:
    """What is allocatable [resource, node], and the cards [node]. No limit counts as nothing."""
    standard = [with_standard_gpus(node) for node in nodes]
    rows = [
        [*(node.allocatable.get(name, 0) for name in MEASURED), cards_of(node.allocatable, None)]
        for node in standard
    ]
    allocatable = np.array(rows, np.float64).reshape(-1, GPU_AXIS + 1).T
    cards = np.array([physical_gpus(node) for node in standard], np.float64)
    return np.where(allocatable < UNLIMITED, allocatable, 0), cards


def unit_costs(rates: UnitRates) -> Floats:
    """[resource, 1]"""
    return np.array([[rates.cpu / 1000], [rates.memory / GIB], [rates.gpu]])


def split_prices(prices: Floats, allocatable: Floats, cards: Floats, rates: UnitRates) -> NodeCosts:
    """The unit rates keep their ratios, and are scaled to add up to each node's price."""
    worth = unit_costs(rates) * np.vstack([allocatable[:GPU_AXIS], cards])
    # Where the rates give a node no worth, its whole price goes with its CPUs.
    worth[0, ~worth.any(axis=0)] = 1
    return NodeCosts(allocatable, worth * (prices / worth.sum(axis=0)))


def charge(held: Floats, node_of: NDArray[Any], nodes: NodeCosts) -> tuple[Floats, Floats]:
    """The hourly cost of each pod, and what is left idle of each node.

    `held` [resource, pod] is the larger of request and usage. Pods that hold more of a resource
    than their node has share its price.
    """
    count = nodes.allocatable.shape[1]
    charges, idle = np.zeros(len(node_of)), nodes.hourly_cost.sum(axis=0)
    for amounts, allocatable, cost in zip(held, *nodes, strict=True):
        if not cost.any():
            continue
        taken = np.bincount(node_of, amounts, count)
        whole = np.maximum(allocatable, taken)
        rate = np.divide(cost, whole, out=np.zeros(count), where=whole > 0)
        charges += amounts * rate.take(node_of)
        idle -= taken * rate
    return charges, np.maximum(idle, 0)
