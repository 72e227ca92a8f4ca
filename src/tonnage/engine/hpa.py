"""The HorizontalPodAutoscaler's control loop, with its `behavior`."""

import math
from typing import NamedTuple

from tonnage.engine.kernel import Floats, Longs, inline, kernel

SYNC_SECONDS = 15
#: `selectPolicy`: the policy that allows the most change, the least, or none.
MOST, LEAST, DISABLED = 0, 1, 2


class Direction(NamedTuple):
    """How it scales up, or down. Times are in syncs."""

    tolerance: float
    window: int
    select: int
    #: [policy]: a change of this many pods and this share of them is allowed in each period.
    pods: Floats
    share: Floats
    period: Longs


@inline
def _furthest(rules: Direction, sign: int, replicas: Longs, sync: int) -> float:
    """The count that the policies allow. `replicas[sync]` is the present one."""
    if rules.select == DISABLED:
        return float(replicas[sync])
    chosen = math.nan
    for policy in range(len(rules.period)):
        at_start = replicas[max(sync + 1 - rules.period[policy], 0)]
        exact = at_start * (1 + sign * rules.share[policy]) + sign * rules.pods[policy]
        allowed = float(math.ceil(exact) if sign > 0 else math.floor(exact))
        further = (allowed - chosen) * sign > 0
        if policy == 0 or further == (rules.select == MOST):
            chosen = allowed
    return chosen if (chosen - replicas[sync]) * sign > 0 else float(replicas[sync])


@kernel
def run_hpa(
    up: Direction,
    down: Direction,
    least: int,
    most: int,
    load: Floats,
    floor: Longs,
    wanted: Longs,
    replicas: Longs,
) -> None:
    """Fill in what each sync wants, and the replicas after it. `replicas[0]` is the first count.

    `load` [metric, step] is in pods at the target. `floor` [step] is what other metrics want.
    """
    per_step = len(wanted) // len(floor)
    for sync in range(len(wanted)):
        step, current = sync // per_step, replicas[sync]
        desired = floor[step]
        for metric in range(len(load)):
            pods = load[metric, step]
            steady = current * (1 - down.tolerance) <= pods <= current * (1 + up.tolerance)
            desired = max(desired, current if steady or math.isnan(pods) else math.ceil(pods))
        wanted[sync] = desired
        if desired > current:
            for earlier in range(max(sync + 1 - up.window, 0), sync):
                desired = max(min(desired, wanted[earlier]), current)
            desired = min(desired, int(_furthest(up, 1, replicas, sync)))
        elif desired < current:
            for earlier in range(max(sync + 1 - down.window, 0), sync):
                desired = min(max(desired, wanted[earlier]), current)
            desired = max(desired, int(_furthest(down, -1, replicas, sync)))
        replicas[sync + 1] = min(max(desired, least), most)
