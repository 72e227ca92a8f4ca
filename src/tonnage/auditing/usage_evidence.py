"""Measured usage: OOM kills, and how CPU overrides a ceiling that was only inferred."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from tonnage.model.runtimes.ceiling import Ceiling

# An audit without usage must not wait for Numba to load.
if TYPE_CHECKING:
    from tonnage.usage.matching import Matching
    from tonnage.usage.summary import UsageSummary

#: How far garbage collection and helper threads take a process past its ceiling.
HELPER_THREAD_CORES = 0.15


#: Beyond this, any steady load is near some whole number.
_MAX_PLATEAU_CORES = 8
_MIN_PLATEAU_SAMPLES = 12
_MIN_PLATEAU_SHARE = 0.03
#: A smooth daily curve also lingers at its top, but only about 2.4 times as long as just below it.
_MIN_PILE_UP = 4


class ObservedCpu(NamedTuple):
    """One container's CPU usage, over all of its replicas."""

    peak_cores: float
    #: The whole number of cores at which usage flattens, and the share of samples that are there.
    plateau_cores: int | None = None
    plateau_share: float = 0.0
    #: The mean share of CFS periods that were throttled.
    throttled_share: float | None = None


class Evidence(NamedTuple):
    """What the usage shows, by workload key and container name."""

    cpu: Mapping[tuple[str, str], ObservedCpu] = {}
    oom_kills: Mapping[tuple[str, str], int] = {}


def measured_ceiling(
    ceiling: Ceiling, observed: ObservedCpu | None, limit_cores: float | None
) -> Ceiling:
    if observed is None:
        return ceiling
    usable, plateau = ceiling.usable_cpus, observed.plateau_cores
    exceeded = usable is not None and observed.peak_cores > usable + HELPER_THREAD_CORES
    # A plateau at the CPU limit shows the limit, and not the threads.
    held_by_limit = plateau and limit_cores and limit_cores <= plateau + HELPER_THREAD_CORES
    if plateau and not held_by_limit and (exceeded or ceiling.confidence != "stated"):
        evidence = f"usage flattens at {plateau} in {observed.plateau_share:.0%} of samples"
        measured = replace(ceiling, usable_cpus=float(plateau), busy_threads=plateau)
        return replace(measured, sizing="fixed", confidence="measured", evidence=evidence)
    if exceeded:
        evidence = f"usage reached {observed.peak_cores:.2f} cores, though {ceiling.evidence}"
        return Ceiling(ceiling.runtime, confidence="measured", evidence=evidence)
    return ceiling


def usage_evidence(summary: "UsageSummary", matching: "Matching") -> Evidence:
    peaks = summary.cpu.peak.max(axis=1, initial=0)
    samples = summary.cpu.samples.sum(axis=1)
    evidence = {}
    for key, series in matching.series.items():
        if samples[series].any():
            peak = float(peaks[series].max())
            cores, share = _plateau(summary, series, peak)
            evidence[key] = ObservedCpu(peak, cores, share, _throttled_share(summary, series))
    from tonnage.usage.samples import OOM_KILLS

    if (kills := summary.extras.get(OOM_KILLS)) is None:
        return Evidence(evidence)
    totals = {key: round(kills.total[series].sum()) for key, series in matching.series.items()}
    return Evidence(evidence, totals)


def _plateau(summary: "UsageSummary", series: list[int], peak: float) -> tuple[int | None, float]:
    """Samples pile up at a whole number of cores, and none goes far past it."""
    import numpy as np

    cores = round(peak)
    width = 0.04 + 0.03 * cores
    if not (1 <= cores <= _MAX_PLATEAU_CORES and -width < peak - cores <= HELPER_THREAD_CORES):
        return None, 0.0
    counts, edges = summary.cpu.weights(series, np.ones(summary.days)), summary.cpu.edges
    at_plateau = counts[edges > cores - width].sum()
    just_below = counts[(edges > cores - 2 * width) & (edges <= cores - width)].sum()
    share = float(at_plateau / counts.sum())
    enough = max(_MIN_PLATEAU_SAMPLES, _MIN_PILE_UP * just_below)
    return (cores, share) if at_plateau >= enough and share >= _MIN_PLATEAU_SHARE else (None, 0.0)


def _throttled_share(summary: "UsageSummary", series: list[int]) -> float | None:
    throttled = summary.throttled
    if throttled is None or not (samples := throttled.samples[series].sum()):
        return None
    return float(throttled.total[series].sum() / samples)
