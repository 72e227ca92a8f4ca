"""KRR's rule: CPU at the busiest pod's 95th percentile, and memory at its peak plus 15%."""

from tonnage.engine.kernel import Floats
from tonnage.rightsize.history import UsageHistory

CPU_QUANTILE = 0.95
MEMORY_MARGIN = 1.15


def size(history: UsageHistory) -> tuple[Floats, Floats]:
    cores = history.cpu.pods.quantiles([CPU_QUANTILE])[:, 0]
    return history.cpu.busiest(cores), history.memory.peak * MEMORY_MARGIN
