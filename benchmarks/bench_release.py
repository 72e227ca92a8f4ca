"""`place`, `pack`, `simulate` and `plan` beside another version's, in turns on the same input."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.bench_scaling import arguments_of
from benchmarks.measure import run_tonnage

_COMMANDS = ("place", "pack", "simulate", "plan")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", type=Path, help="the src folder of another version")
    parser.add_argument("--scale", type=float, default=2, help="1 is 500 nodes, or 500,000 jobs")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    if not (args.release and (args.release / "tonnage").is_dir()):
        print("skipped: --release names no src folder of another version")
        return
    with tempfile.TemporaryDirectory() as name:
        for command in _COMMANDS:
            arguments = arguments_of(command, Path(name), args.scale)
            # The least of each leaves out compiling, and other work on the machine.
            pairs = [
                [
                    run_tonnage(command, *arguments, source=source).cpu_seconds
                    for source in (None, args.release)
                ]
                for _ in range(args.runs)
            ]
            now, then = map(min, zip(*pairs, strict=True))
            change = f"{now / then - 1:+.0%}"
            print(f"{command}: {now:.2f} CPU s, the release {then:.2f}: {change}", flush=True)


if __name__ == "__main__":
    main()
