"""Three weeks of seeded usage for the sample's containers."""

from collections.abc import Iterator
from datetime import UTC, datetime

import numpy as np
import polars as pl

from tonnage.autoscaling.replicas import run_hpa
from tonnage.engine.kernel import Floats, Longs
from tonnage.model.quantity import parse_amount
from tonnage.model.resources import CPU, MEMORY, MIB
from tonnage.model.units import STEP_MS, STEPS_PER_DAY
from tonnage.model.workload import Autoscaler
from tonnage.sample.dump import pod_names
from tonnage.sample.services import MIN_REPLICAS, SERVICES, Pattern, SampleContainer, SampleWorkload

DAYS = 21

_STEPS = DAYS * STEPS_PER_DAY
_START_MS = int(datetime(2025, 2, 3, tzinfo=UTC).timestamp() * 1000)
_HOUR_OF_DAY = np.arange(_STEPS) % STEPS_PER_DAY / 12


def usage_frame(seed: int) -> pl.DataFrame:
    random = np.random.default_rng(seed)
    return pl.concat(frame for service in SERVICES for frame in _series(service, random))


def _series(service: SampleWorkload, random: np.random.Generator) -> Iterator[pl.DataFrame]:
    """Replicas follow their service's load, so they peak together."""
    load = _load(service.pattern, random)
    running = (_HOUR_OF_DAY >= 2) & (_HOUR_OF_DAY < 4) | (service.pattern != "nightly")
    timestamps = pl.Series(_START_MS + STEP_MS * np.arange(_STEPS), dtype=pl.Datetime("ms", "UTC"))
    replicas = _replicas(service, load)
    load = load * (service.replicas or 1) / replicas
    # Daemons come and go with the nodes, so one series stands for any of them.
    pods = [""] if service.kind == "DaemonSet" else pod_names(service, int(replicas.max()))
    for ordinal, pod in enumerate(pods):
        for process in service.processes:
            cores, memory_bytes = _usage(process, service.pattern, load, random)
            yield pl.select(
                timestamp=timestamps,
                namespace=pl.lit(service.namespace),
                workload=pl.lit(service.name),
                container=pl.lit(process.name),
                pod=pl.lit(pod),
                cpu_cores=pl.Series(cores),
                memory_bytes=pl.Series(memory_bytes),
                cpu_request=pl.lit(parse_amount(CPU, process.cpu) / 1000),
                memory_request=pl.lit(float(parse_amount(MEMORY, process.memory))),
            ).filter(pl.Series(running & (ordinal < replicas)))


def _replicas(service: SampleWorkload, load: Floats) -> Longs:
    stated = np.full(_STEPS, service.replicas or 1)
    if service.autoscaling is None:
        return stated
    percent, most = service.autoscaling
    used = sum(each.used_cores for each in service.processes) * service.replicas * load
    requested = sum(parse_amount(CPU, each.cpu) for each in service.processes) / 1000
    pods = used / (requested * percent / 100)
    return run_hpa(Autoscaler(service.name, MIN_REPLICAS, most), pods[None], stated)


def _load(pattern: Pattern, random: np.random.Generator) -> Floats:
    """Demand over time, about 1 on average."""
    by_day = np.repeat(random.normal(1, 0.04, DAYS), STEPS_PER_DAY)
    if pattern == "daily":
        weekend = np.arange(_STEPS) // STEPS_PER_DAY % 7 >= 5
        wave = 1 + 0.45 * np.sin((_HOUR_OF_DAY - 9) * np.pi / 12)
        return np.asarray(wave * by_day * np.where(weekend, 0.8, 1))
    if pattern == "bursty":
        starts = random.random(_STEPS) < 1.5 / STEPS_PER_DAY
        bursting = np.convolve(starts, np.ones(8), "same") > 0
        return np.asarray(by_day * np.where(bursting, 3.2, 0.9))
    return np.asarray(by_day)


def _usage(
    process: SampleContainer, pattern: Pattern, load: Floats, random: np.random.Generator
) -> tuple[Floats, Floats]:
    cores = process.used_cores * load * random.lognormal(0, 0.1, _STEPS)
    follows_load = 0.9 if pattern == "bursty" else 0.2
    mib = process.used_mib * (1 + follows_load * (load - 1)) * random.normal(1, 0.012, _STEPS)
    memory_bytes = np.minimum(mib.round() * MIB, parse_amount(MEMORY, process.memory))
    return np.minimum(cores, process.ceiling_cores).round(3), memory_bytes
