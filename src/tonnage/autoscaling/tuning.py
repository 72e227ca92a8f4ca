"""Tries changes to the autoscalers on two typical days, and offers those that pay."""

import dataclasses
import functools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from tonnage.autoscaling.history import ReplicaHistory
from tonnage.autoscaling.replay import replay_cluster
from tonnage.autoscaling.replicas import Advice
from tonnage.autoscaling.result import ReplayResult
from tonnage.autoscaling.settings import ManagedPool, Pools
from tonnage.autoscaling.state import ReplayState
from tonnage.autoscaling.variants import (
    KarpenterVariants,
    Kind,
    ObjectPatch,
    Variant,
    group_variants,
    min_replicas_variant,
    threshold_variant,
)
from tonnage.engine.ledger import CPU_ROW, MEMORY_ROW
from tonnage.model.cluster import Cluster
from tonnage.model.node_autoscalers import KarpenterPool
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.units import STEPS_PER_DAY

_TRIAL_STEPS = 2 * STEPS_PER_DAY
#: Pools that cost less than this share of the bill are not worth their replays.
_LEAST_POOL_SHARE = 0.1
#: Chance moves a replay's cost by about the first share, so up to the second it is drawn twice.
_LEAST_SAVING_SHARE, _SURE_SAVING_SHARE = 0.03, 0.1
#: A type is worth allowing if it has this share of its pool's cost.
_LEAST_TYPE_SHARE = 0.05
#: The pools are looked at once an hour.
_SAMPLE_STEPS = 12


@dataclass(frozen=True)
class AutoscalerOption:
    """A change to an autoscaler, tried alone on top of the plan. The plan does not count it."""

    kind: Kind
    pool: str | None
    description: str
    hourly_saving: float
    #: It is negative where fewer pods are evicted.
    added_evictions_per_day: float
    #: What must hold, and tonnage cannot tell.
    condition: str | None
    patches: list[ObjectPatch]


class _PoolWatcher:
    """By pool: the cost of each type, and what its pods request."""

    def __init__(self) -> None:
        self.costs: dict[int, Counter[str]] = defaultdict(Counter)
        self.requested: dict[int, list[list[float]]] = defaultdict(list)

    def __call__(self, step: int, state: ReplayState) -> None:
        if step % _SAMPLE_STEPS:
            return
        snapshot, fleet = state.snapshot, state.fleet
        for pool in np.unique(fleet.nodes["pool"][fleet.nodes["up"]]).tolist():
            members = fleet.members(pool)
            sums = snapshot.state.requested[:, members].sum(axis=1)
            self.requested[pool].append(sums[[CPU_ROW, MEMORY_ROW]].tolist())
            for node in members.tolist():
                self.costs[pool][snapshot.nodes[node].type_name] += snapshot.prices[node]


class _Trial(NamedTuple):
    variant: Variant | None
    result: ReplayResult
    seen: _PoolWatcher


class Tuner:
    """Finds the options for a cluster whose plan gave the replay `planned`."""

    def __init__(
        self,
        cluster: Cluster,
        advice: Advice,
        history: ReplicaHistory,
        pools: Pools,
        planned: ReplayResult,
        seed: int,
    ) -> None:
        self._cluster, self._advice, self._pools = cluster, advice, pools
        self._planned, self._seed = planned, seed
        self._history = history.part(_typical_start(planned), _TRIAL_STEPS)
        self._base = self._try(None)
        is_whole = self._history.steps == history.steps
        #: What a share of the trial's cost is a share of.
        self._hourly_cost = (self._base.result if is_whole else planned).hourly_cost

    @property
    def unchanged(self) -> ReplayResult:
        """The trial days with the autoscalers as they are."""
        return self._base.result

    def options(self, pinned: Collection[str]) -> list[AutoscalerOption]:
        """The largest saving first. No change replaces a node that is `pinned`."""
        base, found = self._base.result, []
        for variant, result, _ in self._trials(pinned):
            share = _saved_share(result, base)
            if _LEAST_SAVING_SHARE <= share < _SURE_SAVING_SHARE:
                share = min(share, _saved_share(self._try(variant, 1).result, self._second_base))
            if variant and share >= _LEAST_SAVING_SHARE and _waiting(result) <= _waiting(base):
                added = (result.evictions - base.evictions) * 24 / base.hours
                figures = round(share * self._hourly_cost, 6), round(added, 1)
                about = variant.kind, variant.pool, variant.description
                found.append(AutoscalerOption(*about, *figures, variant.condition, variant.patches))
        return sorted(found, key=lambda each: -each.hourly_saving)

    @functools.cached_property
    def _second_base(self) -> ReplayResult:
        return self._try(None, 1).result

    def _trials(self, pinned: Collection[str]) -> Iterator[_Trial]:
        costs = {pool: each.total() for pool, each in self._base.seen.costs.items()}
        variants = [
            threshold_variant(self._pools),
            min_replicas_variant(self._advice.cluster, self._pools, self._history),
        ]
        for number, managed in enumerate(self._pools.managed):
            if costs.get(number, 0) <= _LEAST_POOL_SHARE * sum(costs.values()):
                continue
            if isinstance(managed.rules, KarpenterPool):
                yield from self._karpenter_trials(number, managed)
            else:
                cpu, memory = np.mean(self._base.seen.requested[number], axis=0).tolist()
                requested = {CPU: round(cpu), MEMORY: round(memory)}
                variants += group_variants(self._cluster, self._pools, managed, requested)
        for variant in filter(None, variants):
            if not any(node in pinned for node in variant.replaced):
                yield self._try(variant)

    def _karpenter_trials(self, number: int, managed: ManagedPool) -> Iterator[_Trial]:
        variants = KarpenterVariants(self._cluster, self._pools, managed)
        yield from map(self._try, filter(None, [variants.consolidation(), variants.spot()]))
        kinds: tuple[Kind, ...] = ("instance-types", "arm")
        for kind in kinds:
            # All types are let in first, to see which of them Karpenter has a use for.
            if (widest := variants.more_types(kind)) is None:
                continue
            trial = self._try(widest)
            costs = trial.seen.costs[number]
            used = [name for name in costs if costs[name] >= _LEAST_TYPE_SHARE * costs.total()]
            pays = trial.result.hourly_cost < self._base.result.hourly_cost
            if pays and (narrow := variants.more_types(kind, used)):
                yield trial if narrow.description == widest.description else self._try(narrow)

    def _try(self, variant: Variant | None, draw: int = 0) -> _Trial:
        advice, seen = self._advice, _PoolWatcher()
        if variant is not None:
            advice = Advice(advice.recommendations, _changed(advice.cluster, variant))
        pools = variant.pools if variant else self._pools
        arguments = self._history, pools, self._planned.load, self._seed + draw, [seen]
        return _Trial(variant, replay_cluster(self._cluster, advice, *arguments), seen)


def _changed(cluster: Cluster, variant: Variant) -> Cluster:
    workloads = [
        replace(each, autoscaler=replace(each.autoscaler, min_replicas=least))
        if each.autoscaler and (least := variant.min_replicas.get(each.key))
        else each
        for each in cluster.workloads
    ]
    nodes = [node for node in cluster.nodes if node.name not in variant.replaced]
    return dataclasses.replace(cluster, workloads=workloads, nodes=nodes)


def _saved_share(result: ReplayResult, base: ReplayResult) -> float:
    return 1 - result.hourly_cost / max(base.hourly_cost, 1e-9)


def _waiting(result: ReplayResult) -> int:
    return sum(step.pending for step in result.timeline)


def _typical_start(planned: ReplayResult) -> int:
    """The first step of the days whose mean cost is nearest to that of the whole period."""
    costs = np.array([step.hourly_cost for step in planned.timeline])
    starts = range(0, max(len(costs) - _TRIAL_STEPS, 0) + 1, STEPS_PER_DAY)
    return min(starts, key=lambda at: abs(costs[at : at + _TRIAL_STEPS].mean() - costs.mean()))
