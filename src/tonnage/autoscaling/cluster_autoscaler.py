"""cluster-autoscaler: it grows node groups for pending pods, and removes nodes that are unneeded.

It never swaps a node for a cheaper one.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tonnage.autoscaling.result import LimitHit, iso_time
from tonnage.autoscaling.settings import Pools
from tonnage.autoscaling.state import MICROSECONDS, NO_BUDGET, ReplayState
from tonnage.engine.kernel import Floats, Longs
from tonnage.engine.ledger import CPU_ROW, MEMORY_ROW, NO_NODE
from tonnage.model.node_autoscalers import NodeGroup
from tonnage.model.resources import CPU, MEMORY, is_gpu
from tonnage.model.units import STEP_SECONDS
from tonnage.scheduling.eviction import cluster_autoscaler_protection_seconds, forbids_removal
from tonnage.scheduling.node_claims import Claim
from tonnage.scheduling.node_classes import Mask
from tonnage.scheduling.snapshot import ClusterSnapshot

_SCANS_PER_STEP = STEP_SECONDS // 10
#: It deletes this many nodes at once, of which only one has pods to drain.
_MAX_DELETIONS = 10
_CPU_AND_MEMORY = [CPU_ROW, MEMORY_ROW]


class Expansion(NamedTuple):
    """The new nodes that one group would need for the pending pods that it can take."""

    group: int
    claims: list[Claim]

    @property
    def pods(self) -> Longs:
        return np.sort(np.concatenate([claim.pods for claim in self.claims])).astype(np.int64)


def utilisation(snapshot: ClusterSnapshot, nodes: Longs, ignores_daemons: bool) -> Floats:
    """[2, node]: the larger of the CPU and memory shares, and the GPUs' share, or NaN if none."""
    state = snapshot.state
    requested, allocatable = state.requested[:, nodes], state.allocatable[:, nodes]
    if ignores_daemons and len(nodes):
        daemons = np.array([snapshot.daemon_requests(node) for node in nodes.tolist()]).T
        requested, allocatable = requested - daemons, allocatable - daemons
    shares = (requested / np.maximum(allocatable, 1))[_CPU_AND_MEMORY].max(axis=0)
    vendors = [row for row, name in enumerate(state.resources) if is_gpu(name)]
    installed = state.gpus.installed[nodes]
    gpus = requested[vendors].sum(axis=0) / np.where(installed > 0, installed, np.nan)
    return np.array([shares, gpus])


class ClusterAutoscaler:
    """The controller for all node groups."""

    def __init__(self, state: ReplayState, pools: Pools, start_seconds: int) -> None:
        self._state, self._pools, self._next = state, pools, start_seconds
        self._options = options = pools.cluster_autoscaler
        self._groups = {
            n: each.rules
            for n, each in enumerate(pools.managed)
            if isinstance(each.rules, NodeGroup)
        }
        self._offered = dict(zip(self._groups, state.fleet.offered_by(self._groups), strict=True))
        self._offerings = {
            group: state.fleet.arrays([numbers], np.ones((len(numbers), 1)))
            for group, numbers in self._offered.items()
        }
        self._expendable = state.priority < options.lowest_priority
        self._protection = np.array(
            [
                cluster_autoscaler_protection_seconds(
                    pod,
                    keeps_local_storage=options.keeps_local_storage,
                    keeps_system_pod=options.keeps_system_pods and budget == NO_BUDGET,
                )
                for pod, budget in zip(state.snapshot.pods, state.budgets.of_pod, strict=False)
            ],
            float,
        )
        self._protection[state.immovable] = math.inf
        nodes = state.snapshot.nodes
        self._marked = [
            n for n, node in enumerate(nodes) if forbids_removal(node, by_karpenter=False)
        ]
        self._now, self._last_added = float(start_seconds), -math.inf
        self._unneeded_since: dict[int, float] = {}
        #: What things looked like when it last found nothing to add, and when it last simulated.
        self._expanded = -1
        self._simulated: object = None

    def next_time(self) -> int:
        return self._next * MICROSECONDS

    def step(self, state: ReplayState, now_us: int, alone_until_us: int) -> None:
        self._now, self._next = self._next, self._next + STEP_SECONDS
        for _ in range(_SCANS_PER_STEP):
            if not (self._scale_up() or self._scale_down()):
                return

    # Scaling up

    def _scale_up(self) -> bool:
        state = self._state
        if state.version == self._expanded:
            return False
        pending = self._pending()
        options = [self.estimate(group, pending, self._headroom(group)) for group in self._groups]
        if options := [each for each in options if each.claims]:
            chosen = self.choose(options)
            state.launch(self._offerings_for(chosen, options), self._now, chosen.pods)
        elif self._options.enforces_minimum and (offerings := self._below_minimum()):
            state.launch(offerings, self._now)
        else:
            self._note_limits(pending)
            self._expanded = state.version
            return False
        self._last_added = self._now
        return True

    def _pending(self) -> Longs:
        """Those that matter to it, once they have preempted those that do not."""
        state = self._state
        giving_way = np.flatnonzero(self._expendable & state.exists & (state.node_of != NO_NODE))
        if len(giving_way) and not self._expendable[state.pending()].all():
            state.unbind(giving_way, self._now)
            state.schedule(self._now)
        pending = state.wanting_nodes()
        return np.asarray(pending[~self._expendable[pending]])

    def _headroom(self, group: int) -> int:
        fleet = self._state.fleet
        in_all = self._options.most_nodes - fleet.nodes["up"].sum()
        return int(min(self._groups[group].max_size - len(fleet.members(group)), in_all))

    def estimate(self, group: int, pods: Longs, most_nodes: int) -> Expansion:
        """The pods go in by their share of a node, the largest first."""
        state = self._state
        if most_nodes <= 0 or not len(pods):
            return Expansion(group, [])
        size = self._pools.managed[group].pool.node_types[0].allocatable
        request = state.snapshot.request_of(pods)[:, _CPU_AND_MEMORY]
        share = (request / [max(size.get(CPU, 0), 1), max(size.get(MEMORY, 0), 1)]).sum(axis=1)
        queue = pods[np.lexsort((state.snapshot.size_of(pods), -share))]
        trial = state.fleet.solver().estimate(queue, self._offerings[group], most_nodes)
        return Expansion(group, trial.claims)

    def choose(self, options: Sequence[Expansion]) -> Expansion:
        """Each expander keeps the options that it finds best. Chance settles the rest."""
        for expander in self._options.expanders:
            costs = [round(self._cost(expander, each), 9) for each in options]
            options = [
                each for each, cost in zip(options, costs, strict=True) if cost == min(costs)
            ]
        return options[int(self._state.random.integers(len(options)))]

    def _cost(self, expander: str, option: Expansion) -> float:
        node_type, count = self._pools.managed[option.group].pool.node_types[0], len(option.claims)
        cpu, memory = self._state.snapshot.request_of(option.pods).sum(axis=0)[_CPU_AND_MEMORY]
        match expander:
            case "least-waste":
                capacity = self._pools.prices.capacity(node_type)
                return float(2 - (cpu / capacity[CPU] + memory / capacity[MEMORY]) / count)
            case "most-pods":
                return -len(option.pods)
            case "least-nodes":
                return count
            case "price":
                worth = self._pools.prices.rates.hourly_cost({CPU: int(cpu), MEMORY: int(memory)})
                return count * (node_type.hourly_price or 0) / max(worth, 1e-9)
            case "priority":
                name, ranks = (
                    self._groups[option.group].name,
                    self._state.snapshot.cluster.expander_priorities,
                )
                matched = (rank for rank in ranks if any(each.search(name) for each in ranks[rank]))
                return -max(matched, default=-(2**31))
        return 0

    def _offerings_for(self, chosen: Expansion, options: Sequence[Expansion]) -> list[int]:
        """Each node goes to the smallest of the like groups, and there to the emptiest zone."""
        fleet, managed, nodes = self._state.fleet, self._pools.managed, self._state.snapshot.nodes
        size = managed[chosen.group].pool.node_types[0].allocatable
        alike = [chosen.group] + [
            each.group
            for each in options
            if self._options.balances_groups
            and each.group != chosen.group
            and managed[each.group].pool.node_types[0].allocatable == size
            and np.array_equal(each.pods, chosen.pods)
        ]
        sizes = Counter({group: len(fleet.members(group)) for group in alike})
        in_zone = Counter((g, nodes[n].zone or "") for g in alike for n in fleet.members(g))
        offerings = []
        for claim in chosen.claims:
            group = min(
                (g for g in alike if sizes[g] < self._groups[g].max_size), key=sizes.__getitem__
            )
            offered = self._offered[group]
            allowed = [offered[n] for n in claim.offerings] if group == chosen.group else offered
            offerings.append(min(allowed, key=lambda n: in_zone[group, fleet.offerings[n].zone]))
            sizes[group] += 1
            in_zone[group, fleet.offerings[offerings[-1]].zone] += 1
        return offerings

    def _below_minimum(self) -> list[int]:
        return [
            self._offered[group][size % len(self._offered[group])]
            for group, rules in self._groups.items()
            for size in range(len(self._state.fleet.members(group)), rules.min_size)
        ]

    def _note_limits(self, pending: Longs) -> None:
        for group, rules in self._groups.items():
            name = self._pools.managed[group].pool.name
            is_new = ("group-maximum", name) not in self._state.limits
            if is_new and self._headroom(group) <= 0 and self.estimate(group, pending, 1).claims:
                is_full = len(self._state.fleet.members(group)) >= rules.max_size
                limit = f"maxSize {rules.max_size}" if is_full else "max-nodes-total"
                hit = LimitHit(iso_time(self._now), "group-maximum", name, limit)
                self._state.limits[hit.kind, name] = hit

    # Scaling down

    def _scale_down(self) -> bool:
        state, options = self._state, self._options
        if not options.scales_down:
            return False
        self._find_unneeded()
        if self._now < self._last_added + options.delay_after_add_seconds:
            return False
        spare = {g: len(state.fleet.members(g)) - each.min_size for g, each in self._groups.items()}
        going: list[int] = []
        for node, since in self._unneeded_since.items():
            group = int(state.fleet.nodes["pool"][node])
            if self._now - since >= options.unneeded_seconds and spare[group] > 0:
                going.append(node)
                spare[group] -= 1
                if len(going) == _MAX_DELETIONS or state.snapshot.residents(node):
                    break
        if going:
            state.drain(going, self._now)
            for node in going:
                del self._unneeded_since[node]
        return bool(going)

    def _find_unneeded(self) -> None:
        """The moves add up: a node is unneeded only if it can go together with those before it."""
        state, snapshot = self._state, self._state.snapshot
        protected = (self._protection > 0) & (state.started + self._protection > self._now)
        blocked = state.holding(protected & state.exists & ~self._expendable)
        looks = state.version, blocked.tobytes()
        if looks == self._simulated:
            return
        self._simulated, allowed, unneeded = looks, state.budgets.allowed(state), []
        blocked[self._marked] = True
        candidates = self._candidates(blocked)
        with snapshot.fork():
            for node in candidates:
                pods = [pod for pod in snapshot.residents(node) if not self._expendable[pod]]
                if (allowed[state.budgets.of_pod[pods]] <= 0).any():
                    continue
                with snapshot.fork() as fork:
                    snapshot.remove_nodes([node])
                    snapshot.move(pods, NO_NODE)
                    if snapshot.schedule(pods, "first-fit") == len(pods):
                        fork.commit()
                        unneeded.append(node)
                        np.subtract.at(allowed, state.budgets.of_pod[pods], 1)
        self._unneeded_since = {n: self._unneeded_since.get(n, self._now) for n in unneeded}
        # It gives them a soft taint, unless their group could not let them go.
        pool = state.fleet.nodes["pool"]
        spare = {
            g for g, each in self._groups.items() if len(state.fleet.members(g)) > each.min_size
        }
        state.avoided = [node for node in unneeded if pool[node] in spare]

    def _candidates(self, blocked: Mask) -> list[int]:
        """Empty nodes first, and then those that were unneeded before."""
        state, options = self._state, self._options
        fleet = state.fleet
        shrinkable = [
            g for g, each in self._groups.items() if len(fleet.members(g)) > each.min_size
        ]
        nodes = np.flatnonzero(
            fleet.nodes["up"] & np.isin(fleet.nodes["pool"], shrinkable) & ~blocked
        )
        shares, gpus = utilisation(state.snapshot, nodes, options.ignores_daemons)
        idle = np.where(np.isnan(gpus), shares <= options.threshold, gpus <= options.gpu_threshold)
        has_pods, ranks = state.holding(state.exists), fleet.nodes["name_rank"]
        return sorted(
            nodes[idle].tolist(),
            key=lambda n: (has_pods[n], n not in self._unneeded_since, ranks[n]),
        )
