"""The distinct demands of jobs, cut into pieces that each fit one node."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonnage.engine.events.state import AMOUNTS, GPU_AMOUNT, NONE, SHAPE, Records
from tonnage.engine.kernel import Flags, Floats, Longs
from tonnage.model.job import JobLog
from tonnage.model.node import Node
from tonnage.model.resources import WHOLE_GPU
from tonnage.scheduling.demands import Demands
from tonnage.scheduling.state import ClusterState
from tonnage.simulation.constraints import EXCLUDED, node_refusals
from tonnage.simulation.nodes import node_amounts

#: A demand is a row of the amounts, and then its node class: a row of the refusals.
NODE_CLASS = AMOUNTS


class Obstacle(IntEnum):
    """Why a job can never start."""

    NONE = 0
    TOO_LARGE = 1
    TOO_FEW_NODES = 2
    OVER_QUOTA = 3
    NO_PARTITION = 4
    NO_ALLOWED_NODE = 5


@dataclass(frozen=True)
class Shapes:
    """The distinct demands of a log's jobs, as the engine's arrays."""

    #: [shape, amounts and node class]
    demands: Longs
    records: Records
    #: [shape, amount]: what its pieces hold together.
    amounts: Floats
    #: [shape]: values of `Obstacle`.
    obstacles: Flags
    state: ClusterState
    #: No more whole pieces than this can be on the nodes at once.
    most_pieces: float


class _Gang(NamedTuple):
    wholes: int
    whole: Floats
    remainder: Floats


class ShapeMaker:
    """Cuts demands into pieces for a set of nodes, and finds those that can never fit."""

    def __init__(self, nodes: Sequence[Node], log: JobLog, main_amount: int) -> None:
        self._nodes = nodes
        self._spans_nodes = log.spans_nodes
        self._main_amount = main_amount
        self.room = node_amounts(nodes)
        self.capacity: Floats = self.room.sum(axis=0)
        #: By job.
        self.node_class, self._refusals = node_refusals(log, nodes)

    def make(self, demands: Longs) -> Shapes:
        count, node_class = len(demands), demands[:, NODE_CLASS]
        single = demands[:, :AMOUNTS].astype(np.float64)
        whole, records = np.zeros_like(single), np.zeros(count, SHAPE)
        obstacles = np.zeros(count, np.uint8)
        for shape in np.flatnonzero(~self.fits_one_node(demands)):
            refusals = self._refusals[node_class[shape]]
            gang = self._gang(single[shape], self.room[refusals == 0])
            if gang is Obstacle.TOO_LARGE and EXCLUDED in refusals:
                gang = Obstacle.NO_ALLOWED_NODE
            if isinstance(gang, Obstacle):
                obstacles[shape], single[shape] = gang, 0
            else:
                records["wholes"][shape], whole[shape], single[shape] = gang
        gangs = np.flatnonzero(records["wholes"])
        state = self._state(
            np.vstack([single, whole[gangs]]), np.append(node_class, node_class[gangs])
        )
        exact = (records["wholes"] > 0) & ~single.any(axis=1)
        records["size"] = np.where(exact, NONE, state.size_of[:count])
        records["whole_size"][gangs] = state.size_of[count:]
        amounts = single + whole * records["wholes"][:, None]
        records["small"] = amounts[:, self._main_amount] < self.room[:, self._main_amount].max()
        records["weight"] = self._weights(amounts)
        return Shapes(demands, records, amounts, obstacles, state, self._most_pieces(whole[gangs]))

    def fits_one_node(self, demands: Longs) -> NDArray[np.bool_]:
        amounts, node_class = demands[:, :AMOUNTS], demands[:, NODE_CLASS]
        fits = np.zeros(len(amounts), np.bool_)
        for kind in np.unique(np.hstack([self.room, self._refusals.T]), axis=0):
            fits |= (amounts <= kind[:AMOUNTS]).all(axis=1) & (kind[AMOUNTS:][node_class] == 0)
        return fits

    def _gang(self, demand: Floats, room: Floats) -> _Gang | Obstacle:
        """Whole nodes of the largest kind that there are enough of, and the rest on one more."""
        cuts = (self._cut(demand, kind) for kind in np.unique(room, axis=0))
        gangs = sorted((gang for gang in cuts if gang), key=lambda gang: gang.wholes)
        for gang in gangs:
            wholes = (gang.whole <= room).all(axis=1).sum()
            with_remainder = (gang.remainder <= room).all(axis=1).sum()
            if wholes >= gang.wholes and with_remainder >= gang.wholes + gang.remainder.any():
                return gang
        return Obstacle.TOO_FEW_NODES if gangs else Obstacle.TOO_LARGE

    def _cut(self, demand: Floats, node: Floats) -> _Gang | None:
        """The resource that fills a node first sets the pieces; the others are in proportion."""
        asked = np.flatnonzero(demand)
        filled = asked[np.argmin(node[asked] / demand[asked])] if len(asked) else GPU_AMOUNT
        if not self._spans_nodes:
            filled = GPU_AMOUNT
        if not 0 < node[filled] < demand[filled]:
            return None
        wholes = int(demand[filled] // node[filled])
        whole = np.floor(demand * node[filled] / demand[filled])
        whole[filled] = node[filled]
        whole[GPU_AMOUNT] = math.ceil(whole[GPU_AMOUNT] / WHOLE_GPU) * WHOLE_GPU
        remainder = np.clip(demand - wholes * whole, 0, whole) * bool(demand[filled] % node[filled])
        return _Gang(wholes, whole, remainder) if (whole <= node).all() else None

    def _state(self, pieces: Floats, node_class: Longs) -> ClusterState:
        cpu, memory, gpu_milli = pieces.T
        demands = Demands(
            cpu=cpu,
            memory=memory,
            gpus=gpu_milli / WHOLE_GPU,
            node_class=node_class,
            refusals=self._refusals,
        )
        return ClusterState(self._nodes, demands)

    def _weights(self, amounts: Floats) -> Floats:
        """GPUs. A job with none weighs what its largest share of the cluster would in GPUs."""
        main, capacity = self._main_amount, self.capacity
        shares = np.divide(amounts, capacity, out=np.zeros_like(amounts), where=capacity > 0)
        like = shares.max(axis=1, initial=0) * (capacity[main] if capacity[main] < math.inf else 0)
        return np.maximum(np.where(amounts[:, main] > 0, amounts[:, main], like), 1.0)

    def _most_pieces(self, wholes: Floats) -> float:
        """Each whole piece takes all that some kind of node has of some resource."""
        most = 0.0
        for column in range(AMOUNTS):
            room = self.room[:, column]
            filling = wholes[:, column][np.isin(wholes[:, column], room[room > 0])]
            most += self.capacity[column] / filling.min() if len(filling) else 0
        return most
