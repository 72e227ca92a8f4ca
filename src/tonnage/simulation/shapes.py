"""The distinct demands of jobs, cut into pieces that each fit one node."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonnage.engine.events.state import AMOUNTS, GPU_AMOUNT, NONE, SHAPE, Records
from tonnage.engine.kernel import Flags, Floats, Ints, Longs
from tonnage.model.job import JobLog, constant
from tonnage.model.kueue import Flavor
from tonnage.model.node import Node
from tonnage.model.resources import CPU, MEMORY, PODS, UNLIMITED, WHOLE_GPU
from tonnage.scheduling.demands import Demands
from tonnage.scheduling.interning import Numbering
from tonnage.scheduling.state import ClusterState, amount_matrix
from tonnage.simulation.constraints import EXCLUDED, JobClasses, device_sizes, gpu_milli
from tonnage.simulation.jobs import amount_columns
from tonnage.simulation.nodes import node_amounts

#: A demand is a row of the amounts, its class in `JobClasses`, and the number of its gang of
#: pods, which is 0 for any other job.
NODE_CLASS, GANG = AMOUNTS, AMOUNTS + 1

#: With more, one job would be lost in the margin that the event loop leaves for rounding.
_MAX_SERVERS = 1e8

#: Each role of a gang: the amounts and class of one pod, and then how many there are.
_Roles = tuple[tuple[int, ...], ...]


class Obstacle(IntEnum):
    """Why a job can never start."""

    NONE = 0
    TOO_LARGE = 1
    TOO_FEW_NODES = 2
    OVER_QUOTA = 3
    NO_PARTITION = 4
    NO_ALLOWED_NODE = 5
    INADMISSIBLE = 6


@dataclass(frozen=True)
class Shapes:
    """The distinct demands of a log's jobs, as the engine's arrays."""

    #: [shape, column of a demand]
    demands: Longs
    records: Records
    pod_sizes: Ints
    #: [shape, amount]: what its pieces hold together.
    amounts: Floats
    #: [shape]: values of `Obstacle`.
    obstacles: Flags
    state: ClusterState
    #: No more whole pieces than this can be on the nodes at once.
    most_pieces: float

    def like_jobs_at_once(self) -> float | None:
        """How many of the first shape the empty nodes hold. None for gangs and shared GPUs."""
        shape, amounts, state = self.records[0], self.amounts[0], self.state
        if shape["wholes"] or shape["pods"] or amounts[GPU_AMOUNT] % WHOLE_GPU or not amounts.any():
            return None
        request = state.request[shape["size"]]
        asked, allowed = request > 0, state.allowed(state.node_class[shape["size"]])
        free = np.minimum(state.free[asked][:, allowed], 2.0**53)
        servers = float((free // request[asked, None]).min(axis=0).sum())
        return servers if servers < _MAX_SERVERS else None


class _Gang(NamedTuple):
    wholes: int
    whole: Floats
    remainder: Floats


class ShapeMaker:
    """Cuts demands into pieces for a set of nodes, and finds those that can never fit."""

    has_nodes = True

    def __init__(self, nodes: Sequence[Node], log: JobLog, main_amount: int) -> None:
        self._nodes, self._log = nodes, log
        self._main_amount = main_amount
        self.room = node_amounts(nodes)
        self.capacity: Floats = self.room.sum(axis=0)
        self.classes = JobClasses(log, nodes)
        self._device_sizes = device_sizes(nodes) if log.pods else []
        self._gangs: Numbering[_Roles] = Numbering({(): 0})
        #: Jobs that differ only in what no node limits have one shape.
        self._matters = [not (self.has_nodes and np.isinf(each).all()) for each in self.room.T]

    def columns(self) -> list[NDArray[Any]]:
        """The demands of the log's jobs."""
        log, nothing = self._log, constant(0, len(self._log), np.int64)
        amounts = zip(amount_columns(log), self._matters, strict=True)
        gangs = nothing
        if log.pods is not None and log.pod is not None and log.pods.gangs:
            gangs = np.array([self._gang_of(pod, {}) for pod in range(len(log.pods.each))])[log.pod]
        return [*(each if kept else nothing for each, kept in amounts), self.classes.of_jobs, gangs]

    def demand_of(self, job: int, flavors: Mapping[int, Sequence[Flavor]]) -> tuple[int, ...]:
        """With the flavors that Kueue gives each of its pod sets."""
        source = int(self.classes.sources[job])
        amounts = zip(amount_columns(self._log), self._matters, strict=True)
        node_class = self.classes.of(source, flavors.get(0, ()))
        gang = self._gang_of(source, flavors)
        return (*(int(each[job]) * kept for each, kept in amounts), node_class, gang)

    def pod_demand(self, pod: int, flavors: Mapping[int, Sequence[Flavor]] = {}) -> _Roles:
        assert self._log.pods is not None
        roles = []
        for position, (member, count) in enumerate(self._log.pods.members_of(pod)):
            each = self._log.pods.each[member]
            requests, gpus = each.spec.requests(), gpu_milli(each, self._device_sizes)
            node_class = self.classes.of(member, flavors.get(position, ()))
            roles.append((requests.get(CPU, 0), requests.get(MEMORY, 0), gpus, node_class, count))
        return tuple(roles)

    def make(self, demands: Longs) -> Shapes:
        count, node_class = len(demands), demands[:, NODE_CLASS]
        single = demands[:, :AMOUNTS].astype(np.float64)
        whole, records = np.zeros_like(single), np.zeros(count, SHAPE)
        obstacles, refusals = np.zeros(count, np.uint8), self.classes.refusals()
        of_pods = demands[:, GANG] > 0
        for shape in np.flatnonzero(~(of_pods | self.fits_one_node(demands))):
            refused = refusals[node_class[shape]]
            gang = self._gang(single[shape], self.room[refused == 0])
            if gang is Obstacle.TOO_LARGE and EXCLUDED in refused:
                gang = Obstacle.NO_ALLOWED_NODE
            if isinstance(gang, Obstacle):
                obstacles[shape], single[shape] = gang, 0
            else:
                records["wholes"][shape], whole[shape], single[shape] = gang
        amounts = single + whole * records["wholes"][:, None]
        roles = self._add_roles(demands[:, GANG], records, obstacles)
        single[of_pods] = 0
        gangs = np.flatnonzero(records["wholes"])
        state = self._state(
            np.vstack([single, whole[gangs], roles[:, :AMOUNTS]]),
            np.concatenate([node_class, node_class[gangs], roles[:, NODE_CLASS]]),
        )
        exact = of_pods | (records["wholes"] > 0) & ~single.any(axis=1)
        own_sizes, whole_sizes, role_sizes = np.split(state.size_of, [count, count + len(gangs)])
        records["size"], records["whole_size"][gangs] = (
            np.where(exact, NONE, own_sizes),
            whole_sizes,
        )
        records["small"] = amounts[:, self._main_amount] < self.room[:, self._main_amount].max()
        records["weight"] = self._weights(amounts)
        pod_sizes = np.repeat(role_sizes, roles[:, -1])
        most_pieces = self._most_pieces(whole[gangs])
        return Shapes(demands, records, pod_sizes, amounts, obstacles, state, most_pieces)

    def fits_one_node(self, demands: Longs) -> NDArray[np.bool_]:
        node_class, (room, others) = demands[:, NODE_CLASS], self._room_with_others()
        amounts = np.hstack([demands[:, :AMOUNTS], others[node_class]])
        fits, width = np.zeros(len(amounts), np.bool_), room.shape[1]
        for kind in np.unique(np.hstack([room, self.classes.refusals().T]), axis=0):
            fits |= (amounts <= kind[:width]).all(axis=1) & (kind[width:][node_class] == 0)
        return fits

    def _room_with_others(self) -> tuple[Floats, Floats]:
        """[node, amounts and other resources], and [class, other resource]."""
        names, asked = self.classes.others()
        offered = amount_matrix([node.allocatable for node in self._nodes], names)
        return np.hstack([self.room, offered.T.reshape(len(self._nodes), len(names))]), asked

    def _gang_of(self, pod: int, flavors: Mapping[int, Sequence[Flavor]]) -> int:
        """Its largest pods are placed first."""
        if self._log.pods is None or pod not in self._log.pods.gangs:
            return 0
        roles = self.pod_demand(pod, flavors)
        return self._gangs[
            tuple(sorted(roles, key=lambda role: role[GPU_AMOUNT::-1], reverse=True))
        ]

    def _add_roles(self, gang_of: Longs, records: Records, obstacles: Flags) -> Longs:
        """Fill in the shapes that are gangs of pods, and return their roles in a row."""
        gangs, listed = list(self._gangs), list[tuple[int, ...]]()
        if len(gangs) > 1:
            room, others = self._room_with_others()
            slots = amount_matrix([node.allocatable for node in self._nodes], [PODS]).T
            room, refusals = np.hstack([room, slots]), self.classes.refusals()
        for shape in np.flatnonzero(gang_of):
            roles = gangs[gang_of[shape]]
            records["pods"][shape] = sum(role[-1] for role in roles)
            obstacles[shape] = _gang_obstacle(roles, room, others, refusals)
            listed += roles
        records["first_pod"] = np.cumsum(records["pods"]) - records["pods"]
        return np.array(listed, np.int64).reshape(-1, GANG + 1)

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
        if not self._log.spans_nodes:
            filled = GPU_AMOUNT
        if self._log.pods or not 0 < node[filled] < demand[filled]:
            return None
        wholes = int(demand[filled] // node[filled])
        whole = np.floor(demand * node[filled] / demand[filled])
        whole[filled] = node[filled]
        whole[GPU_AMOUNT] = math.ceil(whole[GPU_AMOUNT] / WHOLE_GPU) * WHOLE_GPU
        remainder = np.clip(demand - wholes * whole, 0, whole) * bool(demand[filled] % node[filled])
        return _Gang(wholes, whole, remainder) if (whole <= node).all() else None

    def _state(self, pieces: Floats, node_class: Longs) -> ClusterState:
        cpu, memory, gpu_milli = pieces.T
        names, others = self.classes.others()
        demands = Demands(
            cpu=cpu,
            memory=memory,
            gpus=gpu_milli / WHOLE_GPU,
            extended=dict(zip(names, others[node_class].T, strict=True)),
            node_class=node_class,
            refusals=self.classes.refusals(),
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


class QuotaOnlyShapes(ShapeMaker):
    """For a run with no nodes: every job fits, and takes nothing of the one that stands in."""

    has_nodes = False

    def __init__(self, log: JobLog, main_amount: int) -> None:
        super().__init__([Node("quota", {PODS: UNLIMITED})], log, main_amount)
        self.capacity = np.full(AMOUNTS, np.inf)

    def make(self, demands: Longs) -> Shapes:
        amounts, records = demands[:, :AMOUNTS].astype(np.float64), np.zeros(len(demands), SHAPE)
        records["weight"] = self._weights(amounts)
        nothing = np.zeros(1)
        state = ClusterState(self._nodes, Demands(cpu=nothing, memory=nothing, gpus=nothing))
        obstacles = np.zeros(len(demands), np.uint8)
        return Shapes(demands, records, np.zeros(0, np.int32), amounts, obstacles, state, 0)


def _gang_obstacle(roles: _Roles, room: Floats, others: Floats, refusals: Flags) -> Obstacle:
    """Tries first fit on empty nodes, as the event loop will. `room` ends with the pod slots."""
    free = room.copy()
    for *amounts, node_class, count in roles:
        asked = np.array([*amounts, *others[node_class], 1], np.float64)
        if 0 < asked[GPU_AMOUNT] < WHOLE_GPU:
            asked[GPU_AMOUNT] = WHOLE_GPU / (WHOLE_GPU // asked[GPU_AMOUNT])
        allowed = refusals[node_class] == 0
        if not (allowed & (asked <= room).all(axis=1)).any():
            is_excluded = EXCLUDED in refusals[node_class]
            return Obstacle.NO_ALLOWED_NODE if is_excluded else Obstacle.TOO_LARGE
        each = np.floor((free[:, asked > 0] / asked[asked > 0]).min(axis=1) * (1 + 1e-15))
        placed = np.minimum(np.cumsum(np.minimum(each, count) * allowed), count)
        if placed[-1] < count:
            return Obstacle.TOO_FEW_NODES
        free -= np.diff(placed, prepend=0)[:, None] * asked
        free[:, GPU_AMOUNT] -= free[:, GPU_AMOUNT] % WHOLE_GPU
    return Obstacle.NONE
