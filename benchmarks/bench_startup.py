"""`tonnage --help`, and each command on an empty compile cache beside a later run.

Arguments choose the commands, as in `python -m benchmarks.bench_startup demo place`.
"""

import argparse
import contextlib
import os
import statistics
import tempfile
from pathlib import Path

from benchmarks.measure import Cost, run_tonnage
from tests.saved_outputs.commands import COMMANDS, write_inputs

_COMMANDS = {
    "demo": "demo",
    "review": "review sample/cluster.json --head sample/manifests.yaml",
    **COMMANDS,
}


def median(costs: list[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def first_and_later(command: str, runs: int, source: Path | None = None) -> str:
    pairs = []
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as os.environ["TONNAGE_CACHE_DIR"]:
            pairs.append([run_tonnage(*command.split(), source=source) for _ in range(2)])
    first, later = map(median, zip(*pairs, strict=True))
    waited, ratio = first.wall_seconds - later.wall_seconds, first.cpu_seconds / later.cpu_seconds
    return f"waits {waited:.1f} s, {ratio:.1f} times the CPU (first {first}; later {later})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", metavar="|".join(_COMMANDS))
    parser.add_argument("--release", type=Path, help="the src folder of another version")
    args = parser.parse_args()
    release = args.release and args.release.resolve()
    print(f"--help: {median([run_tonnage('--help') for _ in range(5)])}")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_inputs(Path(folder))
        for name in args.commands or _COMMANDS:
            runs = 3 if name == "demo" else 1
            print(f"{name}: {first_and_later(_COMMANDS[name], runs)}", flush=True)
        if release:
            print(f"the release's demo: {first_and_later('demo', 1, release)}")


if __name__ == "__main__":
    main()
