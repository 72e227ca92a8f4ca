"""One run of the event loop, which Python can stop at any time and go on with."""

import time
from collections.abc import Sequence

import numpy as np

from tonnage.engine.events.backfill import new_reservation
from tonnage.engine.events.loop import advance
from tonnage.engine.events.size_tree import SizeTree
from tonnage.engine.events.state import NEVER, NONE
from tonnage.engine.kernel import Flags, Floats, Ints, Longs
from tonnage.engine.select import Site
from tonnage.errors import InputError
from tonnage.model.job import SECOND_US, JobLog
from tonnage.model.node import Node
from tonnage.model.units import DAY_SECONDS
from tonnage.progress import Advance
from tonnage.scheduling.interning import int32s
from tonnage.simulation import arrays
from tonnage.simulation.admission import AdmissionOutcome, JobAdmission
from tonnage.simulation.jobs import combinations, look_up
from tonnage.simulation.nodes import node_amounts, overcommitted
from tonnage.simulation.settings import Settings
from tonnage.simulation.shapes import Obstacle, QuotaOnlyShapes, ShapeMaker
from tonnage.simulation.size_tree import new_size_tree

_SLICE_SECONDS = 0.1
_MIX_SAMPLE = 20_000


class Simulation:
    """A job log running on nodes, in the compiled event loop.

    Jobs that can never start are left out of `log`, and job numbers are positions in that.

    `obstacles` has an `Obstacle` for each job of the log that was given. `main_amount` comes from
    `nodes.find_contention`.
    """

    def __init__(
        self, log: JobLog, nodes: Sequence[Node], settings: Settings, main_amount: int
    ) -> None:
        self.settings = settings
        queues = settings.queues
        self._maker = (
            QuotaOnlyShapes(log, main_amount)
            if queues and queues.quota_only
            else ShapeMaker(overcommitted(nodes, settings), log, main_amount)
        )
        columns = self._maker.columns()
        shape_of, examples = combinations(columns, len(log))
        demands = np.column_stack([each[examples] for each in columns])
        admission = JobAdmission(log, queues.objects, self._maker, demands) if queues else None
        self._shapes = self._maker.make(admission.demands if admission else demands)
        capacity = node_amounts(nodes)[:, main_amount].sum()
        quota = arrays.quota_amounts(log, settings, main_amount, capacity)
        if admission:
            shape_of, self.obstacles = admission.settle(shape_of, self._shapes.obstacles)
        else:
            self.obstacles = self._find_obstacles(log, shape_of, quota, main_amount)
        self._kueue = admission.arrays(self.obstacles == 0) if admission else None
        self._refused = admission.refused() if admission else []
        if self.obstacles.any():
            log, shape_of = log.take(self.obstacles == 0), shape_of[self.obstacles == 0]
        self.log = log
        _check_span(log)

        if admission:
            # Admission changes a job's shape, and so each shape has the subqueue of its number.
            subqueue_of, examples = shape_of, np.arange(len(self._shapes.demands))
            owners = teams = np.zeros(len(examples), np.int32)
            subqueue_shapes = int32s(examples)
        else:
            owners, teams, subqueue_shapes = arrays.subqueue_columns(log, settings, shape_of)
            subqueue_of, examples = combinations([owners, teams, subqueue_shapes], len(log))
        subqueues = arrays.new_subqueues(*(c[examples] for c in (owners, teams, subqueue_shapes)))
        self._jobs = arrays.new_jobs(log, settings, self._shapes, shape_of, subqueue_of)
        self._run = arrays.new_run(
            self._jobs,
            arrays.new_rules(settings, main_amount),
            arrays.new_allocation(self._shapes, self._maker.capacity, subqueues, quota),
            self._shapes,
            subqueues,
            arrays.band_limits(settings, main_amount),
        )
        #: By job: its first start and its end (`NONE` until then), and its evictions.
        self.outcomes = arrays.new_outcomes(len(log))
        self._site = self._new_site()
        self._tree = self._new_tree()
        self._lifted = np.zeros(len(log), np.int32) if settings.evicts else None
        self._reservation = None
        if self._run.rules.backfill:
            pieces = len(nodes) + 1
            self._reservation = new_reservation(pieces, len(self._shapes.state.resources), len(log))
        self._steps = 256

    @property
    def now_us(self) -> int:
        return int(self._run.clock["now"][0])

    @property
    def finished(self) -> int:
        return int(self._run.clock["finished"][0])

    @property
    def waiting(self) -> int:
        return int(self._run.clock["waiting"][0])

    @property
    def done(self) -> bool:
        return self.finished == len(self.log)

    @property
    def stuck(self) -> bool:
        """Whether jobs wait with no event left that could start them, as when nodes are down."""
        clock = self._run.clock[0]
        idle = not (self._run.events.size[0] or clock["needs_pass"])
        return bool(idle and clock["waiting"] and clock["arrived"] == len(self.log))

    def lost_us(self) -> Longs:
        """By job: time on nodes that made no progress. The loop counts it up to each eviction."""
        outcomes = self.outcomes
        if not outcomes.evictions.any():
            return outcomes.lost
        restarted = (outcomes.evictions > 0) & (outcomes.end != NONE)
        return np.where(restarted, outcomes.lost + self._run.rules.restart_cost, outcomes.lost)

    def admission_outcome(self) -> AdmissionOutcome | None:
        if self._kueue is None:
            return None
        totals = self._kueue.totals[0]
        example = self.log.job_id(int(totals.first_looping_job)) if totals.loops else ""
        return AdmissionOutcome(self._refused, int(totals.loops), example)

    def areas(self) -> Floats:
        """Integrals over microseconds so far: of each amount held, and then of jobs waiting."""
        return np.append(self._run.allocation.area, self._run.clock["waiting_area"])

    def run(self, until_us: int = NEVER, on_progress: Advance | None = None) -> None:
        """Handle all events up to and at this time, or until there are none.

        The loop comes back to Python ten times a second, so that Ctrl-C works. `on_progress` is
        then told how many more jobs have finished.
        """
        until_us, arrived = max(int(until_us), self.now_us), False
        arguments = self._run, self._site, self._jobs, self.outcomes, self._tree
        features = self._reservation, self._lifted, self._kueue
        while not arrived:
            began, finished = time.monotonic(), self.finished
            arrived = advance(*arguments, *features, until_us, self._steps)
            if time.monotonic() - began > _SLICE_SECONDS:
                self._steps = max(self._steps // 2, 1)
            elif not arrived:
                self._steps = min(self._steps * 2, 2**16)
            if on_progress is not None:
                on_progress(self.finished - finished)

    def pool_nodes(self) -> None:
        """Count servers and choose no nodes, where the results cannot tell. Before the first `run`.

        That is so for like jobs in a strict queue, if nothing else will look at the nodes.
        """
        run, shapes = self._run, self._shapes
        if self._tree is not None or run.rules.evicts or len(shapes.records) != 1:
            return
        if (servers := shapes.like_jobs_at_once()) is not None:
            run.shapes["size"] = NONE
            run.allocation.capacity[:] = servers * shapes.amounts[0]

    def _find_obstacles(self, log: JobLog, shape_of: Ints, quota: Floats, main: int) -> Flags:
        obstacles = look_up(self._shapes.obstacles, shape_of)
        if self.settings.may_borrow:
            return obstacles
        over = (
            self._shapes.amounts[shape_of, main] > quota[arrays.quota_holders(log, self.settings)]
        )
        return np.where(over & (obstacles == 0), np.uint8(Obstacle.OVER_QUOTA), obstacles)

    def _new_tree(self) -> SizeTree | None:
        if self.settings.queue == "strict":
            return None
        run, jobs = self._run, self._jobs
        estimates = np.zeros(len(run.subqueues), np.int64)
        if len(jobs.subqueue) == len(jobs.estimate):
            estimates[jobs.subqueue] = jobs.estimate
        ranks = arrays.possible_ranks(jobs, run.rules)
        return new_size_tree(run, self._shapes, ranks, estimates)

    def _new_site(self) -> Site:
        """Policies that know the mix of pods get it from a sample of the jobs' pieces."""
        shapes = self._shapes.records[self._jobs.shape[:: len(self._jobs.shape) // _MIX_SAMPLE + 1]]
        wholes = np.repeat(shapes["whole_size"], shapes["wholes"])
        mix = np.concatenate([shapes["size"], wholes, self._shapes.pod_sizes])
        state, settings = self._shapes.state, self.settings
        return state.site(
            settings.policy, mix[mix != NONE] if len(mix) else state.size_of, settings.seed
        )


def _check_span(log: JobLog) -> None:
    """Even if the jobs ran one after another, the clock must not overflow."""
    if len(log) and log.submit_us[-1] + log.duration_us.sum(dtype=np.float64) > NEVER / 2:
        years = NEVER / 2 / SECOND_US / DAY_SECONDS / 365
        cause = f"the durations add up to over {years:,.0f} years; are they in seconds?"
        raise InputError(cause, log.source)
