"""Kueue's objects, in `v1beta2` or `v1beta1`."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import yaml
from msgspec.structs import replace

from tonnage.errors import InputError
from tonnage.model.admission import admit
from tonnage.model.cluster import Cluster
from tonnage.model.constraints import Taint, Toleration
from tonnage.model.gangs import GangRole
from tonnage.model.kinds import api_group, qualified_kind
from tonnage.model.kueue import (
    KUEUE_GROUP,
    MANAGER_CONFIG_MAP,
    ClusterQueue,
    Cohort,
    Configuration,
    FairStrategy,
    Flavor,
    Kueue,
    KueueWorkload,
    LocalQueue,
    Quota,
    ResourceGroup,
    Transformation,
)
from tonnage.model.origin import Origin
from tonnage.model.pod import Owner, Pod
from tonnage.model.quantity import QuantityError, Written, parse_amount, parse_quantity
from tonnage.model.resources import CPU
from tonnage.model.result import Skipped
from tonnage.model.selectors import ApiStruct, LabelSelector
from tonnage.model.workload import workload_key
from tonnage.sources.documents.document import Document, ParsedDocument
from tonnage.sources.kubernetes import wire
from tonnage.sources.kubernetes.fields import kept_annotations, name_of, namespace_of
from tonnage.sources.kubernetes.pods import claim_names, template_spec

_CONFIGURATION_KEY = "controller_manager_config.yaml"
_DEFAULT_STRATEGIES: tuple[FairStrategy, ...] = (
    "LessThanOrEqualToFinalShare",
    "LessThanInitialShare",
)
_StopPolicy = Literal["None", "Hold", "HoldAndDrain"]


class _Object(wire.Object, frozen=True):
    #: Kept in a snapshot, since other groups have kinds of the same names.
    api_version: str


class _FlavorSpec(ApiStruct, frozen=True):
    node_labels: dict[str, str] = {}
    node_taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology_name: str = ""


class _ResourceFlavor(_Object, frozen=True):
    spec: _FlavorSpec = _FlavorSpec()


class _ResourceQuota(ApiStruct, frozen=True, forbid_unknown_fields=True):
    name: str
    nominal_quota: Written
    borrowing_limit: Written | None = None
    lending_limit: Written | None = None


class _FlavorQuotas(ApiStruct, frozen=True):
    name: str
    resources: tuple[_ResourceQuota, ...]


class _ResourceGroup(ApiStruct, frozen=True):
    covered_resources: tuple[str, ...]
    flavors: tuple[_FlavorQuotas, ...]


class _Weight(ApiStruct, frozen=True):
    weight: Written = 1


class _CohortSpec(ApiStruct, frozen=True):
    parent_name: str = ""
    resource_groups: tuple[_ResourceGroup, ...] = ()
    fair_sharing: _Weight = _Weight()


class _Cohort(_Object, frozen=True):
    spec: _CohortSpec = _CohortSpec()


class _BorrowWithinCohort(ApiStruct, frozen=True):
    policy: Literal["Never", "LowerPriority"] = "Never"
    max_priority_threshold: wire.Int32 | None = None


class _Preemption(ApiStruct, frozen=True):
    within_cluster_queue: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] = "Never"
    reclaim_within_cohort: Literal["Never", "LowerPriority", "Any"] = "Never"
    borrow_within_cohort: _BorrowWithinCohort = _BorrowWithinCohort()


class _Fungibility(ApiStruct, frozen=True):
    when_can_borrow: Literal["MayStopSearch", "Borrow", "TryNextFlavor"] = "MayStopSearch"
    when_can_preempt: Literal["MayStopSearch", "Preempt", "TryNextFlavor"] = "TryNextFlavor"
    preference: Literal["BorrowingOverPreemption", "PreemptionOverBorrowing"] | None = None


class _AdmissionScope(ApiStruct, frozen=True):
    admission_mode: str = ""


class _ClusterQueueSpec(ApiStruct, frozen=True):
    cohort_name: str = ""
    cohort: str = ""
    resource_groups: tuple[_ResourceGroup, ...] = ()
    fair_sharing: _Weight = _Weight()
    queueing_strategy: Literal["BestEffortFIFO", "StrictFIFO"] = "BestEffortFIFO"
    stop_policy: _StopPolicy = "None"
    namespace_selector: LabelSelector | None = None
    preemption: _Preemption = _Preemption()
    flavor_fungibility: _Fungibility = _Fungibility()
    admission_checks: tuple[str, ...] = ()
    admission_checks_strategy: wire.Present | None = None
    admission_scope: _AdmissionScope = _AdmissionScope()


class _ClusterQueue(_Object, frozen=True):
    spec: _ClusterQueueSpec


class _LocalQueueSpec(ApiStruct, frozen=True):
    cluster_queue: str
    stop_policy: _StopPolicy = "None"


class _LocalQueue(_Object, frozen=True):
    spec: _LocalQueueSpec


class _PriorityClass(_Object, frozen=True):
    value: wire.Int32


class _PodSet(ApiStruct, frozen=True):
    template: wire.PodTemplate
    name: str = "main"
    count: wire.Count = 1


class _WorkloadSpec(ApiStruct, frozen=True):
    pod_sets: tuple[_PodSet, ...]
    queue_name: str = ""
    priority: wire.Int32 = 0
    priority_class_name: str = ""
    priority_class_ref: wire.Named | None = None
    active: bool = True
    maximum_execution_time_seconds: float | None = None


class _Assignment(ApiStruct, frozen=True):
    name: str = "main"
    flavors: dict[str, str] = {}
    count: wire.Count | None = None


class _Admission(ApiStruct, frozen=True):
    cluster_queue: str = ""
    pod_set_assignments: tuple[_Assignment, ...] = ()


class _Condition(wire.Condition, frozen=True):
    last_transition_time: str | None = None


class _WorkloadStatus(ApiStruct, frozen=True):
    conditions: tuple[_Condition, ...] = ()
    admission: _Admission = _Admission()
    reclaimable_pods: tuple[_Assignment, ...] = ()


class _Workload(_Object, frozen=True):
    spec: _WorkloadSpec
    status: _WorkloadStatus = _WorkloadStatus()


class _FairSharing(ApiStruct, frozen=True):
    enable: bool | None = None
    preemption_strategies: tuple[FairStrategy, ...] = ()


class _Transformation(ApiStruct, frozen=True):
    input: str
    strategy: Literal["Retain", "Replace"] = "Retain"
    multiply_by: str = ""
    outputs: dict[str, Written] = {}


class _DeviceMapping(ApiStruct, frozen=True):
    name: str
    device_class_names: tuple[str, ...] = ()


class _Resources(ApiStruct, frozen=True):
    exclude_resource_prefixes: tuple[str, ...] = ()
    quota_check_strategy: str = ""
    transformations: tuple[_Transformation, ...] = ()
    device_class_mappings: tuple[_DeviceMapping, ...] = ()


class _Configuration(ApiStruct, frozen=True):
    api_version: str
    fair_sharing: _FairSharing | None = None
    resources: _Resources = _Resources()


def kueue_shape(document: Document, kind: str) -> type[ApiStruct] | None:
    """What the object is decoded as. None if it is not Kueue's."""
    group = f"config.{KUEUE_GROUP}" if kind == "Configuration" else KUEUE_GROUP
    return _KINDS[kind][0] if kind in _KINDS and api_group(document.api_version) == group else None


def add_kueue_object(document: Document, kind: str, kueue: Kueue) -> None:
    """For an object that has a `kueue_shape`. The last definition wins."""
    shape, add = _KINDS[kind]
    add(document.decode(shape), document.origin, kueue)


def configuration_in(config_map: Document, skipped: list[Skipped]) -> Document | None:
    """The manager's `Configuration`, if this is the ConfigMap that holds it."""
    metadata, data = config_map.data.get("metadata"), config_map.data.get("data")
    if not (isinstance(metadata, dict) and isinstance(data, dict) and _CONFIGURATION_KEY in data):
        return None
    if not str(metadata.get("name")).endswith(MANAGER_CONFIG_MAP):
        return None
    origin = config_map.origin.at("data", _CONFIGURATION_KEY)
    try:
        document = ParsedDocument(yaml.safe_load(str(data[_CONFIGURATION_KEY])), origin)
        document.decode(_Configuration)
    except (yaml.YAMLError, RecursionError, InputError):
        skipped.append(Skipped(origin.file, f"{MANAGER_CONFIG_MAP}, which cannot be read"))
        return None
    return document if kueue_shape(document, document.kind or "") else None


def admit_pod_sets(cluster: Cluster) -> None:
    """Kueue counts a pod as the API server would store it, with its defaults and overhead."""

    def admitted(role: GangRole) -> GangRole:
        spec = admit(role.pod.spec, role.pod.namespace, cluster)
        return replace(role, pod=replace(role.pod, spec=spec))

    cluster.kueue.workloads = {
        key: replace(each, pod_sets=tuple(map(admitted, each.pod_sets)))
        for key, each in cluster.kueue.workloads.items()
    }


def _add_flavor(read: _ResourceFlavor, origin: Origin, kueue: Kueue) -> None:
    spec = read.spec
    flavor = Flavor(spec.node_labels, spec.node_taints, spec.tolerations, spec.topology_name)
    kueue.flavors[name_of(read.metadata, origin)] = flavor


def _add_cohort(read: _Cohort, origin: Origin, kueue: Kueue) -> None:
    spec = read.spec
    kueue.cohorts[name_of(read.metadata, origin)] = Cohort(
        spec.parent_name,
        _groups(spec.resource_groups, origin),
        _weight(spec.fair_sharing, origin),
        origin,
    )


def _add_cluster_queue(read: _ClusterQueue, origin: Origin, kueue: Kueue) -> None:
    spec = read.spec
    preemption, fungibility = spec.preemption, spec.flavor_fungibility
    threshold: float | None = None
    if preemption.borrow_within_cohort.policy != "Never":
        stated = preemption.borrow_within_cohort.max_priority_threshold
        threshold = math.inf if stated is None else stated
    kueue.cluster_queues[name_of(read.metadata, origin)] = ClusterQueue(
        spec.cohort_name or spec.cohort,
        _groups(spec.resource_groups, origin),
        _weight(spec.fair_sharing, origin),
        origin,
        strict=spec.queueing_strategy == "StrictFIFO",
        stopped=spec.stop_policy != "None",
        namespaces=spec.namespace_selector.requirements if spec.namespace_selector else None,
        within_queue=preemption.within_cluster_queue,
        within_cohort=preemption.reclaim_within_cohort,
        borrowing_threshold=threshold,
        stops_to_borrow=fungibility.when_can_borrow != "TryNextFlavor",
        stops_to_preempt=fungibility.when_can_preempt != "TryNextFlavor",
        prefers_preemption=fungibility.preference == "PreemptionOverBorrowing",
        unmodelled=tuple(_unmodelled(spec)),
    )


def _unmodelled(spec: _ClusterQueueSpec) -> Iterator[str]:
    if spec.admission_checks or spec.admission_checks_strategy:
        yield "admission checks"
    if spec.admission_scope.admission_mode == "UsageBasedAdmissionFairSharing":
        yield "LocalQueues that have used less"


def _groups(groups: Sequence[_ResourceGroup], origin: Origin) -> tuple[ResourceGroup, ...]:
    read, covered = [], set[str]()
    for index, group in enumerate(groups):
        place = origin.at("spec", "resourceGroups", index)
        if twice := covered.intersection(group.covered_resources):
            raise place.error(f"coveredResources: {min(twice)} is in two resource groups")
        covered.update(group.covered_resources)
        quotas = {
            flavor.name: _quotas(flavor, group.covered_resources, place.at("flavors", position))
            for position, flavor in enumerate(group.flavors)
        }
        read.append(ResourceGroup(group.covered_resources, quotas))
    return tuple(read)


def _quotas(flavor: _FlavorQuotas, covered: Sequence[str], origin: Origin) -> dict[str, Quota]:
    if sorted(each.name for each in flavor.resources) != sorted(covered):
        cause = f"the flavor {flavor.name} must give a quota for each of coveredResources, once"
        raise origin.error(cause)
    quotas = {}
    for index, each in enumerate(flavor.resources):
        try:
            borrowing, lending = (
                None if limit is None else parse_amount(each.name, limit)
                for limit in (each.borrowing_limit, each.lending_limit)
            )
            nominal = parse_amount(each.name, each.nominal_quota)
        except QuantityError as error:
            raise origin.at("resources", index).error(f"{each.name}: {error}") from error
        quotas[each.name] = Quota(nominal, borrowing, lending)
    return quotas


def _weight(stated: _Weight, origin: Origin) -> float:
    return _number(stated.weight, origin.at("spec", "fairSharing", "weight"))


def _number(written: Written, origin: Origin) -> float:
    try:
        return float(parse_quantity(written))
    except QuantityError as error:
        raise origin.error(str(error)) from error


def _add_local_queue(read: _LocalQueue, origin: Origin, kueue: Kueue) -> None:
    key = namespace_of(read.metadata), name_of(read.metadata, origin)
    kueue.local_queues[key] = LocalQueue(read.spec.cluster_queue, read.spec.stop_policy != "None")


def _add_priority_class(read: _PriorityClass, origin: Origin, kueue: Kueue) -> None:
    kueue.priority_classes[name_of(read.metadata, origin)] = read.value


def _add_workload(read: _Workload, origin: Origin, kueue: Kueue) -> None:
    metadata, spec, status = read.metadata, read.spec, read.status
    name, namespace = name_of(metadata, origin), namespace_of(metadata)
    since = {
        each.type: each.last_transition_time or ""
        for each in status.conditions
        if str(each.status) == "True"
    }
    assigned = {each.name: each for each in status.admission.pod_set_assignments}
    reclaimed = {each.name: each.count or 0 for each in status.reclaimable_pods}
    roles, flavors, holding = [], [], []
    for index, pod_set in enumerate(spec.pod_sets):
        template, place = pod_set.template, origin.at("spec", "podSets", index, "template")
        pod = Pod(
            f"{name}-{pod_set.name}",
            namespace,
            template_spec(template.spec, place.at("spec")),
            workload=workload_key(namespace, "Workload", name),
            claims=claim_names(template.spec),
            annotations=kept_annotations(template.metadata),
            origin=origin,
        )
        assignment = assigned.get(pod_set.name, _Assignment())
        # Partial admission may have started it with fewer pods.
        count = pod_set.count if assignment.count is None else assignment.count
        roles.append(GangRole(pod, count))
        flavors.append(assignment.flavors)
        holding.append(max(min(count, pod_set.count - reclaimed.get(pod_set.name, 0)), 0))
    reference = spec.priority_class_ref
    kueue.workloads[f"{namespace}/{name}"] = KueueWorkload(
        name,
        namespace,
        spec.queue_name,
        tuple(roles),
        spec.priority,
        reference.name if reference else spec.priority_class_name,
        spec.active,
        tuple(
            Owner(qualified_kind(each.kind, each.api_version), each.name)
            for each in metadata.owner_references
        ),
        created=metadata.creation_timestamp or "",
        reserved=since.get("QuotaReserved", ""),
        admitted=since.get("Admitted", ""),
        finished=since.get("Finished", ""),
        deadline_seconds=spec.maximum_execution_time_seconds,
        cluster_queue=status.admission.cluster_queue,
        flavors=tuple(flavors),
        holding=tuple(holding),
        origin=origin,
    )


def _add_configuration(read: _Configuration, origin: Origin, kueue: Kueue) -> None:
    fair, resources = read.fair_sharing, read.resources
    strategies: tuple[FairStrategy, ...] = ()
    if fair and (fair.enable or not read.api_version.endswith("v1beta1")):
        strategies = fair.preemption_strategies or _DEFAULT_STRATEGIES
    place = origin.at("resources", "transformations")
    transformations = {
        each.input: Transformation(
            {to: _number(n, place) * (1000 if to == CPU else 1) for to, n in each.outputs.items()},
            each.strategy == "Replace",
            each.multiply_by,
        )
        for each in resources.transformations
    }
    kueue.configuration = Configuration(
        strategies,
        resources.exclude_resource_prefixes,
        resources.quota_check_strategy == "IgnoreUndeclared",
        transformations,
        {
            device_class: each.name
            for each in resources.device_class_mappings
            for device_class in each.device_class_names
        },
    )


_KINDS: dict[str, tuple[type[ApiStruct], Callable[[Any, Origin, Kueue], None]]] = {
    "ResourceFlavor": (_ResourceFlavor, _add_flavor),
    "Cohort": (_Cohort, _add_cohort),
    "ClusterQueue": (_ClusterQueue, _add_cluster_queue),
    "LocalQueue": (_LocalQueue, _add_local_queue),
    "WorkloadPriorityClass": (_PriorityClass, _add_priority_class),
    "Workload": (_Workload, _add_workload),
    "Configuration": (_Configuration, _add_configuration),
}
