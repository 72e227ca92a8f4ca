"""Summarising usage: 40 million samples in three row orders, a CSV file, and a billion samples.

Arguments choose the cases, as in `python -m benchmarks.bench_usage shuffled csv`. Without any, all
are run. With `--release SRC`, that version is timed on the same tables.

The billion are 10,000 containers, sampled every 12 seconds for 14 days. They take 3.5 GB of disk,
and some minutes to write unless `--keep FOLDER` has them from an earlier run.

- `billion-by-time` is what an hourly export leaves: `date=2025-03-01/00.parquet` and so on. A file
  lists every container at one time, then at the next, with its namespace, workload, name and pod.
- `billion` has a folder for each namespace, whose files are sorted by container.
"""

import argparse
import multiprocessing
import resource
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchmarks.measure import Cost

if TYPE_CHECKING:
    import polars as pl

CONTAINERS = 10_000
NAMESPACES = 50
DAYS = 14
START_MS = 1_740_787_200_000
DAY_MS = 86_400_000
ROWS_AT_ONCE = 2_000_000
#: The table's name, samples a day, row order and days.
CASES = {
    "by-container": ("usage.parquet", 288, "by container", DAYS),
    "by-time": ("usage.parquet", 288, "by time", DAYS),
    "shuffled": ("usage.parquet", 288, "shuffled", DAYS),
    "csv": ("usage.csv", 288, "by time", 1),
    "billion": ("folder", 7200, "by container", DAYS),
    "billion-by-time": ("hours", 7200, "by time", DAYS),
}


def frames_of(
    samples_a_day: int, order: str, days: int, containers: int, rows_at_once: int = ROWS_AT_ONCE
) -> Iterator["pl.DataFrame"]:
    """Containers with levels of their own, noisy CPU and steadier memory."""
    import numpy as np
    import polars as pl

    steps = samples_a_day * days
    count = containers * steps
    random = np.random.default_rng(0)
    level_millicores = random.lognormal(5, 1, containers)
    level_mib = random.lognormal(6, 1, containers)
    cpu_noise, memory_noise = random.lognormal(0, 0.3, 2**16), random.lognormal(0, 0.05, 2**16)
    numbers = range(containers)
    labels = pl.DataFrame(
        {
            "namespace": [f"team-{n // 2 % NAMESPACES}" for n in numbers],
            "workload": [f"service-{n // 2}" for n in numbers],
            "container": [("app", "proxy")[n % 2] for n in numbers],
            "pod": [f"service-{n // 2}-7d9f8b6c5-x2x9z" for n in numbers],
        }
    )
    shuffled = random.permutation(count) if order == "shuffled" else None

    def rows(start: int) -> pl.DataFrame:
        index = np.arange(start, min(start + rows_at_once, count))
        if order == "by container":
            container, step = np.divmod(index, steps)
        else:
            step, container = np.divmod(index if shuffled is None else shuffled[index], containers)
        noise = random.integers(0, 2**16, len(index), np.uint16)
        times = pl.Series(START_MS + step * (DAY_MS // samples_a_day))
        return labels[container].with_columns(
            timestamp=times.cast(pl.Datetime("ms", "UTC")),
            cpu_cores=np.rint(level_millicores[container] * cpu_noise[noise]) / 1000,
            memory_bytes=(level_mib[container] * memory_noise[noise]).astype(np.int64) << 20,
        )

    return map(rows, range(0, count, rows_at_once))


def write_table(
    path: Path, samples_a_day: int, order: str, days: int, containers: int = CONTAINERS
) -> None:
    import polars as pl

    frames = frames_of(samples_a_day, order, days, containers)
    if path.suffix == ".csv":
        pl.concat(frames).write_csv(path)
    elif path.suffix == ".parquet":
        pl.concat(frames).write_parquet(path)
    else:
        path.mkdir(parents=True)
        for number, frame in enumerate(frames):
            frame.drop("namespace").write_parquet(path / f"{number}.parquet")


def write_folder(path: Path, samples_a_day: int, order: str, days: int) -> None:
    """A folder for each namespace. They are copies, since writing is slower than reading."""
    first = path / "namespace=team-0"
    write_table(first, samples_a_day, order, days, CONTAINERS // NAMESPACES)
    for number in range(1, NAMESPACES):
        shutil.copytree(first, path / f"namespace=team-{number}")


def write_hours(path: Path, samples_a_day: int, order: str, days: int) -> None:
    frames = frames_of(samples_a_day, order, days, CONTAINERS, CONTAINERS * samples_a_day // 24)
    for hour, frame in enumerate(frames):
        start = datetime.fromtimestamp(START_MS / 1000 + hour * 3600, UTC)
        frame.write_parquet(path / f"date={start:%Y-%m-%d}" / f"{start:%H}.parquet", mkdir=True)


def summarise_table(path: Path, source: Path | None) -> tuple[int, Cost]:
    """The cost of the whole process, imports included. `source` is another version's src."""
    start = time.perf_counter()
    if source:
        sys.path.insert(0, str(source))
    from tonnage.sources.usage.table import UsageTable
    from tonnage.usage.summary import summarise

    samples = int(summarise(UsageTable(path), DAYS).cpu.samples.sum())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_gb = peak * (1 if sys.platform == "darwin" else 1024) / 1e9
    return samples, Cost(time.perf_counter() - start, time.process_time(), peak_gb)


def apart(function: Callable[..., Any], *arguments: object) -> Any:
    """Run it in a new process, whose peak memory is then its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def measure(
    case: tuple[str, int, str, int], sources: list[Path | None], keep: Path | None = None
) -> list[Cost]:
    name, samples_a_day, order, days = case
    with tempfile.TemporaryDirectory(dir=keep) as folder:
        path = Path(keep or folder, f"{order} {name}")
        if not path.exists():
            write = {"folder": write_folder, "hours": write_hours}.get(name, write_table)
            apart(write, Path(folder, name), samples_a_day, order, days)
            Path(folder, name).rename(path)
        counts, costs = zip(*(apart(summarise_table, path, each) for each in sources), strict=True)
    assert set(counts) == {CONTAINERS * samples_a_day * days}
    return list(costs)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--release", type=Path, metavar="SRC")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the tables, to use again")
    options = parser.parse_args()
    if unknown := [case for case in options.cases if case not in CASES]:
        parser.error(f"no case {unknown[0]!r}; choose from {', '.join(CASES)}")
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    sources = [None, options.release.resolve()] if options.release else [None]
    measure(("warm-up.parquet", 24, "by time", 1), sources)
    costs = {}
    for case in options.cases or CASES:
        _, samples_a_day, _, days = CASES[case]
        # The release is to be beaten where it is at its best.
        timed = sources[:1] if case == "billion-by-time" else sources
        costs[case] = ours, *others = measure(CASES[case], timed, options.keep)
        line = f"{CONTAINERS * samples_a_day * days:>13,} samples, {case}: {ours}"
        print(line + "".join(f"; the release: {cost}" for cost in others), flush=True)
    if options.release and {"billion", "billion-by-time"} <= set(costs):
        ours, theirs = costs["billion-by-time"][0], costs["billion"][1]
        print(
            "A billion by time, against the release on a billion by container: "
            f"{theirs.wall_seconds / ours.wall_seconds:.2f} times as fast (target: 2), "
            f"{theirs.cpu_seconds / ours.cpu_seconds:.2f} by CPU, "
            f"in {ours.peak_gb:.2f} GB (target: 1)"
        )


if __name__ == "__main__":
    main()
