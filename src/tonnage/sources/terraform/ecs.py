"""Terraform's ECS resources, as the documents that the ECS API would give for them.

A plan holds secrets. Only the attributes named here are taken from it.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from tonnage.errors import InputError
from tonnage.model.result import Skipped
from tonnage.model.wording import tallied
from tonnage.sources.documents.cursor import UNKNOWN, Cursor
from tonnage.sources.documents.document import Document, ParsedDocument
from tonnage.sources.ecs.definitions import UNKNOWN_CONTAINERS
from tonnage.sources.ecs.services import arn_name
from tonnage.sources.sniffing import NothingToReadError
from tonnage.sources.terraform.resources import Resource, Resources

_DEFINITION, _SERVICE = "aws_ecs_task_definition", "aws_ecs_service"
_TARGET, _POLICY = "aws_appautoscaling_target", "aws_appautoscaling_policy"
#: Other resources that run containers.
_NOT_READ = (
    "helm_release",
    "kubernetes_deployment",
    "kubernetes_stateful_set",
    "kubernetes_daemon",
    "kubernetes_manifest",
    "aws_ecs_task_set",
    "aws_ecs_express",
)


def ecs_documents(
    document: Document, skipped: list[Skipped], fail: Callable[[InputError], None]
) -> Iterator[Document]:
    file, resources = document.origin.file, Resources(document)
    others = Counter(e.address.type for e in resources.all if e.address.type.startswith(_NOT_READ))
    if not (resources.of_type(_DEFINITION) or resources.of_type(_SERVICE)):
        advice = "pass the cluster's manifests, or use --live" if others else "pass one that has"
        cause = f"a Terraform plan or state with no ECS task definition or service; {advice}"
        raise NothingToReadError(cause, file)
    if others:
        skipped.append(Skipped(file, f"resources that tonnage does not read: {tallied(others)}"))
    translator = _Translator(resources)
    translations = {
        _DEFINITION: translator.definition,
        _SERVICE: translator.service,
        _TARGET: translator.target,
        _POLICY: translator.policy,
    }
    for resource in resources.all:
        try:
            if translate := translations.get(resource.address.type):
                yield from (ParsedDocument(each, resource.origin) for each in translate(resource))
        except _UnlinkedError as problem:
            skipped.append(Skipped(file, f"{resource.origin.address}: {problem}"))
        except InputError as error:
            fail(error)


class _UnlinkedError(Exception):
    """What a resource belongs to is known only after apply."""


class _Translator:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources

    def definition(self, resource: Resource) -> Iterator[dict[str, Any]]:
        values = resource.values
        platform, mode = _block(values["runtime_platform"]), values["network_mode"]
        has_default_mode = self._resources.is_omitted(resource, "network_mode")
        yield {
            "family": _name(resource, "family"),
            "cpu": values["cpu"].value,
            "memory": values["memory"].value,
            "networkMode": None if mode.unknown and has_default_mode else mode.value,
            "requiresCompatibilities": values["requires_compatibilities"].value,
            "runtimePlatform": {
                "cpuArchitecture": platform["cpu_architecture"].value,
                "operatingSystemFamily": platform["operating_system_family"].value,
            },
            "placementConstraints": values["placement_constraints"].value,
            "containerDefinitions": _containers(values["container_definitions"]),
            "tags": _tags(resource),
        }

    def service(self, resource: Resource) -> Iterator[dict[str, Any]]:
        values = resource.values
        count, is_daemon = values["desired_count"], values["scheduling_strategy"].text() == "DAEMON"
        providers = values["capacity_provider_strategy"].items()
        yield {
            "serviceName": _name(resource, "name"),
            "cluster": self._cluster(resource),
            "taskDefinition": self._family(resource),
            # A count that is left out is left to an autoscaler or a pipeline.
            "desiredCount": UNKNOWN if count.absent and not is_daemon else count.value,
            "launchType": values["launch_type"].value,
            "schedulingStrategy": values["scheduling_strategy"].value,
            "placementStrategy": values["ordered_placement_strategy"].value,
            "placementConstraints": values["placement_constraints"].value,
            "capacityProviderStrategy": [
                {"capacityProvider": each["capacity_provider"].value} for each in providers
            ],
            "deploymentController": _block(values["deployment_controller"]).value,
            "deploymentConfiguration": {
                "strategy": _block(values["deployment_configuration"])["strategy"].value,
                "minimumHealthyPercent": values["deployment_minimum_healthy_percent"].value,
                "maximumPercent": values["deployment_maximum_percent"].value,
            },
            "tags": _tags(resource),
        }

    def target(self, resource: Resource) -> Iterator[dict[str, Any]]:
        values = resource.values
        if values["service_namespace"].text() in ("ecs", None):
            target = {
                "ResourceId": self._scaled_service(resource),
                "MinCapacity": values["min_capacity"].value,
                "MaxCapacity": values["max_capacity"].value,
            }
            yield {"ScalableTargets": [target]}

    def policy(self, resource: Resource) -> Iterator[dict[str, Any]]:
        values = resource.values
        if values["service_namespace"].text() in ("ecs", None):
            tracking = _block(values["target_tracking_scaling_policy_configuration"])
            metric = _block(tracking["predefined_metric_specification"])["predefined_metric_type"]
            policy = {
                "ResourceId": self._scaled_service(resource),
                "PolicyName": _name(resource, "name"),
                "TargetTrackingScalingPolicyConfiguration": {
                    "TargetValue": tracking["target_value"].value,
                    "PredefinedMetricSpecification": {"PredefinedMetricType": metric.value},
                },
            }
            yield {"ScalingPolicies": [policy]}

    def _family(self, service: Resource) -> str:
        """Any change to a task definition makes its next ARN unknown."""
        if known := service.values["task_definition"].text():
            return known
        if definition := self._resources.referred(service, "task_definition", _DEFINITION):
            return _name(definition, "family")
        if earlier := service.prior["task_definition"].text():
            return earlier
        raise _UnlinkedError("its task definition is not known; pass the state after apply")

    def _cluster(self, service: Resource) -> str:
        """Empty where it is not known."""
        if known := service.values["cluster"].text():
            return arn_name(known)
        cluster = self._resources.referred(service, "cluster", "aws_ecs_cluster")
        return (cluster.values["name"].text() if cluster else None) or ""

    def _scaled_service(self, resource: Resource) -> str:
        if known := resource.values["resource_id"].text():
            return known
        if resource.address.type == _POLICY and (
            target := self._resources.referred(resource, "resource_id", _TARGET)
        ):
            return self._scaled_service(target)
        if service := self._resources.referred(resource, "resource_id", _SERVICE):
            return f"service/{self._cluster(service)}/{_name(service, 'name')}"
        raise _UnlinkedError("the service that it scales is not known; pass the state after apply")


def _name(resource: Resource, attribute: str) -> str:
    """The address stands in for a name that is secret, or not yet known."""
    name = None if resource.sensitive[attribute].value else resource.values[attribute].text()
    return name or (resource.origin.address or "").replace("/", "-").replace(":", "-")


def _block(blocks: Cursor) -> Cursor:
    """Terraform lists a block even where there can be only one."""
    return next(iter(blocks.items()), None) or Cursor(None, blocks.origin)


def _containers(text: Cursor) -> Any:
    if text.absent or text.unknown:
        return [{"name": UNKNOWN_CONTAINERS, "cpu": UNKNOWN, "memory": UNKNOWN}]
    try:
        return json.loads(text.text() or "", object_hook=_in_camel_case)
    except ValueError as error:
        raise text.error("is not valid JSON") from error


def _in_camel_case(mapping: dict[str, Any]) -> dict[str, Any]:
    """The provider takes keys in either case. A label keeps its own."""
    return {k if "/" in k else k[:1].lower() + k[1:]: value for k, value in mapping.items()}


def _tags(resource: Resource) -> list[dict[str, Any]]:
    """`tags_all` adds the provider's tags, but does not mark the sensitive ones."""
    hidden = resource.sensitive["tags"].value
    if hidden is True:
        return []
    tags = dict(resource.values["tags_all"].entries()) | dict(resource.values["tags"].entries())
    return [
        {"key": key, "value": value.value}
        for key, value in tags.items()
        if not resource.sensitive["tags"][key].value
    ]
