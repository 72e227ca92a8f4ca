"""`simulate` beside SimPy, on Helios with and without Kueue, and with millions of jobs."""

import functools
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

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


def helios():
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

    from tests.support import kueue
    from tests.support.builders import write_list
    from tonnage import simulate
    from tonnage.api.inputs import open_cluster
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
    policies = {"own": "LowerPriority", "reclaim": "Any"}
    objects = [kueue.cluster_queue(str(n), 40, f"cohort-{n % 4}", **policies) for n in range(20)]
    nodes, log = "count=100,gpu=8", read_work(path)
    layout = NodeLayout(make_nodes(parse_node_types(nodes)))
    print("Helios dealt at random to 20 queues of 40 GPUs in 4 cohorts, in jobs per CPU second:")
    file = write_list(folder, *objects)
    [run] = simulate(path, nodes=nodes, queues=file).runs
    queues = Queues("benchmark", open_cluster(file).kueue)
    settings = Settings(queues=queues, tiers_first=False, preempt_cost_seconds=0)
    replay = median_cpu_seconds(functools.partial(run_study, log, [Variant(settings, layout)]))
    whole = median_cpu_seconds(functools.partial(simulate, path, nodes=nodes, queues=file))
    print(
        f"  {run.jobs / replay:,.0f}; with reading the files {run.jobs / whole:,.0f} "
        f"({run.preemptions:,} preemptions, mean wait {run.wait_seconds.mean:,.0f} s)"
    )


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
    with tempfile.TemporaryDirectory() as name:
        ten_million(Path(name))
        beside_simpy(Path(name))
        helios()
        helios_under_kueue(Path(name))
        long_queue(Path(name))


if __name__ == "__main__":
    main()
