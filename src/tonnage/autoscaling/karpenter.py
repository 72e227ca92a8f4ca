"""Karpenter: it launches nodes for pending pods, and removes or replaces those that cost too much.

It binds no pod. It tries them out in a simulation of its own, and the scheduler then does as it
likes. The search for a consolidation is in `engine/consolidation.py`.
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
from tonnage.engine.consolidation import (
    NO_TYPE,
    NOT_OURS,
    Found,
    NodeFacts,
    PodFacts,
    PoolRules,
    Survey,
    assess_nodes,
    find_room,
)
from tonnage.engine.kernel import Floats, Ints
from tonnage.model.node import Node, NodeType
from tonnage.model.node_autoscalers import DisruptionReason, KarpenterPool, NodeBudget
from tonnage.model.policies import scaled
from tonnage.model.resources import gpu_count
from tonnage.model.units import STEP_SECONDS
from tonnage.model.wording import amount_text
from tonnage.scheduling.eviction import forbids_removal, karpenter_protection_seconds
from tonnage.scheduling.interning import Numbering, int32s
from tonnage.scheduling.node_claims import largest_first

#: It waits this long to validate a consolidation, and runs one at a time.
_VALIDATION_SECONDS = 15
#: A node that it has picked for a pod is left alone for this long.
_NOMINATION_SECONDS = 20
_MAX_PROVISIONING_ROUNDS = 30
_REASONS: tuple[DisruptionReason, ...] = ("Empty", "Underutilized")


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
        self._numbers, self._rules = numbers, [ours[number] for number in numbers]
        self._place = np.full(len(pools.managed) + 1, NOT_OURS, np.int32)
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
        keys = sorted({key for each in self._rules for key in each.min_values})
        fewest = [[each.min_values.get(key, 0) for key in keys] for each in self._rules]
        nodes = [each.node("") for each in offerings] if keys else []
        values = [
            np.unique([n.labels.get(k, "") for n in nodes], return_inverse=True)[1] for k in keys
        ]
        min_values = int32s(np.array(fewest)), int32s(np.array(values)).reshape(-1, len(types))
        arrays = state.fleet.arrays(by_pool, self._capacity(types), min_values)
        # Spot where allowed, and no GPU or metal type unless nothing else will do.
        exotic = [gpu_count(each.allocatable) > 0 or "metal" in each.name for each in types]
        ranked = np.column_stack([exotic, arrays.spot == 0, arrays.price])
        self._offerings = arrays._replace(
            instance_type=int32s([self._type_numbers[each.name] for each in types]),
            preference=int32s(np.unique(ranked, axis=0, return_inverse=True)[1].ravel()),
        )

        self._pods, self._pool_rules = self._pod_facts(), self._rule_arrays()
        self._nodes = self._node_facts(None)
        self._survey, self._found = self._workspace()
        self._clock = float(start_seconds)
        self._first_expiry = start_seconds + self._pool_rules.lifetime.min()
        self._by_schedule = any(b.schedule for rules in self._rules for b in rules.budgets)
        #: What things looked like when it last found nothing to launch, and nothing to remove.
        self._provisioned = -1
        self._settled: object = None
        self._budgeted: object = None
        #: Unless the state changes from this version, it has nothing to do before this time.
        self._quiet = -1, 0.0
        lapses = (self._pods.protection > 0) & (self._pods.protection < math.inf)
        self._is_timed = self._by_schedule or bool(lapses.any())

    def next_time(self) -> int:
        return self._next * MICROSECONDS

    def step(self, state: ReplayState, now_us: int, alone_until_us: int) -> None:
        self._clock, self._next = self._next, self._next + STEP_SECONDS
        if state.version == self._quiet[0] == self._provisioned and self._next <= self._quiet[1]:
            return
        self._expire()
        self._provision()
        self._clock += _NOMINATION_SECONDS
        while self._clock < self._next:
            if command := self.next_command():
                self._clock += _VALIDATION_SECONDS
                self._carry_out(command)
            else:
                later = self._survey.free_from[self._survey.free_from > self._clock]
                first = later.min(initial=self._first_expiry)
                if not self._is_timed:
                    self._quiet = state.version, first
                soon = later[later < self._next] if first < self._next else later[:0]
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
        targets = self._targets()
        arguments = self._offerings, self._survey.remaining, targets
        trial = self._state.fleet.solver().provision(pending, *arguments)
        if not trial.claims:
            self._note_limits(trial.unplaced)
        return [(self._cheapest(claim.offerings), claim.pods) for claim in trial.claims]

    def offering(self, number: int) -> Offering:
        return self._state.fleet.offerings[self._offered[number]]

    def _cheapest(self, options: Ints) -> int:
        ranks = self._offerings.preference[options]
        best = options[ranks == ranks.min()]
        return int(best[int(self._state.random.random() * len(best))])

    def _launch(self, offerings: list[int], meant_for: Ints | tuple[()] = ()) -> None:
        numbers = [self._offered[each] for each in offerings]
        launched = self._state.launch(numbers, self._clock, meant_for)
        self._follow_fleet()
        nodes, offered = self._nodes, self._offerings
        for node, offering in zip(launched, offerings, strict=True):
            nodes.pool[node] = self._pool_of_offering[offering]
            nodes.instance_type[node] = offered.instance_type[offering]
            nodes.capacity[node] = offered.capacity[offering]
            nodes.held_until[node] = self._clock + _NOMINATION_SECONDS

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
        state = self._state
        looks = state.version, self._apply_budgets()
        if not self._assess() and looks == self._settled:
            return None
        facts = self._nodes, self._pods, self._pool_rules, self._survey, self._found
        going = state.fleet.solver().find_consolidation(self._offerings, *facts, self._targets())
        self._settled = None if going else looks
        if not going:
            return None
        found = self._found
        options, receivers = found.counts.tolist()
        replacement = self._cheapest(found.options[:options]) if options else None
        return Command(
            found.going[:going].tolist(), replacement, found.receivers[:receivers].tolist()
        )

    def _carry_out(self, command: Command) -> None:
        if command.replacement is not None:
            self._launch([command.replacement])
        held, until = self._nodes.held_until, self._clock + _NOMINATION_SECONDS
        for node in set(command.receivers):
            held[node] = max(held[node], until)
        self._drain(command.nodes)
        self._provision()

    def _expire(self) -> None:
        """No budget holds an old node back, and nothing is launched for it first."""
        if self._clock < self._first_expiry:
            return
        self._assess()
        nodes, lifetime = self._nodes, np.append(self._pool_rules.lifetime, math.inf)
        old = nodes.launched + lifetime[nodes.pool] <= self._clock
        if going := np.flatnonzero(old & (self._survey.blocked == 0)).tolist():
            self._drain(going)

    def _drain(self, nodes: list[int]) -> None:
        self._nodes.pool[nodes] = NOT_OURS
        self._state.drain(nodes, self._clock)

    def _apply_budgets(self) -> object:
        """Bring `allowed` up to date, and return something that changes when it does."""
        sizes = tuple(self._state.fleet.sizes[number] for number in self._numbers)
        moment = sizes, self._by_schedule and self._clock // 60
        if moment != self._budgeted:
            self._budgeted = moment
            self._pool_rules.allowed[:] = [
                [
                    allowed_disruptions(rules.budgets, reason, size, self._clock)
                    for rules, size in zip(self._rules, sizes, strict=True)
                ]
                for reason in _REASONS
            ]
        return self._pool_rules.allowed.tobytes()

    # What it knows of nodes and pods

    def _assess(self) -> bool:
        self._follow_fleet()
        state, rules = self._state, self._pool_rules
        rules.evictions[:] = state.budgets.allowed(state)
        facts = self._nodes, self._pods, rules, self._survey
        return assess_nodes(state.snapshot.node_of, *facts, float(self._clock))

    def _targets(self) -> Ints:
        """It also brings up to date what the pools' limits leave."""
        self._follow_fleet()
        amounts, survey = self._state.snapshot.state, self._survey
        room = amounts.allocatable, amounts.requested, self._pods.smallest
        return survey.targets[: find_room(*room, self._nodes, self._limits, survey)]

    def _follow_fleet(self) -> None:
        if len(self._state.fleet.nodes) != len(self._nodes.pool):
            self._nodes = self._node_facts(self._nodes)
            self._survey, self._found = self._workspace()
            self._settled = None

    def _node_facts(self, known: NodeFacts | None) -> NodeFacts:
        """The nodes beyond the `known` ones are on standby."""
        snapshot, fleet = self._state.snapshot, self._state.fleet.nodes
        if known is None:
            nodes, numbers = snapshot.nodes, self._type_numbers
            pool = int32s(np.where(fleet["up"], self._place[fleet["pool"]], NOT_OURS))
            types = int32s([numbers.get(node.type_name, NO_TYPE) for node in nodes])
            marked = [forbids_removal(node, by_karpenter=True) for node in nodes]
            capacity, held = self._capacity(nodes), np.where(marked, math.inf, -math.inf)
        else:
            more = 0, len(fleet) - len(known.pool)
            pool = np.pad(known.pool, more, constant_values=NOT_OURS)
            types, held = np.pad(known.instance_type, more), np.pad(known.held_until, more)
            capacity = np.pad(known.capacity, (more, (0, 0)))
        times = fleet["launched"], fleet["last_event"], held, fleet["name_rank"]
        return NodeFacts(pool, fleet["up"], fleet["spot"], snapshot.prices, types, capacity, *times)

    def _pod_facts(self) -> PodFacts:
        state = self._state
        pods = state.snapshot.pods[: len(state.exists)]
        protection = np.array([karpenter_protection_seconds(pod) for pod in pods], float)
        protection[state.immovable] = math.inf
        least = state.snapshot.request_of(state.is_ordinary.nonzero()[0]).min(0, initial=math.inf)
        return PodFacts(
            rank=largest_first(state.snapshot)[: len(pods)],
            cost=np.clip(1 + state.priority / 2**25, -10, 10),
            protection=protection,
            started=state.started,
            budget=state.budgets.entry_of_pod,
            smallest=np.where(least > 0, least, -math.inf),
        )

    def _rule_arrays(self) -> PoolRules:
        pools = self._rules
        return PoolRules(
            consolidate_after=np.array([each.consolidate_after_seconds for each in pools], float),
            lifetime=np.array([each.expire_after_seconds for each in pools], float),
            only_empty=np.array([each.policy == "WhenEmpty" for each in pools], np.uint8),
            balanced=np.array([each.policy == "Balanced" for each in pools], np.uint8),
            limits=self._limits,
            allowed=np.zeros((len(_REASONS), len(pools)), np.int64),
            evictions=self._state.budgets.allowed(self._state),
            spot_to_spot=self._pools.karpenter.spot_to_spot,
        )

    def _workspace(self) -> tuple[Survey, Found]:
        snapshot, nodes = self._state.snapshot, self._nodes
        count, longest = len(nodes.pool), len(nodes.pool) + len(self._pods.rank) + 1
        by_name = int32s(np.argsort(nodes.name_rank))
        targets, pods, going, candidates = np.zeros((4, count + 1), np.int32)
        cost, weighed, free_from = np.zeros((3, count))
        blocked, ready = np.zeros((2, count), np.uint8)
        receivers, queue = np.zeros((2, longest), np.int32)
        by_node = cost, weighed, pods, blocked, ready, free_from
        survey = Survey(by_name, by_name.copy(), targets, self._limits.copy(), *by_node)
        return survey, Found(
            going=going,
            options=np.zeros(len(self._offered), np.int32),
            receivers=receivers,
            counts=np.zeros(2, np.int64),
            candidates=candidates,
            queue=queue,
            taken=np.zeros(len(self._rules), np.int64),
            stranded=np.zeros(len(snapshot.state.resources)),
            dearest=np.zeros(len(self._type_numbers)),
        )

    def _capacity(self, machines: Sequence[Node | NodeType]) -> Floats:
        amounts = map(self._pools.prices.capacity, machines)
        rows = [[each.get(name, 0) for name in self._limited] for each in amounts]
        return np.array(rows, np.float64).reshape(len(machines), len(self._limited))
