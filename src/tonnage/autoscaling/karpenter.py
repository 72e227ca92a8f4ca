"""Karpenter: it launches nodes for pending pods, and removes or replaces those that cost too much.

It binds no pod. It tries them out in a simulation of its own, and the scheduler then does as it
likes. Candidates are ordered as in release 1.13.
"""

import functools
import math
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np
from cronsim import CronSim

from tonnage.autoscaling.fleet import Offering
from tonnage.autoscaling.result import LimitHit, iso_time
from tonnage.autoscaling.settings import Pools
from tonnage.autoscaling.state import MICROSECONDS, ReplayState
from tonnage.engine.kernel import Floats, Ints, Longs
from tonnage.model.node import Node, NodeType
from tonnage.model.node_autoscalers import DisruptionReason, KarpenterPool, NodeBudget
from tonnage.model.policies import scaled
from tonnage.model.resources import gpu_count
from tonnage.model.units import STEP_SECONDS
from tonnage.model.wording import amount_text
from tonnage.scheduling.eviction import forbids_removal, karpenter_protection_seconds
from tonnage.scheduling.interning import Numbering, int32s
from tonnage.scheduling.node_claims import Trial
from tonnage.scheduling.node_classes import Mask

#: It waits this long to validate a consolidation, and runs one at a time.
_VALIDATION_SECONDS = 15
#: A node that it has picked for a pod is left alone for this long.
_NOMINATION_SECONDS = 20
_MAX_NODES_AT_ONCE = 100
_MIN_SPOT_TYPES = 15
#: Under `Balanced`, a saving's share of its pool must be this part of the disruption's share.
_BALANCE = 0.5
_MAX_PROVISIONING_ROUNDS = 30
_NOT_OURS = -1
#: Sums of prices that are equal must not differ by their rounding.
_PRICE_SLACK = 1e-9


class Command(NamedTuple):
    """Nodes to remove, the offering to launch first, and the nodes meant to take the other pods."""

    nodes: list[int]
    replacement: int | None = None
    receivers: Sequence[int] = ()


def allowed_disruptions(
    budgets: Sequence[NodeBudget], reason: DisruptionReason, nodes: int, now: float
) -> int:
    """The least of the budgets that are active and cover the reason."""
    covering = (each for each in budgets if not each.reasons or reason in each.reasons)
    active = (each for each in covering if _is_active(each, int(now // 60)))
    return min((scaled(each.nodes, nodes) for each in active), default=nodes)


@functools.lru_cache(maxsize=1024)
def _is_active(budget: NodeBudget, minute: int) -> bool:
    if budget.schedule is None:
        return True
    now = datetime.fromtimestamp(minute * 60, UTC)
    fired = next(CronSim(budget.schedule, now - timedelta(seconds=budget.duration_seconds)), None)
    return fired is not None and fired <= now


class Karpenter:
    """The controller for all NodePools."""

    def __init__(self, state: ReplayState, pools: Pools, start_seconds: int) -> None:
        self._state, self._pools, self._next = state, pools, start_seconds
        ours = {
            n: p.rules for n, p in enumerate(pools.managed) if isinstance(p.rules, KarpenterPool)
        }
        numbers = sorted(ours, key=lambda n: (ours[n].weight, ours[n].name), reverse=True)
        #: The pools in the order in which they are tried, and each fleet pool's place in that.
        self._rules = [ours[number] for number in numbers]
        self._place = np.full(len(pools.managed) + 1, _NOT_OURS, np.int32)
        self._place[numbers] = np.arange(len(numbers))
        self._limited = sorted({name for each in self._rules for name in each.limits})
        self._limits = np.array(
            [[each.limits.get(name, math.inf) for name in self._limited] for each in self._rules],
            float,
        )

        by_pool = state.fleet.offered_by(numbers)
        #: The fleet's number of each offering, and its type.
        self._offered = [number for each in by_pool for number in each]
        offerings = [state.fleet.offerings[number] for number in self._offered]
        types = [each.node_type for each in offerings]
        self._pool_of_offering = self._place[[each.pool for each in offerings]]
        self._type_numbers: Numbering[str] = Numbering()
        self._type = np.array([self._type_numbers[each.name] for each in types])
        self._exotic = np.array([gpu_count(t.allocatable) > 0 or "metal" in t.name for t in types])
        keys = sorted({key for each in self._rules for key in each.min_values})
        fewest = [[each.min_values.get(key, 0) for key in keys] for each in self._rules]
        nodes = [each.node("") for each in offerings] if keys else []
        values = [
            np.unique([n.labels.get(k, "") for n in nodes], return_inverse=True)[1] for k in keys
        ]
        min_values = int32s(np.array(fewest)), int32s(np.array(values)).reshape(-1, len(types))
        self._offerings = state.fleet.arrays(by_pool, self._capacity(types), min_values)

        pods, nodes = state.snapshot.pods[: len(state.exists)], state.snapshot.nodes
        self._protection = np.array([karpenter_protection_seconds(pod) for pod in pods], float)
        self._protection[state.immovable] = math.inf
        self._protected = np.flatnonzero((self._protection > 0) & state.is_ordinary)
        #: What it costs to disrupt each pod.
        self._pod_cost = np.clip(1 + state.priority / 2**25, -10, 10) * state.is_ordinary
        self._marked = [
            n for n, node in enumerate(nodes) if forbids_removal(node, by_karpenter=True)
        ]
        self._node_capacity = self._capacity(nodes)
        self._nominated_until = np.zeros(len(nodes))
        self._clock = float(start_seconds)
        least = state.snapshot.request_of(state.is_ordinary.nonzero()[0]).min(0, initial=math.inf)
        self._smallest = np.where(least > 0, least, -math.inf)
        #: What things looked like when it last found nothing to launch, and nothing to remove.
        self._provisioned = -1
        self._settled: object = None

    def next_time(self) -> int:
        return self._next * MICROSECONDS

    def step(self, state: ReplayState, now_us: int, alone_until_us: int) -> None:
        self._clock, self._next = self._next, self._next + STEP_SECONDS
        self._expire()
        self._provision()
        self._clock += _NOMINATION_SECONDS
        while self._clock < self._next:
            if command := self.next_command():
                self._clock += _VALIDATION_SECONDS
                self._carry_out(command)
            else:
                free_from = self._free_from()
                soon = free_from[(free_from > self._clock) & (free_from < self._next)]
                self._clock = soon.max() if len(soon) else self._next

    # Provisioning

    def _provision(self) -> None:
        """The scheduler may strand a pod that had its place in a claim, so this goes round."""
        state = self._state
        for _ in range(_MAX_PROVISIONING_ROUNDS):
            if state.version == self._provisioned or not (launches := self.next_launches()):
                self._provisioned = state.version
                return
            offerings, pods = zip(*launches, strict=True)
            self._launch(list(offerings), np.concatenate(pods))

    def next_launches(self) -> list[tuple[int, Ints]]:
        """The offering and the pods of each claim that the pending pods need."""
        if not len(pending := self._state.wanting_nodes()):
            return []
        arguments = self._offerings, self._remaining(), self._targets()
        trial = self._state.fleet.solver().provision(pending, *arguments)
        if not trial.claims:
            self._note_limits(trial.unplaced)
        return [(self._cheapest(claim.offerings), claim.pods) for claim in trial.claims]

    def offering(self, number: int) -> Offering:
        return self._state.fleet.offerings[self._offered[number]]

    def _cheapest(self, options: Ints) -> int:
        """Spot where allowed, and no GPU or metal type unless nothing else will do."""
        for wanted in (~self._exotic, self._offerings.spot > 0):
            options = options[wanted[options]] if wanted[options].any() else options
        prices = self._offerings.price[options]
        return int(self._state.random.choice(options[prices == prices.min()]))

    def _launch(self, offerings: list[int], meant_for: Ints | tuple[()] = ()) -> None:
        numbers = [self._offered[each] for each in offerings]
        nodes = self._state.launch(numbers, self._clock, meant_for)
        self._follow_fleet()
        self._node_capacity[nodes] = self._offerings.capacity[offerings]
        self._nominated_until[nodes] = self._clock + _NOMINATION_SECONDS

    def _note_limits(self, pods: Ints) -> None:
        state = self._state
        unhit = [r for r in self._rules if r.limits and ("pool-limit", r.name) not in state.limits]
        if not (unhit and len(pods)):
            return
        unlimited = np.full_like(self._limits, math.inf)
        for claim in state.fleet.solver().provision(pods, self._offerings, unlimited, []).claims:
            if (rules := self._rules[self._pool_of_offering[claim.offerings[0]]]).limits:
                text = ", ".join(f"{k} {amount_text(k, v)}" for k, v in rules.limits.items())
                hit = LimitHit(iso_time(self._next - STEP_SECONDS), "pool-limit", rules.name, text)
                state.limits.setdefault((hit.kind, hit.name), hit)

    # Disruption

    def next_command(self) -> Command | None:
        """Empty nodes first, then several nodes together, then one."""
        state, pool = self._state, self._pool_of_nodes()
        ready = (self._free_from() <= self._clock) & ~self._blocked()
        sizes = np.bincount(pool + 1, minlength=len(self._rules) + 1)[1:].tolist()
        for_empty, for_underused = (self._budgets(sizes, why) for why in ("Empty", "Underutilized"))
        looks = state.version, ready.tobytes(), for_empty, for_underused
        if looks == self._settled:
            return None
        has_pods, cost = state.holding(state.exists), state.per_node(self._pod_cost)
        lifetime = self._by_node([each.expire_after_seconds for each in self._rules], math.inf)
        age = self._clock - state.fleet.nodes["launched"]
        left = np.clip(1 - age / np.maximum(lifetime, 1), 0, 1)
        ordered = np.lexsort((state.fleet.nodes["name_rank"], cost * left))
        ordered = ordered[ready[ordered]]
        if empty := self._within(ordered[~has_pods[ordered]], for_empty).tolist():
            return Command(empty)
        may_move = [
            r.policy != "WhenEmpty" and n > 0
            for r, n in zip(self._rules, for_underused, strict=True)
        ]
        candidates = ordered[has_pods[ordered] & (self._by_node(may_move, 0)[ordered] > 0)]
        several = self._within(candidates, for_underused)[: _MAX_NODES_AT_ONCE + 1]
        remaining, targets = self._remaining(), self._targets()
        command = self._longest_prefix(several, remaining, targets) or self._first_single(
            candidates, remaining, targets
        )
        self._settled = None if command else looks
        return command

    def _longest_prefix(
        self, candidates: Longs, remaining: Floats, targets: Longs
    ) -> Command | None:
        best, low, high = None, 1, len(candidates) - 1
        pods, homes = self._state.fleet.solver().pods_on(candidates)
        while low <= high:
            middle = (low + high) // 2
            nodes, queue = candidates[: middle + 1], pods[homes <= middle]
            if command := self._consolidation(nodes, queue, remaining, targets):
                best, low = command, middle + 1
            else:
                high = middle - 1
        return best

    def _first_single(self, candidates: Longs, remaining: Floats, targets: Longs) -> Command | None:
        """The pools take turns."""
        fleet, pool = self._state.fleet, self._pool_of_nodes()
        nodes = int32s(candidates[np.argsort(_places_in_pool(pool[candidates]), kind="stable")])
        refuses_spot = fleet.nodes["spot"][nodes] & (not self._pools.karpenter.spot_to_spot)
        about = nodes, refuses_spot, pool[nodes], self._node_capacity[nodes]
        for node, queue in fleet.solver().worth_replacing(
            *about, self._offerings, remaining, targets
        ):
            if command := self._consolidation(np.array([node]), queue, remaining, targets):
                return command
        return None

    def _consolidation(
        self, nodes: Longs, queue: Ints, remaining: Floats, targets: Longs
    ) -> Command | None:
        state, freed = self._state, remaining.copy()
        np.add.at(freed, self._place[state.fleet.nodes["pool"][nodes]], self._node_capacity[nodes])
        trial = state.fleet.solver().replace(nodes, queue, self._offerings, freed, targets)
        if trial is None:
            return None
        saving, replacement = state.snapshot.prices[nodes].sum(), None
        if trial.claims:
            if not len(options := self._cheaper_options(nodes, trial)):
                return None
            replacement = self._cheapest(options)
            saving -= self._offerings.price[replacement]
        if not self._is_balanced(nodes, saving):
            return None
        return Command(nodes.tolist(), replacement, trial.nodes.tolist())

    def _cheaper_options(self, nodes: Longs, trial: Trial) -> Ints:
        """A type counts at its dearest zone. Where spot is allowed, only spot will do."""
        snapshot, offerings, options = (
            self._state.snapshot,
            self._offerings,
            trial.claims[0].offerings,
        )
        fewest_types = 1
        if (spot := offerings.spot[options] > 0).any():
            options = options[spot]
            if self._state.fleet.nodes["spot"][nodes].all():
                if not self._pools.karpenter.spot_to_spot:
                    return options[:0]
                fewest_types = _MIN_SPOT_TYPES if len(nodes) == 1 else 1
        dearest = np.zeros(len(self._type_numbers))
        np.maximum.at(dearest, self._type[options], offerings.price[options])
        below = snapshot.prices[nodes].sum() - _PRICE_SLACK
        for node in nodes.tolist() if len(nodes) > 1 else ():
            # To launch a type that is being removed is a detour to deleting the other nodes.
            number = self._type_numbers.get(snapshot.nodes[node].type_name)
            if number is not None and 0 < dearest[number] < below:
                below = min(below, snapshot.prices[node] - _PRICE_SLACK)
        options = options[dearest[self._type[options]] < below]
        fewest = offerings.fewest[self._pool_of_offering[trial.claims[0].offerings[0]]]
        lists = [(self._type, fewest_types), *zip(offerings.values, fewest, strict=True)]
        enough = all(len(np.unique(values[options])) >= least for values, least in lists)
        return int32s(options if enough else options[:0])

    def _is_balanced(self, nodes: Longs, saving: float) -> bool:
        state = self._state
        places = set(self._place[state.fleet.nodes["pool"][nodes]].tolist())
        if not (balanced := [p for p in places if self._rules[p].policy == "Balanced"]):
            return True
        members = np.isin(self._pool_of_nodes(), balanced)
        cost = 1 + state.per_node(np.maximum(self._pod_cost, 0))
        saved = saving / state.snapshot.prices[members].sum()
        return bool(saved >= _BALANCE * cost[nodes].sum() / cost[members].sum())

    def _carry_out(self, command: Command) -> None:
        if command.replacement is not None:
            self._launch([command.replacement])
        self._nominated_until[list(command.receivers)] = self._clock + _NOMINATION_SECONDS
        self._state.drain(command.nodes, self._clock)
        self._provision()

    def _expire(self) -> None:
        """No budget holds an old node back, and nothing is launched for it first."""
        self._follow_fleet()
        lifetime = self._by_node([each.expire_after_seconds for each in self._rules], math.inf)
        old = self._state.fleet.nodes["launched"] + lifetime <= self._clock
        if old.any() and (nodes := np.flatnonzero(old & ~self._blocked()).tolist()):
            self._state.drain(nodes, self._clock)

    # What it knows of nodes

    def _follow_fleet(self) -> None:
        if more := len(self._state.fleet.nodes) - len(self._nominated_until):
            self._nominated_until = np.pad(self._nominated_until, (0, more))
            self._node_capacity = np.pad(self._node_capacity, ((0, more), (0, 0)))

    def _capacity(self, machines: Sequence[Node | NodeType]) -> Floats:
        amounts = map(self._pools.prices.capacity, machines)
        rows = [[each.get(name, 0) for name in self._limited] for each in amounts]
        return np.array(rows, np.float64).reshape(len(machines), len(self._limited))

    def _pool_of_nodes(self) -> Ints:
        nodes = self._state.fleet.nodes
        return int32s(np.where(nodes["up"], self._place[nodes["pool"]], _NOT_OURS))

    def _by_node(self, by_pool: Sequence[float], otherwise: float) -> Floats:
        return np.array([*by_pool, otherwise], np.float64)[self._pool_of_nodes()]

    def _remaining(self) -> Floats:
        pool, remaining = self._pool_of_nodes() + 1, self._limits.copy()
        for limit, capacity in enumerate(self._node_capacity.T):
            remaining[:, limit] -= np.bincount(pool, capacity, len(remaining) + 1)[1:]
        return remaining

    def _targets(self) -> Longs:
        """By name, the nodes that have room for the smallest pod."""
        nodes, free = self._state.fleet.nodes, self._state.snapshot.state.free
        up = np.flatnonzero(nodes["up"] & (free >= self._smallest[:, None]).all(axis=0))
        return np.asarray(up[np.argsort(nodes["name_rank"][up])])

    def _free_from(self) -> Floats:
        """When each node may first be consolidated."""
        waits = self._by_node([each.consolidate_after_seconds for each in self._rules], math.inf)
        free_from = np.maximum(self._state.fleet.nodes["last_event"] + waits, self._nominated_until)
        free_from[self._marked] = math.inf
        return np.asarray(free_from)

    def _blocked(self) -> Mask:
        state = self._state
        pods, closed = self._protected, state.budgets.allowed(state) <= 0
        blocked = state.holding(pods[state.started[pods] + self._protection[pods] > self._clock])
        return blocked | state.holding(closed[state.budgets.of_pod]) if closed.any() else blocked

    def _budgets(self, sizes: Sequence[int], reason: DisruptionReason) -> list[int]:
        return [
            allowed_disruptions(rules.budgets, reason, size, self._clock)
            for rules, size in zip(self._rules, sizes, strict=True)
        ]

    def _within(self, nodes: Longs, budgets: Sequence[int]) -> Longs:
        pool = self._place[self._state.fleet.nodes["pool"][nodes]]
        return np.asarray(nodes[_places_in_pool(pool) < np.array(budgets)[pool]])


def _places_in_pool(pools: Ints) -> Longs:
    """For each entry, how many of its pool come before it."""
    order = np.argsort(pools, kind="stable")
    places = np.zeros(len(pools), np.int64)
    places[order] = np.arange(len(pools)) - np.searchsorted(pools[order], pools[order])
    return places
