"""Each day's sizes and replica counts, from the usage of the days before it alone."""

import numpy as np

from tonnage.engine.kernel import Floats
from tonnage.model.units import DAY_MS, STEP_SECONDS, STEPS_PER_DAY
from tonnage.rightsize.options import SizingOptions, Strategy
from tonnage.rightsize.sizes import MIN_MILLICORES, size_series
from tonnage.simulation.services import Schedule, Services, unchanging
from tonnage.usage.samples import CPU_CORES, MEMORY_BYTES, Batch, SeriesKey
from tonnage.usage.summary import UsageSummary

#: A workload keeps its own requests until it has samples on this many days.
WARM_UP_DAYS = 3


def daily_options(strategy: str | Strategy) -> SizingOptions:
    return SizingOptions(strategy, horizon_days=1)


def summarise_services(services: Services) -> UsageSummary:
    summary = UsageSummary(services.start_ms + services.days * DAY_MS - 1, services.days)
    keys = [SeriesKey("", service.name, "", "") for service in services.each]
    for first in range(0, len(services.cpu_cores), STEPS_PER_DAY):
        day = slice(first, first + STEPS_PER_DAY)
        columns = {CPU_CORES: services.cpu_cores[day].T, MEMORY_BYTES: services.memory_bytes[day].T}
        series, steps = np.indices(columns[CPU_CORES].shape).reshape(2, -1)
        values = {
            name: np.where(each < 0, np.nan, each).astype(np.float64).ravel()
            for name, each in columns.items()
        }
        times_ms = services.start_ms + (first + steps) * STEP_SECONDS * 1000
        summary.add(Batch(series.astype(np.int32), times_ms, values), keys)
    return summary


def autopilot_schedule(
    services: Services, summary: UsageSummary, options: SizingOptions, largest: Floats
) -> Schedule:
    """The strategy sizes a workload's total CPU, which is then cut into replicas of at most the
    first size and the thread ceiling, as far as the count may move. No task grows past `largest`,
    a node's amounts.
    """
    schedule = unchanging(services)
    replicas, cpu_milli, memory_bytes = schedule
    first_size = np.where(cpu_milli[0] > 0, cpu_milli[0], services.column("cpu_limit"))
    full_size = np.minimum(first_size, services.column("thread_ceiling"))
    fewest, most = services.column("min_replicas"), services.column("max_replicas")
    for day in range(1, services.days):
        yesterday = services.days - day
        sizes = size_series(summary, options, yesterday)
        cpu_known, memory_known = (
            ((usage.samples[:, yesterday:] > 0).sum(axis=1) >= WARM_UP_DAYS) & np.isfinite(advice)
            for usage, advice in zip((summary.cpu, summary.memory), sizes, strict=True)
        )
        total_milli = np.round(sizes.cpu_cores * 1000)
        count = np.clip(np.ceil(total_milli / full_size), fewest, most)
        each_milli = np.minimum(
            np.maximum(np.ceil(total_milli / count), MIN_MILLICORES), largest[0]
        )
        replicas[day] = np.where(cpu_known, count, replicas[day - 1])
        cpu_milli[day] = np.where(cpu_known, each_milli, cpu_milli[day - 1])
        each_bytes = np.minimum(sizes.memory_bytes, largest[1])
        memory_bytes[day] = np.where(memory_known, each_bytes, memory_bytes[day - 1])
    return schedule
