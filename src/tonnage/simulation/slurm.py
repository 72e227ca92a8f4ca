"""Which of the given nodes are in a Slurm partition, and which have a type of GPU."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tonnage.model.job import JobLog
from tonnage.model.node import Node
from tonnage.model.selectors import GPU_MODEL, PARTITIONS
from tonnage.model.wording import some
from tonnage.simulation.nodes import Part


def partition_nodes(nodes: Sequence[Node], partitions: str) -> NDArray[np.bool_]:
    """The nodes that state one of these or are named for it, or else those that state none."""
    members = _members(nodes, partitions)
    if members.any():
        return members
    return np.array([not (partitions and PARTITIONS in node.labels) for node in nodes], np.bool_)


def gpu_type_models(nodes: Sequence[Node], types: str) -> str:
    """The nodes' own names for these types: `a100` is also `NVIDIA-A100-SXM4-80GB`."""
    wanted = [_words(each) for each in types.split("|") if each]
    models = {node.labels.get(GPU_MODEL, "") for node in nodes} - {""}
    alike = (m for m in models if any(_words(m) <= each or each <= _words(m) for each in wanted))
    return "|".join(sorted(alike)) or types


def separate_queues(log: JobLog, nodes: Sequence[Node]) -> list[Part]:
    """A job holds up only the partitions that share nodes with its own."""
    groups: list[tuple[list[int], NDArray[np.bool_]]] = []
    for code in np.unique(log.job_class.codes).tolist():
        codes, mask = [code], partition_nodes(nodes, log.job_class.names[code])
        if not mask.any():
            mask = ~mask
        for other_codes, other in (each for each in groups if (each[1] & mask).any()):
            codes, mask = codes + other_codes, mask | other
        groups = [*(each for each in groups if not (each[1] & mask).any()), (codes, mask)]
    if len(groups) == 1:
        return [Part(nodes, None)]
    return [
        Part(
            [nodes[n] for n in np.flatnonzero(mask).tolist()],
            np.flatnonzero(np.isin(log.job_class.codes, codes)),
        )
        for codes, mask in groups
    ]


def partition_notes(log: JobLog, nodes: Sequence[Node]) -> Iterator[str]:
    names = [name for name in log.job_class.names if name]
    unplaced = [name for name in names if not _members(nodes, name).any()]
    if len(names) > 1 and unplaced and partition_nodes(nodes, unplaced[0]).any():
        yield (
            f"no node is said to be in the partitions {some(unplaced)}, so they share the nodes "
            "that state none; add partition=NAME to --nodes"
        )


def _members(nodes: Sequence[Node], partitions: str) -> NDArray[np.bool_]:
    wanted = set(partitions.lower().split(",")) - {""}

    def names(node: Node) -> list[str]:
        stated = node.labels.get(PARTITIONS) or f"{node.type_name}|{node.labels.get(GPU_MODEL, '')}"
        return stated.lower().split("|")

    return np.array([not wanted.isdisjoint(names(node)) for node in nodes], np.bool_)


def _words(name: str) -> frozenset[str]:
    return frozenset(re.findall(r"[a-z0-9]+", name.lower())) - {"nvidia", "tesla"} or frozenset(
        [name]
    )
