"""Services and their target tracking, and the workloads that they make of task definitions."""

from collections.abc import Sequence
from typing import NamedTuple, cast, get_args

from msgspec.structs import replace

from tonnage.model.ecs import SERVICE, TASK_DEFINITION, UNNAMED_CLUSTER, LaunchType, PlacementRule
from tonnage.model.origin import Origin
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.workload import (
    MAX_REPLICAS,
    Autoscaler,
    ObjectVersion,
    ScalingTarget,
    Workload,
    tonnage_annotations,
)
from tonnage.sources.documents.cursor import Cursor
from tonnage.sources.ecs.definitions import TaskDefinition, placement_rules, tags

_METRICS = {"ECSServiceAverageCPUUtilization": CPU, "ECSServiceAverageMemoryUtilization": MEMORY}


class EcsService(NamedTuple):
    """An ECS service, before it is joined to its task definition."""

    name: str
    cluster: str
    desired_count: int | None
    launch_type: LaunchType | None
    strategies: tuple[PlacementRule, ...]
    constraints: tuple[PlacementRule, ...]
    daemon: bool
    tags: dict[str, str]
    origin: Origin
    capacity_providers: tuple[str, ...]
    #: The extra tasks that a deployment needs room for.
    surge: int
    states_count: bool


def arn_name(arn: str | None) -> str:
    return (arn or "").rpartition("/")[2]


def read_service(service: Cursor, default_name: str) -> EcsService:
    count = service["desiredCount"]
    desired = 1 if count.absent else count.whole_number(MAX_REPLICAS)
    return EcsService(
        service["serviceName"].text() or default_name,
        arn_name(service["clusterArn"].text() or service["cluster"].text()) or UNNAMED_CLUSTER,
        desired,
        launch_type(service),
        placement_rules(service["placementStrategy"], "field")
        or placement_rules(service["placementStrategies"], "field"),
        placement_rules(service["placementConstraints"], "expression"),
        service["schedulingStrategy"].text() == "DAEMON",
        tags(service),
        service.origin,
        _capacity_providers(service),
        _surge(service, 1 if desired is None else desired),
        not count.absent,
    )


def _capacity_providers(service: Cursor) -> tuple[str, ...]:
    entries = service["capacityProviderStrategy"].items()
    return tuple(name for each in entries if (name := each["capacityProvider"].text()))


def _surge(service: Cursor, desired: int) -> int:
    """A rolling deployment that may stop a task first makes its own room."""
    settings = service["deploymentConfiguration"]
    controller, strategy = service["deploymentController"]["type"], settings["strategy"]
    if controller.text() not in (None, "ECS") or strategy.text() not in (None, "ROLLING"):
        return desired
    least, most = (settings[key].number() for key in ("minimumHealthyPercent", "maximumPercent"))
    if least is not None and desired * least / 100 <= desired - 1:
        return 0
    return desired if most is None else int(desired * min(max(most - 100, 0), 100) // 100)


def launch_type(service: Cursor) -> LaunchType | None:
    if (stated := service["launchType"].text()) in get_args(LaunchType):
        return cast(LaunchType, stated)
    return "FARGATE" if {"FARGATE", "FARGATE_SPOT"} & set(_capacity_providers(service)) else None


def read_autoscaler(target: Cursor | None, policies: Sequence[Cursor]) -> Autoscaler | None:
    """Join a scalable target and its policies. Either may be missing from the input."""
    if not policies:
        return None
    targets = [found for found in map(_scaling_target, policies) if found is not None]
    least = None if target is None else target["minCapacity"].whole_number(MAX_REPLICAS)
    most = None if target is None else target["maxCapacity"].whole_number(MAX_REPLICAS)
    return Autoscaler(
        policies[0]["policyName"].text() or "target tracking",
        1 if least is None else least,
        MAX_REPLICAS if most is None else most,
        tuple(targets),
        has_other_metrics=len(targets) < len(policies),
        origin=(policies[0] if target is None else target).origin,
    )


def _scaling_target(policy: Cursor) -> ScalingTarget | None:
    tracking = policy["targetTrackingScalingPolicyConfiguration"]
    metric = tracking["predefinedMetricSpecification"]["predefinedMetricType"].text() or ""
    resource = _METRICS.get(metric.removesuffix("HighResolution"))
    percent = tracking["targetValue"].number()
    if resource is None or not percent:
        return None
    return ScalingTarget(resource, percent / 100, origin=tracking["targetValue"].origin)


def service_workload(
    service: EcsService, definition: TaskDefinition, autoscaler: Autoscaler | None
) -> Workload:
    task = replace(
        definition.task,
        launch_type=service.launch_type or definition.task.launch_type,
        strategies=service.strategies,
        constraints=service.constraints + definition.task.constraints,
        capacity_providers=service.capacity_providers,
        daemon=service.daemon,
        unknown_count=service.desired_count is None,
        keeps_count=not service.states_count,
    )
    return Workload(
        SERVICE,
        service.name,
        service.cluster,
        definition.spec,
        replicas=1 if service.desired_count is None else service.desired_count,
        annotations=tonnage_annotations(service.tags | definition.tags),
        own_labels=definition.tags | service.tags,
        autoscaler=autoscaler,
        surge=service.surge,
        platform="ecs",
        origin=service.origin,
        ecs=task,
        version=ObjectVersion() if definition.revision else None,
    )


def definition_workload(definition: TaskDefinition, cluster: str = UNNAMED_CLUSTER) -> Workload:
    return Workload(
        TASK_DEFINITION,
        definition.task.family,
        cluster,
        definition.spec,
        annotations=tonnage_annotations(definition.tags),
        own_labels=definition.tags,
        platform="ecs",
        origin=definition.task.origin,
        ecs=definition.task,
        version=ObjectVersion() if definition.revision else None,
    )
