"""Runs each `bench_NAME.py` in a process of its own, so that none inherits another's memory."""

import subprocess
import sys
from itertools import takewhile
from pathlib import Path


def main() -> int:
    known = sorted(p.stem.removeprefix("bench_") for p in Path(__file__).parent.glob("bench_*.py"))
    names = list(takewhile(lambda each: not each.startswith("-"), sys.argv[1:]))
    flags = sys.argv[1 + len(names) :]
    if flags and len(names) != 1:
        sys.exit("flags go to one benchmark: python -m benchmarks NAME --FLAG")
    names = names or known
    if unknown := set(names) - set(known):
        sys.exit(f"no benchmark {', '.join(sorted(unknown))}; there are {', '.join(known)}")
    failed = False
    for name in names:
        print(f"\n== {name}", flush=True)
        failed |= subprocess.call([sys.executable, "-m", f"benchmarks.bench_{name}", *flags]) != 0
    return failed


sys.exit(main())
