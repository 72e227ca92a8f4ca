"""The baselines of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023).

Their scores are whole numbers from 0 to 100, and the ties that this makes are part of each policy.
Amounts are scaled by the largest node's, where the paper has 128 cores and 8 GPUs.
"""

from typing import NamedTuple

import numpy as np

from tonnage.engine.devices import FRESH, TIGHTEST, WHOLE, Devices, share_on, tightest_slot
from tonnage.engine.kernel import inline
from tonnage.engine.ledger import CPU_ROW, GPU_ROW, MEMORY_ROW, Ledger, Sizes
from tonnage.engine.scorers.scorer import Scorer, Setup


class Scale(NamedTuple):
    """The largest node's amounts, which scores are relative to."""

    #: The resource weighed beside GPUs: CPU, or memory where CPU is not limited.
    host_row: int
    #: The most that any node has. 0 leaves the resource out.
    host: float
    gpu: float


@inline
def _free(ledger: Ledger, row: int, node: int, most: float) -> float:
    return min(ledger.allocatable[row, node] - ledger.requested[row, node], most)


@inline
def _mean(scale: Scale, host: float, gpu: float) -> float:
    summed = (host if scale.host else 0.0) + (gpu if scale.gpu else 0.0)
    return summed / 2 if scale.host and scale.gpu else summed


def _scale(setup: Setup) -> Scale:
    allocatable = setup.ledger.allocatable
    most = allocatable.max(axis=1, where=allocatable < np.inf, initial=0)
    host_row = CPU_ROW if most[CPU_ROW] else MEMORY_ROW
    return Scale(host_row, float(most[host_row]), float(most[GPU_ROW]))


@inline
def _indifferent(
    scale: Scale, ledger: Ledger, sizes: Sizes, devices: Devices, size: int, node: int
) -> tuple[float, int]:
    return 0.0, TIGHTEST


@inline
def _best_fit(
    scale: Scale, ledger: Ledger, sizes: Sizes, devices: Devices, size: int, node: int
) -> tuple[float, int]:
    """The least CPU and GPU left."""
    host = _free(ledger, scale.host_row, node, scale.host) - sizes.request[size, scale.host_row]
    gpu = _free(ledger, GPU_ROW, node, scale.gpu) - sizes.request[size, GPU_ROW]
    return float(
        np.floor(100 * (1 - _mean(scale, max(host, 0.0) / scale.host, gpu / scale.gpu)))
    ), TIGHTEST


@inline
def _dot_product(
    scale: Scale, ledger: Ledger, sizes: Sizes, devices: Devices, size: int, node: int
) -> tuple[float, int]:
    """The smallest dot product of what is free and what is requested."""
    host = _free(ledger, scale.host_row, node, scale.host) * sizes.request[size, scale.host_row]
    gpu = _free(ledger, GPU_ROW, node, scale.gpu) * sizes.request[size, GPU_ROW]
    product = _mean(scale, host / (scale.host * scale.host), gpu / (scale.gpu * scale.gpu))
    return float(np.floor(100 * (1 - min(max(product, 0.0), 1.0)))), TIGHTEST


@inline
def _gpu_packing(
    scale: Scale, ledger: Ledger, sizes: Sizes, devices: Devices, size: int, node: int
) -> tuple[float, int]:
    """A shared GPU, tightest first; then a used node; then an empty one, smallest first."""
    if devices.needed[size] == 0:
        return 0.0, TIGHTEST
    if devices.untouched[node] == devices.installed[node]:
        return float(33 - np.ceil(8 * devices.installed[node] * WHOLE / scale.gpu)), TIGHTEST
    slot = tightest_slot(devices, node, share_on(devices, size, node), 0)
    if slot == FRESH:
        return 49.0, TIGHTEST
    return float(100 - np.floor(10 * devices.free[node, slot] / WHOLE)), TIGHTEST


@inline
def _gpu_clustering(
    scale: Scale, ledger: Ledger, sizes: Sizes, devices: Devices, size: int, node: int
) -> tuple[float, int]:
    """Nodes with only this kind of pod, then with it among others, then empty; fullest first."""
    if devices.needed[size] == 0:
        return 0.0, TIGHTEST
    if devices.residents[node, devices.kind[size]]:
        band = 3 if devices.kinds[node] == 1 else 2
    else:
        band = 1 if devices.kinds[node] == 0 else 0
    taken = scale.gpu - _free(ledger, GPU_ROW, node, scale.gpu)
    return float(25 * band + np.floor(25 * taken / scale.gpu)), TIGHTEST


SCORERS = (
    Scorer("first-fit", _scale, _indifferent),
    Scorer("random", _scale, _indifferent, random=True),
    Scorer("best-fit", _scale, _best_fit),
    Scorer("dot-product", _scale, _dot_product),
    Scorer("gpu-packing", _scale, _gpu_packing),
    Scorer("gpu-clustering", _scale, _gpu_clustering),
)
