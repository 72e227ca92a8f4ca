"""Packing quality against the published FGD benchmark and on other mixes, and its speed."""

import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

import tonnage
from benchmarks import gpu_mixes
from benchmarks.measure import cpu_seconds, run_tonnage, shared
from tonnage.model.cluster import Cluster
from tonnage.packing import streams
from tonnage.packing.problem import PackingProblem, build_problem
from tonnage.packing.result import PolicySummary
from tonnage.sources import openb
from tonnage.sources.pods.lists import read_pod_list
from tonnage.sources.tables.table import TableFile

#: The weights of `tonnage` were chosen on seeds from 1000, and on mixes 100 to 109.
FIRST_SEED = 42
MIXES = range(20)


def points(summary: PolicySummary) -> tuple[float, float]:
    return 100 * summary.allocated_at_full_load, 100 * summary.allocated.gpu


def cells(summary: PolicySummary) -> str:
    at_100, at_130 = points(summary)
    return f"{at_100:6.2f} {at_130:6.2f} {100 * summary.first_rejection_load:5.1f}"


def published_lists(folder: Path) -> bool:
    print("GPUs allocated at 100% and 130% load, and the load at the first rejection; 10 seeds")
    met = True
    for name, published in gpu_mixes.published(folder).items():
        files = [folder / gpu_mixes.NODE_LIST, gpu_mixes.pod_list(folder, name)]
        policies = [*published, "first-fit", "tonnage"]
        result = tonnage.pack(files, policy=policies, load=1.3, seeds=10, seed=FIRST_SEED)
        print(f"{name}: the whole mix fits up to {result.bounds.no_rejection_load:.2%}")
        for summary in result.summary:
            line = f"  {summary.policy:15}{cells(summary)}"
            if summary.policy in published:
                *theirs, tolerance = published[summary.policy]
                gap = np.abs(np.subtract(points(summary), theirs)).max()
                met &= gap <= tolerance
                line += f"   published {theirs[0]:.2f} {theirs[1]:.2f}"
                line += f", off by {gap:.2f} of {tolerance} allowed"
            print(line, flush=True)
    return met


def other_mixes(folder: Path) -> None:
    print(f"\n{'Other mixes, 3 seeds':52}{'fgd':21}tonnage")
    gains = []
    for mix in MIXES:
        with tempfile.TemporaryDirectory() as scratch:
            described = gpu_mixes.write_mix(folder, mix, Path(scratch))
            files = list(Path(scratch).iterdir())
            result = tonnage.pack(files, policy="fgd,tonnage", load=1.3, seeds=3, seed=FIRST_SEED)
        fgd, ours = sorted(result.summary, key=lambda each: each.policy)
        gains.append(np.subtract(points(ours), points(fgd)))
        print(f"{mix:2} {described:47}{cells(fgd)}  {cells(ours)}", flush=True)
    for load, gain in zip(("100%", "130%"), np.transpose(gains), strict=True):
        print(
            f"At {load} tonnage gains {gain.mean():.2f} points on average ({gain.min():.2f} to "
            f"{gain.max():.2f}), and is ahead on {(gain > 0).sum()} of {len(gain)}"
        )


def engine_seconds(problem: PackingProblem, policy: str, seed: int) -> float:
    drawn = streams.draw(problem, streams.Sampling(shuffle=True, load=1.3), seed)
    state, stream = problem.state.copy(drawn.nodes), problem.sizes[drawn.pods]
    return cpu_seconds(lambda: state.pack(stream, policy, problem.sizes, seed))


def speed(folder: Path) -> None:
    print("\nOne run on `default` at 130% (the authors state about 10 minutes for their simulator)")
    nodes = openb.read_nodes(TableFile(folder / gpu_mixes.NODE_LIST))
    pods = read_pod_list(TableFile(gpu_mixes.pod_list(folder, "default"))).pods
    problem = build_problem(nodes, Cluster(), [pods])
    for policy in ("best-fit", "fgd", "tonnage"):
        median = statistics.median(engine_seconds(problem, policy, seed) for seed in range(7))
        print(f"  {policy:15}{median:.3f} CPU s in the engine")


def main() -> int:
    folder = shared("traces/openb")
    if folder is None:
        return 0
    files = folder / gpu_mixes.NODE_LIST, gpu_mixes.pod_list(folder, "default")
    run_tonnage("pack", *files)  # compiles
    print("The whole command on `default`:", run_tonnage("pack", *files, "--load", 1.3))
    met = published_lists(folder)
    other_mixes(folder)
    speed(folder)
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
