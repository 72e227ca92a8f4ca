"""The `tonnage` policy: a pod goes where it spoils the least GPU for the pods to come.

All terms are in GPUs, and come from the mix of pods, so none depends on the size of a node.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from tonnage.engine.devices import FRESH, WHOLE, Devices, share_on
from tonnage.engine.kernel import Floats, Longs, helper, inline
from tonnage.engine.ledger import CPU_ROW, GPU_ROW, MEMORY_ROW, Ledger, Sizes
from tonnage.engine.scorers.gap_values import fit_gap_values
from tonnage.engine.scorers.scorer import Scorer, Setup

#: A GPU's free share is looked up in steps of this many to the device.
STEPS = 1000

_NO_WASTE = 2.0**29
_POINTS_PER_GPU = 2.0**23
_HOST_ROWS = [CPU_ROW, MEMORY_ROW]
#: Stands for a request of nothing, so that it can be divided by.
_TINY = 1e-9
_MAX_LARGE_SIZES = 256
_MAX_LARGE_CLASSES = 16


class Weights(NamedTuple):
    """The policy's settings. Each is a ratio, so that one setting serves any nodes and pods."""

    #: The softness of the maximum that values a gap, in GPUs.
    softness: float = 0.01
    #: Multiples of the mean CPU and memory per GPU, and the cost of a GPU that has less beside it.
    starvation_levels: tuple[float, ...] = (0.25, 0.4, 0.55, 1.2)
    starvation: tuple[float, ...] = (1.2, 0.3, 0.15, 0.06)
    #: These two multiply pressure: a class's share of demand over the share of GPUs it can use.
    large_pod: float = 0.07
    scarce_model: float = 0.09
    #: The cost of choosing a node with everything free, against one that the pod fills.
    host_slack: float = 0.0005
    gpu_slack: float = 0.0015


WEIGHTS = Weights()


class WasteModel(NamedTuple):
    """What the mix of pods makes free GPU, CPU and memory worth."""

    #: [build, step]: what a GPU with this much free is worth.
    worth: Floats
    #: [cpu and memory, level]: GPUs that one unit feeds, from frugal pods to hungry ones.
    gpus_per_unit: Floats
    #: [level]: the cost of each GPU that goes unfed at that level.
    starvation_weight: Floats
    #: [class] of pod with several GPUs: its GPUs, CPU and memory, and the premium on each
    #: untouched GPU that it could use.
    large_gpus: Floats
    large_cpu: Floats
    large_memory: Floats
    large_weight: Floats
    #: [node]: the cost of taking a GPU there from the pods that can run nowhere else.
    price: Floats
    #: [cpu, memory and GPU]: the cost of each unit left free beside the pod, to break ties.
    slack_weight: Floats
    #: [node]: `_node_waste` as it stands, and the change of the node that this reflects.
    current: Floats
    stamp: Longs


@inline
def _step(free: float) -> int:
    return int(free * (STEPS / WHOLE) + 0.5)


@inline
def _node_waste(
    model: WasteModel, room: float, untouched: float, cpu: float, memory: float
) -> float:
    """GPUs with too little CPU or memory beside them, less the premium of large pods."""
    waste = 0.0
    for each in range(len(model.starvation_weight)):
        fed = min(cpu * model.gpus_per_unit[0, each], memory * model.gpus_per_unit[1, each])
        waste += model.starvation_weight[each] * max(room - fed, 0.0)
    for each in range(len(model.large_gpus)):
        gpus = model.large_gpus[each]
        if untouched >= gpus:
            pods = min(untouched / gpus, cpu / model.large_cpu[each])
            pods = min(pods, memory / model.large_memory[each])
            waste -= model.large_weight[each] * int(pods) * gpus
    return waste


@helper
def _score(
    model: WasteModel, ledger: Ledger, sizes: Sizes, devices: Devices, size: int, node: int
) -> tuple[float, int]:
    """A score that is higher for less added waste, and the slot that earns it."""
    worth = model.worth[devices.build[node]]
    cpu = min(ledger.allocatable[CPU_ROW, node] - ledger.requested[CPU_ROW, node], 1e30)
    memory = min(ledger.allocatable[MEMORY_ROW, node] - ledger.requested[MEMORY_ROW, node], 1e30)
    untouched = float(devices.untouched[node])
    room = untouched * worth[STEPS]
    for slot in range(devices.slots[node]):
        room += worth[_step(max(devices.free[node, slot], 0.0))]
    if model.stamp[node] != devices.changed[node]:
        model.stamp[node] = devices.changed[node]
        model.current[node] = _node_waste(model, room, untouched, cpu, memory)
    cpu -= sizes.request[size, CPU_ROW]
    memory -= sizes.request[size, MEMORY_ROW]

    needed, share = devices.needed[size], share_on(devices, size, node)
    least, best_slot = 1e30, FRESH
    choices = devices.slots[node] if needed == 1 and share < WHOLE else 0
    for slot in range(choices + (needed <= untouched or choices == 0)):
        free = devices.free[node, slot] if slot < choices else WHOLE
        if free >= share:
            left = untouched if slot < choices else max(untouched - needed, 0.0)
            spent = needed * (worth[_step(free)] - worth[_step(free - share)])
            added = spent + _node_waste(model, room - spent, left, cpu, memory)
            if added < least:
                least, best_slot = added, slot if slot < choices else FRESH

    gpu = ledger.allocatable[GPU_ROW, node] - ledger.requested[GPU_ROW, node]
    slack = model.slack_weight[0] * cpu + model.slack_weight[1] * memory
    slack += model.slack_weight[2] * gpu
    cost = least - model.current[node] + model.price[node] * needed * share / WHOLE + slack
    points = _NO_WASTE - _POINTS_PER_GPU * cost / max(needed, 1)
    return min(max(points, 0.0), 2 * _NO_WASTE), best_slot


def _waste_model(setup: Setup, weights: Weights = WEIGHTS) -> WasteModel:
    sizes, devices, pods = setup.sizes, setup.devices, setup.pods
    gpus = pods * sizes.request[:, GPU_ROW] / WHOLE
    demand = gpus / max(gpus.sum(), _TINY)
    host = (pods * (gpus > 0)) @ sizes.request[:, _HOST_ROWS]
    gpus_per_unit = max(gpus.sum(), _TINY) / np.maximum(host, _TINY)
    shares = [_share_mix(share, pods * devices.needed) for share in devices.share.T]
    large_gpus, large_cpu, large_memory, pressure = _large_classes(setup, demand)
    nodes = len(devices.installed)
    return WasteModel(
        worth=np.array([_gap_worth(mix, weights.softness) for mix in shares]),
        gpus_per_unit=gpus_per_unit[:, None] / weights.starvation_levels,
        starvation_weight=np.array(weights.starvation) * gpus.any(),
        large_gpus=large_gpus,
        large_cpu=large_cpu,
        large_memory=large_memory,
        large_weight=weights.large_pod * pressure,
        price=weights.scarce_model * _model_pressure(setup, demand),
        slack_weight=_slack_weights(setup, weights, for_gpus=bool(gpus.any())),
        current=np.zeros(nodes),
        stamp=np.full(nodes, -1, np.int64),
    )


def _share_mix(share: Floats, wanted: Floats) -> tuple[tuple[int, float], ...]:
    """Each fraction of a GPU that is asked for, in steps, and how often."""
    partial = (share > 0) & (share < WHOLE)
    steps = np.maximum(share[partial] // (WHOLE / STEPS), 1).astype(np.intp)
    counts = np.bincount(steps, wanted[partial])
    return tuple((int(step), counts[step] / counts.sum()) for step in np.flatnonzero(counts))


@functools.lru_cache(maxsize=64)
def _gap_worth(mix: tuple[tuple[int, float], ...], softness: float) -> Floats:
    worth = np.linspace(0, 1, STEPS + 1)
    if mix:
        shares, frequency = (np.array(column) for column in zip(*mix, strict=True))
        # These prices fill a GPU as a random draw would, which keeps the odds from overflowing.
        prices = shares / STEPS + softness * np.log(frequency)
        fit_gap_values(shares, frequency, softness, prices, worth, np.zeros((3, STEPS + 1)))
    return worth


def _large_classes(setup: Setup, demand: Floats) -> Floats:
    """[GPUs, CPU, memory and pressure, class] for pods with several GPUs.

    Sizes are one class if they take as many GPUs and as much of the cluster is big enough for them.
    """
    needed, installed = setup.devices.needed, setup.devices.installed
    large = np.flatnonzero((needed > 1) & (demand > 0))
    large = large[np.argsort(-demand[large], kind="stable")[:_MAX_LARGE_SIZES]]
    host, capacity = setup.sizes.request[:, _HOST_ROWS], setup.ledger.allocatable[_HOST_ROWS].T
    members: dict[tuple[int, float], list[int]] = {}
    for size in large.tolist():
        holds = (capacity >= host[size]).all(axis=1) & (installed >= needed[size])
        if holds.any():
            members.setdefault((needed[size], holds @ installed / installed.sum()), []).append(size)
    classes = [
        (gpus, *np.average(host[alike], 0, demand[alike]), demand[alike].sum() / supply)
        for (gpus, supply), alike in members.items()
    ]
    classes = sorted(classes, key=lambda each: -each[-1])[:_MAX_LARGE_CLASSES]
    return np.ascontiguousarray(np.maximum(np.reshape(classes, (-1, 4)).T, _TINY))


def _model_pressure(setup: Setup, demand: Floats) -> Floats:
    """[node]: the demand on each of its GPUs, were every pod spread over all that it may use."""
    installed, refusals = setup.devices.installed, setup.sizes.refusals
    by_class = np.bincount(setup.sizes.node_class, demand, len(refusals))
    pressure = np.zeros(len(installed))
    for row in np.flatnonzero(by_class):
        allowed = refusals[row] == 0
        pressure += allowed * by_class[row] * installed.sum() / max(allowed @ installed, 1)
    return pressure - float(pressure.min(initial=math.inf))


def _slack_weights(setup: Setup, weights: Weights, *, for_gpus: bool) -> Floats:
    """Without GPUs these alone decide, as a best fit of CPU and memory."""
    allocatable = setup.ledger.allocatable[[*_HOST_ROWS, GPU_ROW]]
    most = allocatable.max(axis=1, initial=0)
    costs = np.array([weights.host_slack, 0, weights.gpu_slack] if for_gpus else [1, 1, 0])
    return np.where(most > 0, costs / np.maximum(most, 1), 0.0)


SCORERS = (Scorer("tonnage", _waste_model, _score, large=True),)
