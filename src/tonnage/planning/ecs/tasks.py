"""Services and their tasks, with ECS's constraints put as selectors and pod affinity."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from tonnage.model.constraints import (
    Affinity,
    NodeAffinity,
    NodeSelector,
    NodeSelectorTerm,
    PodAffinity,
    PodAffinityTerm,
    SpreadConstraint,
)
from tonnage.model.ecs import CAPACITY_PROVIDER, SERVICE, TASK_GROUP, EcsTask, PlacementRule
from tonnage.model.node import Node
from tonnage.model.pod import Owner, Pod, PodSpec
from tonnage.model.resources import CPU, NVIDIA_GPU
from tonnage.model.selectors import (
    ARCH,
    HOSTNAME,
    INSTANCE_TYPE,
    OS,
    ZONE,
    LabelSelector,
    Requirement,
)
from tonnage.model.workload import MAX_REPLICAS, Autoscaler, Workload
from tonnage.planning.ecs.instances import uses_interface
from tonnage.planning.ecs.membership import Membership
from tonnage.planning.ecs.query import QueryError, parse_query
from tonnage.planning.ecs.reservations import INTERFACES, reserving, task_units
from tonnage.planning.ecs.strategies import step_of
from tonnage.planning.options import PlanOptions

_EXTERNAL = "ecs.capability.external"


def task_of(workload: Workload) -> EcsTask:
    return workload.ecs or EcsTask(workload.name)


def group_of(workload: Workload) -> str:
    return f"{'service' if workload.kind == SERVICE else 'family'}:{workload.name}"


class Translator:
    def __init__(
        self, nodes: Sequence[Node], workloads: Sequence[Workload], options: PlanOptions
    ) -> None:
        self._nodes = {node.name: node for node in nodes}
        self._may_change_arch = bool(options.architectures)
        #: The values of each label among today's instances.
        self._today = _values(node.labels.items() for node in nodes)
        self._known = _values(
            [
                *(each.labels.items() for each in nodes),
                *({INSTANCE_TYPE: e.name, **e.labels}.items() for e in options.node_types),
                [(INSTANCE_TYPE, each.name) for each in options.catalog],
                [(ARCH, each.arch) for each in options.catalog],
                [(OS, "linux")],
                [(TASK_GROUP, group_of(each)) for each in workloads],
                *(pod.labels.items() for each in workloads for pod in each.pods),
            ]
        )
        #: By workload, what keeps it from being placed with certainty.
        self.unresolved: dict[str, list[str]] = defaultdict(list)

    def workload(self, workload: Workload) -> Workload:
        task, membership = task_of(workload), self._membership(workload)
        # A daemon whose constraint is unknown gets room on every instance.
        stays = workload.key in self.unresolved and not task.daemon
        if stays:
            hosts = sorted({pod.node for pod in workload.live_pods if pod.node})
            membership.require(Requirement(HOSTNAME, "In", tuple(hosts)))
        olds = {id(spec): spec for spec in (workload.template, *(p.spec for p in workload.pods))}
        specs = {key: _spec(spec, workload, membership) for key, spec in olds.items()}
        labels = {TASK_GROUP: group_of(workload)}

        def translated(pod: Pod) -> Pod:
            return replace(
                pod,
                spec=specs[id(pod.spec)],
                labels=pod.labels or labels,
                # Nothing starts a standalone task again.
                owner=pod.owner if workload.kind == SERVICE else None,
                pinned_to=pod.node if stays else None,
            )

        return replace(
            workload,
            template=specs[id(workload.template)],
            labels=labels,
            autoscaler=_bounded(workload),
            pods=tuple(map(translated, workload.pods)),
            pod_owner=Owner("DaemonSet" if task.daemon else workload.kind, workload.name),
        )

    def _membership(self, workload: Workload) -> Membership:
        membership = Membership()
        membership.require(*self._implied(workload))
        for rule in task_of(workload).constraints:
            try:
                membership = self._restricted(membership, rule, group_of(workload))
            except QueryError as error:
                named = f"{rule.type} {rule.argument!r}" if rule.argument else "a constraint"
                self.unresolved[workload.key].append(f"{named} cannot be resolved ({error})")
        if not workload.declared:
            # A running task does not show its ports, volumes or constraints.
            self.unresolved[workload.key].append("its task definition is not in the input")
        if any(NVIDIA_GPU in each.unknown for each in workload.template.containers):
            self.unresolved[workload.key].append("the number of GPUs cannot be resolved")
        return membership

    def _restricted(self, membership: Membership, rule: PlacementRule, group: str) -> Membership:
        if rule.argument is None or rule.type == "unknown":
            raise QueryError("it depends on a value outside the input")
        if rule.type == "distinctInstance":
            return Membership(membership.terms, membership.near, (*membership.away_from, group))
        if rule.type != "memberOf":
            raise QueryError("the types are distinctInstance and memberOf")
        restricted = membership.restricted_by(parse_query(rule.argument), self._known)
        if group in (restricted.near or ()):
            raise QueryError("a group that must be near itself is not modelled")
        return restricted

    def _implied(self, workload: Workload) -> Iterator[Requirement]:
        """What ECS or the image demands of an instance, though no constraint says so."""
        task = task_of(workload)
        if task.windows or len(self._today[OS]) > 1:
            systems = ("windows",) if task.windows else self._in_use(workload, OS)
            yield Requirement(OS, "In", systems or ("linux",))
        if task.architecture == "ARM64":
            yield Requirement(ARCH, "In", ("arm64",))
        elif len(self._today[ARCH]) > 1 and not self._may_change_arch:
            yield Requirement(ARCH, "In", self._in_use(workload, ARCH) or ("amd64",))
        if task.launch_type == "EXTERNAL" and self._nodes:
            yield Requirement(_EXTERNAL, "Exists")
        elif self._today[_EXTERNAL] and not task.daemon:
            yield Requirement(_EXTERNAL, "DoesNotExist")
        if self._today[CAPACITY_PROVIDER].intersection(task.capacity_providers):
            yield Requirement(CAPACITY_PROVIDER, "In", task.capacity_providers)

    def _in_use(self, workload: Workload, label: str) -> tuple[str, ...]:
        hosts = (self._nodes.get(pod.node or "") for pod in workload.live_pods)
        return tuple(sorted({host.labels[label] for host in hosts if host}))


def lacks_maximum(workload: Workload) -> bool:
    """Whether it has a scaling policy, but its scalable target is not in the input."""
    return workload.autoscaler is not None and workload.autoscaler.max_replicas == MAX_REPLICAS


def _bounded(workload: Workload) -> Autoscaler | None:
    if workload.autoscaler and lacks_maximum(workload):
        return replace(workload.autoscaler, max_replicas=workload.replicas)
    return workload.autoscaler


def _values(label_sets: Iterable[Iterable[tuple[str, str]]]) -> dict[str, set[str]]:
    values: dict[str, set[str]] = defaultdict(set)
    for labels in label_sets:
        for key, value in labels:
            values[key].add(value)
    return values


def _spec(spec: PodSpec, workload: Workload, membership: Membership) -> PodSpec:
    task = task_of(workload)
    if task.windows:
        # On an instance, ECS ignores the size of a Windows task.
        spec = replace(spec, pod_limits={})
    units = task_units(spec.pod_limits[CPU], task) if CPU in spec.pod_limits else None
    terms = tuple(NodeSelectorTerm(term) for term in membership.terms)
    return replace(
        reserving(spec, units),
        overhead={INTERFACES: 1} if uses_interface(workload) else {},
        node_selector=_single_values(membership),
        affinity=Affinity(
            NodeAffinity(NodeSelector(terms) if all(membership.terms) else None),
            _on_same_instance(membership.near),
            _on_same_instance(membership.away_from or None),
        ),
        spread=_stated_spread(workload),
    )


def _single_values(membership: Membership) -> dict[str, str]:
    """Without today's instances, a catalogue's pools are made from these."""
    only = membership.terms[0] if len(membership.terms) == 1 else ()
    return {e.key: e.values[0] for e in only if e.operator == "In" and len(e.values) == 1}


def _on_same_instance(groups: tuple[str, ...] | None) -> PodAffinity:
    if groups is None:
        return PodAffinity()
    selector = LabelSelector(match_expressions=(Requirement(TASK_GROUP, "In", groups),))
    return PodAffinity((PodAffinityTerm(HOSTNAME, selector, namespace_selector=LabelSelector()),))


def _stated_spread(workload: Workload) -> tuple[SpreadConstraint, ...]:
    """These score nothing here. They make new instances carry the label, and zones keep one."""
    steps = filter(None, map(step_of, task_of(workload).strategies))
    keys = {step.key for step in steps if step.type == "spread"} - {HOSTNAME}
    if max(workload.replicas, len(workload.live_pods)) < 2:
        keys.discard(ZONE)
    return tuple(SpreadConstraint(1, key, "ScheduleAnyway") for key in sorted(keys))
