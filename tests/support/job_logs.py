"""Small job logs and runs, in a line each."""

import polars as pl

from tonnage.model.resources import UNLIMITED
from tonnage.simulation.control import ControlledSimulation
from tonnage.simulation.nodes import find_contention
from tonnage.simulation.orders import ORDERS
from tonnage.simulation.settings import Settings
from tonnage.sources.jobs.builder import JobLogBuilder
from tonnage.sources.node_spec import make_nodes, parse_node_types

SECOND = 1_000_000


def job_log(*, spans_nodes=False, **columns):
    """From the job table's columns, as lists."""
    frame = pl.DataFrame(columns, strict=False)
    frame = frame.with_columns(pl.selectors.numeric().cast(pl.Float64))
    builder = JobLogBuilder("jobs", spans_nodes=spans_nodes)
    builder.add(frame.with_row_index("line", 2))
    return builder.finish()


def simulation(log, nodes, order="fifo", **settings):
    made = make_nodes(parse_node_types(nodes, default_pods=UNLIMITED))
    chosen = Settings(order=ORDERS[order], **{"preempt_cost_seconds": 0, **settings})
    return ControlledSimulation(log, made, chosen, find_contention(log, made).main_amount)


def finished(log, nodes, order="fifo", **settings):
    run = simulation(log, nodes, order, **settings)
    run.run()
    assert run.done
    return run


def starts(run):
    return (run.outcomes.start / SECOND).tolist()


def ends(run):
    return (run.outcomes.end / SECOND).tolist()
