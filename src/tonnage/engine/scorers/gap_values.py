"""What a gap on a GPU is worth, given the shares that pods ask for.

Each share has a price, as in the dual of the cutting-stock LP: a share that fits gaps which would
otherwise be lost is cheap, and one that spoils the rest of its GPU costs nearly a whole one. A gap
is worth the prices of what can fill it. A soft maximum over the ways to fill it keeps this smooth.
"""

import math

from tonnage.engine.kernel import Floats, Longs, kernel

_ROUNDS = 300


@kernel
def fit_gap_values(
    shares: Longs, mix: Floats, softness: float, prices: Floats, worth: Floats, work: Floats
) -> None:
    """Fill in `worth` by free step, where a whole GPU is worth 1.

    `shares` are in steps, ascending, and `mix` sums to 1. `prices` start as a guess. `work` is
    scratch: three rows as long as `worth`.
    """
    whole, odds, flow, used = len(worth) - 1, work[0], work[1], work[2]
    for _ in range(_ROUNDS):
        for each in range(len(shares)):
            odds[each], used[each] = math.exp(prices[each] / softness), 1e-300
        # Sum the odds of every way to fill each gap, leaving it empty included.
        for gap in range(whole + 1):
            worth[gap], flow[gap] = 1.0, 0.0
            for each in range(len(shares)):
                if shares[each] <= gap:
                    worth[gap] += odds[each] * worth[gap - shares[each]]
        # Follow one GPU down from whole, to see how much of each share those odds would use.
        flow[whole], pods = 1.0, 0.0
        for gap in range(whole, 0, -1):
            for each in range(len(shares) if flow[gap] else 0):
                if shares[each] <= gap:
                    taken = flow[gap] * odds[each] * worth[gap - shares[each]] / worth[gap]
                    flow[gap - shares[each]] += taken
                    used[each] += taken
                    pods += taken
        excess = softness * math.log(worth[whole]) - 1
        for each in range(len(shares)):
            shortfall = math.log(mix[each] * pods / used[each])
            step = softness * min(max(shortfall, -2.0), 2.0) - excess
            prices[each] += step * shares[each] / whole / 2
    for gap in range(whole + 1):
        worth[gap] = softness * math.log(worth[gap])
