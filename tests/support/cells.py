"""Small runs in which tasks follow usage."""

from functools import partial

import numpy as np

from tests.support.job_logs import simulation
from tonnage.engine.events.node_pressure import UsageCurves
from tonnage.model.resources import GIB, UNLIMITED
from tonnage.simulation.cell import SimulatedCell
from tonnage.simulation.cell_metrics import cell_outcome
from tonnage.simulation.demand import TaskDemand, new_tasks
from tonnage.simulation.replay import Dynamics, controllers_of, run_cell
from tonnage.sources.node_spec import make_nodes, parse_node_types


def demand_of(log, cores=None, gib=None, tasks=(), **more):
    """`cores` and `gib` are [step, job], and repeat. `tasks` sets fields of each job's `TASK`."""
    cores, gib = np.broadcast_arrays(
        *(np.array([[0] * len(log)] if each is None else each, np.float32) for each in (cores, gib))
    )
    records = new_tasks(log)
    records["curve"], records["cpu_scale"], records["memory_scale"] = range(len(log)), 1000, GIB
    for field, values in dict(tasks).items():
        records[field] = values
    return TaskDemand(log=log, tasks=records, curves=UsageCurves(cores.copy(), gib.copy()), **more)


def controlled(demand, nodes, outages=(), **settings):
    """The simulation, its cell, and a function that runs both up to a time."""
    run = simulation(demand.log, nodes, **{"preempt": True, **settings})
    made = make_nodes(parse_node_types(nodes, default_pods=UNLIMITED))
    cell = SimulatedCell(run, made, demand)
    return run, cell, partial(run_cell, cell, controllers_of(cell, demand, outages))


def followed(demand, nodes, outages=(), **settings):
    """The finished run, and its outcomes by the name of each tier and for `all`."""
    run, state, run_until = controlled(demand, nodes, outages, **settings)
    run_until()
    assert run.done
    cell = cell_outcome(Dynamics(demand=demand), run.settings, [state.totals()])
    return run, {each.tier: each for each in (cell.total, *cell.tiers)}
