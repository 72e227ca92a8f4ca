"""Every strategy against `peak`, and the promises of `--risk`, on two public traces."""

import dataclasses

import numpy as np

from benchmarks.traces import Candidate, Trace, traces
from tonnage.rightsize.scoring import Resampler, Score, Trials, score
from tonnage.rightsize.strategies import STRATEGIES

RISKS = (0.05, 0.02, 0.01)
CANDIDATES = [*map(Candidate, STRATEGIES), *(Candidate("tonnage", risk) for risk in RISKS)]
PEAK, TONNAGE = CANDIDATES.index(Candidate("peak")), CANDIDATES.index(Candidate("tonnage"))
HALVES = {"first half": [0], "second half": [1], "all": [0, 1]}


def scores(trace: Trace, trials: Trials, halves: list[int]) -> list[Score]:
    chosen = np.isin(trace.half, halves)[:, None, None]
    part = dataclasses.replace(trials, advice=np.where(chosen, trials.advice, np.nan))
    resampler = Resampler(np.arange(len(trace.half)), seed=0)
    return [score(part, index, PEAK, resampler) for index in range(len(CANDIDATES))]


def against_peak(each: list[Score], *figures: str) -> str:
    ratios = [getattr(each[TONNAGE], f).value / getattr(each[PEAK], f).value for f in figures]
    return ", ".join(f"{name} {ratio:.3f}" for name, ratio in zip(figures, ratios, strict=True))


def report(trace: Trace, horizon_days: int) -> None:
    cpu_trials, memory_trials = trace.trials(CANDIDATES, horizon_days)
    for part in HALVES:
        cpu, memory = (scores(trace, each, HALVES[part]) for each in (cpu_trials, memory_trials))
        print(f"\n{trace.name}, {horizon_days}d ahead, {part}: {memory[PEAK].trials:,} trials")
        print("  tonnage / peak, memory:", end=" ")
        print(against_peak(memory, "mean_reserved", "overruns", "size_weighted_overruns"))
        print("  tonnage / peak, CPU:", end=" ")
        figures = "mean_reserved", "samples_over", "size_weighted_samples_over", "unserved"
        print(against_peak(cpu, *figures))
        for (name, risk), c, m in zip(CANDIDATES, cpu, memory, strict=True):
            if part == "all":
                print(
                    f"  {f'--risk {risk:.0%}' if risk else name:17}"
                    f"memory x{m.reserved_vs_peak.value:.2f}, slack {m.slack.value:.0%}, "
                    f"overruns {m.overruns.value:6.2%}; CPU x{c.reserved_vs_peak.value:.2f}, "
                    f"slack {c.slack.value:.0%}, over {c.samples_over.value:.2%}"
                )


def main() -> None:
    for trace in traces():
        for horizon_days in (1, 7):
            report(trace, horizon_days)


if __name__ == "__main__":
    main()
