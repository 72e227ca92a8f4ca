"""Records scenarios against the real kube-scheduler, and replays each decision in the engine.

A recording that disagrees is kept, and named. To check another release, name the folder of its
kube-apiserver and kube-scheduler in TONNAGE_TEST_PROGRAMS.
"""

import argparse
import gzip
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from tests.support.control_plane import PROGRAMS
from tests.support.programs import find_program
from tests.support.recorder import record
from tests.support.replay import disagreements
from tests.support.scenarios import claims, generate

FIRST_SEED = 1001


class Case(NamedTuple):
    profile: str
    nodes: int | None = None
    complicated: bool = False
    stateful: bool = False
    claims: bool = False


CASES = (
    *(Case(profile) for profile in ("default", "most-allocated", "gpu-ratio") * 3),
    Case("default", nodes=130),
    *(
        Case(profile, nodes=16, complicated=True)
        for profile in ("default", "gpu-ratio", "reweighted", "no-preemption", "no-post-filter")
    ),
    *(Case(profile, nodes=14, stateful=True) for profile in ("default", "most-allocated") * 2),
)
#: The complicated ones have claims that amounts cannot settle.
CLAIM_CASES = tuple(Case("default", complicated=n > 1, claims=True) for n in range(5))


def replay(seed: int, case: Case) -> tuple[int, int]:
    """Print one row. Returns the number of decisions, and of those that differ."""
    scenario = generate(
        seed, case.profile, case.nodes, complicated=case.complicated, stateful=case.stateful
    )
    if case.claims:
        scenario = claims.generate(seed, plain=not case.complicated)
    recording = record(scenario)
    with tempfile.TemporaryDirectory() as folder:
        differing = {each[0] for each in disagreements(recording, Path(folder))}
    outcomes = Counter(step["outcome"] for step in recording["steps"])
    nodes = sum(item["kind"] == "Node" for item in scenario["items"])
    name = case.profile + ", complicated" * case.complicated + ", stateful" * case.stateful
    name += ", claims" * case.claims
    counts = [outcomes[each] for each in ("bound", "preempted", "unschedulable")]
    counts[-1] += outcomes["error"]
    figures = "".join(f"{figure:>11}" for figure in (nodes, *counts, len(differing)))
    print(f"{seed:<6}{name:<30}{figures}  {recording['kubernetes']}", flush=True)
    if differing:
        kept = Path(tempfile.mkdtemp(prefix="parity-"), f"seed-{seed}.json.gz")
        kept.write_bytes(gzip.compress(json.dumps(recording).encode()))
        print(f"      kept as {kept}", flush=True)
    return sum(counts), len(differing)


def main() -> int:
    if missing := [name for name in PROGRAMS if not find_program(name)]:
        print(f"skipped: {', '.join(missing)} not installed; .ci/install-programs installs them")
        return 0
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=FIRST_SEED, help="the first seed")
    parser.add_argument("--stateful", action="store_true", help="only volumes and resizes")
    parser.add_argument("--claims", action="store_true", help="only device claims")
    arguments = parser.parse_args()
    titles = ("nodes", "bound", "preempted", "pending", "differing")
    print(f"{'seed':<6}{'profile':<30}" + "".join(f"{title:>11}" for title in titles))
    cases = enumerate(CLAIM_CASES if arguments.claims else CASES, arguments.seed)
    results = [replay(seed, case) for seed, case in cases if case.stateful >= arguments.stateful]
    decisions, differing = map(sum, zip(*results, strict=True))
    print(f"{decisions - differing:,} of {decisions:,} decisions agree")
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
