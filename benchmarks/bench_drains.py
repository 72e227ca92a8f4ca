"""Carries out plans for untidy clusters on a real control plane, with real patches and evictions.

Even seeds are planned with a catalogue.
"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.support.control_plane import PROGRAMS
from tests.support.messy_cluster import write_cluster
from tests.support.messy_plans import plan_of
from tests.support.programs import find_program
from tests.support.real_steps import StepError, real_cluster

NODES = 30
#: Pools of three nodes take many rollouts, and seldom give up a node to drain.
WITHOUT = "memory,batch,gpu"


def carry_out(nodes: int, seed: int, without: list[str]) -> bool:
    """Print one row, and say whether every step went through."""
    with tempfile.TemporaryDirectory() as folder:
        items = write_cluster(Path(folder), nodes, seed, without)
        plan = plan_of(Path(folder), catalog=seed % 2 == 0)
    start, failure = time.perf_counter(), None
    with real_cluster(items) as cluster:
        try:
            cluster.carry_out(plan)
        except StepError as error:
            failure = error
    actions = Counter(step["action"] for step in plan["steps"])
    print(
        f"seed {seed}: {plan['before']['nodes']} nodes to {plan['after']['nodes']}, "
        f"{actions['add-node']} of them new; {actions['resize']} rollouts; {cluster.evictions} "
        f"evictions, of which {cluster.waits} waited; {time.perf_counter() - start:.0f} s. "
        + (f"FAULT {failure}" if failure else f"{cluster.may_wait.total()} pods are pending."),
        flush=True,
    )
    return failure is None and not cluster.may_wait


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first", type=int, default=1, help="the first seed")
    parser.add_argument("--nodes", type=int, default=NODES)
    parser.add_argument("--without", default=WITHOUT, help="features of messy_cluster to leave out")
    args = parser.parse_args()
    if missing := [name for name in PROGRAMS if not find_program(name)]:
        print(f"skipped: {', '.join(missing)} not installed; .ci/install-programs installs them")
        return 0
    without = [name for name in args.without.split(",") if name]
    seeds = range(args.first, args.first + args.seeds)
    passed = sum(carry_out(args.nodes, seed, without) for seed in seeds)
    print(f"{passed} of {args.seeds} plans were carried out with no refusal and no pending pod")
    return passed < args.seeds


if __name__ == "__main__":
    sys.exit(main())
