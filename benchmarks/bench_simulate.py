"""`simulate` beside SimPy, on Helios, under overload, on an empty cache, and at a large size.

`--only NAME ...` runs some of these parts.
"""

import argparse
import functools
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from benchmarks.measure import cpu_seconds, run_tonnage, shared

QUEUE = """
version = 1
nodes = "count=4"
warmup = 0
arrivals = { per_minute = 0.32 }
classes = [{ name = "all", duration = { distribution = "exponential", mean = "10m" } }]
"""
# In a process of its own, so that this one stays small: see `run_tonnage`.
WRITE_JOBS = """
import sys, numpy as np, polars as pl
path, count, gap = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])
draw = np.random.default_rng(0)
pl.DataFrame({
    "job": pl.int_range(count, eager=True).cast(pl.String),
    "submit": draw.exponential(gap, count).cumsum().round(3),
    "duration": draw.exponential(600, count).round(3),
    "gpus": draw.choice([1, 1, 1, 2, 4, 8, 16], count),
    "user": pl.Series(draw.integers(50, size=count)).cast(pl.String),
}).write_csv(path)
"""


def median_cpu_seconds(work):
    return statistics.median(cpu_seconds(work) for _ in range(3))


def write_jobs(path, count, gap_seconds):
    subprocess.run(
        [sys.executable, "-c", WRITE_JOBS, path, str(count), str(gap_seconds)], check=True
    )


def ten_million(folder):
    path = folder / "large.csv"
    write_jobs(path, 1000, 4.5)
    run_tonnage("simulate", path, "--nodes", "count=100,gpu=8", "-o", "json")  # compiles
    write_jobs(path, 10_000_000, 4.5)
    cost = run_tonnage("simulate", path, "--nodes", "count=100,gpu=8", "-o", "json")
    print(f"10,000,000 jobs from CSV, the whole command: {cost}")
    path.unlink()


def simpy_queue(jobs):
    import simpy

    environment, waits = simpy.Environment(), []
    servers = simpy.Resource(environment, 4)

    def job():
        submitted = environment.now
        with servers.request() as turn:
            yield turn
            waits.append(environment.now - submitted)
            yield environment.timeout(random.expovariate(1 / 600))

    def arrivals():
        for _ in range(jobs):
            yield environment.timeout(random.expovariate(0.32 / 60))
            environment.process(job())

    environment.process(arrivals())
    environment.run()
    return statistics.fmean(waits)


def beside_simpy(folder):
    from tonnage import simulate

    path = folder / "queue.toml"
    path.write_text(QUEUE)
    simulate(path, jobs=1000, replications=1)
    ours = 2_000_000 / median_cpu_seconds(lambda: simulate(path, jobs=2_000_000, replications=1))
    theirs = 100_000 / median_cpu_seconds(lambda: simpy_queue(100_000))
    print("The 4-server queue, with drawing the jobs and all statistics, in jobs per CPU second:")
    print(f"  tonnage {ours:,.0f}, SimPy {theirs:,.0f}: {ours / theirs:.1f} times")


def helios(folder):
    from tonnage import simulate
    from tonnage.simulation.nodes import NodeLayout
    from tonnage.simulation.orders import ORDERS
    from tonnage.simulation.settings import Settings
    from tonnage.simulation.study import Variant, run_study
    from tonnage.sources.jobs.formats import read_work
    from tonnage.sources.node_spec import make_nodes, parse_node_types

    if (path := shared("traces/helios/helios_trace.csv.gz")) is None:
        return
    nodes, log = "count=100,gpu=8", read_work(path)
    layout = NodeLayout(make_nodes(parse_node_types(nodes)))
    print("Helios on 100 nodes of 8 GPUs, with all statistics, in jobs per CPU second:")
    for order in ("fifo", "tonnage"):
        variant = Variant(Settings(order=ORDERS[order]), layout)
        replay = median_cpu_seconds(functools.partial(run_study, log, [variant]))
        whole = median_cpu_seconds(functools.partial(simulate, path, nodes=nodes, order=order))
        print(f"  {order}: {len(log) / replay:,.0f}; with reading the file {len(log) / whole:,.0f}")


def helios_under_kueue(folder):
    import numpy as np
    import polars as pl

    from benchmarks.overload import write_queues
    from tonnage.api.inputs import open_cluster
    from tonnage.simulation.metrics import EVERY_JOB, PREEMPTIONS
    from tonnage.simulation.nodes import NodeLayout
    from tonnage.simulation.settings import Queues, Settings
    from tonnage.simulation.study import Variant, run_study
    from tonnage.sources.jobs.formats import read_work
    from tonnage.sources.node_spec import make_nodes, parse_node_types

    if (trace := shared("traces/helios/helios_trace.csv.gz")) is None:
        return
    jobs, draw, path = pl.read_csv(trace), np.random.default_rng(0), folder / "queued.csv"
    jobs.select(
        job="job_id",
        submit="arrival_s",
        duration="service_sec",
        gpus="gpu_count",
        queue=pl.Series(draw.integers(20, size=len(jobs))).cast(pl.String),
        priority=pl.Series(draw.choice([0, 100, 1000], len(jobs), p=[0.7, 0.2, 0.1])),
    ).write_csv(path)
    log, layout = read_work(path), NodeLayout(make_nodes(parse_node_types("count=100,gpu=8")))
    print("Helios dealt at random to 20 queues of 40 GPUs in 4 cohorts, in jobs per CPU second:")
    for fair, checkpoint_seconds in ((False, None), (True, 600), (True, None)):
        settings = Settings(
            queues=Queues("benchmark", open_cluster(write_queues(folder, fair=fair)).kueue),
            tiers_first=False,
            preempt_cost_seconds=0,
            checkpoint_seconds=checkpoint_seconds,
        )
        variants, studied = [Variant(settings, layout)], []
        run_study(log.take(slice(100)), variants)  # compiles
        seconds = cpu_seconds(lambda: studied.extend(run_study(log, variants)))  # noqa: B023
        preemptions = studied[0].replications[0].figures[EVERY_JOB][PREEMPTIONS]
        print(
            f"  {'fair sharing' if fair else 'by priority'}, victims "
            f"{'keep checkpoints' if checkpoint_seconds else 'start over'}: "
            f"{len(log) / seconds:,.0f} ({preemptions:,.0f} preemptions; "
            f"{(len(log) + preemptions) / seconds:,.0f} admissions a second)"
        )


def overloaded(folder):
    from benchmarks import overload
    from tonnage import simulate

    def cost(path, arguments):
        results = []
        run = functools.partial(simulate, path, nodes=overload.NODES, **arguments)
        return cpu_seconds(lambda: results.append(run())), results[0].runs[0].preemptions

    paths = {count: folder / f"overload-{count}.csv" for count in (400, 10_000, 100_000)}
    start_up_jobs, fewer, more = paths
    for name, shape in overload.LOGS.items():
        for count, path in paths.items():
            overload.write_log(path, count, *shape)
        print(f"Overload ({name}), with start-up subtracted: CPU microseconds a job with")
        print(f"{fewer:,} and {more:,} jobs, and how many times the CPU and the starts that is.")
        for way, arguments in overload.ways_to_queue(folder).items():
            start_up = min(cost(paths[start_up_jobs], arguments) for _ in range(3))[0]
            small = sorted(cost(paths[fewer], arguments) for _ in range(3))[1]
            large = cost(paths[more], arguments)
            before = (small[0] - start_up) / (fewer - start_up_jobs) * 1e6
            after = (large[0] - start_up) / (more - start_up_jobs) * 1e6
            starts = (more + large[1]) / (fewer + small[1])
            figures = before, after, 10 * after / before, starts
            print(f"  {way:32}", *(f"{each:6.1f}" for each in figures), flush=True)


def write_first_inputs(folder):
    from benchmarks import overload

    overload.write_log(folder / "first.csv", 400, *overload.LOGS["load 1.2"])
    overload.write_queues(folder, fair=False).rename(folder / "queues.json")


def first_runs(folder):
    writer = multiprocessing.get_context("spawn").Process(target=write_first_inputs, args=(folder,))
    writer.start()
    writer.join()
    command = "simulate", folder / "first.csv", "--nodes", "count=100,gpu=8,cpu=96,memory=768Gi"
    print("The first run of each kind on an empty cache, and then the same again:")
    for flags in (
        [],
        ["--non-blocking"],
        ["--backfill"],
        ["--preempt", "--backfill"],
        ["--policy", "tonnage", "--preempt", "--backfill"],
        ["--generate-usage", "--fail-every", "30d", "--preempt"],
        ["--queues", folder / "queues.json"],
    ):
        with (
            tempfile.TemporaryDirectory() as cache,
            mock.patch.dict(os.environ, TONNAGE_CACHE_DIR=cache),
        ):
            first, later = (run_tonnage(*command, *flags, "-o", "json") for _ in range(2))
        name = " ".join(each for each in flags if isinstance(each, str)) or "strict"
        print(f"  {name}: {first}; {later}", flush=True)


def long_queue(folder):
    from tonnage import simulate

    paths = {count: folder / f"{count}.csv" for count in (100, 250_000, 1_000_000)}
    for count, path in paths.items():
        write_jobs(path, count, 0)
    print("All jobs submitted at once, in CPU microseconds per job with 250,000 and 1,000,000:")
    for order, backfill in (("fifo", False), ("sjf", False), ("tonnage", False), ("fifo", True)):
        work = functools.partial(simulate, nodes="count=100,gpu=8", order=order, backfill=backfill)
        _, fewer, more = (cpu_seconds(functools.partial(work, p)) / n for n, p in paths.items())
        print(f"  {order}{' --backfill' * backfill}: {fewer * 1e6:.1f} and {more * 1e6:.1f}")


def main():
    # Whole commands come first, while this process is small.
    listed = (
        ten_million,
        first_runs,
        beside_simpy,
        helios,
        helios_under_kueue,
        long_queue,
        overloaded,
    )
    parts = {each.__name__: each for each in listed}
    parser = argparse.ArgumentParser()
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
