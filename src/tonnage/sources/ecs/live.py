"""A live ECS cluster, read through the same decoder as the AWS CLI's output."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

from tonnage import progress
from tonnage.model.origin import Origin
from tonnage.model.result import Skipped
from tonnage.sources.aws.client import aws_client, aws_errors, is_access_denied
from tonnage.sources.documents.document import ParsedDocument
from tonnage.sources.manifests import ClusterReader

_PAGE_SIZE = 100
#: For each kind: the call that lists it, the key of its ARNs, and how many one call describes.
_KINDS = {
    "services": ("services", "serviceArns", 10),
    "tasks": ("tasks", "taskArns", 100),
    "containerInstances": ("container_instances", "containerInstanceArns", 100),
}


@dataclass(frozen=True)
class EcsCluster:
    """A live ECS cluster. tonnage only lists and describes.

    Credentials, and the region and endpoint unless given here, come from where the AWS CLI takes
    them: AWS_PROFILE, AWS_REGION, AWS_ENDPOINT_URL and ~/.aws.
    """

    name: str
    _: KW_ONLY
    region: str | None = None
    endpoint_url: str | None = None

    def read_into(self, reader: ClusterReader) -> None:
        ecs = aws_client("ecs", self.region, self.endpoint_url)
        scaling = aws_client("application-autoscaling", self.region, self.endpoint_url)
        read_ecs(ecs, scaling, self.name, reader)


def read_ecs(ecs: Any, scaling: Any, cluster: str, reader: ClusterReader) -> None:
    from botocore.exceptions import ClientError

    name = cluster.rpartition("/")[2]
    origin = Origin(f"ecs://{name}")
    with aws_errors(origin.file), progress.task(f"Reading {origin.file}") as advance:
        for response in _descriptions(ecs, cluster):
            reader.read_document(ParsedDocument(response, origin))
            advance(1)
        try:
            for response in _scaling(scaling, name):
                reader.read_document(ParsedDocument(response, origin))
        except ClientError as error:
            if not is_access_denied(error):
                raise
            reason = f"scaling policies: {error.operation_name} is not allowed"
            reader.cluster.skipped.append(Skipped(origin.file, reason))


def _descriptions(ecs: Any, cluster: str) -> Iterator[dict[str, Any]]:
    definitions: set[str] = set()
    for kind, (noun, arns_key, batch_size) in _KINDS.items():
        pages = ecs.get_paginator(f"list_{noun}").paginate(cluster=cluster, maxResults=_PAGE_SIZE)
        arns = [arn for page in pages for arn in page[arns_key]]
        for start in range(0, len(arns), batch_size):
            batch = {kind: arns[start : start + batch_size]}
            response = getattr(ecs, f"describe_{noun}")(cluster=cluster, **batch)
            for item in response[kind]:
                definitions.add(item.get("taskDefinition") or item.get("taskDefinitionArn", ""))
            yield response
    for arn in sorted(definitions - {""}):
        yield ecs.describe_task_definition(taskDefinition=arn, include=["TAGS"])


def _scaling(scaling: Any, cluster: str) -> Iterator[dict[str, Any]]:
    calls = {
        "describe_scalable_targets": "ScalableTargets",
        "describe_scaling_policies": "ScalingPolicies",
    }
    for call, key in calls.items():
        for page in scaling.get_paginator(call).paginate(ServiceNamespace="ecs"):
            yield {key: [e for e in page[key] if e["ResourceId"].startswith(f"service/{cluster}/")]}
