"""Sets up the event loop's arrays for a log and its settings."""

import numpy as np

from tonnage.engine.events import state
from tonnage.engine.events.state import (
    AMOUNTS,
    BANDS,
    GIVEN_KEY,
    NEVER,
    NONE,
    Allocation,
    Heap,
    Jobs,
    LoopState,
    Outcomes,
    QueueRules,
    Records,
)
from tonnage.engine.kernel import Floats, Ints, Longs
from tonnage.model.job import NO_ESTIMATE, SECOND_US, JobLog, constant, is_constant
from tonnage.model.tier import Tier
from tonnage.simulation.jobs import combinations, for_engine, look_up, priorities_of, teams_of
from tonnage.simulation.nodes import AMOUNT_UNITS
from tonnage.simulation.settings import Settings
from tonnage.simulation.shapes import Shapes

_RANKS = len(Tier) * BANDS


def quota_holders(log: JobLog, settings: Settings) -> Ints:
    """By job: its index into `quota_amounts`. The admission queue is a quota on the batch tier."""
    if settings.batch_limit is not None:
        return np.asarray(log.tier == Tier.BATCH, np.int32)
    return teams_of(log).codes if settings.quotas else constant(0, len(log), np.int32)


def quota_amounts(log: JobLog, settings: Settings, main_amount: int, capacity: float) -> Floats:
    """[team]. A team that has no quota can only borrow."""
    if settings.batch_limit is not None:
        return np.array([np.inf, np.round(settings.batch_limit * capacity)])
    if not settings.quotas:
        return np.full(1, np.inf)
    quotas = [settings.quotas.get(team, 0.0) for team in teams_of(log).names]
    return np.array([round(quota * AMOUNT_UNITS[main_amount]) for quota in quotas], np.float64)


def subqueue_columns(log: JobLog, settings: Settings, shape_of: Ints) -> tuple[Ints, Ints, Ints]:
    """Jobs share a subqueue unless the scheduler could tell them apart by owner, team or shape."""
    same = constant(0, len(log), np.int32)
    owners = {"user": log.user.codes, "team": teams_of(log).codes, None: same}
    return (
        owners[settings.order.fair_between],
        quota_holders(log, settings),
        same if settings.queue == "strict" else shape_of,
    )


def new_subqueues(owners: Ints, teams: Ints, shapes: Ints) -> Records:
    subqueues = np.zeros(len(owners), state.SUBQUEUE)
    subqueues["root"] = subqueues["first"] = subqueues["layer"] = NONE
    subqueues["owner"], subqueues["team"], subqueues["shape"] = owners, teams, shapes
    return subqueues


def new_jobs(
    log: JobLog, settings: Settings, shapes: Shapes, shape_of: Ints, subqueue_of: Ints
) -> Jobs:
    weights = look_up(shapes.records["weight"], shape_of)
    peers = size_peers = np.zeros(1, np.int32)
    if settings.order.key_source != GIVEN_KEY:
        peers, size_peers = _peers(log, look_up(_size_groups(shapes), shape_of))
    return Jobs(
        submit=np.require(log.submit_us, np.int64, ["C", "W"]),
        duration=np.require(log.duration_us, np.int64, ["C", "W"]),
        estimate=_estimates(log) if settings.queue == "backfill" else np.zeros(1, np.int64),
        key=for_engine(_keys(log, settings, weights), np.float64),
        tier=for_engine(log.tier, np.uint8) if settings.tiers_first else np.zeros(1, np.uint8),
        shape=for_engine(shape_of, np.int32),
        subqueue=for_engine(subqueue_of, np.int32),
        peers=peers,
        size_peers=size_peers,
    )


def new_outcomes(jobs: int) -> Outcomes:
    start, end = np.full(jobs, NONE, np.int64), np.full(jobs, NONE, np.int64)
    slot, evictions = np.zeros(jobs, np.int32), np.zeros(jobs, np.int32)
    return Outcomes(slot, start, end, evictions, np.zeros(jobs, np.int64))


def new_run(
    jobs: Jobs,
    rules: QueueRules,
    allocation: Allocation,
    shapes: Shapes,
    subqueues: Records,
    band_limits: Floats,
) -> LoopState:
    """Arrays are as long as they could need to be. Pages that stay untouched take no memory."""
    count = len(jobs.submit)
    clock = np.zeros(1, state.CLOCK)
    clock["now"] = jobs.submit[0] if count else 0
    clock["free_slot"] = clock["free_piece"] = NONE
    # Lifted jobs keep their pieces while another takes their place.
    pieces = min(2 * shapes.most_pieces, count * int(shapes.records["wholes"].max(initial=0)))
    if len(shapes.pod_sizes):
        pods = shapes.records["pods"]
        pieces += int(np.broadcast_to(pods[jobs.shape], count).sum() + pods.max())
    return LoopState(
        rules=rules,
        clock=clock,
        search=np.zeros(1, state.SEARCH),
        shapes=shapes.records,
        pod_sizes=shapes.pod_sizes,
        active=np.zeros(count + 1, state.ACTIVE),
        pieces=np.zeros(int(pieces) + 1, state.PIECE),
        subqueues=subqueues,
        nonempty=np.zeros(count, np.int32),
        stale=np.zeros(len(subqueues), np.int32),
        started=np.zeros(count, np.int32),
        newest=np.full(_RANKS, NONE, np.int32),
        band_limits=band_limits,
        history=np.zeros(int(jobs.peers.max(initial=0)) + 1, state.HISTORY),
        allocation=allocation,
        events=_new_heap(count),
        estimated_ends=_new_heap(count if rules.backfill else 0),
    )


def new_rules(settings: Settings, main_amount: int) -> QueueRules:
    checkpoint, patience = settings.checkpoint_seconds, settings.patience_seconds
    return QueueRules(
        key=settings.order.key_source,
        blocking=settings.blocking,
        backfill=settings.queue == "backfill",
        fair_share=settings.order.fair_between is not None,
        by_tier=settings.preempt,
        by_band=settings.order.least_attained,
        by_quota=settings.reclaims,
        evicts=settings.evicts,
        borrowing=settings.may_borrow,
        main_amount=main_amount,
        checkpoint=NEVER if checkpoint is None else max(round(checkpoint * SECOND_US), 1),
        restart_cost=round(settings.preempt_cost_seconds * SECOND_US),
        patience=NONE if patience is None else round(patience * SECOND_US),
    )


def new_allocation(
    shapes: Shapes, capacity: Floats, subqueues: Records, quota: Floats
) -> Allocation:
    owners = subqueues["owner"].max(initial=0) + 1
    return Allocation(
        amounts=shapes.amounts,
        capacity=capacity.copy(),
        held=np.zeros(AMOUNTS),
        area=np.zeros(AMOUNTS),
        by_rank=np.zeros((_RANKS, AMOUNTS)),
        by_owner=np.zeros((owners, AMOUNTS)),
        shares=np.zeros(owners),
        by_team=np.zeros(len(quota)),
        quota=quota,
    )


def possible_ranks(jobs: Jobs, rules: QueueRules) -> Ints:
    """From the highest."""
    tiers = np.flatnonzero(np.bincount(jobs.tier))[::-1, None]
    bands = np.arange(BANDS)[::-1][: BANDS if rules.by_band else 1]
    return (tiers * BANDS + bands).astype(np.int32).ravel()


def band_limits(settings: Settings, main_amount: int) -> Floats:
    """Bands count down from the top one, and the last that is in use has no limit."""
    limits = np.full(BANDS, np.inf)
    limits[: len(settings.las_thresholds)] = settings.las_thresholds
    limits *= AMOUNT_UNITS[main_amount] * SECOND_US
    return limits[::-1].copy()


def _new_heap(jobs: int) -> Heap:
    return Heap(np.zeros(jobs + 1, state.TIMER), np.zeros(jobs, np.int32), np.zeros(1, np.int64))


def _keys(log: JobLog, settings: Settings, weights: Floats) -> Floats:
    """Priority comes before the order's own key."""
    keys = settings.order.keys(log, weights)
    if log.priority is None and settings.tiers_first:
        return keys
    order = np.lexsort((np.broadcast_to(keys, len(log)), -priorities_of(log)))
    ranks = np.empty(len(log))
    ranks[order] = np.arange(len(log))
    return ranks


def _estimates(log: JobLog) -> Longs:
    """A job with no estimate is taken to know its duration."""
    return np.where(log.estimate_us == NO_ESTIMATE, log.duration_us, log.estimate_us)


def _size_groups(shapes: Shapes) -> Ints:
    """Weights within about 10% of each other."""
    return np.array(np.round(np.log2(shapes.records["weight"]) * 8), np.int32)


def _peers(log: JobLog, size_group: Ints) -> tuple[Ints, Ints]:
    """Jobs of one size; and of those, the ones with the same user, class and rough estimate."""
    size_peers, sizes = combinations([size_group], len(log))
    rough = log.estimate_us
    if not is_constant(rough):
        rough = np.log2(rough + 2).astype(np.uint8)
    peers, _ = combinations([size_peers, log.user.codes, log.job_class.codes, rough], len(log))
    first_row = np.int32(1 + len(sizes))
    return for_engine(peers, np.int32) + first_row, for_engine(size_peers, np.int32) + np.int32(1)
