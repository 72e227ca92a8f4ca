"""What differs between the base and the head, and the cluster as each would leave it."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from tonnage.model.cluster import Cluster
from tonnage.model.container import Container
from tonnage.model.definitions import dump_files
from tonnage.model.ecs import SERVICE, TASK_DEFINITION
from tonnage.model.node_labels import KARPENTER_POOL
from tonnage.model.origin import GENERATED
from tonnage.model.result import Doubt
from tonnage.model.sidecars import ISTIO_PROXY, SIDECAR_ANNOTATIONS, as_annotated, stated_sizes
from tonnage.model.wording import some
from tonnage.model.workload import Autoscaler, Workload, containers_of
from tonnage.reviewing.definitions import Definitions, Side, definitions_of

When = Literal["before", "after"]


@dataclass(frozen=True)
class Change:
    """One workload that either side defines. Both versions have the pods that run today."""

    key: str
    running: Workload | None
    before: Workload | None
    after: Workload | None
    #: Whether its pods are replaced.
    rolls: bool

    @property
    def workload(self) -> Workload:
        found = self.after or self.before
        assert found is not None
        return found

    @property
    def reshaped(self) -> bool:
        """Whether the scheduler can tell the new pods from the old."""
        return not (self.before and self.after and same_shape(self.before, self.after))

    @property
    def scaled(self) -> bool:
        counts = [(w.replicas, scaling(w.autoscaler)) for w in (self.before, self.after) if w]
        return counts[0] != counts[-1]

    @property
    def matters(self) -> bool:
        return self.rolls or self.reshaped or self.scaled

    def version(self, when: When) -> Workload | None:
        return self.before if when == "before" else self.after


@dataclass(frozen=True)
class Comparison:
    today: Cluster
    #: Each side's quotas, NodePools and other objects.
    base: Cluster
    head: Cluster
    changes: list[Change]
    doubts: list[Doubt]

    def cluster(self, when: When, changes: Iterable[Change]) -> Cluster:
        """Today's nodes and pods, with one side's version of those workloads."""
        workloads: dict[str, Workload | None] = {each.key: each for each in self.today.workloads}
        workloads |= {each.key: each.version(when) for each in changes}
        side = self.base if when == "before" else self.head
        # Karpenter deletes a NodePool's nodes with it.
        gone = self.base.karpenter_pools.keys() - side.karpenter_pools.keys()
        nodes = [each for each in self.today.nodes if each.labels.get(KARPENTER_POOL) not in gone]
        running = dataclasses.replace(side, nodes=nodes, pods=self.today.pods)
        return with_workloads(running, filter(None, workloads.values()))


def with_workloads(cluster: Cluster, workloads: Iterable[Workload]) -> Cluster:
    """The cluster with those workloads and their pods only."""
    kept = list(workloads)
    owned = {id(pod) for each in kept for pod in each.pods}
    pods = [pod for pod in cluster.pods if id(pod) in owned]
    return dataclasses.replace(cluster, workloads=kept, pods=pods, superseded=[], skipped=[])


def replaced(cluster: Cluster, keys: set[str]) -> Cluster:
    """Without the pods of those workloads, so that their controllers make new ones."""
    workloads = (replace(w, pods=()) if w.key in keys else w for w in cluster.workloads)
    return with_workloads(cluster, workloads)


def compare(today: Cluster, base: Side, head: Side) -> Comparison:
    _refuse_several_environments(base.alone, head.alone)
    old, new = definitions_of(base, today), definitions_of(head, today)
    running, is_dump = {each.key: each for each in today.workloads}, bool(dump_files(today))
    missing, in_both = old.own - new.own, old.own & new.own
    unscaled = (
        base.alone.autoscalers.keys() - head.alone.autoscalers.keys() if head.is_whole else ()
    )
    changes, absent = [], []
    for key in {**old.workloads, **new.workloads}:
        before, after = old.workloads.get(key), new.workloads.get(key)
        if key in missing:
            after = None if head.is_whole else before
        if after and old.guessed.get(key, key) in unscaled:
            after = replace(after, autoscaler=None)
        change = _change(key, running.get(key), before, after, written=key in in_both)
        is_absent = is_dump and before is not None and key not in running
        if change.matters or ((key in old.own or key in new.own) and not is_absent):
            changes.append(change)
            absent += [key] if is_absent and after and after.kind != TASK_DEFINITION else []
    doubts = list(_doubts(old, new, [each.key for each in changes if each.matters], absent))
    for error in head.unrendered:
        doubts.append(Doubt("what is not rendered", f"A change to this is not seen: {error}"))
    if unsized := list(_unsized_sidecars(changes)):
        reason = f"{some(unsized)} goes back to its injector's sizes, and is counted as it runs."
        doubts.append(Doubt("sidecars", reason))
    for error in base.alone.errors[:1]:
        reason = f"The cluster stands in for what cannot be read of the base: {error}"
        doubts.append(Doubt("the base", reason))
    if missing and head.alone.errors:
        reason = f"The head lacks {some(sorted(missing))}, but has files that cannot be read"
        doubts.append(Doubt("broken files", f"{reason}, so nothing counts as removed."))
    earlier, later = _objects(base, base), _objects(head, base)
    if deleted := sorted(earlier.karpenter_pools.keys() - later.karpenter_pools.keys()):
        reason = f"The change removes the NodePool {some(deleted)}, whose nodes Karpenter deletes."
        doubts.append(Doubt("node pools", f"{reason} Their drains are not rehearsed."))
    return Comparison(today, earlier, later, _without_idle(changes, today), doubts)


def _change(
    key: str,
    running: Workload | None,
    before: Workload | None,
    after: Workload | None,
    written: bool,
) -> Change:
    """`written` says that both are manifests. A snapshot leaves out commands and variables."""
    keeps_count = (
        before is not None
        and after is not None
        and not (before.autoscaler and not after.autoscaler)
        and (before.replicas == after.replicas or (after.kind == "Job" and not written))
    )
    injected = _injected(running, [each for each in (before, after) if each and each.declared])
    before, after = (
        each and _as_run(each, running, injected, keeps_count) for each in (before, after)
    )
    rolls = bool(before and after and not _same_pods(before, after, written))
    return Change(key, running, before, after, rolls)


def _injected(running: Workload | None, written: Sequence[Workload]) -> list[Container]:
    """What webhooks have added to the pods, and will add again."""
    if running is None or running.ecs:
        return []
    stated = [running, *written] if running.declared else written
    names = {each.name for workload in stated for each in workload.template.containers}
    return [each for each in containers_of(running) if each.name not in names]


def _sidecars(
    workload: Workload, running: Workload | None, injected: list[Container]
) -> Iterator[Container]:
    """The injected containers, as this version's annotations size them."""
    annotations = workload.annotations
    if running is None or not running.pods:
        injected = [
            Container(name) for name in SIDECAR_ANNOTATIONS if stated_sizes(name, annotations)
        ]
    for each in injected:
        ran = stated_sizes(each.name, running.annotations) if running and running.pods else {}
        is_same = stated_sizes(each.name, annotations) == ran
        yield each if is_same else as_annotated(each, annotations, workload.template.origin)


def _unsized_sidecars(changes: Iterable[Change]) -> Iterator[str]:
    """Without an annotation, a size goes back to the injector's default, which no input has."""
    for each in changes:
        for name in SIDECAR_ANNOTATIONS if each.before and each.after else ():
            old, new = (stated_sizes(name, w.annotations) for w in (each.before, each.after) if w)
            if old.keys() - new.keys() and not (new and name == ISTIO_PROXY):
                yield f"{each.key} ({name})"


def _as_run(
    workload: Workload, running: Workload | None, injected: list[Container], keeps_count: bool
) -> Workload:
    """A count that an autoscaler owns, or that the change leaves alone, stays as it is today."""
    scaler, spec, replicas = workload.autoscaler, workload.template, workload.replicas
    if running and (scaler or keeps_count):
        replicas = running.replicas
    if scaler and replicas:
        replicas = min(max(replicas, scaler.min_replicas), scaler.max_replicas)
    names = {each.name for each in spec.containers}
    if added := [each for each in _sidecars(workload, running, injected) if each.name not in names]:
        spec = replace(spec, containers=(*spec.containers, *added))
    pods = running.pods if running else ()
    return replace(workload, template=spec, replicas=replicas, pods=pods)


def scaling(scaler: Autoscaler | None) -> object:
    """Its settings, without where they were read."""
    if scaler is None:
        return None
    targets = tuple(dict.fromkeys(replace(each, origin=GENERATED) for each in scaler.targets))
    bounds, rules = (scaler.min_replicas, scaler.max_replicas), (scaler.scale_up, scaler.scale_down)
    return bounds, targets, scaler.has_other_metrics, rules


def same_shape(old: Workload, new: Workload) -> bool:
    """Whether the scheduler would treat their pods alike."""
    tolerated, wanted = set(old.template.tolerations), set(new.template.tolerations)
    # A template that is known only from a pod also has what admission added to that.
    return _shape(old) == _shape(new) and (
        tolerated == wanted if old.declared else tolerated >= wanted
    )


def _shape(workload: Workload) -> object:
    spec, task = workload.template, workload.ecs
    return (
        {c.name: (c.role, c.requests, c.limits, c.host_ports) for c in spec.containers},
        (spec.pod_requests, spec.pod_limits, spec.overhead, spec.priority, spec.scheduler),
        (spec.node_selector, spec.affinity, spec.spread),
        task and (set(task.constraints), task.launch_type, task.architecture, task.network_mode),
    )


def _same_pods(old: Workload, new: Workload, written: bool) -> bool:
    def programs(workload: Workload) -> object:
        return {
            each.name: (each.image, written and (each.command, each.args, each.env))
            for each in workload.template.containers
        }

    labelled = old.labels == new.labels or not old.declared
    return same_shape(old, new) and labelled and programs(old) == programs(new)


def _without_idle(changes: list[Change], today: Cluster) -> list[Change]:
    """Beside services, a task definition that nothing runs takes no room. It is only audited."""
    if not any(each.kind == SERVICE for each in today.workloads):
        return changes

    def counted(each: Workload | None) -> Workload | None:
        is_idle = each and each.kind == TASK_DEFINITION and not each.pods
        return replace(each, replicas=0) if each and is_idle else each

    return [
        dataclasses.replace(each, before=counted(each.before), after=counted(each.after))
        for each in changes
    ]


def _objects(side: Side, base: Side) -> Cluster:
    """The last definition of each quota, LimitRange and NodePool, less those that are removed."""
    merged, own, earlier = side.merged, side.alone, base.alone if side.is_whole else side.alone
    gone = {(each.namespace, each.name) for each in earlier.quotas}
    gone -= {(each.namespace, each.name) for each in own.quotas}
    quotas = {(each.namespace, each.name): each for each in merged.quotas}
    ranges = {(each.namespace, each.name, each.applies_to): each for each in merged.limit_ranges}
    deleted = earlier.karpenter_pools.keys() - own.karpenter_pools.keys()
    return dataclasses.replace(
        merged,
        karpenter_pools={k: pool for k, pool in merged.karpenter_pools.items() if k not in deleted},
        quotas=[each for name, each in quotas.items() if name not in gone],
        limit_ranges=list(ranges.values()),
        errors=own.errors,
    )


def _refuse_several_environments(base: Cluster, head: Cluster) -> None:
    """Which of a workload's files is this cluster's cannot be told once one has changed."""
    olds, news = _by_file(base), _by_file(head)
    for key, files in news.items():
        old, new = list(olds[key].values()), list(files.values())
        unchanged = len(old) == len(new) and not any(
            _change(key, None, *pair, written=True).matters for pair in zip(old, new, strict=True)
        )
        if len(new) > 1 and not unchanged:
            cause = f"{key} is defined in {some(list(files))}"
            raise new[-1].origin.error(f"{cause}; pass only this cluster's environment as --head")


def _by_file(cluster: Cluster) -> dict[str, dict[str, Workload]]:
    found: dict[str, dict[str, Workload]] = defaultdict(dict)
    for each in (*cluster.superseded, *cluster.workloads):
        found[each.key][each.origin.file] = each
    return found


def _doubts(
    old: Definitions, new: Definitions, changed: Sequence[str], absent: Sequence[str]
) -> Iterator[Doubt]:
    if guessed := [f"{new.guessed[key]} as {key}" for key in changed if key in new.guessed]:
        yield Doubt("names", f"Matched to what runs by name only: {some(guessed)}.")
    unknown = [
        key
        for key, each in new.unmatched.items()
        if _change(key, None, old.unmatched.get(key), each, written=True).matters
    ]
    if unknown:
        reason = f"{some(unknown)} cannot be matched to the pods that its operator runs"
        yield Doubt("operators", f"{reason}, so any change to it is not counted.")
    if absent:
        reason = f"The base has {some(absent)}, which the cluster does not run"
        yield Doubt("the environment", f"{reason}. It is counted as if it did.")
