"""The default recommendation and every strategy against `peak`, and the promises of `--risk`."""

import numpy as np

from benchmarks.traces import Candidate, Trace, traces
from tonnage.model.cluster import Cluster
from tonnage.rightsize.advice import advise
from tonnage.rightsize.options import SizingOptions
from tonnage.rightsize.scoring import Resampler, score
from tonnage.rightsize.strategies import STRATEGIES
from tonnage.usage.matching import match_usage

RISKS = (0.05, 0.02, 0.01)
CANDIDATES = [*map(Candidate, STRATEGIES), *(Candidate("tonnage", risk) for risk in RISKS)]
PEAK = CANDIDATES.index(Candidate("peak"))
HALVES = {"half A": [0], "half B": [1], "all": [0, 1]}
MULTIPLES = (2, 2.5, 3, 3.5)


def recommended(trace: Trace, strategy: str, horizon_days: int) -> np.ndarray:
    """[cores, request or limit, series, fold], as `recommend` gives them, with all its rules.

    What gets no recommendation keeps its request, which is then its limit too.
    """
    matching = match_usage(trace.summary, [], trace.name)
    rows = [series[0] for series in matching.series.values()]
    options, folds = SizingOptions(strategy, horizon_days), trace.walk(horizon_days).folds
    sizes = np.full((3, len(rows), folds), np.nan)
    for fold in range(folds):
        advice = advise(trace.summary, matching, Cluster(), options, horizon_days + fold)
        for row, each in zip(rows, advice, strict=True):
            cores = each.cpu_request_cores or each.current_cpu_request_cores
            request = each.memory_request_bytes or each.current_memory_request_bytes
            sizes[:, row, fold] = np.array(
                [cores, request, each.memory_limit_bytes or request], float
            )
    return sizes


def default_against_peak(trace: Trace, horizon_days: int) -> None:
    _, trials = trace.trials([Candidate("peak")], horizon_days)
    ours, peak = (recommended(trace, each, horizon_days) for each in ("tonnage", "peak"))
    tried = ~np.isnan(trials.advice[:, :, 0] + ours.sum(axis=0) + peak.sum(axis=0))
    for name, halves in HALVES.items():
        rows = tried & np.isin(trace.half, halves)[:, None]
        (cores, request, limit), (krr_cores, krr, _) = ours[:, rows], peak[:, rows]
        came = trials.peak[rows]
        kills, krr_kills = (came > limit).mean(), (came > krr).mean()
        others = ", ".join(f"x{m} {(came > m * krr).mean() / krr_kills:.2f}" for m in MULTIPLES)
        print(
            f"{trace.name}, {horizon_days}d, {name}: {rows.sum():,} trials; "
            f"CPU x{cores.sum() / krr_cores.sum():.3f}, memory x{request.sum() / krr.sum():.3f}, "
            f"over the request {(came > request).mean():.2%}, "
            f"limits x{limit.sum() / request.sum():.2f}; "
            f"killed {kills:.2%} against {krr_kills:.2%} (x{kills / krr_kills:.2f}); "
            f"at other limits {others}",
            flush=True,
        )


def every_strategy(trace: Trace, horizon_days: int) -> None:
    resampler = Resampler(np.arange(len(trace.half)), seed=0)
    cpu, memory = trace.trials(CANDIDATES, horizon_days)
    print(f"\n{trace.name}, {horizon_days}d ahead")
    for index, (name, risk) in enumerate(CANDIDATES):
        c, m = (score(each, index, PEAK, resampler) for each in (cpu, memory))
        print(
            f"  {f'--risk {risk:.0%}' if risk else name:17}"
            f"memory x{m.reserved_vs_peak.value:.3f}, slack {m.slack.value:.0%}, "
            f"overruns {m.overruns.value:6.2%}; CPU x{c.reserved_vs_peak.value:.3f}, "
            f"slack {c.slack.value:.0%}, over {c.samples_over.value:.2%}",
            flush=True,
        )


def main() -> None:
    found = traces()
    for trace in found:
        # Google's ten days hold few whole weeks.
        default_against_peak(trace, 3 if trace.name == "Google" else 7)
    for trace in found:
        for horizon_days in (1, 7):
            every_strategy(trace, horizon_days)


if __name__ == "__main__":
    main()
