"""Plans untidy clusters, with and without a catalogue, and checks each plan with other code.

With --release, the saving stands beside that release's, with the reasons for each large loss.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from itertools import islice
from pathlib import Path

from tests.support.check_plan import fault_lines
from tests.support.messy_cluster import TYPES
from tests.support.messy_plans import SMALL_CLUSTER_NODES, checked_plans

#: A saving that is this much smaller than the release's, as a share of today's cost, is named.
LARGE_LOSS = 0.10
MODES = ("today's nodes", "catalogue")
_RELEASE_SCRIPT = """
import json, sys, tonnage
for line in sys.stdin:
    folder, catalog = json.loads(line)
    dump, usage = f"{folder}/cluster.json", f"{folder}/usage.parquet"
    offered = f"{folder}/catalog.csv" if catalog else None
    print(tonnage.plan(dump, usage=usage, catalog=offered).to_json(), flush=True)
"""
_NAMES = re.compile(r"[\w-]+(/[\w-]+)+( and [\w-]+/[\w-]+)*|\b[a-z]+-\d{4}\b|\beu-1[abc]\b")


def cost(nodes: list[dict]) -> float:
    """Of the machines, at the catalogue's prices, so that every plan is valued alike."""
    return sum(TYPES[row["node_type"]][-1] for row in nodes if row["node_type"] in TYPES)


def saving(plan: dict) -> float:
    return 1 - cost(plan["nodes"]) / cost(plan["nodes_before"])


def newly_kept(plan: dict, earlier: dict) -> Counter[str]:
    """The cost of the nodes that stay and that the earlier plan gave up, by reason."""
    stayed = {row["node"] for row in earlier["nodes"]}
    reasons = {row["node"]: row["reason"] for row in plan["kept"]}
    costs: Counter[str] = Counter()
    for row in plan["nodes"]:
        if row["node"] in reasons and row["node"] not in stayed:
            costs[_NAMES.sub("X", reasons[row["node"]]).partition(":")[0]] += cost([row])
    return costs


class Release:
    """Another version of tonnage, in a process of its own."""

    def __init__(self, source: Path) -> None:
        if not (source / "tonnage").is_dir():
            sys.exit(f"--release: {source} has no folder tonnage; name the release's src")
        self.process = subprocess.Popen(
            [sys.executable, "-c", _RELEASE_SCRIPT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONPATH": str(source.resolve())},
        )

    def plan(self, folder: str, *, catalog: bool) -> dict:
        print(json.dumps([folder, catalog]), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first", type=int, default=1, help="the first seed")
    parser.add_argument("--nodes", type=int, default=SMALL_CLUSTER_NODES)
    parser.add_argument("--without", default="", help="features of messy_cluster to leave out")
    parser.add_argument("--release", type=Path, help="the src folder of another version")
    parser.add_argument("--no-catalog", action="store_true", help="skip the slower plans")
    args = parser.parse_args()
    without = [name for name in args.without.split(",") if name]
    release = Release(args.release) if args.release else None
    modes = MODES[:1] if args.no_catalog else MODES
    totals: dict[str, Counter[str]] = {mode: Counter() for mode in modes}
    lost: Counter[str] = Counter()
    for seed in range(args.first, args.first + args.seeds):
        with tempfile.TemporaryDirectory() as folder:
            checked = list(
                islice(checked_plans(Path(folder), args.nodes, seed, without), len(modes))
            )
            earlier = [release and release.plan(folder, catalog=mode != MODES[0]) for mode in modes]
        if seed % 10 == 0:
            print(f"checked up to seed {seed}", flush=True)
        for mode, (plan, faults), old in zip(modes, checked, earlier, strict=True):
            for line in fault_lines(faults):
                print(f"seed {seed}, {mode}: FAULT {line}", flush=True)
            totals[mode].update(
                faulty=int(bool(faults)), saving=saving(plan), exposures=len(plan["exposures"])
            )
            if old is None:
                continue
            totals[mode].update(old_saving=saving(old), old_exposures=len(old["exposures"]))
            if saving(old) - saving(plan) >= LARGE_LOSS:
                reasons = newly_kept(plan, old)
                lost += reasons
                named = "; ".join(f"${usd:.2f} {why}" for why, usd in reasons.most_common(3))
                figures = f"saves {saving(plan):.0%}, the release {saving(old):.0%}"
                print(f"seed {seed}, {mode}: {figures}: {named or 'more new nodes'}", flush=True)
    if release:
        release.process.communicate()
    for mode, total in totals.items():
        mean = {name: figure / args.seeds for name, figure in total.items()}
        line = f"{mode}: {total['faulty']} of {args.seeds} plans have a fault. "
        line += f"Mean saving {mean['saving']:.1%} with {mean['exposures']:.1f} exposures"
        if release:
            line += f"; the release {mean['old_saving']:.1%} with {mean['old_exposures']:.1f}"
        print(line)
    for why, usd in lost.most_common():
        print(f"{usd / lost.total():>5.0%} of the cost kept in large losses: {why}")
    return any(total["faulty"] for total in totals.values())


if __name__ == "__main__":
    sys.exit(main())
