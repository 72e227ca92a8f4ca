"""Tries changes to the autoscalers on two typical days, and offers those that pay."""

import dataclasses
import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from tonnage import progress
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
from tonnage.parallel import map_ordered

_TRIAL_STEPS = 2 * STEPS_PER_DAY
#: Pools that cost less than this share of the bill are not worth their replays.
_LEAST_POOL_SHARE = 0.1
#: Chance moves a replay's cost by about the first share, so up to the second it is drawn twice.
_LEAST_SAVING_SHARE, _SURE_SAVING_SHARE = 0.03, 0.1
#: A type is worth allowing if it has this share of its pool's cost.
_LEAST_TYPE_SHARE = 0.05
#: The pools are looked at once an hour.
_SAMPLE_STEPS = 12
#: A smaller replay is mostly Python, where threads only take turns.
LEAST_PODS_FOR_THREADS = 5_000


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


@dataclass(frozen=True)
class _TrialDays:
    """All that a trial needs, so that it can run on another machine."""

    cluster: Cluster
    advice: Advice
    history: ReplicaHistory
    pools: Pools
    load: float
    seed: int

    def replay(self, variant: Variant | None) -> _Trial:
        advice, seen = self.advice, _PoolWatcher()
        if variant is not None:
            advice = Advice(advice.recommendations, _changed(advice.cluster, variant))
        pools = variant.pools if variant else self.pools
        arguments = self.history, pools, self.load, self.seed, [seen]
        return _Trial(variant, replay_cluster(self.cluster, advice, *arguments), seen)


class _Candidate(NamedTuple):
    variant: Variant
    #: Where the variant lets all types in, to see which Karpenter has a use for: its pool, and
    #: the variant that allows only some.
    pool: int = 0
    narrowed: Callable[[list[str]], Variant | None] | None = None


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
        executor: Executor | None = None,
    ) -> None:
        part = history.part(_typical_start(planned), _TRIAL_STEPS)
        self._days = _TrialDays(cluster, advice, part, pools, planned.load, seed)
        self._executor, self._base = executor, self._days.replay(None)
        is_whole = part.steps == history.steps
        #: What a share of the trial's cost is a share of.
        self._hourly_cost = (self._base.result if is_whole else planned).hourly_cost

    @property
    def unchanged(self) -> ReplayResult:
        """The trial days with the autoscalers as they are."""
        return self._base.result

    def options(self, pinned: Collection[str]) -> list[AutoscalerOption]:
        """The largest saving first. No change replaces a node that is `pinned`."""
        base, found = self._base.result, []
        trials = self._trials(list(self._candidates(pinned)))
        for (variant, result, _), share in zip(trials, self._sure_shares(trials), strict=True):
            if variant and share >= _LEAST_SAVING_SHARE and _waiting(result) <= _waiting(base):
                added = (result.evictions - base.evictions) * 24 / base.hours
                figures = round(share * self._hourly_cost, 6), round(added, 1)
                about = variant.kind, variant.pool, variant.description
                found.append(AutoscalerOption(*about, *figures, variant.condition, variant.patches))
        return sorted(found, key=lambda each: -each.hourly_saving)

    def _candidates(self, pinned: Collection[str]) -> Iterator[_Candidate]:
        days, seen = self._days, self._base.seen
        costs = {pool: each.total() for pool, each in seen.costs.items()}
        variants = [
            threshold_variant(days.pools),
            min_replicas_variant(days.advice.cluster, days.pools, days.history),
        ]
        for number, managed in enumerate(days.pools.managed):
            if costs.get(number, 0) <= _LEAST_POOL_SHARE * sum(costs.values()):
                continue
            if isinstance(managed.rules, KarpenterPool):
                yield from _karpenter_candidates(days, number, managed)
            else:
                cpu, memory = np.mean(seen.requested[number], axis=0).tolist()
                requested = {CPU: round(cpu), MEMORY: round(memory)}
                variants += group_variants(days.cluster, days.pools, managed, requested)
        for variant in filter(None, variants):
            if not any(node in pinned for node in variant.replaced):
                yield _Candidate(variant)

    def _trials(self, candidates: Sequence[_Candidate]) -> list[_Trial]:
        first = self._replays("Trying changes to the autoscalers", [e.variant for e in candidates])
        trials, narrower = dict(enumerate(first)), {}
        for place, (variant, pool, narrowed) in enumerate(candidates):
            if narrowed is None:
                continue
            costs = first[place].seen.costs[pool]
            used = [name for name in costs if costs[name] >= _LEAST_TYPE_SHARE * costs.total()]
            pays = first[place].result.hourly_cost < self._base.result.hourly_cost
            if not (pays and (narrow := narrowed(used))):
                del trials[place]
            elif narrow.description != variant.description:
                narrower[place] = narrow
        again = self._replays("Trying the types that were used", list(narrower.values()))
        return list((trials | dict(zip(narrower, again, strict=True))).values())

    def _sure_shares(self, trials: Sequence[_Trial]) -> list[float]:
        """What each saves. One that may be chance is drawn again, and the smaller counts."""
        shares = [_saved_share(each.result, self._base.result) for each in trials]
        unsure = [n for n, s in enumerate(shares) if _LEAST_SAVING_SHARE <= s < _SURE_SAVING_SHARE]
        if unsure:
            variants = [None, *(trials[place].variant for place in unsure)]
            base, *again = self._replays("Trying the small savings again", variants, draw=1)
            for place, trial in zip(unsure, again, strict=True):
                shares[place] = min(shares[place], _saved_share(trial.result, base.result))
        return shares

    def _replays(
        self, label: str, variants: Sequence[Variant | None], draw: int = 0
    ) -> list[_Trial]:
        replay = dataclasses.replace(self._days, seed=self._days.seed + draw).replay
        peak_pods = max(step.pods for step in self._base.result.timeline)
        in_turn = self._executor is None and peak_pods < LEAST_PODS_FOR_THREADS
        trials = map(replay, variants) if in_turn else map_ordered(replay, variants, self._executor)
        return list(progress.counted(label, trials, len(variants)))


def _karpenter_candidates(
    days: _TrialDays, number: int, managed: ManagedPool
) -> Iterator[_Candidate]:
    variants = KarpenterVariants(days.cluster, days.pools, managed)
    yield from map(_Candidate, filter(None, [variants.consolidation(), variants.spot()]))
    kinds: tuple[Kind, ...] = ("instance-types", "arm")
    for kind in kinds:
        if widest := variants.more_types(kind):
            yield _Candidate(widest, number, functools.partial(variants.more_types, kind))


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
