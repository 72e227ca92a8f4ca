"""The `tonnage` strategy: KRR's rule, which also follows steady growth.

CPU is the p95 of the busiest long-lived pod. Memory is the peak plus 15%, or where the daily peaks
rise steadily, their line at the horizon plus 5%. `rightsize.limits` then sets the limits apart.
"""

import numpy as np

from tonnage.engine.kernel import Floats
from tonnage.rightsize import estimators, risk
from tonnage.rightsize.history import UsageHistory
from tonnage.rightsize.strategies.peak import CPU_QUANTILE, MEMORY_MARGIN

_GROWTH_MARGIN = 1.05


def size(history: UsageHistory) -> tuple[Floats, Floats]:
    if history.risk is not None:
        return risk.cores_for(history, history.risk), risk.memory_for(history, history.risk)
    cpu, memory = history.cpu, history.memory
    by_pod = cpu.pods.quantiles([CPU_QUANTILE])[:, 0] * estimators.long_lived(cpu)
    cores = np.maximum(cpu.quantiles([CPU_QUANTILE])[:, 0], cpu.busiest(by_pod))
    grown = estimators.projected_peak(memory, history.horizon_days) * _GROWTH_MARGIN
    return cores, np.maximum(memory.peak * MEMORY_MARGIN, grown)
