"""The ECS resources of a CloudFormation template."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from tonnage.errors import InputError
from tonnage.model.result import Skipped
from tonnage.model.wording import folded
from tonnage.model.workload import Workload
from tonnage.sources.documents.cursor import Cursor
from tonnage.sources.documents.document import Document
from tonnage.sources.ecs.definitions import TaskDefinition, UnresolvedError, read_definition
from tonnage.sources.ecs.intrinsics import Intrinsics, mentioned_names
from tonnage.sources.ecs.services import (
    definition_workload,
    read_autoscaler,
    read_service,
    service_workload,
)

_DEFINITION = "AWS::ECS::TaskDefinition"
_SERVICE = "AWS::ECS::Service"
_TARGET = "AWS::ApplicationAutoScaling::ScalableTarget"
_POLICY = "AWS::ApplicationAutoScaling::ScalingPolicy"
_TYPES = (_DEFINITION, _SERVICE, _TARGET, _POLICY)


class Template:
    def __init__(
        self, document: Document, skipped: list[Skipped], fail: Callable[[InputError], None]
    ) -> None:
        self._file = document.origin.file
        self._skipped = skipped
        self._fail = fail
        #: The properties of each resource, by its type and logical id.
        self._resources: dict[str | None, dict[str, Cursor]] = defaultdict(dict)
        self._used_policies: set[str] = set()
        intrinsics = Intrinsics(document.data)
        template = Cursor(document.data, document.origin, intrinsics.resolve, pascal_case=True)
        for name, resource in template["resources"].entries():
            kind = resource["type"].text() if isinstance(resource.value, dict) else None
            if kind not in _TYPES:
                has_properties = isinstance(resource.value, dict) and "Properties" in resource.value
                if has_properties and folded(kind or "") in ("", *map(folded, _TYPES)):
                    self._skip(f"line {resource.origin.line}: {name} has no valid Type")
                continue
            condition = resource["condition"].text()
            if condition is not None and intrinsics.holds(condition) is False:
                self._skip(f"{name} is not created with the parameters' defaults")
            else:
                self._resources[kind][name] = resource["properties"]
        if not self._resources:
            self._skip("a CloudFormation template with no ECS task definition")

    def workloads(self) -> Iterator[Workload]:
        definitions = dict(self._definitions())
        unused = dict(definitions)
        for name, properties in self._resources[_SERVICE].items():
            used = _referred(properties["taskDefinition"], definitions)
            if used is None:
                self._skip(f"the task definition of {name} is not in the template, or not valid")
                continue
            try:
                yield self._service(name, properties, definitions[used])
                unused.pop(used, None)
            except InputError as error:
                self._fail(error)
        yield from map(definition_workload, unused.values())
        for name in self._resources[_POLICY]:
            if name not in self._used_policies:
                self._skip(f"the scaling policy {name}, which names no service that was read")

    def _definitions(self) -> Iterator[tuple[str, TaskDefinition]]:
        for name, properties in self._resources[_DEFINITION].items():
            try:
                definition = read_definition(properties, name)
            except UnresolvedError as problem:
                self._skip(f"{problem} for {name}")
            except InputError as error:
                self._fail(error)
            else:
                if definition.task.has_optional_containers:
                    self._skip(f"containers of {name} that the parameters' defaults turn off")
                yield name, definition

    def _service(self, name: str, properties: Cursor, definition: TaskDefinition) -> Workload:
        # Stacks that each call their one service `Service` must not be taken for one another.
        is_generic = name.lower() in ("service", "ecsservice")
        service = read_service(properties, definition.task.family if is_generic else name)

        def scales_it(resource: Cursor) -> bool:
            return _is_id_of(resource["resourceId"], name, properties["serviceName"])

        targets = {key: each for key, each in self._resources[_TARGET].items() if scales_it(each)}
        policies = {
            key: policy
            for key, policy in self._resources[_POLICY].items()
            if _referred(policy["scalingTargetId"], targets) or scales_it(policy)
        }
        self._used_policies |= policies.keys()
        autoscaler = read_autoscaler(next(iter(targets.values()), None), list(policies.values()))
        return service_workload(service, definition, autoscaler)

    def _skip(self, reason: str) -> None:
        self._skipped.append(Skipped(self._file, reason))


def _referred(reference: Cursor, resources: Mapping[str, object]) -> str | None:
    return next((name for name in mentioned_names(reference.raw) if name in resources), None)


def _is_id_of(resource_id: Cursor, logical_id: str, service_name: Cursor) -> bool:
    """Whether `service/CLUSTER/NAME` refers to the service, or ends in its name."""
    if logical_id in mentioned_names(resource_id.raw):
        return True
    match resource_id.text() or resource_id.raw:
        case str(text) | {"Fn::Sub": str(text)} | {"Fn::Join": [_, [*_, str(text)]]}:
            last_part = text.rpartition("/")[2]
            same_parameter = {"Ref": last_part[2:-1]} == service_name.raw
            return same_parameter or last_part == service_name.text()
        case {"Fn::Join": [_, [*_, last_part]]}:
            return bool(last_part == service_name.raw)
    return False
