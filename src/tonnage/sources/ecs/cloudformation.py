"""The ECS resources of a CloudFormation template, with each parameter at its default."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from tonnage.errors import InputError
from tonnage.model.origin import Origin
from tonnage.model.result import Skipped
from tonnage.model.wording import folded
from tonnage.model.workload import Workload
from tonnage.sources.documents.cursor import UNKNOWN, Cursor
from tonnage.sources.documents.document import Document
from tonnage.sources.ecs import cdk
from tonnage.sources.ecs.definitions import TaskDefinition, UnresolvedError, read_definition
from tonnage.sources.ecs.services import (
    definition_workload,
    read_autoscaler,
    read_service,
    service_workload,
)
from tonnage.sources.sniffing import NothingToReadError

_DEFINITION = "AWS::ECS::TaskDefinition"
_SERVICE = "AWS::ECS::Service"
_TARGET = "AWS::ApplicationAutoScaling::ScalableTarget"
_POLICY = "AWS::ApplicationAutoScaling::ScalingPolicy"
_TYPES = (_DEFINITION, _SERVICE, _TARGET, _POLICY)


_SUBSTITUTED = re.compile(r"\$\{([^!}][^}]*)\}")
_MAX_TEXT_LENGTH = 100_000


class CloudFormationTemplate:
    """The task definitions, services and scaling policies of one template."""

    def __init__(
        self, document: Document, skipped: list[Skipped], fail: Callable[[InputError], None]
    ) -> None:
        self._file = document.origin.file
        self._skipped = skipped
        self._fail = fail
        #: The properties of each resource, by its type and logical id.
        self._resources: dict[str | None, dict[str, Cursor]] = defaultdict(dict)
        self._used_policies: set[str] = set()
        skipped_before = len(skipped)
        intrinsics = _Intrinsics(document.data)
        template = Cursor(document.data, document.origin, intrinsics.resolve, pascal_case=True)
        is_cdk = cdk.is_synthesised(document.data, self._file)
        self._stack = cdk.stack_name(self._file) if is_cdk else None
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
                origin = cdk.construct_origin(resource, name) if is_cdk else None
                self._resources[kind][name] = resource.holding(resource.raw, origin)["properties"]
        if not self._resources and len(skipped) == skipped_before:
            cause = "a CloudFormation template with no ECS task definition; pass one that has one"
            raise NothingToReadError(cause, self._file)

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
        if properties["serviceName"].absent and (self._stack or not is_generic):
            task = replace(definition.task, logical_id=name, stack=self._stack)
            definition = definition._replace(task=task)
        return service_workload(service, definition, autoscaler)

    def _skip(self, reason: str) -> None:
        self._skipped.append(Skipped(self._file, reason))


def _referred(reference: Cursor, resources: Mapping[str, object]) -> str | None:
    return next((name for name in _mentioned_names(reference.raw) if name in resources), None)


def _is_id_of(resource_id: Cursor, logical_id: str, service_name: Cursor) -> bool:
    """Whether `service/CLUSTER/NAME` refers to the service, or ends in its name."""
    if logical_id in _mentioned_names(resource_id.raw):
        return True
    match resource_id.text() or resource_id.raw:
        case str(text) | {"Fn::Sub": str(text)} | {"Fn::Join": [_, [*_, str(text)]]}:
            last_part = text.rpartition("/")[2]
            same_parameter = {"Ref": last_part[2:-1]} == service_name.raw
            return same_parameter or last_part == service_name.text()
        case {"Fn::Join": [_, [*_, last_part]]}:
            return bool(last_part == service_name.raw)
    return False


class _Intrinsics:
    """Evaluates `Ref`, `Fn::If` and the other intrinsic functions."""

    def __init__(self, template: dict[str, Any]) -> None:
        self._parameters = _section(template, "Parameters")
        self._conditions = _section(template, "Conditions")
        self._mappings = _section(template, "Mappings")
        self._truths: dict[str, bool | None] = {}

    def resolve(self, raw: Any, origin: Origin) -> tuple[Any, Origin]:
        match raw:
            case {"Fn::If": [str(condition), _, _] as branches}:
                if (truth := self.holds(condition)) is None:
                    return UNKNOWN, origin
                branch = 1 if truth else 2
                return self.resolve(branches[branch], origin.at("Fn::If", branch))
        return self._value(raw), origin

    def holds(self, condition: str) -> bool | None:
        """None where it depends on something that is known only at deployment."""
        if condition not in self._truths:
            self._truths[condition] = None  # what a condition that refers to itself finds
            self._truths[condition] = self._truth(self._conditions.get(condition))
        return self._truths[condition]

    def _truth(self, raw: Any) -> bool | None:
        match raw:
            case bool():
                return raw
            case {"Condition": str(name)}:
                return self.holds(name)
            case {"Fn::Equals": [left, right]}:
                sides = self._text(left), self._text(right)
                return None if None in sides else sides[0] == sides[1]
            case {"Fn::Not": [inner]}:
                return None if (truth := self._truth(inner)) is None else not truth
            case {"Fn::And": list(parts)}:
                truths = [self._truth(part) for part in parts]
                return False if False in truths else None if None in truths else True
            case {"Fn::Or": list(parts)}:
                truths = [self._truth(part) for part in parts]
                return True if True in truths else None if None in truths else False
        return None

    def _value(self, raw: Any) -> Any:
        match raw:
            case str() if "{{resolve:" in raw:
                return UNKNOWN
            case {"Ref": "AWS::NoValue"}:
                return None
            case {"Ref": str(name)}:
                return self._parameter(name)
            case {"Fn::If": [str(condition), if_true, if_false]}:
                truth = self.holds(condition)
                return UNKNOWN if truth is None else self._value(if_true if truth else if_false)
            case {"Fn::Sub": str(text)}:
                return self._substitute(text, {})
            case {"Fn::Sub": [str(text), dict(variables)]}:
                return self._substitute(text, variables)
            case {"Fn::Join": [str(separator), parts]} if isinstance(
                found := self._value(parts), list
            ):
                return _joined(separator, [self._text(part) for part in found])
            case {"Fn::Split": [str(separator), whole]} if separator:
                return UNKNOWN if (joined := self._text(whole)) is None else joined.split(separator)
            case {"Fn::Select": [index, choices]}:
                return self._select(self._text(index) or "", self._value(choices))
            case {"Fn::FindInMap": list(keys)}:
                return self._find_in_map(keys[:3])
            case dict() if len(raw) == 1 and next(iter(raw)).startswith(("Fn::", "Ref")):
                return UNKNOWN
        return raw

    def _text(self, raw: Any) -> str | None:
        value = self._value(raw)
        if isinstance(value, bool):
            return str(value).lower()
        return str(value) if isinstance(value, str | int | float) else None

    def _parameter(self, name: str) -> Any:
        parameter = self._parameters.get(name)
        if not isinstance(parameter, dict) or parameter.get("Default") is None:
            return UNKNOWN
        kind, default = str(parameter.get("Type")), parameter["Default"]
        # The default of an SSM parameter is its name in the store.
        if kind.startswith("AWS::SSM::") or isinstance(default, dict):
            return UNKNOWN
        if "List" in kind and isinstance(default, str):
            return [part.strip() for part in default.split(",")]
        return default

    def _substitute(self, text: str, variables: dict[str, Any]) -> Any:
        # Splitting leaves the names at the odd positions.
        pieces = _SUBSTITUTED.split(text)
        names = {name: self._text(variables.get(name, {"Ref": name})) for name in {*pieces[1::2]}}
        return _joined("", [names[each] if at % 2 else each for at, each in enumerate(pieces)])

    def _select(self, index: str, choices: Any) -> Any:
        if isinstance(choices, list) and index in map(str, range(len(choices))):
            return self._value(choices[int(index)])
        return UNKNOWN

    def _find_in_map(self, keys: list[Any]) -> Any:
        found: Any = self._mappings
        for key in map(self._text, keys):
            found = found.get(key, UNKNOWN) if isinstance(found, dict) else UNKNOWN
        return found


def _mentioned_names(raw: Any) -> Iterator[str]:
    """The resources and parameters that an expression refers to."""
    match raw:
        case {"Ref": str(name)} | {"Fn::GetAtt": str(name)} | {"Fn::GetAtt": [str(name), *_]}:
            yield name.partition(".")[0]
        case str():
            yield from (name.partition(".")[0] for name in _SUBSTITUTED.findall(raw))
        case dict() | list():
            for part in raw.values() if isinstance(raw, dict) else raw:
                yield from _mentioned_names(part)


def _section(template: dict[str, Any], name: str) -> dict[str, Any]:
    section = template.get(name)
    return section if isinstance(section, dict) else {}


def _joined(separator: str, parts: list[str | None]) -> Any:
    known = [part for part in parts if part is not None]
    length = sum(map(len, known)) + len(separator) * len(known)
    if len(known) < len(parts) or length >= _MAX_TEXT_LENGTH:
        return UNKNOWN
    return separator.join(known)
