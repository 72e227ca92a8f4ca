"""Nodes and requests, in the units of an `Occupancy`."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tonnage.model.gpus import cards_held, physical_gpus
from tonnage.model.node import Node
from tonnage.model.occupancy import GPU, RESOURCES
from tonnage.model.pod import Pod
from tonnage.model.resources import CPU, MEMORY, UNLIMITED, Amounts, gpu_count


class Cards:
    """Counts the GPUs of pods in whole cards, which is what they cost."""

    def __init__(self, nodes: Sequence[Node], smallest_bytes: float) -> None:
        """GPU memory is a share of the smallest device where a pod has no node yet."""
        self._nodes, self._smallest_bytes = {node.name: node for node in nodes}, smallest_bytes

    def held_by(self, pods: Sequence[Pod]) -> float:
        examples = {(id(pod.spec), *pod.annotations.items()): pod for pod in pods}
        if not any(cards_held(pod, None) for pod in examples.values()):
            return 0
        homes = (self._nodes.get(pod.node or "") for pod in pods)
        return sum(map(cards_held, pods, homes, [self._smallest_bytes] * len(pods)))


def amount_of(amounts: Amounts, resource: str) -> float:
    if resource == GPU:
        return gpu_count(amounts)
    return amounts.get(CPU, 0) / 1000 if resource == CPU else amounts.get(MEMORY, 0)


def total_capacity(nodes: Sequence[Node]) -> dict[str, float]:
    """Only the resources that the nodes have, and that every one of them limits."""
    totals = {
        resource: sum(
            physical_gpus(node) if resource == GPU else amount_of(node.allocatable, resource)
            for node in nodes
        )
        for resource in RESOURCES
        if all(node.allocatable.get(resource, 0) < UNLIMITED for node in nodes)
    }
    return {resource: total for resource, total in totals.items() if total > 0}


def steady(capacity: float | None, edges: NDArray[np.float64]) -> NDArray[np.float64] | None:
    return None if capacity is None else np.full(len(edges) - 1, float(capacity))
