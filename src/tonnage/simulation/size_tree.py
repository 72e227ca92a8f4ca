"""Builds the tree in which the event loop looks for waiting jobs that fit."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tonnage.engine.devices import WHOLE
from tonnage.engine.events.size_tree import LARGE, MAIN, PIECES, REQUEST, VERTEX, SizeTree
from tonnage.engine.events.state import NONE, LoopState, Records
from tonnage.engine.kernel import Ints, Longs
from tonnage.engine.ledger import GPU_ROW
from tonnage.simulation.shapes import Shapes

SHORT_QUEUE = 12
#: So that a key is exact as a float.
_KEY_BITS = 52


def new_size_tree(run: LoopState, shapes: Shapes, ranks: Ints, estimates: Longs) -> SizeTree:
    """`estimates` has a typical one for each subqueue. They only decide which are neighbours."""
    records, state, subqueues = shapes.records, shapes.state, run.subqueues
    largest = np.where(records["wholes"] > 0, records["whole_size"], records["size"])
    of_pods = records["pods"] > 0
    largest[of_pods] = shapes.pod_sizes[records["first_pod"][of_pods]]
    needs = np.zeros((len(records), REQUEST + len(state.resources)))
    needs[:, PIECES], needs[:, LARGE] = np.maximum(records["wholes"], 1), 1 - records["small"]
    needs[:, MAIN] = shapes.amounts[:, run.rules.main_amount]
    needs[:, REQUEST:] = state.request[largest]

    own = needs[subqueues["shape"]]
    node_class = state.node_class[largest][subqueues["shape"]]
    shared = {"team": subqueues["team"], "owner": subqueues["owner"], "node_class": node_class}
    gpus = np.ceil(own[:, REQUEST + GPU_ROW] / WHOLE)
    keys = [*shared.values(), own[:, PIECES], gpus, _z_order([*own[:, REQUEST:].T, estimates])]
    vertices, leaves, height = _radix_tree([key.astype(np.int64) for key in keys], shared)
    nodes, resources = state.allocatable.shape[::-1]
    return SizeTree(
        short_queue=SHORT_QUEUE,
        vertices=vertices,
        root=int(vertices["parent"].argmin()) if len(vertices) else NONE,
        leaves=leaves,
        needs=needs,
        least=np.zeros((len(ranks), len(vertices), needs.shape[1])),
        ranks=ranks,
        stack=np.zeros((height + 2, 2), np.int32),
        rooms=np.zeros((nodes, resources)),
        room_nodes=np.zeros(nodes, np.int32),
        freed=np.zeros((nodes, resources)),
        by_team=np.zeros(len(run.allocation.by_team)),
    )


def _z_order(columns: list[NDArray[Any]]) -> Longs:
    """The bits of each value's quantile, interleaved, so that the columns split in turn."""
    varied = [column for column in columns if len(column) and np.ptp(column)]
    bits = min(_KEY_BITS // max(len(varied), 1), len(columns[0]).bit_length())
    spread = np.zeros(1, np.int64)
    for bit in range(bits):
        spread = np.append(spread, spread | 1 << bit * len(varied))
    codes = np.zeros(len(columns[0]), np.int64)
    for column in varied:
        _, value_of, counts = np.unique(column, return_inverse=True, return_counts=True)
        below = np.cumsum(counts) - counts
        codes = codes << 1 | spread[(below << bits) // len(column)][value_of]
    return codes


def _radix_tree(keys: list[Longs], shared: dict[str, NDArray[Any]]) -> tuple[Records, Ints, int]:
    """Each vertex splits its leaves at the first bit in which their keys differ.

    Returns the vertices, the leaf of each key, and a bound on the depth. `shared` is by key too.
    """
    count = len(keys[0])
    order = np.lexsort([key for key in reversed(keys) if key.any()] or keys[:1])
    heights = np.zeros(max(count - 1, 0), np.int16)
    for position, key in enumerate([np.arange(count), *(key[order] for key in reversed(keys))]):
        bit = np.frexp(key[1:] ^ key[:-1])[1]
        heights[bit > 0] = bit[bit > 0] + position * (_KEY_BITS + 1)
    vertices = np.full(count + len(heights), NONE, VERTEX)
    for name, values in shared.items():
        vertices[name][::2] = values[order]
    # Neighbouring runs of leaves are joined from the lowest split up. A run is known at its ends.
    top, other_end, leaves = 2 * np.arange(count), np.arange(count), np.zeros(count, np.int32)
    leaves[order] = top
    gaps = np.argsort(heights, kind="stable")
    levels = np.split(gaps, np.flatnonzero(np.diff(heights[gaps])) + 1)
    for joined in levels:
        new, left, right = 2 * joined + 1, top[joined], top[joined + 1]
        vertices["left"][new], vertices["right"][new] = left, right
        vertices["parent"][left] = vertices["parent"][right] = new
        for field in (vertices[name] for name in shared):
            field[new] = np.where(field[left] == field[right], field[left], NONE)
        first, last = other_end[joined], other_end[joined + 1]
        other_end[first], other_end[last], top[first], top[last] = last, first, new, new
    return vertices, leaves, len(levels)
